"""Runs the filters of traces and sessions outside of any write transaction.

A transaction asks for a filter's result. If there is none yet, that is noted, and `compute` works
it out once the transaction has ended. A later transaction finds it.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import NamedTuple

from spanjudge.catalog import Attachment
from spanjudge.config import Topology
from spanjudge.engine.targets.annotations import AnyRow, TargetAnnotations
from spanjudge.engine.targets.decisions import Decision
from spanjudge.engine.targets.fragments import LocatedTarget, locate_fragments
from spanjudge.engine.targets.payloads import PayloadReader
from spanjudge.engine.targets.selection import filter_decision
from spanjudge.extraction import TracePayload
from spanjudge.store import Database
from spanjudge.store.engine.annotations import Annotation
from spanjudge.store.engine.targets import Target
from spanjudge.store.engine.traffic import TraceRow

_Inputs = Mapping[int, Sequence[Annotation]]
"""The targets to filter, by the index of their letters, each with the annotations to be read."""


class FilterResult(NamedTuple):
    """What one attachment's filter said of a trace or session, or of some spans of a trace."""

    whole: Target
    """The trace or session, as it was when it was read."""
    index_limit: int
    """A target with this index or a higher one is a span that has come since."""
    inputs: _Inputs
    decisions: Mapping[int, Decision]
    fragment_of: Mapping[str, int]
    """The revision that brought each span."""

    def answers(self, inputs: _Inputs) -> bool:
        """Spans that have come since do not count, or a growing trace would never be decided."""
        return all(self.inputs.get(x) == inputs[x] for x in inputs if x < self.index_limit)


class _Request(NamedTuple):
    row: AnyRow
    whole: Target
    inputs: dict[Attachment, _Inputs]


class FilterResults:
    """For rows of one kind."""

    def __init__(self) -> None:
        self._results: dict[tuple[int, Attachment], FilterResult] = {}
        self._requests: dict[int, _Request] = {}

    @property
    def has_requests(self) -> bool:
        return bool(self._requests)

    def get(
        self,
        row: AnyRow,
        whole: Target,
        attachment: Attachment,
        targets: Mapping[int, Target],
        annotated: TargetAnnotations,
    ) -> FilterResult | None:
        """The result may be of an older revision, but never of other annotations."""
        inputs = {index: _read_by(attachment, annotated.on(x)) for index, x in targets.items()}
        result = self._results.get((row.id, attachment))
        if result is not None and result.answers(inputs):
            return result
        request = self._requests.get(row.id)
        if request is None or request.row is not row:  # The transaction has started over.
            request = self._requests[row.id] = _Request(row, whole, {})
        # The next result replaces this one, so it must answer all that was asked before.
        earlier = request.inputs.get(attachment) or (result.inputs if result else {})
        request.inputs[attachment] = {**earlier, **inputs}
        return None

    async def compute(
        self, database: Database, topology: Topology, threads: Executor | None = None
    ) -> AsyncIterator[list[AnyRow]]:
        """Works off the requests a group at a time, and gives each group's rows."""
        while requests := list(self._requests.values()):
            self._requests = {}
            async with database.read() as tx:
                groups = await locate_fragments(
                    tx, [each.whole for each in requests], topology.limits
                )
            for group in groups:
                async with database.read() as tx:
                    contents = await PayloadReader.read(tx, group, topology)
                own = [requests[located.index] for located in group]
                loop = asyncio.get_running_loop()
                await loop.run_in_executor(threads, self._filter, own, group, contents)
                del contents
                yield [request.row for request in own]

    def _filter(
        self, requests: Sequence[_Request], group: Sequence[LocatedTarget], contents: PayloadReader
    ) -> None:
        for request, located in zip(requests, group, strict=True):
            for attachment, result in _results(request, located, contents):
                self._results[request.row.id, attachment] = result


def _results(
    request: _Request, located: LocatedTarget, contents: PayloadReader
) -> Iterator[tuple[Attachment, FilterResult]]:
    row, whole, is_cut = request.row, request.whole, bool(located.cut)
    span_count = row.span_count if isinstance(row, TraceRow) else 1
    payload = contents.payload(located) if located.is_whole else None
    for attachment, inputs in request.inputs.items():
        fragment_of: dict[str, int] = {}
        if payload is None:  # As when a late span has put an expired trace into this session.
            decisions = dict.fromkeys(inputs, Decision.EXPIRED)
        elif isinstance(row, TraceRow) and attachment.spec.target == "span":
            decisions = _on_spans(attachment, inputs, row, contents.trace(located), is_cut)
            fragment_of = {key: x.revision for x in located.fragments for key in contents.spans(x)}
        else:
            decisions = {0: filter_decision(attachment, payload, None, inputs[0], is_cut=is_cut)}
        yield attachment, FilterResult(whole, span_count, inputs, decisions, fragment_of)


def _on_spans(
    attachment: Attachment, inputs: _Inputs, row: TraceRow, trace: TracePayload, is_cut: bool
) -> dict[int, Decision]:
    decisions = dict.fromkeys(inputs, Decision.CUT)
    for index, annotations in inputs.items():
        if (span := trace.span_by_id(row.span_id_at(index).hex())) is not None:
            decisions[index] = filter_decision(attachment, span, trace, annotations, is_cut=is_cut)
    return decisions


def _read_by(attachment: Attachment, annotations: Sequence[Annotation]) -> list[Annotation]:
    return sorted((x for x in annotations if x.name in attachment.reads), key=lambda x: x.id)
