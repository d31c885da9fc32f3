"""Searches the traces or sessions of a project.

A filter can only be applied to decoded spans. So one request scans a bounded range of traffic,
newest first, and returns a cursor from which the next request continues.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, pairwise
from typing import Any, Literal

from spanjudge.engine.targets.loading import LoadedTarget, load_targets
from spanjudge.engine.targets.selection import annotations_by_name
from spanjudge.extraction import Payload
from spanjudge.features.search.annotations import AnnotationCriteria
from spanjudge.features.search.summaries import MAX_TEXT, listed_rows, stored_fields
from spanjudge.features.search.targets import (
    DetailedSummary,
    TargetSummary,
    summary_of,
    summary_with,
)
from spanjudge.runtime.batching import map_in_thread
from spanjudge.runtime.context import Context
from spanjudge.selection import FilterWorkError, compile_filter
from spanjudge.selection.scope import PartAnnotations
from spanjudge.store import Transaction
from spanjudge.store.columns import utc
from spanjudge.store.engine import traffic
from spanjudge.store.engine.annotations import Annotation
from spanjudge.store.engine.targets import Target
from spanjudge.store.engine.traffic import TraceRow
from spanjudge.store.features import search
from spanjudge.store.features.search import TraceOrSession, TracePosition, TraceScan

MAX_TRACES = 20_000
MAX_CPU_SECONDS = 1.0
"""With MAX_TRACES, the most work that one request may do."""
MAX_COUNTED = 100_000
"""The most traces that one count with no filter scans."""
CURSOR = r"^([0-9]{1,19}-[0-9]{1,18})?$"

_TRACES_PER_STATEMENT = 1000
_READ_AT_ONCE = 50

_Candidates = list[tuple[TracePosition, bool]]
"""Traces in list order, each with whether it meets the criteria that SQL can test."""
_Match = TargetSummary | Literal[False] | None
"""The summary of a match, False for no match, or None if the filter could not be applied."""


class SearchCriteria(AnnotationCriteria):
    filter: str = ""
    """A filter on traces or sessions. It can also read the annotations of their spans."""
    annotation: str | None = None
    """One annotation must have this name, with the annotator, label and score that are given."""


@dataclass
class SearchPage:
    data: list[TargetSummary] = field(default_factory=list)
    """Newest first, by when each began."""
    next_cursor: str | None = None
    """Null once all is searched. Until then, even a page with no data may have more after it."""
    scanned: int = 0
    """How many traces were scanned."""
    reached: datetime | None = None
    """When the oldest scanned trace began."""
    undecided: int = 0
    """How many the filter could not be applied to, since their spans expired or are too many."""

    def record(self, position: TracePosition, match: _Match) -> None:
        self.scanned += 1
        self.reached = utc(position.start_ns / 1e9)
        self.undecided += match is None
        if match:
            self.data.append(match)


@dataclass(frozen=True)
class SearchCount:
    total: int
    """The number of matches in the range of traffic that was scanned."""
    next_cursor: str | None
    """Null once all is counted. Until then, pass it as `cursor` and add up the totals."""
    undecided: int = 0
    """How many the filter could not be applied to."""


class Search:
    def __init__(
        self,
        context: Context,
        project: str,
        kind: TraceOrSession,
        criteria: SearchCriteria,
        max_text: int | None = MAX_TEXT,
        *,
        with_cost: bool = True,
        details: Mapping[str, Callable[[Payload], Any]] | None = None,
    ) -> None:
        """Raises FilterError. Without `with_cost`, which is slow, `total_cost` may be null.

        With `details`, a match whose spans were read is a `DetailedSummary`.
        """
        self._details = details
        self.context, self.project, self.kind = context, project, kind
        self._criteria, self._max_text, self._with_cost = criteria, max_text, with_cost
        since_ns, self._until_ns = criteria.nanoseconds()
        wanted = criteria.annotation_filter(criteria.annotation)
        self._scan = TraceScan(project, kind, wanted, since_ns, criteria.user)
        self._filter = compile_filter(criteria.filter, kind, with_part_annotations=True)
        self._cpu_seconds = 0.0

    async def page(self, cursor: str | None, limit: int) -> SearchPage:
        results, self._cpu_seconds = SearchPage(), 0
        before = self._start(cursor)
        async with self.context.database.read() as tx:
            while found := await search.older_traces(tx, self._scan, before, _TRACES_PER_STATEMENT):
                for batch in _batches(found):
                    at_limit = results.scanned >= MAX_TRACES or self._cpu_seconds > MAX_CPU_SECONDS
                    is_done = at_limit or len(results.data) == limit
                    matches = {} if is_done else await self._match_batch(tx, batch)
                    for position, _ in batch:
                        if is_done or len(results.data) == limit:
                            results.next_cursor = before.cursor
                            return results
                        results.record(position, matches.get(position.row_id, False))
                        before = position
        return results

    async def count(self, cursor: str | None) -> SearchCount:
        if self._criteria.filter:
            found = await self.page(cursor, MAX_TRACES)
            return SearchCount(len(found.data), found.next_cursor, found.undecided)
        before = self._start(cursor)
        async with self.context.database.read() as tx:
            total, last = await search.count_older_traces(tx, self._scan, before, MAX_COUNTED)
        return SearchCount(total, last.cursor if last else None)

    def _start(self, cursor: str | None) -> TracePosition:
        newest = TracePosition(self._until_ns, 0)
        return min(newest, TracePosition(*map(int, cursor.split("-")))) if cursor else newest

    async def _match_batch(self, tx: Transaction, batch: _Candidates) -> dict[int, _Match]:
        """Tests the wanted candidates. The keys are the row ids of traces, or of first turns."""
        wanted = (position.row_id for position, is_wanted in batch if is_wanted)
        rows = await listed_rows(tx, self.project, self.kind, wanted)
        targets = dict(zip(rows, await traffic.targets_of(tx, list(rows.values())), strict=True))
        ids = [each.sampling_id for each in targets.values()]
        annotations = await search.annotations_on(tx, self.project, self.kind, ids)
        on_parts = await self._part_annotations(tx, targets.values(), annotations)
        named = {self._criteria.annotation, *self._filter.annotation_names}

        def shown(target: Target) -> list[Annotation]:
            return [x for x in annotations[target.sampling_id] if not x.shadow or x.name in named]

        def test(each: LoadedTarget) -> _Match:
            started = time.thread_time()
            match = self._match(each, shown(each.target), on_parts)
            self._cpu_seconds += time.thread_time() - started
            return match

        matches: dict[int, _Match] = {}
        topology = self.context.topology
        if not self._criteria.filter and self._max_text == MAX_TEXT:
            for key, fields in (await stored_fields(tx, topology, targets)).items():
                matches[key] = summary_with(fields, target := targets.pop(key), shown(target))
        tested: list[_Match] = []
        async for group in load_targets(tx, list(targets.values()), topology):
            tested += await map_in_thread(test, group)
        return matches | dict(zip(targets, tested, strict=True))

    async def _part_annotations(
        self, tx: Transaction, targets: Iterable[Target], listed: dict[str, list[Annotation]]
    ) -> PartAnnotations:
        """The annotations on spans, and on sessions' turns, that the filter reads."""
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
        return {ids: annotations_by_name(own) or {} for ids, own in grouped.items()}

    def _match(
        self, loaded: LoadedTarget, annotations: list[Annotation], on_parts: PartAnnotations
    ) -> _Match:
        payload = loaded.payload() if loaded.fragments else None
        if self._criteria.filter:
            if payload is None or not loaded.is_whole or loaded.cut or loaded.target.is_too_long:
                return None
            own = annotations_by_name([x for x in annotations if x.target_type == self.kind])
            try:
                if not self._filter.matches(payload, None, own, on_parts):
                    return False
            except FilterWorkError:
                return None
        found = summary_of(loaded, payload, annotations, self._max_text, with_cost=self._with_cost)
        if self._details is None or payload is None:
            return found
        details = {name: read(payload) for name, read in self._details.items()}
        return DetailedSummary(**vars(found), details={"cut": loaded.cut, **details})


def _batches(candidates: _Candidates) -> Iterator[_Candidates]:
    """Splits candidates into batches with few enough wanted traces to read at once."""
    wanted = [index for index, (_, is_wanted) in enumerate(candidates) if is_wanted]
    for start, end in pairwise([0, *wanted[_READ_AT_ONCE::_READ_AT_ONCE], len(candidates)]):
        yield candidates[start:end]
