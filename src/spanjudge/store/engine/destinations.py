"""The list of sinks and webhooks. It is in the database, since processes' topologies differ."""

import secrets
from collections.abc import Collection
from typing import Literal, NamedTuple

from sqlalchemy import delete, func, insert, select, update

from spanjudge.store import catalog
from spanjudge.store.schema.engine import destinations, outbox
from spanjudge.store.transaction import Transaction

DestinationKind = Literal["sink", "webhook"]

column = destinations.c


class Destination(NamedTuple):
    id: int
    kind: DestinationKind
    name: str
    heard_at: float
    failing_since: float | None
    last_error: str | None


async def read(tx: Transaction) -> list[Destination]:
    query = select(*(column[name] for name in Destination._fields))
    return [Destination(*row) for row in await tx.rows(query.order_by(column.kind, column.name))]


async def sink_ids(tx: Transaction) -> list[int]:
    return [each.id for each in await read(tx) if each.kind == "sink"]


async def register(tx: Transaction, kind: DestinationKind, name: str) -> int:
    """Records that a running process sends to the destination, and returns its id."""
    same = update(destinations).where(column.kind == kind, column.name == name)
    heard = same.values(heard_at=tx.now).returning(column.id)
    if (known := await tx.value(heard)) is not None:
        return int(known)
    await catalog.begin_edit(tx)  # So that every process learns of it, and replicas take turns.
    first = insert(destinations).values(kind=kind, name=name, heard_at=tx.now, claimable_at=0)
    return int(await tx.value(heard) or await tx.value(first.returning(column.id)))


async def forget(tx: Transaction, ids: Collection[int]) -> None:
    """Deletes the destinations and their messages."""
    if ids:
        await catalog.begin_edit(tx)
        await tx.execute_among(delete(destinations), column.id, ids)
        await tx.execute_among(delete(outbox), outbox.c.destination_id, ids)


async def has_work(tx: Transaction, destination_id: int) -> bool:
    due = select(outbox.c.id).where(outbox.c.destination_id == column.id, outbox.c.due_at <= tx.now)
    free = select(column.id).where(column.id == destination_id, column.claimable_at <= tx.now)
    return await tx.value(free.where(due.exists())) is not None


async def claim(tx: Transaction, destination_id: int, seconds: float) -> str | None:
    """Returns a lease, unless another replica has one. One sender at a time keeps the order."""
    free = update(destinations).where(column.id == destination_id, column.claimable_at <= tx.now)
    leased = free.values(lease=secrets.token_hex(8), claimable_at=tx.now + seconds)
    return await tx.value(leased.returning(column.lease))  # type: ignore[no-any-return]


async def release(
    tx: Transaction, lease: str, *, error: str | None = None, pause: float | None = None
) -> None:
    """`pause` is given if the destination is down. The last error stays until there is another."""
    held = update(destinations).where(column.lease == lease)
    await tx.execute(
        held.values(
            lease=None,
            claimable_at=tx.now + (pause or 0),
            failing_since=None if pause is None else func.coalesce(column.failing_since, tx.now),
            last_error=error or column.last_error,
        )
    )


async def return_lease(tx: Transaction, lease: str) -> None:
    """Ends the lease without recording an outcome, as when the process is stopping."""
    held = update(destinations).where(column.lease == lease)
    await tx.execute(held.values(lease=None, claimable_at=tx.now))
