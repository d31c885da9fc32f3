"""Reads a crew's tasks, tools and tokens, as OpenInference and OpenLLMetry record them."""

from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanjudge.conventions.attributes import Attributes
from spanjudge.conventions.convention import Convention
from spanjudge.conventions.parsing.parts import ToolCall
from spanjudge.conventions.parsing.usage import TokenUsage, usage_in
from spanjudge.conventions.parsing.values import as_dict, as_text, list_items, parse_repr, parsed
from spanjudge.lazy import cached_property

_TASK_METHOD, _TOOL_METHOD = "._execute_core", "._use"
METHODS_GIVEN_STATE = (_TASK_METHOD, _TOOL_METHOD)
"""How the names of spans end whose `input.value` is a dump of the agent and its tools."""


class CrewAI(Convention):
    @classmethod
    def applies_to(cls, attributes: Attributes, span: Span) -> bool:
        has_tasks = attributes.has_prefix("crew_tasks") or attributes.has_prefix("crewai.crew.")
        return has_tasks or span.name.endswith(METHODS_GIVEN_STATE)

    def input_value(self) -> Any:
        if self.span.name.endswith(_TOOL_METHOD):
            return self._calling.get("arguments")
        if self.span.name.endswith(_TASK_METHOD):
            return self.attributes.text("formatted_description") or self._result.get("description")
        # The results have the descriptions with the crew's inputs filled in.
        planned = parsed(self.attributes.first("crew_tasks", "crewai.crew.tasks"))
        tasks = list_items(self._result.get("tasks_output")) or list_items(planned)
        return as_dict(tasks[0]).get("description") if tasks else None

    def output_value(self) -> Any:
        return self.attributes.get("crewai.crew.result")

    def tool_call(self) -> ToolCall | None:
        name = as_text(self._calling.get("tool_name"))
        return ToolCall(name, None) if name else None

    def usage(self) -> TokenUsage | None:
        """The crew's own count includes earlier runs, and is zero for a model it cannot count."""
        counts = self._result.get("token_usage") or self.attributes.get("crewai.crew.usage_metrics")
        usage = usage_in(counts)
        return usage if usage and usage.total else None

    @cached_property
    def _result(self) -> dict[str, Any]:
        return as_dict(parsed(self.attributes.get("output.value")))

    @cached_property
    def _calling(self) -> dict[str, Any]:
        calling = as_dict(parsed(self.attributes.get("input.value"))).get("calling")
        return as_dict(parse_repr(calling) if isinstance(calling, str) else calling)
