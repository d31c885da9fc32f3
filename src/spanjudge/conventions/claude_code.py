"""Reads the spans of Claude Code and the Claude Agent SDK, and the log records joined to them."""

import re
from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanjudge.conventions.attributes import Attributes
from spanjudge.conventions.convention import Convention
from spanjudge.conventions.parsing.messages import ChatMessage
from spanjudge.conventions.parsing.parts import ToolCall
from spanjudge.conventions.parsing.usage import TokenUsage, usage_in
from spanjudge.conventions.parsing.values import parsed

_PREFIX = "claude_code."
_KINDS = {"interaction": "AGENT", "llm_request": "LLM", "tool": "TOOL"}
_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_creation_tokens")
_ARGUMENTS = ("full_command", "file_path", "skill_name", "subagent_type")
_HEADING = re.compile(r"\A\[(?:USER PROMPT|TOOL INPUT|TOOL RESULT)[^\]\n]*\]\n")
# Other sources of a reply are sub-agents, and chores such as naming the session.
_MAIN_SOURCES = ("repl_main_thread", "sdk", "main")


class ClaudeCode(Convention):
    USER_KEYS = ("user.account_uuid",)
    VERSION_KEYS = ("app.version",)

    @classmethod
    def applies_to(cls, attributes: Attributes, span: Span) -> bool:
        return span.name.startswith(_PREFIX)

    def kind(self) -> str | None:
        return _KINDS.get(self.span.name.removeprefix(_PREFIX), "CHAIN")

    def input_value(self) -> Any:
        if self.kind() != "TOOL":
            return _content(self.attributes, "user_prompt")
        return _content(self.attributes, "tool_input")

    def output_value(self) -> Any:
        if self.kind() != "TOOL":
            return None
        events = (Attributes(x.attributes) for x in self.span.events if x.name == "tool.output")
        shown = (_content(event, "output", "content", "diff") for event in events)
        return next(filter(None, shown), None) or _content(self.attributes, "new_context")

    def output_messages(self) -> list[ChatMessage] | None:
        """An interaction's replies, and its tools' arguments, are in its log records."""
        if reply := _content(self.attributes, "response.model_output"):
            return [ChatMessage("assistant", reply)]
        chat = []
        for event in self.span.events:
            name, fields = event.name.removeprefix(_PREFIX), Attributes(event.attributes)
            is_main = (fields.text("query_source") or "main").startswith(_MAIN_SOURCES)
            if name == "assistant_response" and is_main:
                chat.append(ChatMessage("assistant", _content(fields, "response")))
            elif name == "tool_result":
                arguments, call_id = _content(fields, "tool_input"), fields.text("tool_use_id")
                call = ToolCall(fields.text("tool_name"), parsed(arguments), call_id)
                chat += [
                    ChatMessage("assistant", None, [call]),
                    ChatMessage("tool", None, (), call_id),
                ]
        return chat or None

    def tool_call(self) -> ToolCall | None:
        shown = {key: value for key in _ARGUMENTS if (value := _content(self.attributes, key))}
        arguments = shown if shown and self.input_value() is None else None
        name = self.attributes.text("tool_name")
        return ToolCall(name, arguments, self.attributes.text("tool_use_id")) if name else None

    def model(self) -> str | None:
        return self.attributes.text("gen_ai.response.model", "model")

    def service_tier(self) -> str | None:
        return "fast" if self.attributes.text("speed") == "fast" else None

    def usage(self) -> TokenUsage | None:
        counts = {key: self.attributes.get(key) for key in _COUNTS}
        if self.attributes.text("cache_ttl") == "1h":
            counts["cache_creation_1h_tokens"] = counts["cache_creation_tokens"]
        return usage_in(counts, excludes_cache=True)

    def cost(self) -> float | None:
        return self.attributes.amount("cost_usd") or None


def _content(attributes: Attributes, *keys: str) -> str | None:
    text = attributes.text(*keys)
    return None if text in (None, "<REDACTED>") else _HEADING.sub("", text or "")
