"""Brings a database's tables and views up to this version, with the scripts in `migrations/`."""

import asyncio
import random
from functools import partial
from pathlib import Path

from sqlalchemy import Connection, func, inspect, select, text

from spanjudge.store import views
from spanjudge.store.database import VERSION_TABLE, Database, DatabaseRefusedError
from spanjudge.store.transaction import Transaction

_LOCK = int.from_bytes(b"spanjudg")
_OBSTACLE_CHECKS = 20
_LONGEST_PAUSE_SECONDS = 0.5


async def migrate(database: Database) -> None:
    """Runs under a lock and in one transaction, so replicas may start together or die midway."""
    is_current = partial(_is_current, name=database.name)

    async def upgrade(tx: Transaction) -> None:
        if tx.is_postgres:  # On SQLite, being the writer is the lock.
            await tx.execute(select(func.pg_advisory_xact_lock(_LOCK)))
        if not await tx.connection.run(is_current):
            await tx.connection.run(_upgrade)

    if not await database.write(lambda tx: tx.connection.run(is_current)):
        await _wait_for_older_processes(database)
        async with database.untimed() as patient:  # Indexing a large table takes minutes.
            await patient.write(upgrade)
    database.schema = _known_schemas()[-1]


def migrations_folder() -> Path:
    package = Path(__file__).parents[1]
    in_wheel = package / "migrations"
    return in_wheel if in_wheel.is_dir() else package.parents[1] / "migrations"


async def _wait_for_older_processes(database: Database) -> None:
    """Refuses if one stays. It would go on running, and misread what this version stores."""
    for _ in range(_OBSTACLE_CHECKS):
        stored = await database.write(lambda tx: tx.connection.run(_stored_schema))
        if stored not in _known_schemas()[:-1]:
            return
        if (obstacle := await database.migration_obstacle()) is None:
            return
        # On SQLite, replicas that start together see each other unless they fall out of step.
        await asyncio.sleep(random.uniform(0, _LONGEST_PAUSE_SECONDS))
    raise DatabaseRefusedError(
        f"{database.name} must be migrated, but {obstacle}; "
        "stop it, back up the database, and try again"
    )


def _known_schemas() -> list[str]:
    # Each file is named for its revision, which spares most starts the import of Alembic.
    return sorted(each.name[:4] for each in migrations_folder().glob("versions/[0-9]*.py"))


def _stored_schema(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    stored: str | None = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    return stored


def _is_current(connection: Connection, name: str) -> bool:
    known, stored = _known_schemas(), _stored_schema(connection)
    if stored is not None and stored not in known:
        raise DatabaseRefusedError(
            f"{name} has schema {stored}, written by a newer spanjudge; upgrade this one"
        )
    return stored == known[-1] and views.are_present(connection)


def _upgrade(connection: Connection) -> None:
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(migrations_folder()).replace("%", "%%"))
    views.detach(connection)
    command.upgrade(settings, "head")
    views.create(connection)
