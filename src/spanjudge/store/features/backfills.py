"""The backfills: how far each has scanned, and what became of the runs that it queued."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import func, insert, literal_column, select, update

from spanjudge.store.columns import utc
from spanjudge.store.compiled import Prepared
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.engine.traffic import TraceRow
from spanjudge.store.schema.engine import backfills, runs
from spanjudge.store.transaction import Transaction

column = backfills.c


class BackfillStage(StrEnum):
    RUNNING = "running"
    DONE = "done"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class Backfill:
    id: int
    attachment_id: int
    since_ns: int
    until_ns: int
    status: BackfillStage
    reached_ns: int
    reached_row: int
    traces: int
    scanned: int
    created_at: datetime
    finished_at: datetime | None


async def add(
    tx: Transaction, attachment_id: int, since_ns: int, until_ns: int, traces: int
) -> int:
    statement = insert(backfills).values(
        attachment_id=attachment_id,
        since_ns=since_ns,
        until_ns=until_ns,
        status=BackfillStage.RUNNING,
        reached_ns=since_ns,
        reached_row=0,
        traces=traces,
        scanned=0,
        created_at=utc(tx.now),
    )
    return int(await tx.value(statement.returning(column.id)))


async def newest(tx: Transaction, limit: int = 100, **wanted: object) -> list[Backfill]:
    query = select(backfills).where(*(column[name] == value for name, value in wanted.items()))
    return [_of(row) for row in await tx.rows(query.order_by(column.id.desc()).limit(limit))]


_IS_RUNNING = column.status == BackfillStage.RUNNING.value
_RUNNING = Prepared(lambda _: select(backfills).where(_IS_RUNNING))


async def running(tx: Transaction) -> list[Backfill]:
    return list(map(_of, await _RUNNING.run(tx)))


async def lock_running(tx: Transaction, backfill_id: int) -> Backfill | None:
    query = select(backfills).where(column.id == backfill_id, _IS_RUNNING)
    return next(map(_of, await tx.rows(query.with_for_update())), None)


async def advance(tx: Transaction, backfill_id: int, scanned: Sequence[TraceRow]) -> None:
    reached = {"reached_ns": scanned[-1].start_ns, "reached_row": scanned[-1].id}
    statement = update(backfills).values(scanned=column.scanned + len(scanned), **reached)
    await tx.execute(statement.where(column.id == backfill_id))


async def finish(tx: Transaction, backfill_id: int, status: BackfillStage) -> None:
    statement = update(backfills).values(status=status, finished_at=utc(tx.now))
    await tx.execute(statement.where(column.id == backfill_id))


async def open_runs(tx: Transaction, backfill: Backfill, *, lock: bool = False) -> list[Any]:
    """Returns the id, status and reason of each unfinished run."""
    query = select(runs.c.id, runs.c.status, runs.c.reason).where(
        runs.c.attachment_id == backfill.attachment_id,
        runs.c.backfill_id == backfill.id,
        runs.c.claimable_at.is_not(None),
    )
    # An expression, so that SQLite does not read all of the attachment's runs for their order.
    in_lock_order = query.order_by(runs.c.id + 0).with_for_update()
    return list(await tx.rows(in_lock_order if lock else query))


async def outcomes(tx: Transaction, backfill_id: int) -> tuple[dict[RunStatus, int], float | None]:
    """Returns the number of the backfill's runs in each status, and their cost."""
    # The literal lets the planner use the partial index of backfilled runs.
    own = (runs.c.backfill_id == backfill_id, runs.c.backfill_id > literal_column("0"))
    query = select(runs.c.status, func.count(), func.sum(runs.c.cost)).where(*own)
    rows = await tx.rows(query.group_by(runs.c.status))
    costs = [cost for _, _, cost in rows if cost is not None]
    return {RunStatus(status): count for status, count, _ in rows}, sum(costs) if costs else None


def _of(row: Any) -> Backfill:
    return Backfill(**{**row._asdict(), "status": BackfillStage(row.status)})
