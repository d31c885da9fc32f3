"""How many runs wait for each attachment, and which of them go when there are too many?"""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import func, select, update

from spanjudge.store.database import Transaction
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.schema.results import runs

column = runs.c
_IS_OPEN = column.claimable_at.is_not(None)


class RunBacklog(NamedTuple):
    runs: int
    oldest: datetime
    live_runs: int
    """Those of no backfill."""
    leased: int
    claimable_since: float


async def read(tx: Transaction, attachment_ids: Iterable[int]) -> dict[int, RunBacklog]:
    """The unfinished runs of each attachment that has any."""
    is_leased = (column.status == RunStatus.RUNNING) & (column.claimable_at > tx.now)
    figures = (
        *(func.count(), func.min(column.queued_at), func.count().filter(column.backfill_id == 0)),
        *(func.count().filter(is_leased), func.min(column.claimable_at)),
    )
    query = select(column.attachment_id, *figures).where(_IS_OPEN).group_by(column.attachment_id)
    rows = await tx.rows_among(query, column.attachment_id, attachment_ids)
    return {row[0]: RunBacklog(*row[1:]) for row in rows}


async def setback(
    tx: Transaction,
    attachment_id: int,
    open_runs: int,
    reasons: Collection[str],
    foremost: str = "",
) -> str | None:
    """The error, or the one of `reasons`, that put back the newest run that has one.

    None if it is the trouble of a few, while later runs succeed. The reason `foremost` is given if
    any run has it, since it says more than the errors that led to it.
    """
    ours = column.attachment_id == attachment_id
    is_put_back = column.error.is_not(None) | column.reason.in_(reasons)
    put_back = select(func.count(), func.max(column.id)).where(ours, _IS_OPEN, is_put_back)
    ((count, newest),) = await tx.rows(put_back)
    if not count:
        return None
    later = select(column.id).where(ours, column.id > newest, column.status == RunStatus.SUCCEEDED)
    if count < open_runs and await tx.rows(later.limit(1)):
        return None
    if foremost and await tx.rows(
        select(column.id).where(ours, _IS_OPEN, column.reason == foremost).limit(1)
    ):
        return foremost
    said = select(func.coalesce(column.error, column.reason)).where(column.id == newest)
    text: str | None = await tx.value(said)
    return text and text.partition("\n")[0]  # The rest may be a reply, which quotes the input.


async def thin(tx: Transaction, attachment_id: int, keep: int, limit: int) -> list[int]:
    """Lowers the rate of the queued live runs until `keep` are under it. Locks some of the rest."""
    queued = (
        column.attachment_id == attachment_id,
        column.backfill_id == 0,
        _IS_OPEN,
        column.unpaced_rate.is_(None),  # Its neighbours' weights already count on it.
        column.status == RunStatus.QUEUED,
        column.rho < 1,  # One that was asked for by hand was not drawn.
    )
    rate = await tx.value(
        select(column.rho).where(*queued).order_by(column.rho).offset(keep).limit(1)
    )
    if rate is None:
        return []
    free = select(column.id).where(*queued).with_for_update(skip_locked=True)
    kept = await tx.rows(free.where(column.rho < rate, column.sampling_rate > rate))
    await tx.execute_among(update(runs).values(sampling_rate=rate), column.id, (r.id for r in kept))
    return [row.id for row in await tx.rows(free.where(column.rho >= rate).limit(limit))]
