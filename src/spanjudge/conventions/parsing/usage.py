"""Token counts, parsed from a model provider's response."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from spanjudge.conventions.parsing.values import (
    as_count,
    as_dict,
    first_of,
    parse_repr,
    parsed,
    sum_known,
)

_PROMPT_KEYS = (
    *("prompt_tokens", "input_tokens", "promptTokens", "inputTokens"),
    "prompt_token_count",
)
_COMPLETION_KEYS = (
    *("completion_tokens", "output_tokens", "completionTokens", "outputTokens"),
    "candidates_token_count",
)
_TOTAL_KEYS = ("total_tokens", "totalTokens", "total_token_count", "total")


class TokenUsage(NamedTuple):
    prompt: int | None
    completion: int | None
    total: int | None

    @classmethod
    def of(cls, prompt: int | None, completion: int | None, total: int | None) -> Self | None:
        """Returns None if no count was recorded. A missing total is the sum of the others."""
        if prompt is None and completion is None and total is None:
            return None
        return cls(prompt, completion, total or (prompt or 0) + (completion or 0))


def usage_in(value: Any) -> TokenUsage | None:
    """Parses a provider's own record of token counts."""
    fields = as_dict(parsed(value))
    groups = _PROMPT_KEYS, _COMPLETION_KEYS, _TOTAL_KEYS
    return TokenUsage.of(*(as_count(first_of(fields, *keys)) for keys in groups))


def usage_in_response(response: Any) -> TokenUsage | None:
    fields = parse_repr(response) if isinstance(response, str) else response
    return usage_in(first_of(as_dict(fields), "usage", "usage_metadata", "token_usage"))


def total_usage(usages: Iterable[TokenUsage | None]) -> TokenUsage | None:
    columns = zip(*(usage for usage in usages if usage), strict=True)
    sums = [None if total is None else int(total) for total in map(sum_known, columns)]
    return TokenUsage(*sums) if sums else None
