"""Readiness finds the traces and sessions that have gone quiet, and queues their runs."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from spanjudge.engine.annotations.writing import write_verdicts
from spanjudge.engine.readiness.batch import ReadinessBatch
from spanjudge.engine.readiness.filters import FilterResults
from spanjudge.engine.targets.annotations import AnyRow, TargetAnnotations
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.engine import funnels, runs, traffic, watermarks
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.engine.targets import MAX_TURNS
from spanjudge.store.engine.traffic import SessionRow, TraceRow
from spanjudge.store.engine.watermarks import Watermark

Row = TypeVar("Row", bound=AnyRow)

POLL_SECONDS = 1.0
_ROWS_PER_ROUND = 250
_PARTS_PER_ROUND = 10_000


class Readiness:
    def __init__(self, context: Context) -> None:
        self._database = context.database
        self._catalog = context.catalog
        self._topology = context.topology
        self._runs_queued = context.scheduler.runs_queued
        self._thread = ThreadPoolExecutor(1, "readiness")

    async def step(self, marks: Sequence[Watermark] | None = None) -> bool:
        """Settles some of what is due, and says whether there was any.

        `marks` stands in for the stored watermarks, when all input is known to have been read.
        """
        async with self._database.read() as tx:
            due = [
                (kind, mark)
                for mark in marks or await watermarks.of_sources(tx)
                for kind in (TraceRow, SessionRow)
                if await traffic.any_due(tx, kind, mark.source, mark.time)
            ]
        return any([await self._settle(*each) for each in due])

    async def _settle(self, kind: type[TraceRow] | type[SessionRow], mark: Watermark) -> bool:
        """One transaction decides all that needs no spans, and leases the rest.

        Filters then run with no lock held, and a transaction for each group applies them. A crash
        in between leaves those rows waiting, and they are due again when the lease ends.
        """
        filters = FilterResults()

        async def decide_due(tx: Transaction) -> bool:
            due: Sequence[AnyRow]
            due = await traffic.lock_due(tx, kind, mark.source, mark.time, _ROWS_PER_ROUND)
            await decide(tx, within_one_round(due))
            return bool(due)

        async def decide_again(rows: Sequence[AnyRow], tx: Transaction) -> None:
            locked = await traffic.lock_again(tx, rows)
            await decide(tx, [row for row in locked if row.source == mark.source])

        async def decide(tx: Transaction, rows: Sequence[AnyRow]) -> None:
            await self.decide(
                tx, ReadinessBatch(await self._catalog.current(tx), [mark], filters), rows
            )

        if not await self._database.write(decide_due):
            return False
        self._runs_queued.set()
        async for rows in filters.compute(self._database, self._topology, self._thread):
            await self._database.write(partial(decide_again, rows))
            self._runs_queued.set()
        return True

    async def decide(
        self, tx: Transaction, decided: ReadinessBatch, rows: Sequence[AnyRow]
    ) -> None:
        """Settles what is due in these locked rows, which are all of one kind. It reads no span."""
        if decided.catalog.readers:
            decided.annotated = await TargetAnnotations.read_on(tx, decided.waiting_on(rows))
        for row, whole in zip(rows, await traffic.targets_of(tx, rows), strict=True):
            decided.decide(row, whole, self._topology.runner.lease)
        await traffic.save_decisions(tx, rows)
        await _replace_runs(tx, decided)
        await write_verdicts(
            tx,
            decided.catalog,
            withdrawn=decided.withdrawn,
            stale=decided.not_judged,
            reopened=decided.reopened,
        )
        await funnels.apply(tx, decided.moves)


def within_one_round(rows: Sequence[Row]) -> Sequence[Row]:
    """The first rows, with few enough spans or turns for a short transaction. At least one."""
    parts = 0
    for index, row in enumerate(rows):
        parts += row.span_count if isinstance(row, TraceRow) else min(row.revision, MAX_TURNS)
        if index and parts > _PARTS_PER_ROUND:
            return rows[:index]
    return rows


async def _replace_runs(tx: Transaction, decided: ReadinessBatch) -> None:
    """Queues the new runs, in the place of any that were still queued for older content.

    A run that is under way may finish, since the new one can then reuse its verdict. But if no new
    run follows, it must not bring back a verdict that is withdrawn or stale.
    """
    judged_again = {
        run.verdict_key
        for run in decided.runs
        if decided.may_have_verdict(run.attachment_id, run.target)
    }
    settled = judged_again | decided.withdrawn | decided.not_judged
    locked = await runs.lock_open(tx, settled | decided.reopened)
    older = [run for run in locked if run.verdict_key in settled]
    for attachment_id, standing in await runs.uncount(tx, decided.reopened):
        decided.moves.move(attachment_id, standing, None)
    ended = [r for r in older if r.status == RunStatus.QUEUED or r.verdict_key not in judged_again]
    await runs.supersede(tx, [run.id for run in ended])
    await runs.queue(tx, decided.runs, places={run.verdict_key: run.claimable_at for run in ended})
    for attachment_id, standing in await runs.uncount(tx, decided.outdated):
        decided.moves.move(attachment_id, standing, None)
