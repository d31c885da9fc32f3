"""Reads the attributes that LangSmith's OpenTelemetry export adds to GenAI's."""

from typing import Any

from spanjudge.conventions.convention import Convention
from spanjudge.conventions.parsing.usage import TokenUsage, usage_in
from spanjudge.conventions.parsing.values import sanitize


class LangSmith(Convention):
    PREFIXES = ("langsmith.",)
    VERSION_KEYS = ("langsmith.metadata.revision_id",)
    METADATA_PREFIXES = ("langsmith.metadata.",)

    def kind(self) -> str | None:
        # Its GenAI operation calls a prompt template a chat, and a retriever an embedding.
        recorded = self.attributes.text("langsmith.span.kind")
        return "CHAIN" if recorded in ("prompt", "parser") else recorded

    def provider(self) -> str | None:
        # Its `gen_ai.system` is only a guess from the model's name, so that is never used.
        unknown = "" if self.attributes.has_prefix("langsmith.span.kind") else None
        return self.attributes.text("langsmith.metadata.ls_provider") or unknown

    def usage(self) -> TokenUsage | None:
        return usage_in(self.attributes.get("langsmith.metadata.usage_metadata"))

    def metadata(self) -> dict[str, Any] | None:
        return sanitize(self.attributes.under("langsmith.metadata")) or None
