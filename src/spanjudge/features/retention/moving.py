"""Moves settled segments to the object store, and deletes the objects that nothing needs.

An object's row is committed before its upload begins, and removed after it has been deleted. A
segment keeps its body until the upload has ended. So a crash at any point leaves every span
readable, and a row for whatever must still be deleted. Several processes may do this at once.
"""

import asyncio
import logging
import time
import zlib
from functools import partial

from spanjudge.features.retention.ownership import owned_folder
from spanjudge.runtime.context import Context
from spanjudge.store import Database, ObjectStoreError, Transaction, secure_delete
from spanjudge.store.engine import object_folder, projects, segment_objects, segments
from spanjudge.store.engine.object_folder import ObjectFolder
from spanjudge.store.engine.segment_objects import SegmentObject
from spanjudge.store.object_store import ObjectStore

logger = logging.getLogger(__name__)

POLL_SECONDS = 5
ORPHANS_POLL_SECONDS = 600

_SEGMENTS_PER_STEP = 16
_BYTES_PER_STEP = 64 * 2**20
_DELETES_PER_STEP = 100
_TIMEOUTS_PER_LEASE = 3
_GENERATION_SECONDS = 60
_LISTING_SECONDS = 86_400
_WAIT_SECONDS = 0.2


async def move_segments(context: Context) -> bool:
    """Deletes and moves a batch, and returns whether more may wait. `status` shows any failure."""
    async with context.database.read() as tx:
        before = await object_folder.read(tx)
    problems, has_more = [], False
    try:
        store, folder, marked = await owned_folder(context)
        try:
            has_more = await _delete_unused(context.database, store, folder)
        except ObjectStoreError as error:
            problems.append(str(error))
        await _advance_marker(context.database, store, folder, marked)
        has_more |= await _move(context.database, store, folder)
    except ObjectStoreError as error:
        problems.append(str(error))
    if (problem := next(iter(problems), None)) != (before and before.problem):
        level = logging.WARNING if problem else logging.INFO
        logger.log(level, "%s", problem or "spans are moved to the object store again")
        await context.database.write(partial(_record_problem, problem))
    return has_more and not problems


async def _record_problem(problem: str | None, tx: Transaction) -> None:
    folder = await object_folder.read(tx, lock=True)
    since = ((folder and folder.failing_since) or tx.now) if problem else None
    await object_folder.change(tx, problem=problem, failing_since=since)


async def _advance_marker(
    database: Database, store: ObjectStore, folder: ObjectFolder, marked: int | None
) -> None:
    """After a failure it is written in any case, which shows whether writes work again."""

    async def advance(tx: Transaction) -> int:
        latest = await object_folder.read(tx, lock=True)
        if latest is None or latest[:4] != folder[:4]:  # Another process was first.
            return folder.generation
        await object_folder.change(tx, generation=folder.generation + 1, advanced_at=tx.now)
        return folder.generation + 1

    async with database.read() as tx:
        is_due = tx.now - folder.advanced_at >= _GENERATION_SECONDS
    generation = await database.write(advance) if is_due else folder.generation
    if marked != generation or folder.problem:
        await store.put(folder.marker, b"%d" % generation)


async def _move(database: Database, store: ObjectStore, folder: ObjectFolder) -> bool:
    lease = store.settings.timeout * _TIMEOUTS_PER_LEASE
    async with database.read() as tx:
        before = tx.now - store.settings.move_after
        # Intake reads the log records of such a project, and must not wait for the store.
        unmoved = await projects.without_spans(tx)
        ids = await segment_objects.movable(
            tx, before, unmoved, _SEGMENTS_PER_STEP, _BYTES_PER_STEP
        )
    if not ids:
        return False

    async def begin(tx: Transaction) -> list[SegmentObject]:
        latest = await object_folder.read(tx, lock=True)
        is_same = latest is not None and latest[:3] == folder[:3]
        return await segment_objects.begin_uploads(tx, ids, tx.now + lease) if is_same else []

    latest_start = time.monotonic() + lease - store.settings.timeout
    begun = await database.write(begin)
    async with database.read() as tx:
        bodies = await segments.bodies(tx, segment_objects.ids_of(begun))
    if not begun or time.monotonic() > latest_start:
        return False  # An erasure takes an upload to have ended with its lease.
    uploaded: dict[str, SegmentObject] = {}
    errors: list[ObjectStoreError] = []

    async def upload(each: SegmentObject) -> None:
        try:
            if (body := bodies.get(each.segment)) is not None:
                await store.put(folder.path_of(each.name), body)
            uploaded[each.name] = each._replace(checksum=zlib.crc32(body or b""))
        except ObjectStoreError as error:  # It may yet arrive, so its lease is left to run out.
            errors.append(error)

    async def finish(tx: Transaction) -> list[str]:
        await secure_delete.enable_secure_delete(
            tx
        )  # A later erasure could not reach the freed pages.
        return await segment_objects.finish_uploads(tx, uploaded)

    await asyncio.gather(*map(upload, begun))
    if uploaded and (lost := await database.write(finish)):
        await store.delete([folder.path_of(name) for name in lost])  # Their rows may be gone.
    if errors:
        raise errors[0]
    return len(ids) > 1


async def _delete_unused(database: Database, store: ObjectStore, folder: ObjectFolder) -> bool:
    """Returns whether there were any."""
    async with database.read() as tx:
        has_lapsed = await segment_objects.has_lapsed_uploads(tx)
    if has_lapsed:
        await database.write(segment_objects.abandon_lapsed_uploads)
    async with database.read() as tx:
        names = await segment_objects.unused(tx, _DELETES_PER_STEP)
    if names:
        await store.delete([folder.path_of(name) for name in names])
        await database.write(partial(segment_objects.remove, names=names))
    return bool(names)


async def delete_all_unused(context: Context) -> None:
    """Returns once no object of a removed segment is left, or raises ObjectStoreError."""
    while True:
        async with context.database.read() as tx:
            if not await segment_objects.count_unused(tx):
                return
        store, folder, _ = await owned_folder(context)
        if not await _delete_unused(context.database, store, folder):
            await asyncio.sleep(_WAIT_SECONDS)  # For an upload that is under way.


async def delete_orphans(context: Context) -> None:
    """Once a day, deletes the objects that have no row.

    They come of an upload that arrived after its lease, or were made after a restored backup.
    """
    async with context.database.read() as tx:
        folder = await object_folder.read(tx)
        if folder is None or tx.now - folder.listed_at < _LISTING_SECONDS:
            return
    store, folder, _ = await owned_folder(context)
    async for paths in store.names(folder.name):
        by_name = {x.removeprefix(folder.path_of("")): x for x in paths if x != folder.marker}
        async with context.database.read() as tx:
            orphans = by_name.keys() - await segment_objects.recorded(tx, by_name)
        if orphans:
            await owned_folder(context)  # A listing may take long.
            await store.delete([by_name[name] for name in orphans])
    await context.database.write(lambda tx: object_folder.change(tx, listed_at=tx.now))
