"""The outbox: one row for each message that a destination has yet to be sent.

A row is deleted once it is delivered. So there is no cursor that a late commit could slip behind.
The messages of one subject are added under that subject's lock, so their ids are in order.
"""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import orjson
from sqlalchemy import bindparam, delete, func, insert, select, update

from spanjudge.store.columns import to_json
from spanjudge.store.notifications import outbox_topic
from spanjudge.store.schema.engine import destinations, outbox
from spanjudge.store.transaction import Transaction

column = outbox.c

ERASED = "erased"
"""The one event that outlasts the erasing of its annotation."""


class OutboxMessage(NamedTuple):
    id: int
    subject: bytes
    queued_at: float
    body: dict[str, Any]


class OutboxBacklog(NamedTuple):
    waiting: int = 0
    oldest: float | None = None
    set_aside: int = 0


def subject_of(*identity: object) -> bytes:
    return hashlib.sha256(to_json(identity).encode()).digest()[:16]


async def add(
    tx: Transaction, destination_ids: Collection[int], messages: Iterable[tuple[bytes, Any]]
) -> None:
    """Each message is a subject and a body."""
    times = {"queued_at": tx.now, "due_at": tx.now}
    encoded = [{"subject": subject, "body": to_json(body).encode()} for subject, body in messages]
    rows = [{"destination_id": key} | times | each for key in destination_ids for each in encoded]
    await tx.execute_each(insert(outbox), rows)
    tx.notify.update(map(outbox_topic, destination_ids) if rows else ())


async def due(tx: Transaction, destination_id: int, limit: int) -> list[OutboxMessage]:
    """Returns at most one message for each subject, so that a subject's messages stay in order."""
    other = outbox.alias()
    earlier = select(other.c.id).where(
        other.c.destination_id == column.destination_id,
        other.c.subject == column.subject,
        other.c.id < column.id,
        other.c.due_at.is_not(None),
    )
    query = select(column.id, column.subject, column.queued_at, column.body).where(
        column.destination_id == destination_id, column.due_at <= tx.now, ~earlier.exists()
    )
    rows = await tx.rows(query.order_by(column.due_at, column.id).limit(limit))
    return [
        OutboxMessage(row.id, row.subject, row.queued_at, orjson.loads(row.body)) for row in rows
    ]


async def remove(tx: Transaction, destination_id: int, delivered: Sequence[OutboxMessage]) -> None:
    """Also deletes older messages of the same subjects that were set aside, and are now stale."""
    statement = delete(outbox).where(
        column.destination_id == destination_id,
        column.subject == bindparam("same"),
        column.id <= bindparam("last"),
    )
    await tx.execute_each(statement, [{"same": x.subject, "last": x.id} for x in delivered])


async def postpone(tx: Transaction, destination_id: int, due_at: Mapping[bytes, float]) -> None:
    """`due_at` is by subject. All of a subject's messages move, or the later ones would be due."""
    statement = update(outbox).where(
        column.destination_id == destination_id,
        column.subject == bindparam("same"),
        column.due_at.is_not(None),
    )
    await tx.execute_each(statement, [{"same": key, "due_at": at} for key, at in due_at.items()])


async def set_aside(tx: Transaction, ids: Iterable[int]) -> None:
    """Keeps rejected messages, but sends them no more until `retry` is called."""
    await tx.execute_among(update(outbox).values(due_at=None), column.id, ids)


async def retry(tx: Transaction, destination_id: int) -> int:
    """Queues the messages that were set aside again, and returns their number."""
    aside = update(outbox).where(column.destination_id == destination_id, column.due_at.is_(None))
    return len(await tx.rows(aside.values(due_at=tx.now).returning(column.id)))


async def expire(tx: Transaction, queued_before: float) -> None:
    """Deletes old messages that were set aside, and messages whose destination was forgotten."""
    await tx.execute(
        delete(outbox).where(column.due_at.is_(None), column.queued_at < queued_before)
    )
    await tx.execute(delete(outbox).where(column.destination_id.not_in(select(destinations.c.id))))


async def backlogs(tx: Transaction) -> dict[int, OutboxBacklog]:
    """Returns the backlog of each destination that has messages, by its id."""
    oldest = func.min(column.queued_at).filter(column.due_at.is_not(None))
    query = select(column.destination_id, func.count(column.due_at), oldest, func.count())
    rows = await tx.rows(query.group_by(column.destination_id))
    return {
        key: OutboxBacklog(waiting, since, total - waiting) for key, waiting, since, total in rows
    }
