"""Statements for the hot path, compiled once and given straight to the driver.

SQLAlchemy spends longer on building a statement, and on each row, than the database does. Values
are still converted by SQLAlchemy's own processors.
"""

from collections import namedtuple
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any

from sqlalchemy import JSON, Boolean, ColumnElement, Dialect, Table, any_, bindparam
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.dialects.postgresql import asyncpg
from sqlalchemy.types import BigInteger, Double, Float, Integer, LargeBinary, NullType, String, Text

from spanjudge.store.columns import JSON_OPTIONS, AnyText, ExactJson, UtcTime
from spanjudge.store.transaction import KEYS_PER_STATEMENT, Transaction

Among = Callable[[ColumnElement[Any]], ColumnElement[bool]]
"""Gives the condition that a column holds one of the keys."""
Rows = Sequence[Sequence[Any]]
_Processor = Callable[[Any], Any] | None

_POSTGRES: Dialect = asyncpg.dialect(**JSON_OPTIONS)  # type: ignore[no-untyped-call]
_SQLITE: Dialect = sqlite.dialect(**JSON_OPTIONS)

# Both drivers take and return these as they are. NullType is that of a value such as a LIMIT.
_NATIVE_TYPES = (Integer, BigInteger, Float, Double, String, Text, LargeBinary, NullType)
_CONVERTED_TYPES = (AnyText, UtcTime, ExactJson, JSON, Boolean)

_KEYS = "keys"
_CHUNK_SIZES = (128, 32, 8, 2, 1)  # Few, so that SQLite has each statement in its cache.


class Prepared:
    """One statement, whose values are named with `bindparam`, and which may take a list of keys.

    `build` is called at once for each database. An unsupported column type raises TypeError.
    """

    def __init__(self, build: Callable[[Among], Any]) -> None:
        self._postgres = _Compiled(build, _POSTGRES)
        self._sqlite = _Compiled(build, _SQLITE)

    async def run(self, tx: Transaction, **values: Any) -> list[Any]:
        """Returns the rows as named tuples."""
        return await (self._postgres if tx.is_postgres else self._sqlite).run(tx, values)

    async def among(self, tx: Transaction, keys: Iterable[Any], **values: Any) -> list[Any]:
        """Goes through the keys in ascending order. They are numbers, bytes or ASCII."""
        ordered, rows = sorted(set(keys)), []
        compiled = self._postgres if tx.is_postgres else self._sqlite
        step = len(ordered) + 1 if tx.is_postgres else KEYS_PER_STATEMENT
        for start in range(0, len(ordered), step):
            rows += await compiled.run(tx, values | {_KEYS: ordered[start : start + step]})
        return rows


class _Compiled:
    def __init__(self, build: Callable[[Among], Any], dialect: Dialect) -> None:
        def among(column: ColumnElement[Any]) -> ColumnElement[bool]:
            if type(column.type) not in _NATIVE_TYPES:
                raise TypeError(f"{column} cannot hold the keys of `among`, which converts none")
            if dialect is _POSTGRES:
                return column == any_(bindparam(_KEYS, type_=postgresql.ARRAY(column.type)))
            return column.in_(bindparam(_KEYS, expanding=True))

        statement = build(among)
        compiled = statement.compile(dialect=dialect)
        binds = [(name, compiled.binds[name]) for name in compiled.positiontup]
        self._sql: str = compiled.string
        self._writers = [
            (name, None if name == _KEYS else _bind_processor(bind, dialect))
            for name, bind in binds
        ]
        self._constants = {name: bind.value for name, bind in binds if not bind.required}
        columns = list(statement.exported_columns)
        self._readers = [_result_processor(each, dialect) for each in columns]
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
        rows: Iterable[Any] = await tx.connection.fetch(sql, given)
        if rows and any(self._readers):
            rows = zip(*_convert_columns(rows, self._readers), strict=True)
        return list(map(self._row._make, rows))


def _padded(keys: list[Any]) -> list[Any]:
    """Pads to a power of two, since SQLite compiles and keeps a statement for each length."""
    return keys + keys[-1:] * ((1 << (len(keys) - 1).bit_length()) - len(keys))


class Bulk:
    """Writes many rows of one table in one statement: as arrays on PostgreSQL, as VALUES on SQLite.

    Rows are sequences, in the order of `names`. An unsupported column type raises TypeError.
    """

    def __init__(self, table: Table, names: Iterable[str]) -> None:
        self.names = tuple(names)
        self._table = table.name
        self._listed = ", ".join(f'"{name}"' for name in self.names)
        columns = [table.c[name] for name in self.names]
        self._postgres_writers = [_bind_processor(each, _POSTGRES) for each in columns]
        self._sqlite_writers = [_bind_processor(each, _SQLITE) for each in columns]
        arrays = (f"${n}::{each.type.compile(_POSTGRES)}[]" for n, each in enumerate(columns, 1))
        self._unnest = f"SELECT * FROM unnest({', '.join(arrays)})"
        self._one_row = f"({','.join('?' * len(columns))})"

    def rows_of(self, objects: Iterable[object]) -> Rows:
        """Builds rows from the objects' attributes that are called as the columns are."""
        return list(map(attrgetter(*self.names), objects))

    async def insert(self, tx: Transaction, rows: Rows, then: str = "") -> list[Any]:
        """`then` may hold ON CONFLICT and RETURNING. What is returned is not converted."""
        return await self._run(tx, rows, f"INSERT INTO {self._table} ({self._listed}) ", f" {then}")

    async def upsert(self, tx: Transaction, rows: Rows, keys: Sequence[str], **merges: str) -> None:
        """Inserts rows, or overwrites those that exist. No key may be given twice.

        A column in `merges` gets that SQL expression of {old} and {new} instead.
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
        if tx.is_postgres:
            columns = _convert_columns(rows, self._postgres_writers)
            return list(await tx.connection.fetch(before + self._unnest + after, columns))
        columns = _convert_columns(rows, self._sqlite_writers)
        values, width = list(chain.from_iterable(zip(*columns, strict=True))), len(columns)
        returned: list[Any] = []
        for start, size in _chunks(len(rows)):
            sql = f"{before}VALUES {','.join([self._one_row] * size)}{after}"
            given = values[start * width : (start + size) * width]
            returned += await tx.connection.fetch(sql, given)
        return returned


def _chunks(count: int) -> Iterator[tuple[int, int]]:
    start = 0
    for size in _CHUNK_SIZES:
        while count - start >= size:
            yield start, size
            start += size


def _bind_processor(column: ColumnElement[Any], dialect: Dialect) -> _Processor:
    # Both drivers take a bool, so its processor would only spend time on checking it.
    if not _needs_conversion(column) or isinstance(column.type, Boolean):
        return None
    process = column.type.dialect_impl(dialect).bind_processor(dialect)
    # Formatting a time is slow, and the rows of one transaction share theirs.
    return lru_cache(16)(process) if process and isinstance(column.type, UtcTime) else process


def _result_processor(column: ColumnElement[Any], dialect: Dialect) -> _Processor:
    if not _needs_conversion(column):
        return None
    cast = column.type.column_expression(column)  # ExactJson is selected as text.
    selected = column if cast is None else cast
    return selected.type.dialect_impl(dialect).result_processor(dialect, None)


def _needs_conversion(column: ColumnElement[Any]) -> bool:
    """Refuses other types, since some rely on SQLAlchemy's cursor, which this module bypasses."""
    kind = type(column.type)
    if kind not in (*_NATIVE_TYPES, *_CONVERTED_TYPES):
        raise TypeError(
            f"{column} has the type {kind.__name__}, which compiled statements do not support; "
            "list it in store/compiled.py, with values in tests/store/test_compiled.py"
        )
    return kind in _CONVERTED_TYPES


def _convert_columns(rows: Iterable[Any], processors: Sequence[_Processor]) -> list[Sequence[Any]]:
    """Turns rows into columns, and passes each column's values through its processor."""
    columns = zip(processors, zip(*rows, strict=True), strict=True)
    return [tuple(map(process, values)) if process else values for process, values in columns]
