"""The readiness transaction, which decides the traces and sessions that have gone quiet."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from spanjudge.engine.annotations.writing import uncount_runs, write_verdicts
from spanjudge.engine.evaluation import inline
from spanjudge.engine.readiness.batch import ReadinessBatch
from spanjudge.engine.readiness.filters import FilterResults
from spanjudge.engine.targets.selection import TargetAnnotations
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.engine import funnels, runs, traffic, watermarks
from spanjudge.store.engine.annotations import Verdict
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.engine.traffic import ContainerRow, SessionRow, TraceRow
from spanjudge.store.engine.watermarks import Watermark

Row = TypeVar("Row", bound=ContainerRow)

POLL_SECONDS = 1.0
_ROWS_PER_BATCH = 250
_PARTS_PER_BATCH = 10_000
_LEASING_SECONDS = 300


class Readiness:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._thread = ThreadPoolExecutor(1, "readiness")
        self._leases_until = 0.0
        """Until then, even the rows that are evaluated inline are leased."""

    async def step(self, marks: Sequence[Watermark] | None = None) -> bool:
        """Decides some of what is due, and returns whether there was any.

        `marks` stands in for the stored watermarks, when all input is known to have been read.
        """
        async with self._context.database.read() as tx:
            due = [
                (row_type, mark)
                for mark in marks or await watermarks.of_sources(tx)
                for row_type in (TraceRow, SessionRow)
                if await traffic.any_due(tx, row_type, mark.source, mark.time)
            ]
        if due and self._is_alone and await self._context.database.sees_another_process():
            self._lease_for_a_while()
        return any([await self._decide_due(*each) for each in due])

    async def _decide_due(
        self, row_type: type[TraceRow] | type[SessionRow], mark: Watermark
    ) -> bool:
        """One transaction decides all that needs no spans, and puts off the other rows for a lease.

        Filters and inline built-ins then run with no lock held, and a transaction for each group
        applies them. A crash in between leaves those rows waiting until the lease ends.

        What is evaluated inline goes without a lease, while no other process may want it.
        """
        context = self._context
        filters = FilterResults(context, with_inline=True, is_alone=self._is_alone)

        async def before_filters(tx: Transaction) -> bool:
            due: Sequence[ContainerRow]
            due = await traffic.lock_due(tx, row_type, mark.source, mark.time, _ROWS_PER_BATCH)
            await decide(tx, within_one_batch(due))
            return bool(due)

        async def after_filters(rows: Sequence[ContainerRow], tx: Transaction) -> list[Verdict]:
            locked = await traffic.lock_again(tx, rows)
            if _were_taken_meanwhile(rows, locked):
                self._lease_for_a_while()
            return await decide(tx, [row for row in locked if row.source == mark.source])

        async def decide(tx: Transaction, rows: Sequence[ContainerRow]) -> list[Verdict]:
            catalog = await context.catalog.current(tx)
            return await decide_rows(tx, ReadinessBatch(catalog, [mark], filters), rows)

        if not await context.database.write(before_filters):
            return False
        context.scheduler.runs_queued.set()
        try:
            async for rows in filters.compute(self._thread):
                verdicts = await context.database.write(partial(after_filters, rows))
                inline.update_metrics(context.catalog.latest, verdicts)
                context.scheduler.runs_queued.set()
        except Exception:
            self._lease_for_a_while()
            raise
        if filters.unreadable:
            self._lease_for_a_while()
        return True

    @property
    def _is_alone(self) -> bool:
        return time.monotonic() > self._leases_until

    def _lease_for_a_while(self) -> None:
        self._leases_until = time.monotonic() + _LEASING_SECONDS


def _were_taken_meanwhile(read: Sequence[ContainerRow], locked: Sequence[ContainerRow]) -> bool:
    due_at = {(row.id, row.revision): row.due_at for row in read}
    return any(due_at.get((row.id, row.revision), row.due_at) != row.due_at for row in locked)


async def decide_rows(
    tx: Transaction, batch: ReadinessBatch, rows: Sequence[ContainerRow]
) -> list[Verdict]:
    """Writes the decisions, runs and counts of locked rows, all of one type. It reads no span.

    It returns the verdicts that it wrote inline.
    """
    if batch.catalog.annotation_readers:
        batch.annotations = await TargetAnnotations.read(tx, batch.annotation_readers(rows))
    containers = zip(rows, await traffic.targets_of(tx, rows), strict=True)
    await traffic.save_decisions(tx, [row for row, each in containers if batch.decide(row, each)])
    verdicts = await _replace_runs(tx, batch)
    await write_verdicts(
        tx,
        batch.catalog,
        withdrawn=batch.withdrawn,
        stale=batch.stale,
        reopened=batch.reopened,
        holds_traces=True,
    )
    await funnels.apply(tx, batch.deltas)
    return verdicts


def within_one_batch(rows: Sequence[Row]) -> Sequence[Row]:
    """Keeps as many rows, at least one, as have few enough spans or turns for one transaction."""
    parts = 0
    for index, row in enumerate(rows):
        parts += row.part_count
        if index and parts > _PARTS_PER_BATCH:
            return rows[:index]
    return rows


async def _replace_runs(tx: Transaction, batch: ReadinessBatch) -> list[Verdict]:
    """Queues the new runs, in the place of any that were still queued for older content.

    A run that is under way may finish, since the new one can then reuse its verdict. But if no new
    run follows, it must not bring back a verdict that is withdrawn or stale.
    """
    judged_again = {
        run.verdict_key
        for run in batch.runs
        if batch.may_have_verdict(run.attachment_id, run.target)
    }
    decided = judged_again | batch.withdrawn | batch.stale
    locked = await runs.lock_open(tx, decided | batch.reopened)
    older = [run for run in locked if run.verdict_key in decided]
    await uncount_runs(tx, batch.reopened, batch.deltas)
    ended = [r for r in older if r.status == RunStatus.QUEUED or r.verdict_key not in judged_again]
    await runs.supersede(tx, [run.id for run in ended])
    under_way = {run.verdict_key for run in locked}
    verdicts, to_queue = await inline.record(tx, batch.catalog, batch.runs, batch.deltas, under_way)
    await runs.queue(tx, to_queue, queue_times={run.verdict_key: run.claimable_at for run in ended})
    await uncount_runs(tx, batch.outdated, batch.deltas)
    return verdicts
