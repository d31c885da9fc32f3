"""The SQLite driver: one writer, a pool of readers, and their threads.

Handing a statement to a thread costs more than most statements do. So only what may take long goes
there: waiting for the lock, committing, and queries that do not look rows up by key.
"""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any, cast

from sqlalchemy import Connection, Engine, QueuePool, create_engine

from spanjudge.store.transaction import (
    CONNECT_SECONDS,
    ENGINE_OPTIONS,
    POOL_SIZE,
    STATEMENT_SECONDS,
    DatabaseConnection,
    Result,
)

PREFIX = "sqlite:///"

_PRAGMAS = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA foreign_keys = ON;
    PRAGMA temp_store = MEMORY;
    PRAGMA wal_autocheckpoint = 10000;
    PRAGMA journal_size_limit = 64000000;
"""
_WRITERS_CACHE = "PRAGMA cache_size = -24000"


class Sqlite:
    def __init__(self, url: str) -> None:
        self._path = path = Path(url.removeprefix(PREFIX))
        self.name = f"SQLite at {path}"
        # A connection drops its cache when another one writes, so all writes share one.
        self._writers = _engine(path, 1, _WRITERS_CACHE)
        self._readers = _engine(path, POOL_SIZE)
        # A queue here is fairer and quicker than SQLite's busy handler.
        self._write_lock = asyncio.Lock()
        self._read_slots = asyncio.Semaphore(POOL_SIZE)
        self._threads = ThreadPoolExecutor(POOL_SIZE + 1, "sqlite")

    async def close(self) -> None:
        for engine in (self._readers, self._writers):
            await asyncio.wrap_future(self._threads.submit(engine.dispose))

    async def migration_obstacle(self) -> str | None:
        """SQLite cannot say who has the file open, so any other program counts."""
        await self.close()  # The pools connect again when they are next used.
        if await asyncio.to_thread(_is_open_elsewhere, self._path):
            return "an older spanjudge or another program has the file open"
        return None

    @asynccontextmanager
    async def connect(self, *, to_write: bool) -> AsyncIterator[DatabaseConnection]:
        async with self._write_lock if to_write else self._read_slots:
            connection = _SqliteConnection(self._threads)
            try:
                await connection.open(self._writers if to_write else self._readers, to_write)
                yield connection
            finally:
                connection.close()


class _SqliteConnection:
    _connection: Connection
    _driver: sqlite3.Connection

    def __init__(self, threads: ThreadPoolExecutor) -> None:
        self._threads = threads
        self._pending: Future[Any] | None = None

    async def open(self, engine: Engine, to_write: bool) -> None:
        def connect() -> None:
            self._connection = engine.connect()
            self._driver = cast(sqlite3.Connection, self._connection.connection.driver_connection)
            if to_write:
                self._driver.execute("BEGIN IMMEDIATE")

        if not to_write and cast(QueuePool, engine.pool).checkedin():
            connect()
        else:
            await self._in_thread(connect)

    def close(self) -> None:
        """Rolls back. If its task was cancelled, that waits until the thread's work has ended."""
        if self._pending is None or self._pending.done():
            self._release()
        else:
            self._pending.add_done_callback(lambda _: self._release())

    async def run(self, work: Callable[[Connection], Result]) -> Result:
        return await self._in_thread(lambda: work(self._connection))

    async def fetch(self, sql: str, values: Sequence[Any]) -> Sequence[Sequence[Any]]:
        return self._driver.execute(sql, values).fetchall()

    async def now(self) -> float:
        return time.time()

    async def commit(self) -> None:
        await self._in_thread(self._driver.commit)

    async def _in_thread(self, work: Callable[[], Result]) -> Result:
        self._pending = future = self._threads.submit(work)
        return await asyncio.wrap_future(future)

    def _release(self) -> None:
        if hasattr(self, "_connection"):
            self._connection.close()


def _engine(path: Path, size: int, more_pragmas: str = "") -> Engine:
    return create_engine(
        f"sqlite:///{path.name}",
        creator=lambda: _connect(path, _PRAGMAS + more_pragmas),
        pool_size=size,
        max_overflow=-1,
        **ENGINE_OPTIONS,
    )


def _connect(path: Path, pragmas: str) -> sqlite3.Connection:
    _create_privately(path)
    # With no isolation level the driver begins no transaction, so `open` does, for a write.
    connection = sqlite3.connect(
        path,
        timeout=STATEMENT_SECONDS,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=256,
    )
    try:
        _set_pragmas(connection, pragmas)
    except BaseException:
        connection.close()
        raise
    return connection


def _is_open_elsewhere(path: Path) -> bool:
    """In WAL mode even an idle connection holds a shared lock, which bars an exclusive one."""
    try:
        with closing(sqlite3.connect(path, timeout=0)) as connection:
            connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN IMMEDIATE; ROLLBACK")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorname.startswith("SQLITE_BUSY"):
            return True
        raise
    return False


def _create_privately(path: Path) -> None:
    """Spans hold what users said, so other accounts may not read the file."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not path.exists():
            path.touch(mode=0o600)
    except OSError as error:
        refusal = sqlite3.OperationalError(error.strerror)
        refusal.sqlite_errorname = "SQLITE_CANTOPEN"
        raise refusal from error


def _set_pragmas(connection: sqlite3.Connection, pragmas: str) -> None:
    """SQLite does not wait for its lock when two processes switch a new file to WAL at once."""
    deadline = time.monotonic() + CONNECT_SECONDS
    while True:
        try:
            connection.executescript(pragmas)
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
