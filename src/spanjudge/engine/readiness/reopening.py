"""Makes stored targets wait again, for a backfill or a trigger, with the funnel kept exact."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import TypeVar

from spanjudge.catalog import Attachment, AttachmentHistory
from spanjudge.engine.readiness.filters import FilterResults
from spanjudge.engine.targets.decisions import Decision, Decisions
from spanjudge.engine.targets.kinds import KINDS
from spanjudge.engine.targets.span_decisions import reconstruct_decisions
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.engine import runs
from spanjudge.store.engine.funnels import FunnelDeltas
from spanjudge.store.engine.traffic import ContainerRow, TraceRow

Result = TypeVar("Result")


class _NotComputedError(Exception):
    pass


class SpanLookahead:
    """Works out what a transaction needs from spans, which it must not read under its locks."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.filters = FilterResults(context)
        self._reconstructed: dict[tuple[int, int], tuple[int, list[Decision]]] = {}
        """By trace row and attachment: a revision, and the decisions on the spans up to it."""
        self._to_reconstruct: list[tuple[TraceRow, Attachment]] = []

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
                await self._reconstruct()
                async for _ in self.filters.compute():
                    pass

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

    def _require_all(self) -> None:
        if self._to_reconstruct or self.filters.has_requests:
            raise _NotComputedError

    async def _reconstruct(self) -> None:
        """Reads only the spans that are new since the last time, so as to catch up with a trace."""
        wanted, self._to_reconstruct = self._to_reconstruct, []
        histories: dict[int, AttachmentHistory] = {}
        async with self._context.database.read() as tx:
            for row, attachment in wanted:
                key, spec = attachment.id, attachment.spec
                if key not in histories:
                    histories[key] = await AttachmentHistory.read(tx, spec.project, spec.name)
                revision, earlier = self._reconstructed.get((row.id, key), (0, []))
                found = await reconstruct_decisions(
                    tx, row, key, histories[key], self._context.topology, revision + 1
                )
                later = [each.decision for each in found.values()][len(earlier) :]
                self._reconstructed[row.id, key] = (row.revision, earlier + later)


async def reopen(
    tx: Transaction,
    attachment: Attachment,
    decisions: Decisions,
    indexes: Collection[int],
    had_runs: set[str],
    *,
    even_with_open_runs: bool = False,
) -> list[int]:
    """Makes the targets wait, and returns their indexes, except those already being judged.

    The verdict keys of those that had a run are added to `had_runs`. No run is locked here, so that
    the caller can lock the runs of all its rows at once, in the order in which a runner does.
    """
    with_runs = decisions.targets_with(Decision.RUN)
    keys = {index: target.verdict_key(attachment.id) for index, target in with_runs.items()}
    running = set() if even_with_open_runs else await runs.with_open_runs(tx, keys.values())
    reopened = [
        index
        for index in indexes
        if decisions[index] is not Decision.WAITING and keys.get(index) not in running
    ]
    had_runs.update(keys[index] for index in reopened if index in keys)
    is_ready = keys or not (decisions.kind.is_container or attachment.waits_for_trace)
    decisions.decide(dict.fromkeys(reopened, Decision.WAITING), since=0 if is_ready else None)
    return reopened
