"""Finds the fragments of each target, and cuts what is past the limits, without reading a span."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from spanjudge.config import Limits
from spanjudge.store import Transaction
from spanjudge.store.engine import fragments
from spanjudge.store.engine.fragments import FragmentId, StoredFragment
from spanjudge.store.engine.targets import Part, Target

Fragments = Sequence[StoredFragment]

GROUP_BYTES = 8 * 2**20
SESSION_FACTOR = 16
"""A session is read turn by turn, so its spans may be this many times the limits of a payload."""
_LARGE_BYTES = 128 * 2**10


@dataclass(slots=True)
class LocatedTarget:
    """A target, with the fragments from which its payload will be built."""

    index: int
    """The target's position among those that were asked for."""
    target: Target
    fragments: Fragments
    is_whole: bool
    """False if some of its fragments are no longer stored."""
    cut: dict[str, int] | None
    """How much was left out to stay within the limits. Reading a session may cut it further."""
    size: int
    span_count: int

    @property
    def is_large(self) -> bool:
        """Whether it is too much to read on the event loop."""
        return self.size > _LARGE_BYTES

    def narrow_to(self, kept: Fragments) -> None:
        stored = self.cut["spans"] if self.cut else self.span_count
        self.fragments, self.size, self.span_count = kept, _size(kept), _span_count(kept)
        self.cut = {"spans_kept": self.span_count, "spans": stored}


async def locate_fragments(
    tx: Transaction, targets: Sequence[Target], limits: Limits
) -> list[list[LocatedTarget]]:
    """Returns the targets in their order, in groups small enough to read at once."""
    stored = await fragments.of_traces(tx, {p.trace_row for each in targets for p in each.parts})
    located: list[LocatedTarget] = []
    for index, target in enumerate(targets):
        if located and _same_content(target, (last := located[-1]).target):
            content = (last.fragments, last.is_whole, last.cut, last.size, last.span_count)
            located.append(LocatedTarget(index, target, *content))
        else:
            located.append(_locate(index, target, stored, limits))
    return list(_groups(located))


def _same_content(one: Target, other: Target) -> bool:
    return one.type == other.type == "span" and one.parts == other.parts


def _locate(
    index: int, target: Target, stored: Mapping[int, Fragments], limits: Limits
) -> LocatedTarget:
    turns = [_revisions(stored.get(part.trace_row, ()), part) for part in target.parts]
    found = [fragment for turn in turns for fragment in turn]
    is_whole = len(found) == sum(last - first + 1 for _, first, last in target.parts)
    is_whole &= not target.has_lost_turns
    if not all(map(_span_count, turns)):  # Log records are of no use without their spans.
        turns = list(filter(_span_count, turns))
        found = [fragment for turn in turns for fragment in turn]
    located = LocatedTarget(index, target, found, is_whole, None, _size(found), _span_count(found))
    if located.size > limits.payload_bytes or located.span_count > limits.payload_spans:
        turns = [_cut(turn, limits) for turn in turns]
        if len(kept := both_ends(turns, limits, SESSION_FACTOR)) < len(found):
            located.narrow_to(kept)
    return located


def _cut(turn: Fragments, limits: Limits) -> Fragments:
    kept = both_ends([[fragment] for fragment in turn], limits)
    return kept if _span_count(kept) else [next(each for each in turn if each.span_count)]


def _revisions(stored: Fragments, part: Part) -> Fragments:
    _, first, last = part
    if len(stored) >= last and stored[last - 1].revision == last:  # None is missing.
        return stored[first - 1 : last]
    return [fragment for fragment in stored if first <= fragment.revision <= last]


def _size(found: Fragments) -> int:
    return sum(fragment.size for fragment in found)


def _span_count(found: Fragments) -> int:
    return sum(fragment.span_count for fragment in found)


def _ends_first(count: int) -> Iterator[int]:
    """Yields 0, the last, 1 and so on, since the question and the answer are at the ends."""
    return (count - 1 - step // 2 if step % 2 else step // 2 for step in range(count))


def both_ends(pieces: Sequence[Fragments], limits: Limits, factor: int = 1) -> Fragments:
    """Keeps as many pieces from both ends as the limits allow, and at least one."""
    kept: list[int] = []
    size = spans = 0
    for index in _ends_first(len(pieces)):
        size, spans = size + _size(pieces[index]), spans + _span_count(pieces[index])
        if kept and (size > limits.payload_bytes * factor or spans > limits.payload_spans * factor):
            break
        kept.append(index)
    return [fragment for index in sorted(kept) for fragment in pieces[index]]


def turns_of(found: Fragments) -> list[Fragments]:
    return [list(turn) for _, turn in groupby(found, lambda fragment: fragment.trace_row)]


def _groups(located: list[LocatedTarget]) -> Iterator[list[LocatedTarget]]:
    group: list[LocatedTarget] = []
    included: set[FragmentId] = set()
    size = 0
    for each in located:
        if not (group and each.fragments is group[-1].fragments):
            added = sum(fragment.size for fragment in each.fragments if fragment.id not in included)
            if group and added and size + added > GROUP_BYTES:
                yield group
                group, included, size, added = [], set(), 0, each.size
            included.update(fragment.id for fragment in each.fragments)
            size += added
        group.append(each)
    if group:
        yield group


def batches_of(turns: Sequence[Fragments]) -> Iterator[list[int]]:
    """Yields the turns' indexes from both ends inwards, as many as may be read at once."""
    batch: list[int] = []
    size = 0
    for index in _ends_first(len(turns)):
        batch.append(index)
        if (size := size + _size(turns[index])) > GROUP_BYTES:
            yield batch
            batch, size = [], 0
    yield batch
