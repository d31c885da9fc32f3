"""Reads the attributes of Haystack's own tracing."""

from typing import Any

from spanjudge.conventions.convention import Convention
from spanjudge.conventions.parsing.parts import ToolCall
from spanjudge.conventions.parsing.usage import TokenUsage, usage_in_response
from spanjudge.conventions.parsing.values import as_dict, as_text, list_items, parsed
from spanjudge.lazy import cached_property

_STEPS = ("component", "agent", "agent.step.llm", "agent.step.tool")
_KINDS_BY_SUFFIX = {
    **dict.fromkeys(("Generator", "step.llm"), "LLM"),
    **dict.fromkeys(("Agent", "agent.run"), "AGENT"),
    "step.tool": "TOOL",
    "Retriever": "RETRIEVER",
    "Ranker": "RERANKER",
    "Embedder": "EMBEDDING",
}


class Haystack(Convention):
    PREFIXES = ("haystack.",)

    def kind(self) -> str | None:
        step = self.attributes.text("haystack.component.type") or self.span.name
        return next((kind for end, kind in _KINDS_BY_SUFFIX.items() if step.endswith(end)), "CHAIN")

    def input_value(self) -> Any:
        return self._value("input")

    def output_value(self) -> Any:
        return self._value("output")

    def tool_call(self) -> ToolCall | None:
        name = self.attributes.text("haystack.tool.name")
        return ToolCall(name, None) if name else None

    def model(self) -> str | None:
        return as_text(self._reply_metadata.get("model"))

    def usage(self) -> TokenUsage | None:
        return usage_in_response(self._reply_metadata)

    def _value(self, side: str) -> Any:
        keys = (f"haystack.{step}.{side}" for step in _STEPS)
        return self.attributes.first(f"haystack.pipeline.{side}_data", *keys)

    @cached_property
    def _reply_metadata(self) -> dict[str, Any]:
        replies = list_items(as_dict(parsed(self.output_value())).get("replies"))
        return as_dict(as_dict(replies[0]).get("meta")) if replies else {}
