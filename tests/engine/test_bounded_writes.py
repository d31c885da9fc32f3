"""A write transaction does not read through what is stored, since on SQLite all writers wait."""

import asyncio

import pytest
from sqlalchemy import text

from spanjudge.features.backfill import requeue
from spanjudge.features.backfill.backfill import cancel_backfill, start_backfill
from spanjudge.features.retention import erasing
from spanjudge.features.retention.subjects import find_subject, locate_subject
from spanjudge.store import schema
from spanjudge.store.engine import traffic, withdrawals
from spanjudge.store.engine.targets import MAX_TURNS, session_key
from spanjudge.store.engine.traffic import SessionRow, TraceRow
from spanjudge.store.features import erasing as stored_erasing
from tests.harness import Harness
from tests.traffic import PROJECT, apology, span, trace_id

COPIES = 5000
"""Reading a row takes SQLite several instructions, so a scan of these shows."""


async def multiply(app, table, count=COPIES, **differing):
    """Adds copies of the table's first row. `differing` has SQL for some columns."""
    names = [each.name for each in table.c if each.name != "id"]
    statement = f"""
        INSERT INTO {table.name} ({", ".join(names)})
        WITH RECURSIVE copies(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < {count})
        SELECT {", ".join(differing.get(name, name) for name in names)}
        FROM (SELECT * FROM {table.name} LIMIT 1) AS original, copies
    """
    await app.database.write(lambda tx: tx.execute(text(statement)))


@pytest.fixture
async def app(sqlite_app):
    """With many judged traces in one session, and withdrawn annotations."""
    app, other_trace = sqlite_app, "hex(randomblob(16))"
    await app.attach(apology("trace"))
    await app.send(span(1, 1, session="default"))
    await app.wait(10)
    about = {"project": PROJECT, "trace_id": trace_id(9), "session_id": None}
    await app.database.write(lambda tx: withdrawals.add(tx, {b"subject": about}))
    await multiply(app, schema.engine.traces, trace_id="randomblob(16)", decisions="'{}'")
    await multiply(app, schema.engine.runs, trace_id=other_trace, verdict_key=other_trace)
    await multiply(app, schema.engine.withdrawals, subject="randomblob(16)", trace_id=other_trace)
    return app


def count_instructions(app, monkeypatch):
    """Lists how many instructions SQLite ran in each write transaction."""
    counts, write = [], app.database.write

    def add_hundred():
        counts[-1] += 100

    async def counted_write(work):
        async def counted(tx):
            counts.append(0)
            tx.connection._driver.set_progress_handler(add_hundred, 100)
            return await work(tx)

        return await write(counted)

    monkeypatch.setattr(app.database, "write", counted_write)
    return counts


async def edit(app):
    await app.attach(apology("trace", idle=1))


async def start_and_cancel_backfill(app):
    await cancel_backfill(
        app.context, await start_backfill(app.context, PROJECT, "sorry", 0, 2**62)
    )


async def retry_failed(app):
    fail = text(f"UPDATE runs SET status = 'failed', reason = 'a fault' WHERE id = {COPIES}")
    await app.database.write(lambda tx: tx.execute(fail))
    assert await requeue.retry_failed(app.context, PROJECT, "sorry") == 1


async def erase_trace(app):
    await app.send(span(2, 1))
    await erasing.erase(app.context, await find_subject(app.context, "trace", trace_id(2)))


@pytest.mark.parametrize("action", [edit, start_and_cancel_backfill, retry_failed, erase_trace])
async def test_a_write_reads_only_the_rows_that_it_changes(app, monkeypatch, action):
    counts = count_instructions(app, monkeypatch)
    await action(app)
    assert max(counts) < COPIES


async def test_a_step_of_erasing_a_project_reads_only_its_own_traces(app, monkeypatch):
    monkeypatch.setattr(stored_erasing, "ROWS_PER_STEP", 10)
    counts = count_instructions(app, monkeypatch)
    scope, kind = stored_erasing.ErasureScope(PROJECT), TraceRow
    rows = await app.database.write(lambda tx: stored_erasing.read_rows(tx, kind, scope, lock=True))
    assert len(rows) == 10
    assert max(counts) < COPIES


async def test_the_traces_of_a_large_session_are_remembered_a_few_at_a_time(app, monkeypatch):
    added, add = [], erasing.erasures.add

    async def watched(tx, erasures):
        added.append(len(erasures := list(erasures)))
        await add(tx, erasures)

    monkeypatch.setattr(erasing.erasures, "add", watched)
    monkeypatch.setattr(erasing, "_erase", lambda *_: asyncio.sleep(0))
    async with app.database.read() as tx:
        subject = await locate_subject(tx, app.topology, "session", "default", None)
    await erasing.erase(app.context, subject)
    assert max(added) <= stored_erasing.ROWS_PER_STEP < COPIES < sum(added)


async def test_postgres_reads_only_some_turns_of_a_session_that_is_too_long(postgres_url):
    rows_read = text(
        "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'traces'"
    )

    async def count_rows_read(tx):
        await tx.execute(text("ANALYZE traces"))
        sessions = await traffic.find(tx, SessionRow, session_key("default"))
        before = await tx.value(rows_read)
        (whole,) = await traffic.session_targets(tx, sessions)
        assert whole.is_too_long
        return await tx.value(rows_read) - before

    async with Harness.open(postgres_url) as app:
        await app.send(span(1, 1, session="default"))
        await multiply(app, schema.engine.traces, 4 * MAX_TURNS, trace_id="int8send(n)")
        assert await app.database.write(count_rows_read) < 3 * MAX_TURNS
