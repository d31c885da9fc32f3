"""Decides whether this database may write and delete in its folder of the object store.

A copy of the database, such as a restored backup, names the same objects. Only one of the two may
delete them, so a copy only reads until someone has it adopt them.
"""

import secrets
from functools import partial

from spanjudge.runtime.context import Context
from spanjudge.store import ObjectStoreError, Transaction
from spanjudge.store.engine import object_folder, segment_objects
from spanjudge.store.engine.object_folder import ADOPT_COMMAND, ObjectFolder
from spanjudge.store.object_store import ObjectStore


async def owned_folder(context: Context) -> tuple[ObjectStore, ObjectFolder, int | None]:
    """Returns the store, the folder and its marker's generation, or raises ObjectStoreError.

    A database that has no objects yet simply takes a new folder.
    """
    database, store = context.database, context.objects
    async with database.read() as tx:
        folder = await object_folder.read(tx)
    marked = None
    if store and folder and folder.url == store.url:
        marked = await read_marker(store, folder)
    async with database.read() as tx:  # After the marker, which follows the database.
        latest, identity = await object_folder.read(tx), await object_folder.database_identity(tx)
        has_objects = await segment_objects.any_recorded(tx)
    if latest and (not folder or latest.name != folder.name):
        return await owned_folder(context)  # Another process has just taken one.
    if latest:
        is_copy = latest.database_identity != identity or (marked or 0) > latest.generation
        if has_objects:
            latest.require(store)
            _refuse_unless_owned(latest, marked, is_copy)
        if store and store.url == latest.url and not is_copy:
            return store, latest, marked
    if store is None:
        raise ObjectStoreError("this topology has no spans_url")
    await database.write(partial(_take_new_folder, store.url, latest))
    return await owned_folder(context)


async def read_marker(store: ObjectStore, folder: ObjectFolder) -> int | None:
    body = await store.get(folder.marker)
    return int(body) if body and body.isdigit() else None


def _refuse_unless_owned(folder: ObjectFolder, marked: int | None, is_copy: bool) -> None:
    if marked is None:
        raise folder.marker_missing()
    if is_copy:
        raise ObjectStoreError(
            f"this database is a copy or a restored backup, so it moves nothing to {folder.url} "
            f"and deletes nothing there; if the original is gone for good, run {ADOPT_COMMAND}"
        )


async def _take_new_folder(url: str, old: ObjectFolder | None, tx: Transaction) -> None:
    identity = await object_folder.database_identity(tx)
    new = ObjectFolder(url, secrets.token_hex(8), identity, 0, tx.now, tx.now)
    await object_folder.add_if_none(tx, new)
    current = await object_folder.read(tx, lock=True)
    if old and current and current.name == old.name and not await segment_objects.any_recorded(tx):
        await object_folder.change(tx, **new._asdict())
