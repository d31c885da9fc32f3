"""Keeps deleted text from lingering in SQLite's files."""

import asyncio

from sqlalchemy import Connection, text

from spanjudge.store.transaction import STATEMENT_SECONDS, Transaction


async def enable_secure_delete(tx: Transaction) -> None:
    """SQLite would otherwise leave the text in its free pages."""
    if not tx.is_postgres:
        await tx.execute(text("PRAGMA secure_delete = ON"))


async def truncate_wal(tx: Transaction) -> None:
    """Empties SQLite's write-ahead log. Call it outside of a write.

    While it waits for a reader, such as an analyst's query, no one can write. So it waits in turns.
    """

    def is_refused(connection: Connection) -> bool:
        connection.execute(text("PRAGMA busy_timeout = 200"))
        try:
            return bool(connection.scalar(text("PRAGMA wal_checkpoint(TRUNCATE)")))
        finally:
            connection.execute(text(f"PRAGMA busy_timeout = {STATEMENT_SECONDS * 1000}"))

    if tx.is_postgres:
        return
    for _ in range(STATEMENT_SECONDS):  # Each turn takes a second.
        if not await tx.connection.run(is_refused):
            return
        await asyncio.sleep(0.8)
