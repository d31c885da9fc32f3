"""Shards let many transactions add to one count without waiting for one another.

A sharded table has a row for each key and shard, and its readers combine them. A transaction takes
the lowest shard that no other holds. So there are only as many as have ever been wanted at once,
whatever the number of processes and restarts, and SQLite has one.
"""

from collections.abc import Iterable, Mapping

from sqlalchemy import Table

from spanjudge.store.compiled import Bulk, Rows
from spanjudge.store.transaction import Transaction

SUM, GREATEST = "{old} + {new}", "{greatest}({old}, {new})"

LOCK_CLASS = int.from_bytes(b"shrd")
"""With a shard's number, the key of its advisory lock."""
# In a select list, the series is made only as far as it is read.
_TAKE_LOWEST_FREE = f"""
    SELECT shard FROM (SELECT generate_series(0, 262143) AS shard) AS shards
    WHERE pg_try_advisory_xact_lock({LOCK_CLASS}, shard) LIMIT 1
"""


async def own(tx: Transaction) -> int:
    """Returns the shard that only this transaction writes, until it ends. It never waits."""
    if tx.shard is None:
        ((tx.shard,),) = await tx.connection.fetch(_TAKE_LOWEST_FREE, ())
    return tx.shard


async def wait_for(tx: Transaction, shard: int) -> None:
    """Takes a certain shard. The first becomes the transaction's own. Hold no other lock yet."""
    if tx.is_postgres:
        await tx.connection.fetch(f"SELECT pg_advisory_xact_lock({LOCK_CLASS}, $1)", [shard])
    if tx.shard is None:
        tx.shard = shard


class Sharded:
    """Writes rows of a sharded table. A row has the values of `keys`, and then those of `merges`.

    `merges` says how each value is combined with the stored one, as in `Bulk.upsert`.
    """

    def __init__(self, table: Table, keys: Iterable[str], merges: Mapping[str, str]) -> None:
        self._keys = ("shard", *keys)
        self._merges = merges
        self._bulk = Bulk(table, (*self._keys, *merges))

    async def add(self, tx: Transaction, rows: Rows) -> None:
        if rows:
            shard = await own(tx)
            await self._bulk.upsert(tx, [(shard, *x) for x in rows], self._keys, **self._merges)
