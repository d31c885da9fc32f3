"""The rows of segments. A body never changes: to rewrite one is to add a segment and remove it.

Only the pointers in trace rows say which of a segment's fragments are still wanted. A segment gets
no new pointer after the transaction that adds it, so one that has none left can always go.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import delete, func, select, tuple_, update

from spanjudge.store.compiled import Bulk, Prepared
from spanjudge.store.engine import segment_objects
from spanjudge.store.schema.engine import STALE, UNSETTLED, segments
from spanjudge.store.transaction import Transaction

_TRACE_ID_BYTES = 16


class NewSegment(NamedTuple):
    project: str
    stored_at: float
    size: int
    is_settled: bool
    trace_ids: bytes
    body: bytes
    is_stale: bool = False


class Segment(NamedTuple):
    """A row without its body."""

    id: int
    project: str
    stored_at: float
    size: int
    trace_ids: bytes

    @property
    def traces(self) -> list[bytes]:
        starts = range(0, len(self.trace_ids), _TRACE_ID_BYTES)
        return [self.trace_ids[start : start + _TRACE_ID_BYTES] for start in starts]


class Backlog(NamedTuple):
    """A project's segments that are not settled."""

    project: str
    first_id: int
    oldest: float
    size: int


_NEW = Bulk(segments, NewSegment._fields)
_BODIES = Prepared(lambda among: select(segments.c.id, segments.c.body).where(among(segments.c.id)))
_ROWS = select(*(segments.c[name] for name in Segment._fields))


async def add(tx: Transaction, new: Sequence[NewSegment]) -> list[int]:
    """Returns their ids, which rise in the order of the rows."""
    return sorted(row[0] for row in await _NEW.insert(tx, new, "RETURNING id"))


async def bodies(tx: Transaction, ids: Iterable[int]) -> dict[int, bytes]:
    """Returns them compressed. One that has been rewritten or removed is left out.

    It raises ObjectStoreError for one that was moved and cannot be read.
    """
    found = dict(await _BODIES.among(tx, ids))
    if moved := [key for key, body in found.items() if body is None]:
        found |= await segment_objects.fetch_bodies(tx, moved)
    return {key: body for key, body in found.items() if body is not None}


async def by_ids(tx: Transaction, ids: Iterable[int]) -> list[Segment]:
    return [Segment(*row) for row in await tx.rows_among(_ROWS, segments.c.id, ids)]


async def remove(tx: Transaction, ids: Iterable[int]) -> None:
    await tx.execute_among(delete(segments), segments.c.id, ids)


async def mark_stale(tx: Transaction, ids: Iterable[int]) -> None:
    await tx.execute_among(update(segments).values(is_stale=True), segments.c.id, ids)


async def stale(tx: Transaction, after_id: int, limit: int) -> list[Segment]:
    query = _ROWS.where(STALE, segments.c.id > after_id).order_by(segments.c.id)
    return await _read(tx, query.limit(limit))


async def stored_before(
    tx: Transaction, cutoff: float, after: tuple[float, int] | None, limit: int
) -> list[Segment]:
    """Returns the oldest first, from just past the time and the id in `after`."""
    order = (segments.c.stored_at, segments.c.id)
    query = _ROWS.where(segments.c.stored_at < cutoff).order_by(*order).limit(limit)
    return await _read(tx, query.where(tuple_(*order) > after) if after else query)


async def backlogs(tx: Transaction, before: float) -> list[Backlog]:
    column = segments.c
    sums = (func.min(column.id), func.min(column.stored_at), func.sum(column.size))
    query = select(column.project, *sums).where(UNSETTLED, column.stored_at <= before)
    return [Backlog(*row) for row in await tx.rows(query.group_by(column.project))]


async def unsettled(tx: Transaction, project: str, before: float, limit: int) -> list[Segment]:
    column = segments.c
    query = _ROWS.where(UNSETTLED, column.project == project, column.stored_at <= before)
    return await _read(tx, query.order_by(column.id).limit(limit))


async def lease(tx: Transaction, segment_id: int, seconds: float) -> bool:
    """Returns False if another process has it."""
    is_free = func.coalesce(segments.c.leased_until, 0) <= tx.now
    claim = update(segments).where(segments.c.id == segment_id, is_free)
    return bool(await tx.rows(claim.values(leased_until=tx.now + seconds).returning(segments.c.id)))


async def _read(tx: Transaction, query: Any) -> list[Segment]:
    return [Segment(*row) for row in await tx.rows(query)]
