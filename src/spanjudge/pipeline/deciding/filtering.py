"""Runs the filters of traces and sessions outside of any write transaction.

A transaction asks for a filter's result. If there is none yet, that is noted, and `compute` works
it out once the transaction has ended. A later transaction finds it.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

from spanjudge.catalog import Attachment
from spanjudge.config import Topology
from spanjudge.pipeline.targets.annotated import Annotated, AnyRow, targets_in
from spanjudge.pipeline.targets.choosing import filter_decision
from spanjudge.pipeline.targets.contents import Contents, Located, locate
from spanjudge.pipeline.targets.ledger import Decision
from spanjudge.store import Database
from spanjudge.store.targets import Target
from spanjudge.store.traffic import TraceRow


class FilterResult(NamedTuple):
    """What one attachment's filter said of a trace or session, or of each span of a trace."""

    whole: Target
    """The trace or session, as it was when it was read."""
    span_count: int
    """Of a trace, then."""
    decisions: Mapping[str | None, Decision]
    """By span id. Under None is the trace's or session's, or that of spans that were not read."""
    fragment_of: Mapping[str, int]
    """The revision that brought each span."""

    def decision_on(self, target: Target) -> Decision:
        return self.decisions.get(target.span_id) or self.decisions[None]


class _Request(NamedTuple):
    row: AnyRow
    whole: Target
    annotated: Annotated
    attachments: list[Attachment]


class FilterResults:
    """For rows of one kind."""

    def __init__(self) -> None:
        self._results: dict[tuple[int, Attachment], tuple[object, FilterResult]] = {}
        self._requests: dict[int, _Request] = {}

    @property
    def has_requests(self) -> bool:
        return bool(self._requests)

    def get(
        self, row: AnyRow, whole: Target, attachment: Attachment, annotated: Annotated
    ) -> FilterResult | None:
        """The result may be of an older revision, but never of other annotations."""
        read_then, result = self._results.get((row.id, attachment), (None, None))
        if result is not None and read_then == _annotations_read(row, attachment, annotated):
            return result
        request = self._requests.get(row.id)
        if request is None or request.row is not row:  # The transaction has started over.
            request = self._requests[row.id] = _Request(row, whole, annotated, [])
        if attachment not in request.attachments:
            request.attachments.append(attachment)
        return None

    async def compute(
        self, database: Database, topology: Topology, threads: Executor | None = None
    ) -> AsyncIterator[list[AnyRow]]:
        """Works off the requests a group at a time, and gives each group's rows."""
        while requests := list(self._requests.values()):
            self._requests = {}
            async with database.read() as tx:
                groups = await locate(tx, [each.whole for each in requests], topology.limits)
            for group in groups:
                async with database.read() as tx:
                    contents = await Contents.read(tx, group, topology)
                own = [requests[located.index] for located in group]
                loop = asyncio.get_running_loop()
                await loop.run_in_executor(threads, self._filter, own, group, contents)
                del contents
                yield [request.row for request in own]

    def _filter(
        self, requests: Sequence[_Request], group: Sequence[Located], contents: Contents
    ) -> None:
        for request, located in zip(requests, group, strict=True):
            for attachment, result in _results(request, located, contents):
                read = _annotations_read(request.row, attachment, request.annotated)
                self._results[request.row.id, attachment] = (read, result)


def _results(
    request: _Request, located: Located, contents: Contents
) -> Iterator[tuple[Attachment, FilterResult]]:
    row, whole, annotated, attachments = request
    result = partial(FilterResult, whole, row.span_count if isinstance(row, TraceRow) else 0)
    if not located.is_whole:  # As when a late span has put an expired trace into this session.
        yield from ((x, result({None: Decision.EXPIRED}, {})) for x in attachments)
        return
    payload, is_cut = contents.payload(located), bool(located.cut)
    for attachment in attachments:
        if attachment.spec.target != "span":
            own = annotated.on(whole)
            decision = filter_decision(attachment, payload, None, own, is_cut=is_cut)
            yield attachment, result({None: decision}, {})
            continue
        trace = contents.trace(located)
        decisions: dict[str | None, Decision] = {None: Decision.CUT}
        for span in trace.spans:
            own = annotated.on(whole._replace(type="span", span_id=span.span_id))
            decisions[span.span_id] = filter_decision(attachment, span, trace, own, is_cut=is_cut)
        fragment_of = {key: x.revision for x in located.fragments for key in contents.spans(x)}
        yield attachment, result(decisions, fragment_of)


def _annotations_read(row: AnyRow, attachment: Attachment, annotated: Annotated) -> object:
    return {
        (each.id, each.label, each.score, each.explanation, each.updated_at)
        for target in (targets_in(row, attachment.spec.target) if attachment.reads else ())
        for each in annotated.on(target)
        if each.name in attachment.reads
    }
