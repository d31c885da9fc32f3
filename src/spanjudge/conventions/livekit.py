"""Reads the attributes of LiveKit Agents, where one trace holds a whole call."""

from typing import Any

from spanjudge.conventions.convention import Convention
from spanjudge.conventions.parsing.messages import (
    ChatMessage,
    ToolDefinition,
    messages_in,
    read_message,
    tools_named,
)
from spanjudge.conventions.parsing.parts import ToolCall
from spanjudge.conventions.parsing.usage import TokenUsage, usage_in
from spanjudge.conventions.parsing.values import as_dict, as_text, list_items, parsed

_KINDS_BY_NAME = {
    **dict.fromkeys(("agent_turn", "assistant_turn", "realtime_assistant_turn"), "AGENT"),
    **dict.fromkeys(("llm_node", "llm_request", "realtime_inference", "realtime_metrics"), "LLM"),
    "function_tool": "TOOL",
    # These ask a model about the call, and the user hears nothing of it.
    **dict.fromkeys(("amd", "judge_evaluation", "keyterm_detection"), "EVALUATOR"),
}


class LiveKit(Convention):
    PREFIXES = ("lk.",)
    SESSION_KEYS = ("lk.room_sid", "lk.room_name", "lk.pii.room_name")

    def kind(self) -> str | None:
        if kind := _KINDS_BY_NAME.get(self.span.name):
            return kind
        if self.tool_call():
            return "TOOL"
        # The spans of speech name a model too, which must not make them model calls.
        return None if self.attributes.has_prefix("gen_ai.operation.name") else "CHAIN"

    def input_value(self) -> Any:
        return self._said() or self._content("function_tool.arguments")

    def output_value(self) -> Any:
        return self._content("function_tool.output")

    def input_messages(self) -> list[ChatMessage] | None:
        return messages_in(as_dict(parsed(self._content("chat_ctx"))).get("items")) or None

    def output_messages(self) -> list[ChatMessage] | None:
        text = self._content("response.text")
        calls = list_items(parsed(self._content("response.function_calls")))
        reply = {"content": text, "tool_calls": calls}
        return read_message(reply, "assistant") if text or calls else None

    def tool_call(self) -> ToolCall | None:
        name = self.attributes.text("lk.function_tool.name")
        return ToolCall(name, None, self.attributes.text("lk.function_tool.id")) if name else None

    def available_tools(self) -> list[ToolDefinition] | None:
        if self.attributes.has_prefix("gen_ai.tool.definitions"):
            return None
        return tools_named(self.attributes.listed("lk.function_tools"))

    def usage(self) -> TokenUsage | None:
        return usage_in(self.attributes.first("lk.llm_metrics", "lk.realtime_model_metrics"))

    def opens_turn(self) -> bool | None:
        return bool(self._said())

    def _said(self) -> str | None:
        return as_text(self._content("user_input") or self._content("user_transcript"))

    def _content(self, name: str) -> Any:
        """Newer versions mark the keys that hold personal data."""
        return self.attributes.first(f"lk.pii.{name}", f"lk.{name}")
