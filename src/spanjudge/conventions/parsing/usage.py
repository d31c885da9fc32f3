"""Token counts, parsed from the record of any provider or instrumentation library.

They differ in whether the prompt's count includes cached tokens, and the completion's count
reasoning. A TokenUsage always includes both.

>>> usage_in({"inputTokens": 10, "cacheReadInputTokens": 90, "outputTokens": 5, "totalTokens": 105})
TokenUsage(prompt=100, completion=5, total=105, details={'cache_read_tokens': 90})
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, Self

from spanjudge.conventions.parsing.values import (
    as_count,
    as_dict,
    first_of,
    parse_repr,
    parsed,
    sum_known,
)

# A count has dozens of spellings, so it is known by the words of its path, in any order:
# `prompt_tokens_details.cached_tokens` and `cacheReadInputTokens` are both "cache read".
_WORD = re.compile(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])")
_SYNONYMS = {
    **dict.fromkeys(("token", "tokens", "count", "details", "content", "modality", "above"), ""),
    "prompt": "input",
    **dict.fromkeys(("completion", "candidates"), "output"),
    **dict.fromkeys(("thoughts", "thinking"), "reasoning"),
    **dict.fromkeys(("cached", "hit"), "cache read"),
    **dict.fromkeys(("creation", "ephemeral"), "cache write"),
    "1hr": "1h",
}
_SPELLINGS = {  # Under the names that genai-prices gives them.
    "input_tokens": ["input"],
    "output_tokens": ["output"],
    "total_tokens": ["total"],
    "cache_read_tokens": ["cache read"],
    "cache_write_tokens": ["cache write"],
    "cache_write_5m_tokens": ["cache write 5m", "cache 5m"],
    "cache_write_1h_tokens": ["cache write 1h", "cache 1h"],
    "output_reasoning_tokens": ["reasoning", "output reasoning"],
    "input_tool_tokens": ["tool use input"],
    "input_audio_tokens": ["input audio"],
    "output_audio_tokens": ["output audio"],
    "cache_audio_read_tokens": ["cache read audio", "cache audio"],
    "input_image_tokens": ["input image"],
    "output_image_tokens": ["output image"],
    "cache_image_read_tokens": ["cache read image", "cache image"],
}
_NAMES = {frozenset(words.split()): name for name, each in _SPELLINGS.items() for words in each}
_MAX_PATH_CHARACTERS = 100
_CACHE_COUNT = re.compile(r"""cache\w{1,30}[\\"']{0,2}[:=] ?[1-9]""")
_RECORD_KEYS = ("usage", "usage_metadata", "usageMetadata", "token_usage")


class TokenUsage(NamedTuple):
    prompt: int | None
    completion: int | None
    total: int | None
    details: Mapping[str, int] = {}
    """The parts of these counts that may have prices of their own, such as `cache_read_tokens`."""

    @classmethod
    def of(cls, prompt: int | None, completion: int | None, total: int | None) -> Self | None:
        """Returns None if no count was recorded. A missing total is the sum of the others."""
        if prompt is None and completion is None and total is None:
            return None
        return cls(prompt, completion, total or (prompt or 0) + (completion or 0))

    @property
    def may_lack_details(self) -> bool:
        """Most libraries that count a write to the cache do not say how long the entry lasts."""
        return "cache_read_tokens" not in self.details or "cache_write_tokens" in self.details

    def completed_by(self, other: "TokenUsage | None") -> "TokenUsage":
        """Adds the details of another record of the same call, and the tokens that it includes."""
        if not other or not other.details:
            return self
        if self.prompt != other.prompt and self.completion != other.completion:
            return self
        prompt = max(self.prompt or 0, other.prompt or 0)
        completion = max(self.completion or 0, other.completion or 0)
        total = max(self.total or 0, prompt + completion)
        return TokenUsage(prompt, completion, total, {**other.details, **self.details})


def usage_in(record: Any, *, excludes_cache: bool = False) -> TokenUsage | None:
    """Parses a record of token counts.

    `excludes_cache` says that the prompt's count leaves out cached tokens. Without it, that is
    assumed only if the counts add up in no other way.
    """
    counts = counts_in(record)
    prompt, completion, total = (
        counts.pop(f"{side}_tokens", None) for side in ("input", "output", "total")
    )
    details = {name: count for name, count in counts.items() if count}
    if prompt is None or not details:
        return TokenUsage.of(prompt, completion, total)

    by_lifetime = details.get("cache_write_5m_tokens", 0) + details.get("cache_write_1h_tokens", 0)
    if by_lifetime > details.get("cache_write_tokens", 0):
        details["cache_write_tokens"] = by_lifetime
    cache = details.get("cache_read_tokens", 0) + details.get("cache_write_tokens", 0)
    reasoning = details.get("output_reasoning_tokens", 0)
    prompt += details.pop("input_tool_tokens", 0)  # Gemini counts its own tools' results apart.
    only_in_total = (total or 0) - prompt - (completion or 0)
    if reasoning and (reasoning == only_in_total or reasoning > (completion or 0)):
        completion = (completion or 0) + reasoning
        only_in_total -= reasoning
    if excludes_cache or cache == only_in_total or cache > prompt:
        prompt += cache
    return TokenUsage(prompt, completion, max(total or 0, prompt + (completion or 0)), details)


def usage_in_response(response: Any) -> TokenUsage | None:
    """Parses the token counts in a provider's own response."""
    fields = parse_repr(response) if isinstance(response, str) else response
    record = as_dict(parsed(first_of(as_dict(fields), *_RECORD_KEYS)))
    # Anthropic counts cached tokens apart, and gives no total that would show it.
    has_its_names = "cache_read_input_tokens" in record or "cache_creation_input_tokens" in record
    return usage_in(record, excludes_cache=has_its_names and "total_tokens" not in record)


def shows_cache(response: Any) -> bool:
    """Tests a response for a count of cached tokens that is not zero, without parsing it."""
    return response is not None and _CACHE_COUNT.search(str(response)) is not None


def counts_in(record: Any) -> dict[str, int]:
    """Returns the counts that a record holds, by their names in genai-prices."""
    counts: dict[str, int] = {}
    for path, value in _leaves(record if isinstance(record, dict) else as_dict(parsed(record))):
        if (name := _name_of(path)) and (count := as_count(value)) is not None:
            # Libraries add the provider's own counts to theirs, which include more.
            counts[name] = max(count, counts.get(name, 0))
    return counts


def total_usage(usages: Iterable[TokenUsage | None]) -> TokenUsage | None:
    counted = [usage[:3] for usage in usages if usage]
    if not counted:
        return None
    sums = map(sum_known, zip(*counted, strict=True))
    prompt, completion, total = (None if each is None else int(each) for each in sums)
    return TokenUsage(prompt, completion, total)


def _leaves(fields: dict[str, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in fields.items():
        path = f"{above}.{key}"
        if len(path) > _MAX_PATH_CHARACTERS:
            continue
        if isinstance(value, str):
            value = parsed(value)
        if isinstance(value, dict):
            yield from _leaves(value, path)
        elif isinstance(value, list):  # Gemini lists counts by modality, and Bedrock by lifetime.
            for item in map(as_dict, value):
                label = str(first_of(item, "modality", "ttl")).rpartition(".")[2]
                yield from _leaves(item, f"{path}.{label}")
        else:
            yield path, value


@lru_cache(maxsize=1024)
def _name_of(path: str) -> str | None:
    spelled = (word.lower() for word in _WORD.findall(path))
    words = {each for word in spelled for each in _SYNONYMS.get(word, word).split()}
    return _NAMES.get(frozenset(words - {"input"} if "cache" in words else words))
