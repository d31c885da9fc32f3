"""Committed work wakes its loop, in this process or in another."""

import asyncio
from contextlib import asynccontextmanager, suppress

import pytest
from sqlalchemy import text

from spanjudge.store import Database, notifications
from spanjudge.store.engine import outbox
from spanjudge.store.notifications import RUNS, outbox_topic
from tests.harness import eventually
from tests.traffic import apology, span

on_postgres = pytest.mark.parametrize("migrated_url", ["postgres"], indirect=True)

_LISTENERS = "FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'"


@asynccontextmanager
async def running(*loops):
    tasks = [asyncio.create_task(each()) for each in loops]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


async def listeners(app, what="pid"):
    async with app.database.read() as tx:
        return await tx.rows(text(f"SELECT {what} {_LISTENERS} AND state = 'idle'"))


@on_postgres
async def test_a_queued_run_wakes_another_process_even_after_it_lost_its_connection(
    app, monkeypatch
):
    monkeypatch.setattr(notifications, "_RECONNECT_SECONDS", 0)
    await app.attach(apology("span"))
    other, wake = Database(app.url).notifications, asyncio.Event()
    other.subscribe(RUNS, wake)
    async with running(app.database.notifications.send, other.listen):
        first = await eventually(lambda: listeners(app))
        await app.send(span(1, 1))
        await eventually(wake.is_set)

        async def has_reconnected():
            return await listeners(app) not in ([], first)

        await listeners(app, "pg_terminate_backend(pid)")
        await eventually(has_reconnected)
        wake.clear()
        await app.send(span(2, 1))
        await eventually(wake.is_set)


async def test_only_a_committed_message_wakes_its_relay(sqlite_app):
    database, wakes = sqlite_app.database, {1: asyncio.Event(), 2: asyncio.Event()}
    for key, wake in wakes.items():
        database.notifications.subscribe(outbox_topic(key), wake)

    async def rolled_back(tx):
        await outbox.add(tx, [1], [(b"subject", {})])
        raise LookupError

    async with running(database.notifications.send):
        with suppress(LookupError):
            await database.write(rolled_back)
        await database.write(lambda tx: outbox.add(tx, [2], [(b"subject", {})]))
        await eventually(wakes[2].is_set)
    assert not wakes[1].is_set()
