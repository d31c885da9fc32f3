"""Reads OpenLLMetry's own attributes. Its model calls also use GenAI's."""

from typing import Any

from spanjudge.conventions.convention import Convention
from spanjudge.conventions.genai import KINDS_BY_OPERATION
from spanjudge.conventions.parsing.messages import ToolDefinition, tools_in
from spanjudge.conventions.parsing.parts import ToolCall
from spanjudge.conventions.parsing.values import sanitize, unquoted

_KINDS = {"workflow": "CHAIN", "task": "CHAIN", "agent": "AGENT", "tool": "TOOL"}


class OpenLLMetry(Convention):
    PREFIXES = ("traceloop.", "llm.request.")
    METADATA_PREFIXES = ("traceloop.association.properties.",)

    def kind(self) -> str | None:
        request = self.attributes.text("llm.request.type") or ""
        step = self.attributes.text("traceloop.span.kind") or ""
        if step == "task":  # A task can be any step, so its operation decides the kind.
            request = self.attributes.text("gen_ai.operation.name") or request
        return KINDS_BY_OPERATION.get(request) or _KINDS.get(step)

    def input_value(self) -> Any:
        return unquoted(self.attributes.first("traceloop.entity.input", "crewai.task.description"))

    def output_value(self) -> Any:
        return unquoted(self.attributes.get("traceloop.entity.output"))

    def tool_call(self) -> ToolCall | None:
        name = self.attributes.text("gen_ai.tool.name", "traceloop.entity.name")
        call_id = self.attributes.text("gen_ai.tool.call.id")
        return ToolCall(name, None, call_id) if name else None

    def available_tools(self) -> list[ToolDefinition] | None:
        return tools_in(self.attributes.listed("llm.request.functions"))

    def metadata(self) -> dict[str, Any] | None:
        return sanitize(self.attributes.under("traceloop.association.properties")) or None
