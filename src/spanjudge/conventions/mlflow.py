"""Reads the attributes of MLflow Tracing, which writes every value as JSON."""

from typing import Any

from spanjudge.conventions.convention import Convention
from spanjudge.conventions.parsing.messages import ToolDefinition, tools_in
from spanjudge.conventions.parsing.usage import TokenUsage, usage_in
from spanjudge.conventions.parsing.values import as_amount, as_dict, as_text, parsed, unquoted


class MLflow(Convention):
    PREFIXES = ("mlflow.",)
    SESSION_KEYS = ("mlflow.trace.session",)
    USER_KEYS = ("mlflow.trace.user",)

    def kind(self) -> str | None:
        recorded = as_text(self._value("spanType"))
        return "LLM" if recorded == "CHAT_MODEL" else recorded

    def input_value(self) -> Any:
        return self._value("spanInputs")

    def output_value(self) -> Any:
        return self._value("spanOutputs")

    def available_tools(self) -> list[ToolDefinition] | None:
        return tools_in(self._value("chat.tools"))

    def model(self) -> str | None:
        return as_text(self._value("llm.model"))

    def provider(self) -> str | None:
        return as_text(self._value("llm.provider"))

    def usage(self) -> TokenUsage | None:
        return usage_in(self._value("chat.tokenUsage"))

    def cost(self) -> float | None:
        return as_amount(as_dict(parsed(self._value("llm.cost"))).get("total_cost"))

    def _value(self, name: str) -> Any:
        recorded = self.attributes.get(f"mlflow.{name}")
        return None if recorded == "null" else unquoted(recorded)
