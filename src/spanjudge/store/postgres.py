"""The PostgreSQL driver: the connection pool, its timeouts, and URLs as `psql` reads them."""

import asyncio
import os
import socket
import ssl
import time
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

import asyncpg
from sqlalchemy import Connection, event, exc
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from spanjudge.store.transaction import (
    CONNECT_SECONDS,
    ENGINE_OPTIONS,
    POOL_SIZE,
    STATEMENT_SECONDS,
    DatabaseConnection,
    Result,
)

CONNECTION_LOST = (OSError, asyncpg.InterfaceError, asyncpg.InternalClientError)
ERRORS = (*CONNECTION_LOST, asyncpg.PostgresError, exc.SQLAlchemyError)

_CHANNEL = "spanjudge"
_NOTIFY = f"SELECT pg_notify('{_CHANNEL}', topic) FROM unnest($1::text[]) AS topic"
_PING_SECONDS = 30
_CLOSE_SECONDS = 1
_READ_ONLY = "25006"
FROZEN_SECONDS = 30
"""How long a process that is frozen or cut off within a transaction keeps its row locks."""
# The idle timeout misses a client that froze halfway through a statement. Whoever waits for its
# locks times out and connects anew, and then ends that session, if it is one of our own.
_END_FROZEN_SESSIONS = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE (datname, usename) = (current_database(), current_user)
        AND application_name LIKE 'spanjudge %'
        AND backend_xid IS NOT NULL AND wait_event_type = 'Client'
        AND state_change < now() - make_interval(secs => $1)
"""
ANOTHER_PROCESS = """
    SELECT pid FROM pg_stat_activity
    WHERE datname = current_database() AND application_name LIKE 'spanjudge %'
        AND application_name <> current_setting('application_name') LIMIT 1
"""
# Version 0.1 puts no process id in its application name.
_OLDER_PROCESSES = """
    SELECT DISTINCT coalesce(host(client_addr), 'an unknown address') FROM pg_stat_activity
    WHERE datname = current_database() AND application_name = 'spanjudge' ORDER BY 1
"""

_IGNORED_KEYS = ("connect_timeout", "keepalives", "tcp_user_timeout", "fallback_application_name")
"""Prefixes of URL options. spanjudge sets its own timeouts and application name."""
_UNSUPPORTED_KEYS = ("channel_binding", "gssencmode")
_FILE_KEYS = ("sslrootcert", "sslcert", "sslkey", "sslcrl")
_BAD_SETTING = (
    asyncpg.UndefinedObjectError,
    asyncpg.CantChangeRuntimeParamError,
    asyncpg.InvalidParameterValueError,
)


class Postgres:
    def __init__(self, url: str, *, is_timed: bool = True) -> None:
        address = url.partition("://")[2].rpartition("@")[2]
        self.name = f"PostgreSQL at {address.partition('?')[0]}"
        # asyncpg reads the URL itself, so that `sslmode` and the PG* variables work as in psql.
        self._engine = create_async_engine(
            "postgresql+asyncpg://",
            async_creator=lambda: _connect(url, is_timed=is_timed),
            isolation_level="AUTOCOMMIT",  # A write begins its own transaction, and a read none.
            pool_size=POOL_SIZE,
            max_overflow=0,
            **ENGINE_OPTIONS,
        )
        self._url = url
        self._timed_out_at = 0.0
        event.listen(self._engine.sync_engine, "checkout", self._replace_if_dead)

    async def close(self) -> None:
        with suppress(TimeoutError):  # A silent server must not hold up the end of the process.
            async with asyncio.timeout(_CLOSE_SECONDS):
                await self._engine.dispose()

    @asynccontextmanager
    async def connect(self, *, to_write: bool) -> AsyncIterator[DatabaseConnection]:
        async with self._engine.connect() as connection:
            driver: Any = (await connection.get_raw_connection()).driver_connection
            try:
                if to_write:
                    await driver.execute("BEGIN", timeout=CONNECT_SECONDS)
                yield _PostgresConnection(connection, driver)
            except BaseException as error:
                if isinstance(error, TimeoutError):
                    self._timed_out_at = time.monotonic()
                await _abandon(connection, driver, error)
                raise

    async def migration_obstacle(self) -> str | None:
        async with self.connect(to_write=False) as connection:
            hosts = ", ".join(host for (host,) in await connection.fetch(_OLDER_PROCESSES, ()))
        return f"spanjudge 0.1 is connected from {hosts}" if hosts else None

    async def notify(self, topics: Collection[str]) -> None:
        async with self.connect(to_write=False) as connection:
            await connection.fetch(_NOTIFY, [list(topics)])

    async def listen(self, on_topic: Callable[[str], None]) -> None:
        """Listens on a connection of its own, until that is lost."""
        driver, lost = await _connect(self._url), asyncio.Event()
        try:
            driver.add_termination_listener(lambda _: lost.set())
            await driver.add_listener(_CHANNEL, lambda *message: on_topic(message[-1]))
            while not lost.is_set():
                try:
                    async with asyncio.timeout(_PING_SECONDS):
                        await lost.wait()
                except TimeoutError:  # A connection that was cut off is silent too.
                    await driver.execute("SELECT", timeout=CONNECT_SECONDS)
        finally:
            driver.terminate()

    def _replace_if_dead(self, connection: Any, record: Any, _: object) -> None:
        """When one connection has gone silent, so have the others, and each would cost a wait."""
        if record.info.setdefault("made_at", time.monotonic()) < self._timed_out_at:
            connection.driver_connection.terminate()
        if connection.driver_connection.is_closed():
            raise exc.DisconnectionError


class _PostgresConnection:
    def __init__(self, connection: AsyncConnection, driver: Any) -> None:
        self._connection = connection
        self._driver = driver

    async def run(self, work: Callable[[Connection], Result]) -> Result:
        return await self._connection.run_sync(work)

    async def fetch(self, sql: str, values: Sequence[Any]) -> Sequence[Sequence[Any]]:
        return await self._driver.fetch(sql, *values)  # type: ignore[no-any-return]

    async def now(self) -> float:
        clock = "SELECT date_part('epoch', clock_timestamp())"
        return float(await self._driver.fetchval(clock, timeout=CONNECT_SECONDS))

    async def commit(self) -> None:
        # After an error that was caught, COMMIT rolls back and reports no failure.
        if await self._driver.execute("COMMIT") != "COMMIT":
            raise RuntimeError("the transaction had failed, and was rolled back")


async def _connect(url: str, *, is_timed: bool = True) -> Any:
    driver = await _open_url(
        url,
        timeout=CONNECT_SECONDS,
        command_timeout=STATEMENT_SECONDS if is_timed else None,
        server_settings={"application_name": f"spanjudge {os.getpid()}@{socket.gethostname()}"},
    )
    try:
        # A plan that was cached while a table was small would go on scanning all of it.
        await driver.execute(
            "SET plan_cache_mode = force_custom_plan; SET jit = off; SET tcp_keepalives_idle = 60;"
            f"SET idle_in_transaction_session_timeout = '{FROZEN_SECONDS}s';"
            # The server does not notice that a client has given up, and would keep its locks.
            f"SET statement_timeout = '{STATEMENT_SECONDS + 1 if is_timed else 0}s'"
        )
        with suppress(asyncpg.InsufficientPrivilegeError):
            await driver.execute(_END_FROZEN_SESSIONS, FROZEN_SECONDS)
    except BaseException:
        driver.terminate()
        raise
    return driver


async def _open_url(url: str, **arguments: Any) -> Any:
    """Opens a URL written for `psql`. Raises ClientConfigurationError if waiting cannot help.

    asyncpg sends each option that it does not know to the server, as a setting. It also reports a
    missing certificate as it does a server that is down, for which spanjudge would wait for ever.
    """
    address, _, query = url.partition("?")
    options = {key: x for key, x in parse_qsl(query) if not key.startswith(_IGNORED_KEYS)}
    for key in _UNSUPPORTED_KEYS:
        if options.pop(key, None) == "require":
            raise asyncpg.ClientConfigurationError(
                f"{key}=require is not supported; use sslmode=verify-full in its place"
            )
    if options.get("sslrootcert") == "system":
        del options["sslrootcert"]
        arguments["ssl"] = True  # As with psql, the host's name is then checked too.
        if "sslcert" in options:
            raise asyncpg.ClientConfigurationError("with sslcert, sslrootcert must name a file")
    for key in _FILE_KEYS:
        if key in options and not Path(options[key]).is_file():  # noqa: ASYNC240
            raise asyncpg.ClientConfigurationError(f"{key} names no file")
    try:
        return await asyncpg.connect(f"{address}?{urlencode(options)}", **arguments)
    except (ssl.SSLCertVerificationError, *_BAD_SETTING) as error:
        raise asyncpg.ClientConfigurationError(str(error)) from None


async def _abandon(connection: AsyncConnection, driver: Any, error: BaseException) -> None:
    """Only a connection that is known to be outside a transaction goes back to the pool."""
    is_clean = False
    try:
        # After a failover, the old primary may live on as a standby.
        is_standby = getattr(getattr(error, "orig", error), "sqlstate", None) == _READ_ONLY
        if isinstance(error, Exception) and not isinstance(error, OSError) and not is_standby:
            with suppress(asyncpg.PostgresError, *CONNECTION_LOST):
                await driver.execute("ROLLBACK" if driver.is_in_transaction() else "SELECT")
                is_clean = True
    finally:
        if not is_clean:
            driver.terminate()
            await connection.invalidate()
