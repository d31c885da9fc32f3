"""Shortens a prompt that is over its token limit.

The template's own text is never cut. Short values stay whole, and long ones share the remaining
tokens. A conversation or list loses whole turns or items from its middle; a text loses its middle.
"""

from collections.abc import Sequence
from typing import TypedDict

from spanjudge.evals.errors import EvaluationError
from spanjudge.evals.judges.chat import likely_tokens
from spanjudge.evals.judges.prompt import RenderedValue, Segment, text_of

# If fewer tokens of a value are kept, a verdict on it is a guess.
MIN_TOKENS_KEPT = 64

_NOTE = "\n[... {:,} characters left out here for length ...]\n"
_NOTE_TOKENS = likely_tokens(_NOTE.format(10**9))


class Truncation(TypedDict):
    """How much of one variable was cut. `dropped_items` counts whole turns or list items."""

    characters: int
    dropped_characters: int
    dropped_items: int


class TooLongError(EvaluationError):
    """The input does not fit the judge's limit, or the model's context."""

    def __init__(self, message: str, *, detail: str = "") -> None:
        super().__init__(message, reason="the input was too long for the judge", detail=detail)


def truncate_to_fit(
    messages: Sequence[Sequence[Segment]], tokens: float
) -> tuple[list[str], dict[str, Truncation]]:
    """Return each message's text, and how much of each variable was cut. Raises TooLongError."""
    segments = [segment for message in messages for segment in message]
    remaining = tokens - _tokens_in([each for each in segments if isinstance(each, str)])
    sizes = [_tokens_in(each.parts) for each in segments if isinstance(each, RenderedValue)]
    share = _fair_share(sizes, remaining)
    if remaining < sum(sizes) and share < MIN_TOKENS_KEPT:
        raise TooLongError("the prompt's own text leaves no room for the input")
    cuts: dict[str, Truncation] = {}

    def fitted(segment: Segment) -> Segment:
        if isinstance(segment, str) or _tokens_in(segment.parts) <= share:
            return segment
        text, cuts[segment.name] = _truncate(segment.parts, share)
        return text

    return [text_of(map(fitted, message)) for message in messages], cuts


def _tokens_in(parts: Sequence[str]) -> float:
    return sum(map(likely_tokens, parts))


def _fair_share(sizes: Sequence[float], remaining: float) -> float:
    """The most tokens that one value may keep, once every smaller value is kept whole."""
    for done, size in enumerate(sorted(sizes)):
        if size > (share := remaining / (len(sizes) - done)):
            return share
        remaining -= size
    return float("inf") if remaining >= 0 else 0


def _truncate(parts: Sequence[str], tokens: float) -> tuple[str, Truncation]:
    characters = sum(map(len, parts))
    if len(parts) == 1 or tokens < 2 * MIN_TOKENS_KEPT:
        text, dropped = _without_middle("".join(parts), tokens)
        return text, Truncation(characters=characters, dropped_characters=dropped, dropped_items=0)

    # The first and last always stay, cut if need be. Others join them while they fit.
    remaining = tokens - _NOTE_TOKENS
    share = _fair_share([likely_tokens(parts[0]), likely_tokens(parts[-1])], remaining)
    first, lost_of_first = _without_middle(parts[0], share)
    last, lost_of_last = _without_middle(parts[-1], share)
    remaining -= likely_tokens(first) + likely_tokens(last)
    start, end = 1, len(parts) - 1
    while start < end:
        sides = (end - 1, start) if len(parts) - end <= start else (start, end - 1)
        at = next((at for at in sides if likely_tokens(parts[at]) <= remaining), None)
        if at is None:
            break
        remaining -= likely_tokens(parts[at])
        start, end = (start + 1, end) if at == start else (start, end - 1)

    dropped_between = sum(map(len, parts[start:end]))
    note = _NOTE.format(dropped_between) if dropped_between else ""
    text = "".join([first, *parts[1:start], note, *parts[end:-1], last])
    dropped = lost_of_first + dropped_between + lost_of_last
    return text, Truncation(
        characters=characters, dropped_characters=dropped, dropped_items=end - start
    )


def _without_middle(text: str, tokens: float) -> tuple[str, int]:
    if likely_tokens(text) <= tokens:
        return text, 0
    half = (tokens - _NOTE_TOKENS) / 2
    most = int(half * 4)
    head = _start_of(text[:most], half)
    tail = _start_of(text[: -most - 1 : -1], half)[::-1]
    dropped = len(text) - len(head) - len(tail)
    return head + _NOTE.format(dropped) + tail, dropped


def _start_of(text: str, tokens: float) -> str:
    while (size := likely_tokens(text)) > tokens:
        text = text[: int(len(text) * tokens / size)]
    return text
