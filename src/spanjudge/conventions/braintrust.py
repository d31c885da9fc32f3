"""Reads the attributes of Braintrust's SDKs. Each is JSON text, or is spread over dotted keys."""

from typing import Any

from spanjudge.conventions.convention import Convention
from spanjudge.conventions.parsing.messages import ToolDefinition, tools_in
from spanjudge.conventions.parsing.parts import ToolCall
from spanjudge.conventions.parsing.usage import TokenUsage, usage_in
from spanjudge.conventions.parsing.values import (
    as_amount,
    as_dict,
    as_text,
    list_items,
    parsed,
    sanitize,
    unquoted,
)
from spanjudge.lazy import cached_property

_KINDS = {"llm": "LLM", "tool": "TOOL", "score": "EVALUATOR"}


class Braintrust(Convention):
    PREFIXES = ("braintrust.",)
    METADATA_PREFIXES = ("braintrust.metadata.",)

    def kind(self) -> str | None:
        recorded = as_text(self._fields("span_attributes").get("type"))
        if recorded == "llm" and "embed" in (self.model() or ""):
            return "EMBEDDING"
        return recorded and _KINDS.get(recorded, "CHAIN")

    def input_value(self) -> Any:
        return self._value("input")

    def output_value(self) -> Any:
        value = self._value("output")
        match parsed(value):
            case [{"message": _, "index": _}, *_] as choices:
                return {"choices": choices}
        return value

    def tool_call(self) -> ToolCall | None:
        name = as_text(self._fields("span_attributes").get("name"))
        return ToolCall(name, None) if name else None

    def available_tools(self) -> list[ToolDefinition] | None:
        return tools_in(self._metadata.get("tools"))

    def model(self) -> str | None:
        return as_text(self._metadata.get("model"))

    def provider(self) -> str | None:
        return as_text(self._metadata.get("provider"))

    def server_address(self) -> str | None:
        return as_text(self._metadata.get("request_base_uri"))

    def usage(self) -> TokenUsage | None:
        metrics = self._fields("metrics")
        return usage_in({"total_tokens": metrics.get("tokens")} | metrics)

    def cost(self) -> float | None:
        return as_amount(self._fields("metrics").get("estimated_cost")) or None

    def metadata(self) -> dict[str, Any] | None:
        return self._metadata or None

    @cached_property
    def _metadata(self) -> dict[str, Any]:
        return self._fields("metadata")

    def _fields(self, name: str) -> dict[str, Any]:
        whole = as_dict(parsed(self.attributes.get(f"braintrust.{name}")))
        return whole | as_dict(sanitize(self.attributes.under(f"braintrust.{name}")))

    def _value(self, side: str) -> Any:
        whole = self.attributes.first(f"braintrust.{side}_json", f"braintrust.{side}")
        if whole is not None:
            return None if whole == "null" else unquoted(whole)
        spread = self.attributes.under(f"braintrust.{side}")
        return list_items(spread) or spread or None
