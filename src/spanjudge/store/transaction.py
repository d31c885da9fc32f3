"""`Transaction`, through which every statement runs, and what it needs from a database driver."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeVar

from sqlalchemy import ColumnElement, Connection, Executable, Row, Table, any_, literal
from sqlalchemy.dialects import postgresql, sqlite

from spanjudge.store.columns import JSON_OPTIONS
from spanjudge.store.object_store import ObjectStore

AnyRow = Row[*tuple[Any, ...]]

KEYS_PER_STATEMENT = 8192  # SQLite takes 32,766 variables.
_ROWS_PER_FETCH = 1000

Result = TypeVar("Result")

CONNECT_SECONDS = 10
STATEMENT_SECONDS = 60
POOL_SIZE = 12
ENGINE_OPTIONS: dict[str, Any] = {
    **JSON_OPTIONS,
    "hide_parameters": True,  # They hold span text, and errors are logged.
    "pool_use_lifo": True,  # So that few connections do most of the work, with warm caches.
}


class DatabaseConnection(Protocol):
    """One connection, for one task at a time."""

    async def run(self, work: Callable[[Connection], Result]) -> Result:
        """Runs `work` on a SQLAlchemy connection, without blocking the event loop."""

    async def fetch(self, sql: str, values: Sequence[Any]) -> Sequence[Sequence[Any]]:
        """Bypasses SQLAlchemy. Only for statements that look rows up by key, and so end quickly."""

    async def now(self) -> float:
        """Seconds since 1970, by the one clock that all replicas share."""

    async def commit(self) -> None: ...


class Transaction:
    def __init__(
        self,
        connection: DatabaseConnection,
        now: float,
        object_store: Callable[[], AbstractAsyncContextManager[ObjectStore | None]],
        *,
        is_postgres: bool,
    ) -> None:
        self.connection = connection
        self.now = now
        """When the transaction began, by the one clock that all replicas share."""
        self.object_store = object_store
        """For a read only. Its connection is back in the pool meanwhile, for intake to use."""
        self.is_postgres = is_postgres
        self.shard = None if is_postgres else 0
        """Read it through `shards.own`, which takes one when it is first needed."""
        self.notify: set[str] = set()
        """The topics of `notifications` to send once it has committed."""

    async def rows(self, statement: Executable) -> Sequence[AnyRow]:
        return await self.connection.run(lambda c: c.execute(statement).all())

    async def value(self, statement: Executable) -> Any:
        return await self.connection.run(lambda c: c.scalar(statement))

    async def execute(self, statement: Executable) -> None:
        await self.connection.run(lambda c: c.execute(statement).close())

    async def execute_each(self, statement: Executable, rows: Sequence[Mapping[str, Any]]) -> None:
        if rows:
            await self.connection.run(lambda c: c.execute(statement, rows).close())

    async def stream(self, statement: Executable) -> AsyncIterator[AnyRow]:
        """Yields the rows one by one. On SQLite they are not all held in memory."""
        result = await self.connection.run(lambda c: c.execute(statement))
        try:
            while rows := await self.connection.run(lambda _: result.fetchmany(_ROWS_PER_FETCH)):
                for row in rows:
                    yield row
        finally:
            result.close()

    def upsert(self, table: Table) -> postgresql.Insert | sqlite.Insert:
        return postgresql.insert(table) if self.is_postgres else sqlite.insert(table)

    def among(self, column: ColumnElement[Any], keys: Iterable[Any]) -> list[ColumnElement[bool]]:
        """Conditions, one for each statement, that together match `keys` in ascending order."""
        ordered = sorted(set(keys))
        if self.is_postgres and ordered:
            return [column == any_(literal(ordered, postgresql.ARRAY(column.type)))]
        starts = range(0, len(ordered), KEYS_PER_STATEMENT)
        return [column.in_(ordered[start : start + KEYS_PER_STATEMENT]) for start in starts]

    async def rows_among(
        self, statement: Any, column: ColumnElement[Any], keys: Iterable[Any]
    ) -> list[AnyRow]:
        """The rows of `statement` whose `column` is one of `keys`."""
        conditions = self.among(column, keys)
        return [row for each in conditions for row in await self.rows(statement.where(each))]

    async def execute_among(
        self, statement: Any, column: ColumnElement[Any], keys: Iterable[Any]
    ) -> None:
        for condition in self.among(column, keys):
            await self.execute(statement.where(condition))
