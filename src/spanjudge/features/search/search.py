"""Which traces or sessions meet some criteria?

A filter can only be tried on decoded spans. So one search goes back through a bounded stretch of
traffic and says how far it got, and the next goes on from there.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import chain, pairwise
from typing import Literal

from spanjudge.engine.targets.annotations import by_name
from spanjudge.engine.targets.fragments import LocatedTarget, locate_fragments
from spanjudge.engine.targets.payloads import PayloadReader
from spanjudge.extraction import Payload
from spanjudge.features.search.criteria import Criteria
from spanjudge.features.search.summaries import TargetSummary, summary_of
from spanjudge.runtime.batching import in_slices
from spanjudge.runtime.context import Context
from spanjudge.selection import Annotations, FilterWorkError, compile_filter
from spanjudge.selection.scope import PartAnnotations
from spanjudge.store import Transaction
from spanjudge.store.columns import utc
from spanjudge.store.engine import traffic
from spanjudge.store.engine.annotations import Annotation
from spanjudge.store.engine.targets import Target
from spanjudge.store.engine.traffic import SessionRow, TraceRow
from spanjudge.store.features import search
from spanjudge.store.features.search import ListPosition, Whole

MAX_TRACES = 20_000
MAX_CPU_SECONDS = 1.0
MAX_COUNTED = 100_000
"""Of the traces that one count with no filter goes through."""
MAX_TEXT = 1000
CURSOR = r"^([0-9]{1,19}-[0-9]{1,18})?$"

_TRACES_PER_STATEMENT = 1000
_READ_AT_ONCE = 50

Stretch = list[tuple[ListPosition, bool]]
Look = TargetSummary | Literal[False] | None
"""A match, no match, or no telling."""


@dataclass
class Results:
    data: list[TargetSummary] = field(default_factory=list)
    """Newest first, by when each began."""
    next_cursor: str | None = None
    """Null once all is searched. Until then, even a page with no data may have more after it."""
    scanned: int = 0
    """How many traces it went through."""
    reached: datetime | None = None
    """When the oldest of them began."""
    undecided: int = 0
    """Those that the filter could not be tried on: their spans have expired, or are too many."""

    def take(self, place: ListPosition, look: Look) -> None:
        self.scanned += 1
        self.reached = utc(place.start_ns / 1e9)
        self.undecided += look is None
        if look:
            self.data.append(look)


@dataclass(frozen=True)
class Count:
    total: int
    """The matches in the stretch of traffic that was gone through."""
    next_cursor: str | None
    """Null once all is counted. Until then, add the totals that it leads to."""
    undecided: int = 0
    """Those that the filter could not be tried on."""


class Search:
    def __init__(
        self,
        context: Context,
        project: str,
        kind: Whole,
        criteria: Criteria,
        max_text: int | None = MAX_TEXT,
    ) -> None:
        """Raises FilterError."""
        self.context, self.project, self.kind = context, project, kind
        self._criteria, self._max_text = criteria, max_text
        self._filter = compile_filter(criteria.filter, kind, with_part_annotations=True)
        self._cpu_seconds = 0.0

    async def page(self, cursor: str | None, limit: int) -> Results:
        results, self._cpu_seconds = Results(), 0
        since_ns, before = self._bounds(cursor)
        asked = (self.project, self.kind, self._criteria.wanted, since_ns)
        async with self.context.database.read() as tx:
            while stretch := await search.older(tx, *asked, before, _TRACES_PER_STATEMENT):
                for piece in _pieces(stretch):
                    is_spent = results.scanned >= MAX_TRACES or self._cpu_seconds > MAX_CPU_SECONDS
                    is_over = is_spent or len(results.data) == limit
                    looks = {} if is_over else await self._read(tx, piece)
                    for place, _ in piece:
                        if is_over or len(results.data) == limit:
                            results.next_cursor = before.cursor
                            return results
                        results.take(place, looks.get(place.row_id, False))
                        before = place
        return results

    async def count(self, cursor: str | None) -> Count:
        if self._criteria.filter:
            found = await self.page(cursor, MAX_TRACES)
            return Count(len(found.data), found.next_cursor, found.undecided)
        asked = (self.project, self.kind, self._criteria.wanted, *self._bounds(cursor))
        async with self.context.database.read() as tx:
            total, last = await search.count_older(tx, *asked, MAX_COUNTED)
        return Count(total, last.cursor if last else None)

    def _bounds(self, cursor: str | None) -> tuple[int, ListPosition]:
        since_ns, until_ns = self._criteria.nanoseconds()
        before = ListPosition(until_ns, 0)
        return since_ns, min(
            before, ListPosition(*map(int, cursor.split("-")))
        ) if cursor else before

    async def _read(self, tx: Transaction, piece: Stretch) -> dict[int, Look]:
        """By the row id of the trace, or of the session's first."""
        rows = await traffic.load(tx, TraceRow, (x.row_id for x, is_wanted in piece if is_wanted))
        targets = await self._targets(tx, rows)
        row_ids, topology = list(targets), self.context.topology
        ids = [each.sampling_id for each in targets.values()]
        annotations = await search.annotations_on(tx, self.project, self.kind, ids)
        on_parts = await self._on_parts(tx, targets.values(), annotations)
        looks: dict[int, Look] = {}

        def look_at(contents: PayloadReader, each: LocatedTarget) -> None:
            started = time.thread_time()
            payload = contents.payload(each) if each.fragments else None
            own = annotations[each.target.sampling_id]
            looks[row_ids[each.index]] = self._look(each, payload, own, on_parts)
            self._cpu_seconds += time.thread_time() - started

        for group in await locate_fragments(tx, list(targets.values()), topology.limits):
            contents = await PayloadReader.read(tx, group, topology)
            await in_slices(partial(look_at, contents), group, lambda each: each.is_large)
        return looks

    async def _targets(self, tx: Transaction, rows: list[TraceRow]) -> dict[int, Target]:
        if self.kind == "trace":
            return {row.id: row.target() for row in rows}
        firsts = {row.session_key: row.id for row in rows if row.session_key}
        found = await traffic.find(tx, SessionRow, *firsts)
        sessions = [each for each in found if each.project == self.project]
        targets = await traffic.session_targets(tx, sessions)
        return {firsts[x.session_key]: target for x, target in zip(sessions, targets, strict=True)}

    async def _on_parts(
        self, tx: Transaction, targets: Iterable[Target], listed: dict[str, list[Annotation]]
    ) -> PartAnnotations:
        """What the filter reads of the annotations on spans, and on the turns of sessions."""
        if not self._filter.reads_part_annotations:
            return {}
        if self.kind == "session":
            turns = (part.trace_row for each in targets for part in each.parts)
            ids = [row.trace_id.hex() for row in await traffic.load(tx, TraceRow, turns)]
            listed = await search.annotations_on(tx, self.project, "trace", ids)
        grouped = defaultdict(list)
        for each in chain.from_iterable(listed.values()):
            if each.name in self._filter.annotation_names:
                grouped[each.trace_id, each.span_id].append(each)
        return {ids: by_name(own) or {} for ids, own in grouped.items()}

    def _look(
        self,
        located: LocatedTarget,
        payload: Payload | None,
        annotations: list[Annotation],
        on_parts: PartAnnotations,
    ) -> Look:
        named = {self._criteria.annotation, *self._filter.annotation_names}
        annotations = [each for each in annotations if not each.shadow or each.name in named]
        if self._criteria.filter:
            if payload is None or not located.is_whole or located.cut or located.target.is_too_long:
                return None
            try:
                own = _by_name(annotations, self.kind)
                if not self._filter.matches(payload, None, own, on_parts):
                    return False
            except FilterWorkError:
                return None
        return summary_of(located, payload, annotations, self._max_text)


def _by_name(annotations: list[Annotation], kind: Whole) -> Annotations | None:
    return by_name([each for each in annotations if each.target_type == kind])


def _pieces(stretch: Stretch) -> Iterator[Stretch]:
    """Each has few enough wanted traces to read at once."""
    wanted = [index for index, (_, is_wanted) in enumerate(stretch) if is_wanted]
    for start, end in pairwise([0, *wanted[_READ_AT_ONCE::_READ_AT_ONCE], len(stretch)]):
        yield stretch[start:end]
