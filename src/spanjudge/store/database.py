"""`Database` begins and commits transactions, and sorts the drivers' errors into three kinds."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from contextvars import ContextVar

import asyncpg
from sqlalchemy import exc

from spanjudge.store import sqlite
from spanjudge.store.notifications import Notifications
from spanjudge.store.object_store import ObjectStore
from spanjudge.store.postgres import ANOTHER_PROCESS, CONNECTION_LOST, Postgres
from spanjudge.store.transaction import DatabaseConnection, Result, Transaction

logger = logging.getLogger(__name__)

Clock = Callable[[], float]

VERSION_TABLE = "spanjudge_version"

_SCHEMA_CHECK_SECONDS = 1
_CONFLICT_ATTEMPTS = 10
_SCANS_AT_ONCE = 2
# SQLSTATE classes, and SQLite's result codes.
_REFUSED = ("28", "3D", "42501", "SQLITE_CANTOPEN", "SQLITE_NOTADB", "SQLITE_READONLY")
_UNAVAILABLE = ("08", "25", "53", "55P03", "57", "58", "SQLITE_BUSY", "SQLITE_FULL", "SQLITE_IOERR")
_CONFLICT = ("40",)
_BEHIND_A_POOLER = ("26000", "42P05")  # A prepared statement is missing, or is another client's.
_NO_WRITES = ("53100", "25006", "SQLITE_BUSY", "SQLITE_FULL", "SQLITE_IOERR")
_RECOVERY_SECONDS = 35
"""Reads and small writes still work on a full disk, so one success does not end that outage."""

_is_urgent = ContextVar("is_urgent", default=False)


class DatabaseUnavailableError(Exception):
    """The database cannot be used just now. Trying again may work."""


class DatabaseRefusedError(Exception):
    """The database refuses this login, file, setting or schema. Waiting does not help."""


class WriteConflictError(Exception):
    """Another replica wrote the same rows first. `Database.write` starts over."""


class Database:
    def __init__(self, url: str, clock: Clock | None = None, *, is_timed: bool = True) -> None:
        """`clock` stands in for the database's own, so that tests need not wait."""
        self._driver = (
            sqlite.Sqlite(url)
            if url.startswith(sqlite.PREFIX)
            else Postgres(url, is_timed=is_timed)
        )
        self._url = url
        self.name = self._driver.name
        """For messages, without the password."""
        self.objects: ObjectStore | None = None
        """Where the bodies of moved segments are read from."""
        self.schema: str | None = None
        """Once `migrate` has set it, transactions are refused if the stored schema is another."""
        self._schema_checked_at = 0.0
        self._clock = clock
        self._scans = asyncio.Semaphore(_SCANS_AT_ONCE)
        self.is_in_outage = False
        self._recovered_at = 0.0
        self.notifications = Notifications(
            self._driver if isinstance(self._driver, Postgres) else None
        )

    async def close(self) -> None:
        await self._driver.close()

    @asynccontextmanager
    async def untimed(self) -> AsyncIterator["Database"]:
        """The same database, on connections whose statements may take as long as they need."""
        other = Database(self._url, self._clock, is_timed=False)
        try:
            yield other
        finally:
            await other.close()

    async def sees_another_process(self) -> bool:
        """Whether another process of spanjudge is connected. SQLite cannot tell, and says no."""
        async with self.read() as tx:
            return tx.is_postgres and bool(await tx.connection.fetch(ANOTHER_PROCESS, ()))

    async def migration_obstacle(self) -> str | None:
        """Names who else uses the database and would not notice that it was migrated."""
        try:
            return await self._driver.migration_obstacle()
        except Exception as error:
            if failure := self._classify(error):
                raise failure from error
            raise

    def read(self) -> AbstractAsyncContextManager[Transaction]:
        """For reading only. Each statement sees the latest commit."""
        return self._transaction(to_write=False)

    @asynccontextmanager
    async def scan(self) -> AsyncIterator[Transaction]:
        """As `read`, for queries that may take seconds. They take turns, so intake has room."""
        async with nullcontext() if _is_urgent.get() else self._scans, self.read() as tx:
            yield tx

    @contextmanager
    def urgent_scans(self) -> Iterator[None]:
        """Within it, this task's scans wait for no others. It is for a loop, never for requests."""
        token = _is_urgent.set(True)
        try:
            yield
        finally:
            _is_urgent.reset(token)

    async def write(self, work: Callable[[Transaction], Awaitable[Result]]) -> Result:
        """Commits all that `work` does, or none of it. `work` may be run more than once."""
        for _ in range(_CONFLICT_ATTEMPTS):
            try:
                async with self._transaction(to_write=True) as tx:
                    result = await work(tx)
                    await tx.connection.commit()
                    self.notifications.add(tx.notify)
                    return result
            except WriteConflictError:
                continue
        raise DatabaseUnavailableError(f"other replicas keep writing the same rows of {self.name}")

    @asynccontextmanager
    async def _transaction(self, *, to_write: bool) -> AsyncIterator[Transaction]:
        @asynccontextmanager
        async def released() -> AsyncIterator[ObjectStore | None]:
            if to_write:
                raise RuntimeError("a write transaction must not wait for the object store")
            await held.aclose()
            try:
                yield self.objects
            finally:
                tx.connection = await held.enter_async_context(self._driver.connect(to_write=False))

        try:
            async with AsyncExitStack() as held:
                connection = await held.enter_async_context(self._driver.connect(to_write=to_write))
                await self._check_schema(connection)
                now = self._clock() if self._clock else await connection.now()
                is_postgres = isinstance(self._driver, Postgres)
                tx = Transaction(connection, now, released, is_postgres=is_postgres)
                yield tx
                del tx.object_store  # It refers back to `tx`, and cycles make long collections.
        except Exception as error:
            failure = self._classify(error)
            if failure is None:
                raise
            if isinstance(failure, DatabaseUnavailableError):
                if _code_of(_cause_of(error)).startswith(_NO_WRITES):
                    self._recovered_at = time.monotonic() + _RECOVERY_SECONDS
                if not self.is_in_outage:
                    logger.warning("%s", failure)
                self.is_in_outage = True
            raise failure from error
        if self.is_in_outage and time.monotonic() >= self._recovered_at:
            self.is_in_outage = False
            logger.info("%s is back", self.name)

    async def _check_schema(self, connection: DatabaseConnection) -> None:
        """Only now and then, to spare most transactions a round trip."""
        now = time.monotonic()
        if self.schema is None or now < self._schema_checked_at + _SCHEMA_CHECK_SECONDS:
            return
        [(stored,)] = await connection.fetch(f"SELECT version_num FROM {VERSION_TABLE}", ())
        if stored != self.schema:
            raise DatabaseRefusedError(
                f"{self.name} went from schema {self.schema} to {stored} while this process ran; "
                "start the version of spanjudge that migrated it"
            )
        self._schema_checked_at = now

    def _classify(self, error: Exception) -> Exception | None:
        cause = _cause_of(error)
        code = _code_of(cause)
        message = (str(cause) or type(cause).__name__).splitlines()[0]
        if code.startswith(_CONFLICT):
            return WriteConflictError()
        if code.startswith(_REFUSED) or isinstance(cause, asyncpg.ClientConfigurationError):
            return DatabaseRefusedError(f"{self.name} refused the connection: {message}")
        if code.startswith(_BEHIND_A_POOLER):
            advice = "if it is behind PgBouncer, set pool_mode = session"
            return DatabaseRefusedError(f"{self.name} mixes up prepared statements; {advice}")
        lost = isinstance(cause, (exc.TimeoutError, *CONNECTION_LOST))
        lost = lost and not isinstance(cause, ValueError | sqlite3.Error)
        if lost or code.startswith(_UNAVAILABLE) or getattr(error, "connection_invalidated", False):
            return DatabaseUnavailableError(f"cannot use {self.name}: {message}")
        return None


def _cause_of(error: Exception) -> BaseException | None:
    cause = error.orig if isinstance(error, exc.DBAPIError) else error
    return getattr(cause, "orig", None) or cause  # The driver's own, inside its adapter's.


def _code_of(cause: BaseException | None) -> str:
    return getattr(cause, "sqlstate", None) or getattr(cause, "sqlite_errorname", None) or ""
