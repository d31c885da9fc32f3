"""Reads the attributes that Google's Agent Development Kit adds to GenAI's."""

from typing import Any

from spanjudge.conventions.convention import Convention

_PLACEHOLDERS = (None, "{}", "N/A", "<not serializable>", "<not specified>")


class GoogleADK(Convention):
    PREFIXES = ("gcp.vertex.agent.",)
    SESSION_KEYS = ("gcp.vertex.agent.session_id",)

    def input_value(self) -> Any:
        return self._value("tool_call_args") or self._value("llm_request")

    def output_value(self) -> Any:
        return self._value("tool_response") or self._value("llm_response")

    def _value(self, name: str) -> Any:
        recorded = self.attributes.get(f"gcp.vertex.agent.{name}")
        return None if recorded in _PLACEHOLDERS else recorded
