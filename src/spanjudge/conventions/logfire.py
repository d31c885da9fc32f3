"""Reads the attributes that Logfire and Pydantic AI add to GenAI's."""

from typing import Any

from spanjudge.conventions.convention import Convention
from spanjudge.conventions.genai import Events, choice_of, prompt_of
from spanjudge.conventions.parsing import messages
from spanjudge.conventions.parsing.messages import ChatMessage, ToolDefinition
from spanjudge.conventions.parsing.parts import ToolCall
from spanjudge.conventions.parsing.values import as_dict, as_text, parsed, unquoted
from spanjudge.lazy import cached_property

_KINDS_BY_PREFIX = {"Function: ": "TOOL", "Agent run: ": "AGENT", "Embedding ": "EMBEDDING"}
_FULL_CHAT_KEYS = ("pydantic_ai.all_messages", "all_messages_events")


class Logfire(Convention):
    PREFIXES = ("logfire.", "pydantic_ai.")

    def kind(self) -> str | None:
        for prefix, kind in _KINDS_BY_PREFIX.items():
            if self._template.startswith(prefix):
                return kind
        if self.attributes.has_prefix("request_data"):
            return "LLM"
        return "AGENT" if any(map(self.attributes.has_prefix, _FULL_CHAT_KEYS)) else None

    def input_value(self) -> Any:
        return self.attributes.first("tool_arguments", "raw_input", "input", "request_data")

    def output_value(self) -> Any:
        keys = ("final_result", "tool_response", "response", "output", "response_data")
        return unquoted(self.attributes.first(*keys))

    def input_messages(self) -> list[ChatMessage] | None:
        if self.attributes.has_prefix("raw_input"):
            return None  # The events beside it do not tell the prompt from the reply.
        return prompt_of(self._events) or self._chat_before_the_run()

    def output_messages(self) -> list[ChatMessage] | None:
        return choice_of(self._events)

    def tool_call(self) -> ToolCall | None:
        name = self.attributes.text("name")
        return ToolCall(name, None) if name and self._template.startswith("Function: ") else None

    def available_tools(self) -> list[ToolDefinition] | None:
        parameters = as_dict(parsed(self.attributes.get("model_request_parameters")))
        return messages.tools_in(parameters.get("function_tools"))

    def _chat_before_the_run(self) -> list[ChatMessage] | None:
        chat = messages.messages_in(parsed(self.attributes.first(*_FULL_CHAT_KEYS)))
        # The framework may itself speak as the user later in the run, to ask for a retry.
        if (first_new := self.attributes.count("pydantic_ai.new_message_index")) is not None:
            earlier = self.attributes.listed(_FULL_CHAT_KEYS[0])[: first_new + 1]
            chat = messages.messages_in(earlier) or chat
        while chat and chat[-1].role != "user":
            chat.pop()
        return chat or None

    @cached_property
    def _template(self) -> str:
        return self.attributes.text("logfire.msg_template") or ""

    @cached_property
    def _events(self) -> Events:
        """GenAI's events, which Logfire keeps in one attribute."""
        listed = parsed(self.attributes.get("events"))
        bodies = map(as_dict, listed if isinstance(listed, list) else [])
        return [(as_text(body.get("event.name")) or "", body) for body in bodies]
