"""One statement, with named values and perhaps a list of keys."""

from collections import namedtuple
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from sqlalchemy import ColumnElement, any_, bindparam
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.dialects.postgresql import asyncpg

from spanjudge.store.compiled.values import by_column, reader_of, writer_of
from spanjudge.store.transaction import KEYS_PER_STATEMENT, Transaction

Among = Callable[[ColumnElement[Any]], ColumnElement[bool]]
"""Gives the condition that a column holds one of the keys."""

_KEYS = "keys"


class Prepared:
    """`build` is called once for each kind of database. Values are named with `bindparam`."""

    def __init__(self, build: Callable[[Among], Any]) -> None:
        self._build = build

    async def run(self, tx: Transaction, **values: Any) -> list[Any]:
        """Gives named tuples."""
        return await self._for(tx).run(tx, values)

    async def among(self, tx: Transaction, keys: Iterable[Any], **values: Any) -> list[Any]:
        """Goes through the keys in ascending order. They are numbers, bytes or ASCII."""
        ordered, rows = sorted(set(keys)), []
        step = len(ordered) + 1 if tx.is_postgres else KEYS_PER_STATEMENT
        for start in range(0, len(ordered), step):
            rows += await self._for(tx).run(tx, values | {_KEYS: ordered[start : start + step]})
        return rows

    def _for(self, tx: Transaction) -> "_Compiled":
        return self._postgres if tx.is_postgres else self._sqlite

    @cached_property
    def _postgres(self) -> "_Compiled":
        statement = self._build(
            lambda c: c == any_(bindparam(_KEYS, type_=postgresql.ARRAY(c.type)))
        )
        return _Compiled(statement, is_postgres=True)

    @cached_property
    def _sqlite(self) -> "_Compiled":
        statement = self._build(lambda column: column.in_(bindparam(_KEYS, expanding=True)))
        return _Compiled(statement, is_postgres=False)


class _Compiled:
    def __init__(self, statement: Any, *, is_postgres: bool) -> None:
        dialect = asyncpg.dialect() if is_postgres else sqlite.dialect()  # type: ignore[no-untyped-call]
        compiled = statement.compile(dialect=dialect)
        binds = [(name, compiled.binds[name]) for name in compiled.positiontup]
        self._sql: str = compiled.string
        self._writers = [(name, writer_of(bind.type, is_postgres)) for name, bind in binds]
        self._constants = {name: bind.value for name, bind in binds if not bind.required}
        columns = list(statement.exported_columns)
        self._readers = [reader_of(each.type, is_postgres) for each in columns]
        names = [each.key or "_" for each in columns]
        self._row: Any = namedtuple("Row", names, rename=True)  # type: ignore[misc]

    async def run(self, tx: Transaction, values: dict[str, Any]) -> list[Any]:
        sql, given, values = self._sql, [], self._constants | values
        for name, write in self._writers:
            if name == _KEYS and not tx.is_postgres:
                keys = _padded(values[name])
                sql = sql.replace(f"__[POSTCOMPILE_{_KEYS}]", ",".join("?" * len(keys)))
                given += keys
            else:
                given.append(write(values[name]) if write else values[name])
        rows: Iterable[Any] = await tx.link.fetch(sql, given)
        if rows and any(self._readers):
            rows = zip(*by_column(rows, self._readers), strict=True)
        return list(map(self._row._make, rows))


def _padded(keys: list[Any]) -> list[Any]:
    """To a power of two. SQLite compiles, and keeps in memory, a statement for each length."""
    return keys + keys[-1:] * ((1 << (len(keys) - 1).bit_length()) - len(keys))
