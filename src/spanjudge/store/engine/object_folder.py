"""The one row that says where this database's objects are, and whether it may change them."""

import asyncio
import os
from typing import Any, NamedTuple

from sqlalchemy import select, text, update

from spanjudge.store.object_store import ObjectStore, ObjectStoreError
from spanjudge.store.schema.engine import object_folder
from spanjudge.store.transaction import Transaction

ADOPT_COMMAND = "`spanjudge adopt-objects`"


class ObjectFolder(NamedTuple):
    url: str
    name: str
    """It is random, so databases that share a URL have a folder each."""
    database_identity: str
    generation: int
    """It rises each minute, here and then in the folder's marker. A backup is thus left behind."""
    advanced_at: float
    listed_at: float
    problem: str | None = None
    failing_since: float | None = None

    @property
    def marker(self) -> str:
        return self.path_of("generation")

    def path_of(self, name: str) -> str:
        return f"{self.name}/{name}"

    def marker_missing(self) -> ObjectStoreError:
        return ObjectStoreError(
            f"{self.url} lacks {self.marker}, so it is not the store that spans were moved to; "
            "check that it is mounted or that spans_store.endpoint is right, and only if the "
            f"objects are lost, run {ADOPT_COMMAND}"
        )

    def require(self, store: ObjectStore | None) -> ObjectStore:
        """Returns the store, or raises if it is not the one that has this folder."""
        if store is None or store.url != self.url:
            found = f"has spans_url {store.url}" if store else "has no spans_url"
            raise ObjectStoreError(
                f"spans were moved to {self.url}, but this topology {found}; set spans_url to "
                f"the first, or copy the objects to the new place and run {ADOPT_COMMAND}"
            )
        return store


_ROW = select(*(object_folder.c[name] for name in ObjectFolder._fields))


async def read(tx: Transaction, *, lock: bool = False) -> ObjectFolder | None:
    rows = await tx.rows(_ROW.with_for_update() if lock else _ROW)
    return ObjectFolder(*rows[0]) if rows else None


async def add_if_none(tx: Transaction, folder: ObjectFolder) -> None:
    statement = tx.upsert(object_folder).values(id=1, **folder._asdict())
    await tx.execute(statement.on_conflict_do_nothing())


async def change(tx: Transaction, **values: Any) -> None:
    await tx.execute(update(object_folder).values(**values))


async def database_identity(tx: Transaction) -> str:
    """It survives restarts and failovers, but not a dump, a template or a copy of the file."""
    if tx.is_postgres:
        oids = "SELECT oid || '/' || 'object_folder'::regclass::oid FROM pg_database"
        return str(await tx.value(text(f"{oids} WHERE datname = current_database()")))
    path = await tx.value(text("SELECT file FROM pragma_database_list WHERE name = 'main'"))
    return str((await asyncio.to_thread(os.stat, path)).st_ino)
