"""Reconstructs what an attachment decided about each span of a trace.

A span that is decided as it arrives stores no decision. The decision is deterministic and the
attachment's versions are kept, so explain, backfill, erasing and late log records work it
out again.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, TypeVar

from spanjudge.catalog import Attachment, AttachmentHistory, TargetSelector
from spanjudge.config import Topology
from spanjudge.engine.targets.decisions import Decision, Decisions
from spanjudge.engine.targets.kinds import KINDS, SPAN
from spanjudge.engine.targets.loading import LoadedTarget, map_targets
from spanjudge.engine.targets.selection import Sampler, filter_decision
from spanjudge.extraction import SpanPayload
from spanjudge.runtime.context import Context
from spanjudge.store import ObjectStoreError, Transaction
from spanjudge.store.engine.funnels import FunnelDeltas
from spanjudge.store.engine.targets import Part
from spanjudge.store.engine.traffic import ContainerRow, TraceRow, split_ids

Result = TypeVar("Result")


class SpanDecision(NamedTuple):
    decision: Decision
    catalog_revision: int
    """The revision that was in force when the span was stored."""


async def reconstruct_decisions(
    tx: Transaction,
    trace: TraceRow,
    attachment_id: int,
    history: AttachmentHistory,
    topology: Topology,
    first_revision: int = 1,
) -> dict[bytes, SpanDecision]:
    """Returns them by span id, in the row's order. Spans before `first_revision` are UNSEEN."""
    stored, span_ids = Decisions(trace, SPAN, attachment_id), split_ids(trace.span_ids)
    indexes = {span_id: index for index, span_id in enumerate(span_ids)}
    keys, sampler = topology.of_project(trace.project).session_keys, Sampler(trace.public_id)
    found = dict.fromkeys(span_ids, SpanDecision(Decision.UNSEEN, 0))

    def decide(loaded: LoadedTarget) -> None:
        for fragment in loaded.fragments:
            selector = history.in_force(fragment.catalog_revision)
            for span in loaded.reader.spans(fragment).values():
                if (index := indexes.pop(span.proto.span_id, None)) is None:
                    continue  # Its first copy was the one that was counted.
                decision = stored[index]
                if decision is Decision.UNSEEN and selector and selector.is_enabled_for("span"):
                    decision = _on_arrival(selector, sampler, SpanPayload(span, keys))
                found[span.proto.span_id] = SpanDecision(decision, fragment.catalog_revision)

    revisions = range(first_revision, trace.revision + 1)
    one_by_one = [trace.target()._replace(parts=(Part(trace.id, x, x),)) for x in revisions]
    await map_targets(tx, one_by_one, topology, decide)
    return found


def _on_arrival(selector: TargetSelector, sampler: Sampler, span: SpanPayload) -> Decision:
    if not sampler.is_in(selector):
        return Decision.SAMPLED_OUT
    return Decision.UNSEEN if selector.waits_for_trace else filter_decision(selector, span)


class _NotComputedError(Exception):
    pass


class DecisionLookahead:
    """Works out what a transaction needs from spans, which it must not read under its locks."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._reconstructed: dict[tuple[int, int], tuple[int, list[Decision]]] = {}
        """By trace row and attachment: a revision, and the decisions on the spans up to it."""
        self._to_reconstruct: list[tuple[TraceRow, Attachment]] = []
        self.unreadable: dict[int, ObjectStoreError] = {}
        """Rows whose spans the object store could not give. Asking again raises the error."""

    async def write(self, work: Callable[[Transaction], Awaitable[Result]]) -> Result:
        """If `work` lacks something, it is rolled back and runs again once that is computed."""

        async def attempt(tx: Transaction) -> Result:
            result = await work(tx)
            self._require_all()
            return result

        while True:
            try:
                return await self._context.database.write(attempt)
            except _NotComputedError:
                await self._compute()

    def decisions(
        self, attachment: Attachment, rows: Sequence[ContainerRow], deltas: FunnelDeltas
    ) -> list[Decisions]:
        """Returns the attachment's decisions in each row, with those that were not stored."""
        kind = KINDS[attachment.spec.target]
        found = [Decisions(row, kind, attachment.id, deltas) for row in rows]
        for each in found:
            if kind.is_container or each.is_complete:
                continue
            row = each.row
            assert isinstance(row, TraceRow)
            revision, reconstructed = self._reconstructed.get((row.id, attachment.id), (0, []))
            if revision < row.revision:
                self._to_reconstruct.append((row, attachment))
            else:
                each.restore(reconstructed)
        self._require_all()
        return found

    @property
    def _has_requests(self) -> bool:
        return bool(self._to_reconstruct)

    def _require_all(self) -> None:
        if self._has_requests:
            raise _NotComputedError

    async def _compute(self) -> None:
        """Reads only the spans that are new since the last time, so as to catch up with a trace."""
        wanted, self._to_reconstruct = self._to_reconstruct, []
        histories: dict[int, AttachmentHistory] = {}
        errors: dict[int, ObjectStoreError] = {}
        async with self._context.database.read() as tx:
            for row, attachment in wanted:
                key, spec = attachment.id, attachment.spec
                if key not in histories:
                    histories[key] = await AttachmentHistory.read(tx, spec.project, spec.name)
                revision, earlier = self._reconstructed.get((row.id, key), (0, []))
                try:
                    found = await reconstruct_decisions(
                        tx, row, key, histories[key], self._context.topology, revision + 1
                    )
                except ObjectStoreError as error:
                    errors[row.id] = error
                    continue
                later = [each.decision for each in found.values()][len(earlier) :]
                self._reconstructed[row.id, key] = (row.revision, earlier + later)
        self._note_unreadable(errors)

    def _note_unreadable(self, errors: dict[int, ObjectStoreError]) -> None:
        for row_id, error in errors.items():
            if row_id in self.unreadable:
                raise error
            self.unreadable[row_id] = error
