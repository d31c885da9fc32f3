"""What is left out of a prompt that is too long?

Never the prompt's own words. Short values stay whole, and long ones share the room that is left.
A conversation or a list loses whole turns or items from its middle, and a text its middle.
"""

from collections.abc import Sequence
from typing import TypedDict

from spanjudge.evals.errors import EvaluationError
from spanjudge.evals.judges.exchange import likely_tokens
from spanjudge.evals.judges.prompt import Filled, Piece, text_of

# With less than this of a value, a verdict on it would be a guess.
MIN_TOKENS_KEPT = 64

_NOTE = "\n[... {:,} characters left out here for length ...]\n"
_NOTE_TOKENS = likely_tokens(_NOTE.format(10**9))


class Cut(TypedDict):
    """What one variable lost. `dropped_items` counts whole turns or list items."""

    characters: int
    dropped_characters: int
    dropped_items: int


class TooLongError(EvaluationError):
    """The input does not fit the judge's limit, or the model's context."""

    def __init__(self, message: str, *, detail: str = "") -> None:
        super().__init__(message, reason="the input was too long for the judge", detail=detail)


def cut_to_fit(
    messages: Sequence[Sequence[Piece]], tokens: float
) -> tuple[list[str], dict[str, Cut]]:
    """The text of each message, and what each variable lost. Raises TooLongError."""
    pieces = [piece for message in messages for piece in message]
    room = tokens - sum(likely_tokens(piece) for piece in pieces if isinstance(piece, str))
    sizes = [_size(piece.units) for piece in pieces if isinstance(piece, Filled)]
    share = _fair_share(sizes, room)
    if room < sum(sizes) and share < MIN_TOKENS_KEPT:
        raise TooLongError("the prompt's own text leaves no room for the input")
    cuts: dict[str, Cut] = {}

    def fitted(piece: Piece) -> Piece:
        if isinstance(piece, str) or _size(piece.units) <= share:
            return piece
        text, cuts[piece.name] = _shortened(piece.units, share)
        return text

    return [text_of(map(fitted, message)) for message in messages], cuts


def _size(units: Sequence[str]) -> float:
    return sum(map(likely_tokens, units))


def _fair_share(sizes: Sequence[float], room: float) -> float:
    """The most that any one may have, if those that need less get all they need."""
    for done, size in enumerate(sorted(sizes)):
        if size > (share := room / (len(sizes) - done)):
            return share
        room -= size
    return float("inf") if room >= 0 else 0


def _shortened(units: Sequence[str], tokens: float) -> tuple[str, Cut]:
    characters = sum(map(len, units))
    if len(units) == 1 or tokens < 2 * MIN_TOKENS_KEPT:
        text, dropped = _without_middle("".join(units), tokens)
        return text, Cut(characters=characters, dropped_characters=dropped, dropped_items=0)

    # The first and last always stay, cut if need be. Others join them while they fit.
    room = tokens - _NOTE_TOKENS
    share = _fair_share([likely_tokens(units[0]), likely_tokens(units[-1])], room)
    first, lost_of_first = _without_middle(units[0], share)
    last, lost_of_last = _without_middle(units[-1], share)
    room -= likely_tokens(first) + likely_tokens(last)
    start, end = 1, len(units) - 1
    while start < end:
        sides = (end - 1, start) if len(units) - end <= start else (start, end - 1)
        at = next((at for at in sides if likely_tokens(units[at]) <= room), None)
        if at is None:
            break
        room -= likely_tokens(units[at])
        start, end = (start + 1, end) if at == start else (start, end - 1)

    between = sum(map(len, units[start:end]))
    note = _NOTE.format(between) if between else ""
    text = "".join([first, *units[1:start], note, *units[end:-1], last])
    dropped = lost_of_first + between + lost_of_last
    return text, Cut(characters=characters, dropped_characters=dropped, dropped_items=end - start)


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
