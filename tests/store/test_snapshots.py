"""A database of each earlier schema is migrated, says what it said, and goes on working."""

import asyncio
import gzip
import json
import sqlite3
from contextlib import AsyncExitStack, closing

import asyncpg
import pytest
from sqlalchemy import text

from devtools.snapshot import FOLDER, make_snapshot, newest_version
from spanjudge.store import Database, DatabaseRefusedError
from spanjudge.store import migrate as migrating
from tests.clients import client_for
from tests.harness import Harness
from tests.judging import by_tone, providers
from tests.stored import ATTACHMENTS, JUDGED

SNAPSHOTS = sorted(FOLDER.glob("*.json.gz"))


def restore(path, request):
    snapshot = json.loads(gzip.decompress(path.read_bytes()))
    if ".postgres." in path.name:
        url = request.getfixturevalue("postgres_url")
        request.getfixturevalue("postgres").restore(url.rpartition("/")[2], snapshot["sql"])
    else:
        url = request.getfixturevalue("sqlite_url")
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(snapshot["sql"])
    return url, snapshot


def known_keys(answer, earlier):
    """Without the keys that were added since."""
    if isinstance(answer, dict) and isinstance(earlier, dict) and earlier:
        return {key: known_keys(answer[key], earlier[key]) for key in earlier if key in answer}
    if isinstance(answer, list) and isinstance(earlier, list) and len(answer) == len(earlier):
        return list(map(known_keys, answer, earlier))
    return answer


async def check(url, snapshot, provider):
    provider.respond = by_tone
    async with Harness.open(url, providers=providers(provider)) as app, client_for(app) as client:
        app.now = snapshot["now"]
        for path, earlier in snapshot["answers"].items():
            assert known_keys((await client.get(path)).json(), earlier) == earlier, path

        names = [each["name"] for each in ATTACHMENTS]
        seen = [(await app.funnel(name))["seen"] for name in names]
        await app.send(*JUDGED)  # A repeat.
        for _ in range(2):  # The first ends the pause.
            await app.wait(300)
        funnels = [await app.funnel(name) for name in names]
        assert [(each["seen"], "pending" in each) for each in funnels] == [(x, False) for x in seen]
        assert await app.scores("tone") == {1: 1, 2: 1, 3: 1, 4: 1}
        assert await app.scores("triggered") == {1: 1}


def test_the_newest_schema_has_a_stored_database_for_each_engine():
    wanted = {f"{newest_version()}.{engine}.json.gz" for engine in ("sqlite", "postgres")}
    assert wanted <= {each.name for each in SNAPSHOTS}, "run python -m devtools.snapshot"


@pytest.mark.parametrize("path", SNAPSHOTS, ids=lambda path: path.name)
def test_a_stored_database_is_migrated_and_goes_on(path, request, provider_server):
    asyncio.run(check(*restore(path, request), provider_server))


@pytest.mark.parametrize("path", SNAPSHOTS[:2], ids=lambda path: path.name)
def test_an_upgrade_rewrites_no_span(path, request):
    async def stored_spans(database):
        async with database.read() as tx:
            place = "ctid::text, xmin::text, pg_relation_filenode(tableoid)"
            columns = f"id, body, {place if tx.is_postgres else 'rowid'}"
            return await tx.rows(text(f"SELECT {columns} FROM fragments ORDER BY id"))

    async def compare(database):
        before = await stored_spans(database)
        await migrating.migrate(database)
        assert await stored_spans(database) == before != []
        await database.close()

    asyncio.run(compare(Database(restore(path, request)[0])))


@pytest.mark.parametrize("path", SNAPSHOTS[:2], ids=lambda path: path.name)
def test_nothing_is_migrated_until_the_first_release_has_stopped(path, request, monkeypatch):
    url, version = restore(path, request)[0], "SELECT version_num FROM spanjudge_version"

    async def connect_as_the_first_release(stack):
        if url.startswith("sqlite"):
            old = stack.enter_context(closing(sqlite3.connect(url.removeprefix("sqlite:///"))))
            old.executescript(f"PRAGMA journal_mode = WAL; {version}")
        else:
            old = await asyncpg.connect(url, server_settings={"application_name": "spanjudge"})
            stack.push_async_callback(old.close)

    async def upgrade(replicas):
        async with AsyncExitStack() as stack:
            await connect_as_the_first_release(stack)
            with monkeypatch.context() as patch:
                patch.setattr(migrating, "_OBSTACLE_CHECKS", 2)
                with pytest.raises(DatabaseRefusedError, match=r"must be migrated, but .*stop it"):
                    await migrating.migrate(replicas[0])
            assert await replicas[0].write(lambda tx: tx.value(text(version))) == "0001"

        await asyncio.gather(*map(migrating.migrate, replicas))
        assert await replicas[0].write(lambda tx: tx.value(text(version))) == newest_version()
        await asyncio.gather(*(each.close() for each in replicas))

    asyncio.run(upgrade([Database(url) for _ in range(4)]))


def test_a_migration_may_take_longer_than_any_other_statement(postgres_url, monkeypatch):
    def slow_upgrade(connection):
        connection.execute(text("SELECT pg_sleep(1.6)"))
        upgrade(connection)

    async def open_it():
        async with Harness.open(postgres_url) as app:
            return await app.annotations()

    upgrade = migrating._upgrade
    monkeypatch.setattr(migrating, "_upgrade", slow_upgrade)
    monkeypatch.setattr("spanjudge.store.postgres.STATEMENT_SECONDS", 0.5)
    assert asyncio.run(open_it()) == []


@pytest.mark.slow
def test_a_snapshot_can_be_made_of_the_current_code(request, tmp_path, provider_server):
    asyncio.run(check(*restore(make_snapshot(tmp_path), request), provider_server))
