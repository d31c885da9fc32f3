"""Runs the filters and inline built-ins of traces and sessions outside of any write transaction.

A transaction asks for a filter's result. If there is none yet, the request is kept, and `compute`
works it out once the transaction has ended. A later transaction then finds the result.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from spanjudge.catalog import Attachment
from spanjudge.engine.evaluation import inline
from spanjudge.engine.evaluation.binding import fields_of_target
from spanjudge.engine.targets.decisions import Decision, Decisions
from spanjudge.engine.targets.fragments import LocatedTarget, locate_fragments
from spanjudge.engine.targets.kinds import KINDS
from spanjudge.engine.targets.loading import LoadedTarget, load_readable
from spanjudge.engine.targets.pieces import ids_with_pieces, piece_count
from spanjudge.engine.targets.selection import TargetAnnotations, filter_decision
from spanjudge.extraction import Payload
from spanjudge.runtime.context import Context
from spanjudge.store import ObjectStoreError
from spanjudge.store.engine.annotations import Annotation, Verdict
from spanjudge.store.engine.targets import Target
from spanjudge.store.engine.traffic import ContainerRow

logger = logging.getLogger(__name__)

_MAX_BYTES_REREAD = 8 * inline.MAX_BYTES
"""Spans that each read their whole trace take quadratic time, so past this they are queued."""

_Inputs = Mapping[int, Sequence[Annotation]]
"""The annotations that the filter reads on each target to be filtered, by the target's index."""


class FilterResult(NamedTuple):
    """What one attachment's filter said of a trace or session, or of some spans of a trace."""

    container: Target
    """The trace or session, as it was when it was read."""
    target_count: int
    """A target with this index or a higher one is a span that has come since."""
    piece_count: int
    """How many pieces of spans the trace had."""
    inputs: _Inputs
    decisions: Mapping[int, Decision]
    revisions: Mapping[str | None, int]
    """The revision that brought each span, if runs read their span alone."""
    verdicts: Mapping[int, Verdict | None]
    """Those of the targets that passed, if the attachment is evaluated inline."""

    def answers(self, inputs: _Inputs) -> bool:
        """Spans that have come since do not count, or a growing trace would never be decided."""
        return all(self.inputs.get(x) == inputs[x] for x in inputs if x < self.target_count)


class _Request(NamedTuple):
    row: ContainerRow
    container: Target
    inputs: dict[Attachment, _Inputs]


class FilterResults:
    """The results and open requests for rows of one type: traces or sessions."""

    def __init__(
        self, context: Context, *, with_inline: bool = False, is_alone: bool = False
    ) -> None:
        """A backfill goes without inline evaluation, since its progress is counted in runs.

        `is_alone` says that no other process seems to be after the same rows.
        """
        self._is_alone = is_alone
        self._context = context
        self._with_inline = with_inline
        self._results: dict[tuple[int, Attachment], FilterResult] = {}
        self._requests: dict[int, _Request] = {}
        self.unreadable: dict[int, ObjectStoreError] = {}
        """The rows that got no result, since the object store could not give their spans."""
        self.lease_seconds = context.topology.runner.lease
        """How long other processes leave a row alone while its filters run here."""

    @property
    def has_requests(self) -> bool:
        return bool(self._requests)

    def evaluates(self, attachment: Attachment) -> bool:
        return self._with_inline and attachment.is_inline

    def needs_no_lease(self, attachment: Attachment) -> bool:
        """A lease rewrites the row, which costs more than a cheap evaluation that is done twice."""
        return self._is_alone and self.evaluates(attachment)

    def get(
        self,
        row: ContainerRow,
        container: Target,
        attachment: Attachment,
        targets: Mapping[int, Target],
        annotations: TargetAnnotations,
    ) -> FilterResult | None:
        """The result may be of an older revision of the row, but never of other annotations."""
        inputs = {index: annotations.read_by(attachment, x) for index, x in targets.items()}
        result = self._results.get((row.id, attachment))
        if result is not None and result.answers(inputs):
            return result
        request = self._requests.get(row.id)
        if request is None or request.row is not row:  # The transaction has started over.
            request = self._requests[row.id] = _Request(row, container, {})
        # The next result replaces this one, so it must answer all that was asked before.
        earlier = request.inputs.get(attachment) or (result.inputs if result else {})
        request.inputs[attachment] = {**earlier, **inputs}
        return None

    async def compute(self, threads: Executor | None = None) -> AsyncIterator[list[ContainerRow]]:
        """Answers the requests a group at a time, and yields each group's rows."""
        database, topology = self._context.database, self._context.topology
        while requests := list(self._requests.values()):
            self._requests = {}
            async with database.read() as tx:
                containers = [each.container for each in requests]
                groups = await locate_fragments(tx, containers, topology.limits)
            for group in groups:
                to_read = [each for each in group if self._needs_spans(requests[each.index], each)]
                async with database.read() as tx:
                    loaded, errors = await load_readable(tx, to_read, topology)
                self.unreadable |= {requests[index].row.id: x for index, x in errors.items()}
                own = [requests[each.index] for each in loaded]
                await asyncio.get_running_loop().run_in_executor(threads, self._filter, own, loaded)
                del loaded
                if answered := [requests[x.index].row for x in group if x.index not in errors]:
                    yield answered

    def _needs_spans(self, request: _Request, located: LocatedTarget) -> bool:
        """Answers at once for what has no filter and is too large for inline evaluation."""
        if _suits_inline(located) or not all(map(_takes_every_container, request.inputs)):
            return True
        for attachment, inputs in request.inputs.items():
            passed = FilterResult(request.container, 1, 0, inputs, {0: Decision.RUN}, {}, {})
            self._results[request.row.id, attachment] = passed
        return False

    def _filter(self, requests: Sequence[_Request], group: Sequence[LoadedTarget]) -> None:
        for request, loaded in zip(requests, group, strict=True):
            payload = _payload_of(loaded)
            keys = self._context.topology.of_project(request.row.project).metadata_keys
            for attachment in request.inputs:
                result = _run_filter(attachment, request, loaded, payload)
                if payload is not None and self.evaluates(attachment) and _suits_inline(loaded):
                    verdicts = _evaluate(attachment, request.row, result, loaded, payload, keys)
                    result = result._replace(verdicts=dict(verdicts))
                self._results[request.row.id, attachment] = result


def _payload_of(loaded: LoadedTarget) -> Payload | None:
    try:
        return loaded.payload() if loaded.is_whole else None
    except Exception as error:  # One odd target must stop no other.
        logger.error("reading a %s raised %s", loaded.target.type, type(error).__name__)
        return None


def _takes_every_container(attachment: Attachment) -> bool:
    """Whether it is on traces or sessions, and has neither a filter nor a trigger."""
    is_selective = attachment.filter or attachment.spec.trigger
    return KINDS[attachment.spec.target].is_container and not is_selective


def _suits_inline(located: LocatedTarget) -> bool:
    return located.is_whole and not located.cut and located.size <= inline.MAX_BYTES


def _run_filter(
    attachment: Attachment, request: _Request, loaded: LoadedTarget, container: Payload | None
) -> FilterResult:
    kind, inputs = KINDS[attachment.spec.target], request.inputs[attachment]
    is_cut, row = bool(loaded.cut), request.row
    may_lack_pieces = {each.hex() for each in ids_with_pieces(row)} if is_cut else set()

    def decide(index: int) -> Decision:
        if _takes_every_container(attachment):
            return Decision.RUN
        if not loaded.is_whole:  # As when a late span has put an expired trace into this session.
            return Decision.EXPIRED
        if container is None:
            return Decision.FILTER_FAILED
        payload = kind.payload_within(container, target := kind.target_at(row, index))
        if payload is None or target.span_id in may_lack_pieces:
            return Decision.SPAN_CUT
        return filter_decision(attachment, payload, container, inputs[index], is_cut=is_cut)

    decisions = {index: decide(index) for index in inputs}
    revisions: dict[str | None, int] = {}
    if container is not None and not kind.reads_container(attachment):
        revisions = {key: x.revision for key, x in loaded.fragments_by_span().items()}
    counts = (kind.count_in(row), piece_count(row))
    return FilterResult(request.container, *counts, inputs, decisions, revisions, {})


def _evaluate(
    attachment: Attachment,
    row: ContainerRow,
    result: FilterResult,
    loaded: LoadedTarget,
    container: Payload,
    dimension_keys: Sequence[str],
) -> Iterator[tuple[int, Verdict | None]]:
    """Evaluates each target that passed, on just the fragments that its run would read."""
    kind = KINDS[attachment.spec.target]
    waiting = Decisions(row, kind, attachment.id).targets_with(Decision.WAITING)
    passed = {x: target for x, target in waiting.items() if result.decisions.get(x) is Decision.RUN}
    if kind.reads_container(attachment) and len(passed) * loaded.size > _MAX_BYTES_REREAD:
        return
    for index, target in passed.items():
        own, payload = loaded, container
        with suppress(Exception):  # The runner meets the same error, and records it.
            if not kind.is_container:
                revision = result.revisions.get(target.span_id)
                read = [each for each in loaded.fragments if revision in (None, each.revision)]
                own = replace(loaded, target=target, fragments=read)
                payload = own.payload()
            fields = fields_of_target(attachment, own, payload, ())
            yield index, inline.evaluate(attachment, own.target, payload, fields, dimension_keys)
