"""Which of the runs or trials that a runner claimed are still its own?"""

from collections.abc import Collection
from typing import Any, Literal, Protocol

from sqlalchemy import select, update

from spanjudge.store.database import Transaction
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.schema.datasets import trials
from spanjudge.store.schema.results import runs

Queue = Literal["runs", "trials"]
Kept = set[tuple[int, str]]
"""The id and the lease of each."""

_TABLES = {"runs": runs, "trials": trials}


class Leased(Protocol):
    @property
    def id(self) -> int: ...

    @property
    def lease(self) -> str: ...


async def lock_held(tx: Transaction, queue: Queue, held: Collection[Leased]) -> Kept:
    """Those whose lease has not passed to another runner."""
    column = _TABLES[queue].c
    query = select(column.id, column.lease).order_by(column.id).with_for_update()
    rows = await tx.rows_among(query, column.id, (each.id for each in held))
    return {(each.id, each.lease) for each in held} & {(row.id, row.lease) for row in rows}


async def renew(tx: Transaction, queue: Queue, held: Collection[Leased], seconds: float) -> Kept:
    return await _update(tx, queue, held, claimable_at=tx.now + seconds)


async def hand_back(tx: Transaction, queue: Queue, held: Collection[Leased]) -> None:
    """Returns them to the queue, without counting the attempt against them."""
    values = {"status": RunStatus.QUEUED, "lease": None, "attempts": _TABLES[queue].c.attempts - 1}
    await _update(tx, queue, held, claimable_at=tx.now, **values)


async def _update(tx: Transaction, queue: Queue, held: Collection[Leased], **values: Any) -> Kept:
    table, kept = _TABLES[queue], await lock_held(tx, queue, held)
    await tx.execute_among(update(table).values(**values), table.c.id, (key for key, _ in kept))
    return kept
