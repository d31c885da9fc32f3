"""Each attachment's backlog of runs: its size, what holds it up, and which runs to shed."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import case, func, select, update

from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.schema.engine import runs
from spanjudge.store.transaction import Transaction

ANY_ERROR = "any error"
"""Stands for the errors of failed attempts, in the order of reasons that `holdup` takes."""

column = runs.c
_IS_OPEN = column.claimable_at.is_not(None)


class RunBacklog(NamedTuple):
    runs: int
    oldest: datetime
    live_runs: int
    """The runs that belong to no backfill."""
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


async def holdup(
    tx: Transaction, attachment_id: int, open_runs: int, reasons: Sequence[str] = (ANY_ERROR,)
) -> str | None:
    """Why runs were put back in the queue: the first of `reasons` that any open run has.

    Returns None if only some runs were put back, and later ones succeed.
    """
    ours = column.attachment_id == attachment_id
    tests = (column.error.is_not(None) if x == ANY_ERROR else column.reason == x for x in reasons)
    rank = case(*((test, number) for number, test in enumerate(tests)))
    put_back = select(func.count(), func.max(column.id)).where(ours, _IS_OPEN, rank.is_not(None))
    ((count, newest),) = await tx.rows(put_back)
    if not count:
        return None
    later = select(column.id).where(ours, column.id > newest, column.status == RunStatus.SUCCEEDED)
    if count < open_runs and await tx.rows(later.limit(1)):
        return None
    cause = put_back.with_only_columns(func.coalesce(column.error, column.reason))
    text: str | None = await tx.value(cause.order_by(rank, column.id.desc()).limit(1))
    return text and text.partition("\n")[0]  # The rest may be a reply, which quotes the input.


async def downsample(tx: Transaction, attachment_id: int, keep: int, limit: int) -> list[int]:
    """Lowers the rate of queued live runs until `keep` remain. Locks and returns some to shed."""
    queued = (
        column.attachment_id == attachment_id,
        column.backfill_id == 0,
        _IS_OPEN,
        column.unpaced_rate.is_(None),  # Its neighbours' weights already count on it.
        column.status == RunStatus.QUEUED,
        column.rho < 1,  # A run that was asked for by hand was not sampled.
    )
    by_rho = select(column.rho).where(*queued).order_by(column.rho)
    if (rate := await tx.value(by_rho.offset(keep).limit(1))) is None:
        return []
    free = select(column.id).where(*queued).with_for_update(skip_locked=True)
    kept = await tx.rows(free.where(column.rho < rate, column.sampling_rate > rate))
    await tx.execute_among(update(runs).values(sampling_rate=rate), column.id, (r.id for r in kept))
    return [row.id for row in await tx.rows(free.where(column.rho >= rate).limit(limit))]
