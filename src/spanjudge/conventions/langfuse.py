"""Reads the attributes of Langfuse's SDKs."""

from typing import Any

from spanjudge.conventions.convention import Convention
from spanjudge.conventions.parsing.usage import TokenUsage, usage_in
from spanjudge.conventions.parsing.values import as_amount, as_dict, parsed, sum_known, unquoted

_KINDS = {"generation": "LLM", "span": "CHAIN", "event": "CHAIN"}
"""Langfuse's other observation types are named like the span kinds."""


class Langfuse(Convention):
    PREFIXES = ("langfuse.",)
    SESSION_KEYS = ("langfuse.session.id",)
    USER_KEYS = ("langfuse.user.id",)
    VERSION_KEYS = ("langfuse.release", "langfuse.version")
    ENVIRONMENT_KEYS = ("langfuse.environment",)
    METADATA_PREFIXES = ("langfuse.trace.metadata.", "langfuse.observation.metadata.")

    def kind(self) -> str | None:
        recorded = self.attributes.text("langfuse.observation.type")
        return recorded and _KINDS.get(recorded, recorded)

    def input_value(self) -> Any:
        return unquoted(self.attributes.first("langfuse.observation.input", "langfuse.trace.input"))

    def output_value(self) -> Any:
        return unquoted(
            self.attributes.first("langfuse.observation.output", "langfuse.trace.output")
        )

    def model(self) -> str | None:
        return self.attributes.text("langfuse.observation.model.name", "langfuse.observation.model")

    def usage(self) -> TokenUsage | None:
        counts = self._details("usage")
        if "prompt_tokens" in counts:
            return usage_in(counts)
        # Unless they are in OpenAI's form, the counts are parts: `input`, `input_cache_read`, ...
        parts = {key: count for key, count in counts.items() if "priority" not in key}
        if any("ephemeral" in key and count for key, count in parts.items()):
            parts.pop("input_cache_creation", None)  # LangChain repeats it, by lifetime.
        sums = {"input": _sum(parts, "input", "cached_modality"), "output": _sum(parts, "output")}
        return usage_in(parts | sums)

    def cost(self) -> float | None:
        costs = self._details("cost")
        return as_amount(costs.get("total")) or _sum(costs, "")

    def metadata(self) -> dict[str, Any] | None:
        found: dict[str, Any] = {}
        for key in (prefix[:-1] for prefix in self.METADATA_PREFIXES):
            found |= as_dict(parsed(self.attributes.get(key)))
            found |= {
                name: parsed(unquoted(value)) for name, value in self.attributes.under(key).items()
            }
        return found or None

    def _details(self, of: str) -> dict[str, Any]:
        return as_dict(parsed(self.attributes.get(f"langfuse.observation.{of}_details")))


def _sum(amounts: dict[str, Any], *words: str) -> float | None:
    """Adds up the amounts whose names contain one of the words."""
    named = (value for key, value in amounts.items() if any(word in key for word in words))
    return sum_known(map(as_amount, named))
