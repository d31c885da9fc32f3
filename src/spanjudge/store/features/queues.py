"""SQL for review queues. Lock a queue's row before its items, and before any annotation."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import case, delete, func, insert, select, update

from spanjudge.store.columns import utc
from spanjudge.store.engine.targets import Target, TargetType
from spanjudge.store.features.retention import ROWS_PER_STEP, ExpiryBatch
from spanjudge.store.schema.review import queue_items, queues
from spanjudge.store.transaction import Transaction

queue, item = queues.c, queue_items.c


class QueueRow(NamedTuple):
    id: int
    project: str
    source_key: str
    open_key: str | None
    title: str
    detail: str | None
    name: str
    labels: list[str]
    is_cut: bool
    author: str | None
    created_at: datetime


class ItemRow(NamedTuple):
    id: int
    queue_id: int
    project: str
    target_type: TargetType
    trace_id: str | None
    span_id: str | None
    session_id: str | None
    created_at: datetime
    reviewer: str | None
    author: str | None
    leased_until: float
    skipped_by: list[str]
    annotation_id: str | None

    @property
    def target(self) -> Target:
        return Target(self.project, self.target_type, self.trace_id, self.span_id, self.session_id)

    def is_free_for(self, reviewer: str, now: float) -> bool:
        return self.reviewer == reviewer or not (self.annotation_id or self.leased_until > now)


class ItemCounts(NamedTuple):
    items: int = 0
    labelled: int = 0
    claimed: int = 0


async def add(tx: Transaction, row: QueueRow, targets: Sequence[tuple[Target, float]]) -> None:
    """Does nothing if one with its `open_key` is open. Each target has its last span's arrival."""
    values = {name: value for name, value in row._asdict().items() if name != "id"}
    statement = tx.upsert(queues).values(values).on_conflict_do_nothing()
    if (queue_id := await tx.value(statement.returning(queue.id))) is None:
        return
    same = {"queue_id": queue_id, "project": row.project, "leased_until": 0, "skipped_by": []}
    rows = [
        same
        | {"target_type": x.type, "trace_id": x.trace_id, "span_id": x.span_id}
        | {"session_id": x.session_id, "created_at": utc(arrival)}
        for x, arrival in targets
    ]
    await tx.execute_each(insert(queue_items), rows)


async def get(
    tx: Transaction, project: str, queue_id: int, *, lock: bool = False
) -> QueueRow | None:
    query = select(queues).where(queue.project == project, queue.id == queue_id)
    rows = await tx.rows(query.with_for_update() if lock else query)
    return QueueRow(*rows[0]) if rows else None


async def newest(tx: Transaction, project: str, limit: int, **equal: str) -> list[QueueRow]:
    """The open ones come first."""
    query = select(queues).filter_by(project=project, **equal).limit(limit)
    rows = await tx.rows(query.order_by(queue.open_key.is_(None), queue.id.desc()))
    return [QueueRow(*row) for row in rows]


async def close(tx: Transaction, queue_id: int) -> None:
    await tx.execute(update(queues).where(queue.id == queue_id).values(open_key=None))
    await tx.execute(update(queue_items).where(item.queue_id == queue_id).values(leased_until=0))


async def items_of(tx: Transaction, *queue_ids: int) -> list[ItemRow]:
    rows = await tx.rows_among(select(queue_items).order_by(item.id), item.queue_id, queue_ids)
    return [ItemRow(*row) for row in rows]


async def own_or_skipped_items(tx: Transaction, queue_id: int, reviewer: str) -> list[ItemRow]:
    """Those that the reviewer has claimed or labelled, and those that anyone has skipped."""
    is_touched = (item.reviewer == reviewer) | (func.json_array_length(item.skipped_by) > 0)
    query = select(queue_items).where(item.queue_id == queue_id, is_touched).order_by(item.id)
    return [ItemRow(*row) for row in await tx.rows(query)]


async def get_item(tx: Transaction, queue_id: int, item_id: int) -> ItemRow | None:
    rows = await tx.rows(select(queue_items).where(item.queue_id == queue_id, item.id == item_id))
    return ItemRow(*rows[0]) if rows else None


async def counts(tx: Transaction, queue_ids: Iterable[int]) -> dict[int, ItemCounts]:
    claimed = func.count(case((item.leased_until > tx.now, 1)))
    query = select(item.queue_id, func.count(), func.count(item.annotation_id), claimed)
    rows = await tx.rows_among(query.group_by(item.queue_id), item.queue_id, queue_ids)
    return {row[0]: ItemCounts(*row[1:]) for row in rows}


async def change_item(tx: Transaction, item_id: int, **values: Any) -> None:
    await tx.execute(update(queue_items).where(item.id == item_id).values(values))


async def remove_label(tx: Transaction, queue_id: int, annotation_id: str, until: float) -> None:
    """The item stays with its reviewer `until` that time."""
    own = update(queue_items).where(item.queue_id == queue_id, item.annotation_id == annotation_id)
    await tx.execute(own.values(annotation_id=None, leased_until=until))


async def old_items(tx: Transaction, after: int | None, cutoff: float) -> ExpiryBatch:
    query = select(item.id).where(item.id > (after or 0), item.created_at < utc(cutoff))
    ids = [row.id for row in await tx.rows(query.order_by(item.id).limit(ROWS_PER_STEP))]
    return ExpiryBatch(ids, ids[-1] if len(ids) == ROWS_PER_STEP else None)


async def remove_old_items(tx: Transaction, ids: Sequence[int], _: float) -> int:
    await remove_items(tx, ids)
    return len(ids)


async def remove_items(tx: Transaction, ids: Collection[int], *, erase: bool = False) -> None:
    """A queue goes with its last item. With `erase`, the others lose their `detail`."""
    owners = {x.queue_id for x in await tx.rows_among(select(item.queue_id), item.id, ids)}
    await tx.rows_among(select(queue.id).order_by(queue.id).with_for_update(), queue.id, owners)
    await tx.execute_among(delete(queue_items), item.id, ids)
    is_empty = ~select(item.id).where(item.queue_id == queue.id).exists()
    await tx.execute_among(delete(queues).where(is_empty), queue.id, owners)
    if erase:
        await tx.execute_among(update(queues).values(detail=None), queue.id, owners)


async def clear_details_naming(tx: Transaction, text: str, project: str | None) -> None:
    query = select(queue.id, queue.project, queue.detail).where(queue.detail.is_not(None))
    rows = (row for row in await tx.rows(query) if project in (None, row.project))
    ids = [row.id for row in rows if text.casefold() in row.detail.casefold()]
    await tx.execute_among(update(queues).values(detail=None), queue.id, ids)
