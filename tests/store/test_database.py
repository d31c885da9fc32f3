import asyncio
import logging
from contextlib import asynccontextmanager

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import text

from spanjudge.evals import BUILT_INS
from spanjudge.runtime.context import prepare_database
from spanjudge.store import (
    Database,
    DatabaseRefusedError,
    DatabaseUnavailableError,
    catalog,
    schema,
)
from spanjudge.store.columns import AnyText, to_json
from spanjudge.store.database import VERSION_TABLE
from spanjudge.store.migrate import migrate
from tests.harness import Harness, eventually
from tests.traffic import apology, span


@asynccontextmanager
async def opened(url):
    database = Database(url)
    try:
        yield database
    finally:
        await database.close()


async def test_the_migrations_build_the_tables_that_the_code_expects(app):
    def differences(connection):
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        return compare_metadata(context, schema.metadata)

    async with app.database.read() as tx:
        assert await tx.connection.run(differences) == []


async def test_replicas_that_start_together_migrate_once(database_url):
    replicas = [Database(database_url) for _ in range(6)]
    try:
        await asyncio.gather(*map(prepare_database, replicas))
        async with replicas[0].read() as tx:
            evaluators = await catalog.current(tx, "evaluator")
    finally:
        await asyncio.gather(*(each.close() for each in replicas))

    assert [(each.key.name, each.definition["kind"], each.version) for each in evaluators] == [
        (name, "builtin", 1) for name in sorted(BUILT_INS)
    ]


async def test_a_database_from_a_newer_version_is_refused(database_url):
    newer = text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    async with opened(database_url) as running, opened(database_url) as starting:
        await migrate(running)
        await starting.write(lambda tx: tx.execute(newer))

        with pytest.raises(DatabaseRefusedError, match="newer spanjudge"):
            await migrate(starting)
        for _ in range(2):
            with pytest.raises(DatabaseRefusedError, match="to 9999 while this process ran"):
                await running.write(lambda tx: tx.value(text("SELECT 1")))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda url, server: url.replace(f":{server.password}@", ":hunter2@"), "password auth"),
        (lambda url, server: url + "_absent", "does not exist"),
        (lambda url, server: url + "?sslmode=sometimes", "sslmode"),
        (lambda url, server: url + "?sslmod=require", 'unrecognized .* "sslmod"'),
        (lambda url, server: url + "?sslmode=verify-full&sslrootcert=absent", "names no file"),
        (lambda url, server: url + "?channel_binding=require", "use sslmode=verify-full"),
    ],
)
async def test_a_refusal_names_its_cause_and_no_password(postgres, postgres_url, change, cause):
    with pytest.raises(DatabaseRefusedError, match=cause) as refusal:
        async with Harness.open(change(postgres_url, postgres)):
            pass

    assert "hunter2" not in str(refusal.value)
    assert f":{postgres.password}@" not in str(refusal.value)


async def test_options_that_only_psql_knows_are_no_obstacle(postgres_url):
    options = "connect_timeout=5&keepalives_idle=9&gssencmode=disable&options=-c%20work_mem%3D7MB"
    async with opened(f"{postgres_url}?{options}") as database, database.read() as tx:
        assert await tx.value(text("SHOW work_mem")) == "7MB"


@pytest.mark.parametrize("migrated_url", ["postgres"], indirect=True)
async def test_a_connection_to_a_demoted_primary_is_not_used_again(app):
    async with app.database.read() as tx:
        await tx.execute(text("SET default_transaction_read_only = on"))
    with pytest.raises(DatabaseUnavailableError, match="read-only"):
        await app.send(span(1, 1))

    assert (await app.send(span(1, 1))).split.rejections == []


async def test_a_lock_timeout_is_an_outage_and_no_fault_of_the_work(postgres_url):
    lock = text("SELECT pg_advisory_xact_lock(1)")

    async def hold(tx):
        await tx.execute(lock)
        await database.write(lambda other: other.execute(lock))

    async with opened(f"{postgres_url}?lock_timeout=1") as database:
        with pytest.raises(DatabaseUnavailableError, match="lock timeout"):
            await database.write(hold)


async def test_a_statement_that_was_given_up_does_not_run_on(postgres, postgres_url, monkeypatch):
    monkeypatch.setattr("spanjudge.store.postgres.STATEMENT_SECONDS", 0.3)
    async with opened(postgres_url) as database:
        with pytest.raises(DatabaseUnavailableError):
            await database.write(lambda tx: tx.connection.fetch("SELECT pg_sleep(600)", []))

    running = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    await eventually(lambda: not postgres.execute(running))


async def test_a_pooler_that_loses_prepared_statements_is_named(postgres_url):
    async with opened(postgres_url) as database:
        async with database.read() as tx:
            await tx.execute(text("DEALLOCATE ALL"))
        with pytest.raises(DatabaseRefusedError, match="pool_mode = session"):
            await prepare_database(database)


async def test_a_file_that_is_no_database_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("not a database\n" * 100)

    with pytest.raises(DatabaseRefusedError, match="not a database"):
        async with Harness.open(f"sqlite:///{path}"):
            pass
    assert path.read_text() == "not a database\n" * 100


async def test_an_outage_is_one_line_and_work_goes_on_after_it(postgres, postgres_url, caplog):
    caplog.set_level(logging.INFO, "spanjudge")
    async with Harness.open(postgres_url) as app:
        await app.attach(apology("span"))
        postgres.stop()
        for _ in range(3):
            with pytest.raises(DatabaseUnavailableError):
                await app.send(span(1, 1))
        postgres.start()
        await app.send(span(1, 1))
        await app.settle()
        assert await app.scores() == {1: 0}

    down, back = (each.message for each in caplog.records if each.name.startswith("spanjudge"))
    assert down.startswith("cannot use PostgreSQL at 127.0.0.1")
    assert back.endswith("is back")


@settings(derandomize=True, database=None, deadline=None)
@given(st.text(alphabet="\0\uffff01aé"))
def test_any_text_comes_back_as_it_went_in(value):
    stored = AnyText().bind_processor(None)(value)

    assert "\0" not in stored
    assert AnyText().result_processor(None, None)(stored) == value


def test_what_json_cannot_hold_does_not_stop_it_being_stored():
    assert to_json(["\ud83d", 2**70, float("nan")]) == f'["\ufffd", {2**70}, null]'
