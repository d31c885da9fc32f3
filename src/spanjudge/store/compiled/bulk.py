"""Many rows of one table in one statement: as arrays on PostgreSQL, and as VALUES on SQLite."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

from sqlalchemy import Table
from sqlalchemy.dialects import postgresql

from spanjudge.store.compiled.values import by_column, writer_of
from spanjudge.store.transaction import Transaction

_SIZES = (128, 32, 8, 2, 1)  # Few, so that SQLite has each statement in its cache.

Rows = Sequence[Sequence[Any]]


class Bulk:
    """Rows are sequences, in the order of `names`."""

    def __init__(self, table: Table, names: Iterable[str]) -> None:
        self.names = tuple(names)
        self._table = table.name
        self._listed = ", ".join(f'"{name}"' for name in self.names)
        kinds = [table.c[name].type for name in self.names]
        self._writers = {each: [writer_of(kind, each) for kind in kinds] for each in (True, False)}
        dialect = postgresql.dialect()  # type: ignore[no-untyped-call]
        arrays = (f"${n}::{kind.compile(dialect)}[]" for n, kind in enumerate(kinds, 1))
        self._unnest = f"SELECT * FROM unnest({', '.join(arrays)})"
        self._one_row = f"({','.join('?' * len(kinds))})"

    def rows_of(self, things: Iterable[object]) -> Rows:
        """From their attributes of the same names."""
        return list(map(attrgetter(*self.names), things))

    async def insert(self, tx: Transaction, rows: Rows, then: str = "") -> list[Any]:
        """`then` may hold ON CONFLICT and RETURNING. What is returned is not converted."""
        return await self._run(tx, rows, f"INSERT INTO {self._table} ({self._listed}) ", f" {then}")

    async def upsert(self, tx: Transaction, rows: Rows, keys: Sequence[str], **merges: str) -> None:
        """A known row takes the new values, but for `merges`: expressions of {old} and {new}.

        No key may be given twice.
        """
        greatest = "greatest" if tx.is_postgres else "max"
        changes = [
            f'"{name}" = '
            + merges.get(name, "{new}").format(
                old=f'{self._table}."{name}"', new=f'excluded."{name}"', greatest=greatest
            )
            for name in self.names
            if name not in keys
        ]
        conflict = ", ".join(f'"{key}"' for key in keys)
        await self.insert(tx, rows, f"ON CONFLICT ({conflict}) DO UPDATE SET {', '.join(changes)}")

    async def update(self, tx: Transaction, rows: Rows) -> None:
        """The first of `names` is the key."""
        key, *changed = self.names
        changes = ", ".join(f'"{name}" = given."{name}"' for name in changed)
        match = f'{self._table}."{key}" = given."{key}"'
        after = f") UPDATE {self._table} SET {changes} FROM given WHERE {match}"
        await self._run(tx, rows, f"WITH given ({self._listed}) AS (", after)

    async def _run(self, tx: Transaction, rows: Rows, before: str, after: str) -> list[Any]:
        if not rows:
            return []
        columns = by_column(rows, self._writers[tx.is_postgres])
        if tx.is_postgres:
            return list(await tx.link.fetch(before + self._unnest + after, columns))
        values, width = list(chain.from_iterable(zip(*columns, strict=True))), len(columns)
        returned: list[Any] = []
        for start, size in _chunks(len(rows)):
            sql = f"{before}VALUES {','.join([self._one_row] * size)}{after}"
            returned += await tx.link.fetch(sql, values[start * width : (start + size) * width])
        return returned


def _chunks(count: int) -> Iterator[tuple[int, int]]:
    start = 0
    for size in _SIZES:
        while count - start >= size:
            yield start, size
            start += size
