"""Reads the attributes that LangSmith's OpenTelemetry export adds to GenAI's."""

from typing import Any

from spanjudge.conventions.convention import Convention
from spanjudge.conventions.parsing.values import sanitize


class LangSmith(Convention):
    PREFIXES = ("langsmith.",)
    VERSION_KEYS = ("langsmith.metadata.revision_id",)
    METADATA_PREFIXES = ("langsmith.metadata.",)

    def kind(self) -> str | None:
        # Its GenAI operation calls a prompt template a chat, and a retriever an embedding.
        recorded = self.attributes.text("langsmith.span.kind")
        return "CHAIN" if recorded in ("prompt", "parser") else recorded

    def metadata(self) -> dict[str, Any] | None:
        return sanitize(self.attributes.under("langsmith.metadata")) or None
