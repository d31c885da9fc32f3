"""Reads the attributes that Mastra's OpenTelemetry exporter adds to GenAI's."""

import re
from typing import Any

from spanjudge.conventions.convention import Convention
from spanjudge.conventions.parsing.messages import (
    ChatMessage,
    ToolDefinition,
    read_message,
    tools_named,
)
from spanjudge.conventions.parsing.values import as_dict, as_text, parsed, sanitize, unquoted
from spanjudge.lazy import cached_property

_KINDS = {
    "agent_run": "AGENT",
    # A step is one model call. It has the reply, which the `chat` span inside it may lack.
    **dict.fromkeys(("model_step", "llm_generation"), "LLM"),
    **dict.fromkeys(("tool_call", "mcp_tool_call"), "TOOL"),
    "processor_run": "GUARDRAIL",
    **dict.fromkeys(("scorer_run", "scorer_step"), "EVALUATOR"),
}
_AGENT_METHODS = ("agent.generate", "agent.stream")
"""Mastra's first telemetry names a span and its keys after the method that ran."""
_API = re.compile(r"\.(chat|responses|messages|completion|embedding)$")


class Mastra(Convention):
    PREFIXES = ("mastra.", *_AGENT_METHODS)
    USER_KEYS = ("mastra.metadata.userId", "mastra.metadata.resourceId")
    ENVIRONMENT_KEYS = ("mastra.metadata.environment",)
    METADATA_PREFIXES = ("mastra.metadata.",)

    def kind(self) -> str | None:
        return _KINDS.get(self._type)

    def input_value(self) -> Any:
        return self._value("input")

    def output_value(self) -> Any:
        value = self._value("output")
        # With structured output, the text is empty or only repeats the object.
        fields = as_dict(parsed(value)) if self._type == "agent_run" else {}
        return value if fields.get("object") is None else {"text": as_text(fields["object"])}

    def output_messages(self) -> list[ChatMessage] | None:
        is_reply = self.kind() == "LLM" or self._type == "model_generation"
        reply = as_dict(parsed(self.output_value())) if is_reply else {}
        fields = {"content": reply.get("text"), "tool_calls": reply.get("toolCalls")}
        return read_message(fields, "assistant") if any(fields.values()) else None

    def available_tools(self) -> list[ToolDefinition] | None:
        named = self.attributes.listed("gen_ai.tool.definitions")
        return tools_named(name for name in named if isinstance(name, str))

    def provider(self) -> str | None:
        provider = self.attributes.text("gen_ai.provider.name", "gen_ai.system")
        return provider and _API.sub("", provider)

    def metadata(self) -> dict[str, Any] | None:
        if self._type.startswith("model_"):
            return None  # These add the provider's response headers to their parent's metadata.
        return sanitize(self.attributes.under("mastra.metadata")) or None

    @cached_property
    def _type(self) -> str:
        is_agents = self.span.name.startswith(_AGENT_METHODS)
        return self.attributes.text("mastra.span.type") or ("agent_run" if is_agents else "")

    def _value(self, side: str) -> Any:
        """Before version 1, the key is just `input` or `output`, or is named after the method."""
        of_method = f"{self.span.name}.{'argument.0' if side == 'input' else 'result'}"
        return unquoted(self.attributes.first(f"mastra.{self._type}.{side}", side, of_method))
