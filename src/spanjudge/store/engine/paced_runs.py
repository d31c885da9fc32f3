"""Today's runs whose sampling rate a budget lowered, whether they were judged or left out."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import select

from spanjudge.store.columns import utc
from spanjudge.store.compiled import Bulk
from spanjudge.store.engine.spending import DAY, day_of
from spanjudge.store.schema.catalog import attachments
from spanjudge.store.schema.engine import runs
from spanjudge.store.transaction import Transaction

column = runs.c


class PacedRun(NamedTuple):
    id: int
    verdict_key: str
    status: str
    reason: str | None
    counted: bool
    rho: float
    sampling_rate: float
    unpaced_rate: float


_RUNS = select(*(column[name] for name in PacedRun._fields))
_RATES = Bulk(runs, ("id", "sampling_rate", "unpaced_rate"))
_IS_PACED = column.unpaced_rate > column.sampling_rate


async def attachment_ids(tx: Transaction) -> list[int]:
    """The attachments that have paced runs today."""
    is_today = column.queued_at >= utc(day_of(tx.now) * DAY)
    paced = select(column.id).where(column.attachment_id == attachments.c.id, _IS_PACED, is_today)
    return [row.id for row in await tx.rows(select(attachments.c.id).where(paced.exists()))]


async def oldest(tx: Transaction, attachment_id: int, limit: int) -> list[PacedRun]:
    is_today = column.queued_at >= utc(day_of(tx.now) * DAY)
    query = _RUNS.where(column.attachment_id == attachment_id, _IS_PACED, is_today)
    rows = await tx.rows(query.order_by(column.queued_at, column.id).limit(limit))
    return list(map(PacedRun._make, rows))


async def lock_unchanged(tx: Transaction, read: Sequence[PacedRun]) -> list[PacedRun]:
    """Also locks their targets' other runs, so that nobody else writes those verdicts meanwhile."""
    query = _RUNS.order_by(column.id).with_for_update()
    rows = await tx.rows_among(query, column.verdict_key, (run.verdict_key for run in read))
    now = set(map(PacedRun._make, rows))
    return [run for run in read if run in now]


async def restore_rates(tx: Transaction, rates: Mapping[int, float]) -> None:
    """`rates` are by run id. A run whose rate is restored is not paced again."""
    await _RATES.update(tx, [(key, rate, rate) for key, rate in rates.items()])
