"""A row for each object, from before its upload begins until after it has been deleted.

| `segment` | `uploading_until` | The object is |
|---|---|---|
| Set | Set | Being uploaded. The body is still in the database |
| Set | Null | The only copy of the body |
| Null | Either | To be deleted, once no upload can be under way |

Removing a segment clears `segment` through the foreign key. No name is used twice.
"""

import asyncio
import secrets
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from sqlalchemy import bindparam, delete, exists, func, select, update

from spanjudge.store.compiled import Prepared
from spanjudge.store.engine import object_folder
from spanjudge.store.engine.object_folder import ADOPT_COMMAND, ObjectFolder
from spanjudge.store.object_store import ObjectStore, ObjectStoreError
from spanjudge.store.schema.engine import MOVABLE, segment_objects, segments
from spanjudge.store.transaction import Transaction

column = segment_objects.c

_IS_LIVE = (column.segment.is_not(None), column.uploading_until.is_(None))


class SegmentObject(NamedTuple):
    segment: int
    name: str
    checksum: int | None = None


_LIVE = select(*column[SegmentObject._fields]).where(*_IS_LIVE)
_OF_SEGMENTS = Prepared(lambda among: _LIVE.where(among(column.segment)))


async def fetch_bodies(tx: Transaction, ids: Collection[int]) -> dict[int, bytes]:
    """Reads moved segments. One that has been removed meanwhile is left out."""
    wanted = [SegmentObject(*row) for row in await _OF_SEGMENTS.among(tx, ids)]
    if not wanted or not (folder := await object_folder.read(tx)):
        return {}
    async with tx.object_store() as store:
        fetches = (_fetch(store, folder, each) for each in wanted)
        results = dict(zip(ids_of(wanted), await asyncio.gather(*fetches), strict=True))
    errors = {key: x for key, x in results.items() if isinstance(x, ObjectStoreError)}
    if failed := [row.segment for row in await _OF_SEGMENTS.among(tx, errors)]:
        errors[failed[0]].segments = set(failed)
        raise errors[failed[0]]
    return {key: x for key, x in results.items() if isinstance(x, bytes)}


async def _fetch(
    store: ObjectStore | None, folder: ObjectFolder, wanted: SegmentObject
) -> bytes | ObjectStoreError:
    try:
        store = folder.require(store)
        body = await store.get(path := folder.path_of(wanted.name))
        if body is None and await store.get(folder.marker) is None:
            return folder.marker_missing()
    except ObjectStoreError as error:
        return error
    if body is not None and zlib.crc32(body) == wanted.checksum:
        return body
    return ObjectStoreError(
        f"the object {folder.url}/{path} is {'missing' if body is None else 'damaged'}; "
        f"restore it, or give up its spans with {ADOPT_COMMAND}"
    )


def ids_of(objects: Iterable[SegmentObject]) -> list[int]:
    return [each.segment for each in objects]


async def movable(
    tx: Transaction, before: float, not_of: Collection[str], limit: int, most_bytes: int
) -> list[int]:
    """Returns the oldest segments that have no object, leaving out the projects in `not_of`."""
    query = select(segments.c.id, segments.c.size).where(
        MOVABLE,
        segments.c.stored_at <= before,
        segments.c.project.not_in(not_of),
        ~exists().where(column.segment == segments.c.id),
    )
    rows = await tx.rows(query.order_by(segments.c.stored_at).limit(limit))
    totals = accumulate((row.size for row in rows), initial=0)
    return [row.id for row, total in zip(rows, totals, strict=False) if total < most_bytes]


async def begin_uploads(tx: Transaction, ids: Sequence[int], until: float) -> list[SegmentObject]:
    """Leaves out the segments that are gone, or that another process has taken."""
    rows = [
        {"segment": each, "name": f"{each}-{secrets.token_hex(4)}", "uploading_until": until}
        for each in await _lock_segments(tx, ids)
    ]
    if not rows:
        return []
    add = tx.upsert(segment_objects).values(rows).on_conflict_do_nothing()
    return [SegmentObject(*x) for x in await tx.rows(add.returning(column.segment, column.name))]


async def finish_uploads(tx: Transaction, uploaded: Mapping[str, SegmentObject]) -> list[str]:
    """Drops the database's copies. Returns the names that no segment needs any more."""
    locked = await _lock_segments(tx, ids_of(uploaded.values()))
    finish = update(segment_objects).where(column.name.in_(uploaded)).values(uploading_until=None)
    rows = await tx.rows(finish.returning(column.name, column.segment))
    kept = {row.name: uploaded[row.name] for row in rows if row.segment in locked}
    sums = [{"own": each.name, "sum": each.checksum} for each in kept.values()]
    own = update(segment_objects).where(column.name == bindparam("own"))
    await tx.execute_each(own.values(checksum=bindparam("sum")), sums)
    await tx.execute_among(update(segments).values(body=None), segments.c.id, ids_of(kept.values()))
    lost = sorted(uploaded.keys() - kept.keys())
    await tx.execute_among(update(segment_objects).values(segment=None), column.name, lost)
    return lost


async def _lock_segments(tx: Transaction, ids: Iterable[int]) -> list[int]:
    """Whoever else has locked one is about to rewrite it."""
    query = select(segments.c.id).with_for_update(skip_locked=True)
    return [row.id for row in await tx.rows_among(query, segments.c.id, ids)]


async def has_lapsed_uploads(tx: Transaction) -> bool:
    return bool(await tx.value(select(exists().where(column.uploading_until < tx.now))))


async def abandon_lapsed_uploads(tx: Transaction) -> None:
    """From here on their process cannot finish them, so their objects may be deleted."""
    lapsed = select(column.name).where(column.uploading_until < tx.now)
    is_free = column.name.in_(lapsed.with_for_update(skip_locked=True))
    await tx.execute(
        update(segment_objects).where(is_free).values(segment=None, uploading_until=None)
    )


async def unused(tx: Transaction, limit: int) -> list[str]:
    query = select(column.name).where(column.segment.is_(None), column.uploading_until.is_(None))
    return [row.name for row in await tx.rows(query.limit(limit))]


async def count_unused(tx: Transaction) -> int:
    """Also counts those whose upload may still be under way."""
    return int(await tx.value(select(func.count()).where(column.segment.is_(None))))


async def remove(tx: Transaction, names: Iterable[str]) -> None:
    await tx.execute_among(delete(segment_objects), column.name, names)


async def any_recorded(tx: Transaction) -> bool:
    return bool(await tx.rows(select(column.name).limit(1)))


async def recorded(tx: Transaction, names: Iterable[str]) -> set[str]:
    return {row.name for row in await tx.rows_among(select(column.name), column.name, names)}


async def live(tx: Transaction, after_segment: int, limit: int) -> list[SegmentObject]:
    query = _LIVE.where(column.segment > after_segment).order_by(column.segment).limit(limit)
    return [SegmentObject(*row) for row in await tx.rows(query)]
