"""The SQL views say what the API says, to plain clients, and outlive migrations."""

import asyncio
import json
import re
import sqlite3
import uuid
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import asyncpg
import pytest
from alembic import command
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy import Text, text

from spanjudge.features.users.older_traces import index_older_traces
from spanjudge.store import migrate as migrating
from tests.clients import client_for
from tests.fake_provider import completion
from tests.features.test_criteria import QUALITY
from tests.harness import Harness
from tests.judging import by_tone, judge, judged, prompt, providers
from tests.store.test_snapshots import SNAPSHOTS, restore
from tests.traffic import PROJECT, START_NS, apology, span, span_id, trace_id

SHOP = f"/v1/projects/{PROJECT}"
DOCS = Path(__file__).parents[2] / "docs"
REFERENCE = (DOCS / "reference/sql.md").read_text(encoding="utf-8")
MANUAL = (DOCS / "how-to/pandas-and-sql.md").read_text(encoding="utf-8")

# Users rely on these. Add to the end of a view, and change nothing.
COLUMNS = {
    "analytics_annotations": """id project name target_type trace_id span_id session_id label
        score:float8 explanation annotator_kind identifier attachment run_id:int8 stale:bool
        shadow:bool sampling_rate:float8 weight:float8 model service environment version user_id
        dimensions:jsonb metadata:jsonb traffic_time:timestamptz created_at:timestamptz
        updated_at:timestamptz author""",
    "analytics_traces": """project trace_id session_id name start_time:timestamptz
        end_time:timestamptz latency_ms:float8 num_spans:int4 error_count:int4 service environment
        version user_id expired:bool""",
    "analytics_runs": """id:int8 project attachment target_type trace_id span_id session_id status
        reason error attempts:int4 label score:float8 criteria:jsonb reused:bool
        attachment_version:int4 evaluator evaluator_version:int4 prompt_version:int4
        sampling_rate:float8 calls:int4 input_tokens:int8 output_tokens:int8 cost:float8
        judge_trace_id backfill_id:int8 traffic_time:timestamptz queued_at:timestamptz
        finished_at:timestamptz""",
}
TYPES = {
    view: dict((f"{each}:text".split(":")[:2]) for each in columns.split())
    for view, columns in COLUMNS.items()
}


async def query(url, sql):
    """On a connection that knows nothing of spanjudge."""
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.row_factory = sqlite3.Row
            return [dict(row) for row in connection.execute(sql)]
    connection = await asyncpg.connect(url)
    try:
        return [dict(row) for row in await connection.fetch(sql)]
    finally:
        await connection.close()


def comparable(row, view, *, from_sql=False):
    def plain(value, kind):
        if kind == "timestamptz" and isinstance(value, str):
            return datetime.fromisoformat(value).replace(tzinfo=UTC)
        return json.loads(value) if kind == "jsonb" and from_sql and value else value

    return {name: plain(x, TYPES[view][name]) for name, x in row.items() if name in TYPES[view]}


async def assert_as_in_the_api(url, client):
    """Returns the project's rows, by view."""

    async def exported(path):
        return [json.loads(line) for line in (await client.get(f"{SHOP}/{path}")).text.splitlines()]

    names = [each["name"] for each in (await client.get(f"{SHOP}/attachments")).json()["data"]]
    listed = {x: (await client.get(f"{SHOP}/attachments/{x}/runs?limit=1000")) for x in names}
    answers = {
        "analytics_annotations": await exported("annotations.jsonl?shadow=true"),
        "analytics_traces": [x | {"trace_id": x["id"]} for x in await exported("traces.jsonl")],
        "analytics_runs": [x | {"attachment": k} for k in names for x in listed[k].json()["data"]],
    }
    found = {}
    for view, entries in answers.items():
        key = "trace_id" if view == "analytics_traces" else "id"
        rows = await query(url, f"SELECT * FROM {view} WHERE project = '{PROJECT}'")
        found[view] = rows = [comparable(row, view, from_sql=True) for row in rows]
        expected = sorted((comparable(each, view) for each in entries), key=lambda x: x[key])
        assert expected
        shared = [{name: row[name] for name in expected[0]} for row in rows]
        assert sorted(shared, key=lambda x: x[key]) == expected
    return found


@pytest.fixture
async def inline_app(migrated_url):
    async with Harness.open(migrated_url, path="inline") as harness:
        yield harness


def turn(number, output="fine", **more):
    attributes = {"user.id": f"u{number % 3}", "service.version": "1.5", "llm.model_name": "m"}
    said = {"output": output, "attributes": attributes, "metadata": {"plan": "pro"}}
    return span(number, 1, kind="LLM", session=f"s{number % 2}", **said, **more)


async def add_judges(app, server, *attachments):
    def respond(asked):
        no_depth = completion('{"tone": {"label": "rude"}, "depth": {"score": 99}}')
        return no_depth if "thorough" in asked.text else by_tone(asked)

    server.respond = respond
    app.configure(providers=providers(server), projects={PROJECT: {"metadata_keys": ["plan"]}})
    await app.apply(prompts=[prompt()], evaluators=[judge(), QUALITY], attachments=attachments)


async def test_the_views_say_what_the_api_says(inline_app, provider_server):
    app = inline_app
    await add_judges(
        app,
        provider_server,
        *(apology(kind, kind) for kind in ("span", "trace", "session")),
        judged("trace"),
        judged("trace", name="quality", evaluator="quality"),
        apology("trace", "trial", shadow=True),
        apology("span", "up:é", annotate="trace", sampling_rate=0.7),
        apology("span", "far-up", annotate="session"),
        apology("trace", "skipped", text="context"),
    )
    await app.send(turn(0xAB, "go away"), turn(2, "sorry"), span(2, 2, 1, error=True), turn(3))
    await app.send(span(4, 1, start_time_unix_nano=0, end_time_unix_nano=0))
    await app.send(span(2, 1), project="other")
    odd = ({"start_time_unix_nano": START_NS + ns} for ns in (499, 123_456_789, 999_999_900))
    await app.send(*(span(n, 1, **start) for n, start in enumerate(odd, 6)))
    await app.wait(300)
    await app.send(span(3, 7, 1, output="sorry"))  # A late span gives an inline run its row.
    async with client_for(app) as client:
        said = {"name": "thumbs", "result": {"score": 1}, "project": PROJECT}
        said["metadata"] = {"sampling_rate": "mine", "path": "\\u0000\\"}
        ids = {"span": {"span_id": span_id(2)}, "trace": {"trace_id": trace_id(2)}}
        for kind, target in (ids | {"session": {"session_id": "s0"}}).items():
            reply = await client.post(f"/v1/{kind}_annotations", json={"data": [said | target]})
            assert reply.is_success
        verdict = (await app.annotations(name="tone"))[0]
        correction = {"result": {"label": "rude"}}
        await client.put(f"{SHOP}/annotations/{verdict.id}/correction", json=correction)
        await app.wait(300)
        await app.send(turn(5))
        await app.wait(11, judge=False)
        found = await assert_as_in_the_api(app.url, client)

    annotations, runs = found["analytics_annotations"], found["analytics_runs"]
    assert {(x["name"], x["attachment"]) for x in annotations} == {
        *((x, x) for x in ("span", "trace", "session", "tone", "trial", "up:é", "far-up")),
        *[("quality.tone", "quality"), ("thumbs", None), ("tone", None)],
    }
    assert {x["status"] for x in runs} >= {"succeeded", "skipped", "queued"}
    assert any("depth" in (x["error"] or "") for x in runs)
    assert len(await query(app.url, "SELECT id FROM runs")) < len(runs)  # Some are inline.
    by_id = {x["id"]: x for x in runs}
    for each in (x for x in annotations if x["attachment"]):
        assert by_id[each["run_id"]]["attachment"] == each["attachment"]


@pytest.mark.parametrize("path", SNAPSHOTS[:2], ids=lambda path: path.name)
def test_the_views_say_what_the_api_says_of_the_first_releases_database(path, request):
    async def check(url, snapshot):
        async with Harness.open(url) as app, client_for(app) as client:
            app.now = snapshot["now"]
            while await index_older_traces(app.context):
                pass
            await assert_as_in_the_api(url, client)

    asyncio.run(check(*restore(path, request)))


async def test_nul_in_one_row_breaks_no_query(app):
    app.configure(projects={PROJECT: {"metadata_keys": ["plan", "odd"]}})
    await app.attach(apology("trace"))
    await app.send(span(1, 1, name="a\0b", metadata={"plan": "pro", "odd": "\\\0"}))
    await app.wait(11)
    said = {"trace_id": trace_id(1), "name": "x", "result": {"score": 1}, "metadata": {"\0": "\0"}}
    async with client_for(app) as client:
        await client.post("/v1/trace_annotations", json={"data": [said]})

    rows = await query(
        app.url, "SELECT *, dimensions ->> 'plan' AS plan FROM analytics_annotations"
    )
    assert [row["plan"] for row in rows] == ["pro", "pro"]
    assert await query(app.url, "SELECT name FROM analytics_traces") == [{"name": "a\uffff0b"}]


async def test_the_columns_are_those_that_were_promised(app):
    for view, types in TYPES.items():
        section = REFERENCE.partition(f"## `{view}`")[2].partition("\n#")[0]
        documented = re.findall(r"`(\w+)`", "".join(re.findall(r"(?m)^\| (`.*?) \|", section)))
        assert documented == list(types)
        if app.url.startswith("sqlite"):
            rows = await query(app.url, f"PRAGMA table_info({view})")
            assert [row["name"] for row in rows] == list(types)
        else:
            listing = "SELECT column_name, udt_name FROM information_schema.columns"
            sql = f"{listing} WHERE table_name = '{view}' ORDER BY ordinal_position"
            assert [tuple(x.values()) for x in await query(app.url, sql)] == list(types.items())


async def test_the_manuals_queries_give_the_dashboards_figures(app, client, provider_server):
    await add_judges(app, provider_server, judged("trace"))
    await app.send(*(turn(n) for n in range(1, 7)))
    await app.wait(11)
    await app.attach(judged("trace", sampling_rate=0.25))
    await app.send(*(turn(n, "go away") for n in range(7, 27)))
    await app.wait(11)
    scores = await app.scores("tone")
    rude = [number for number, score in scores.items() if score == 0]
    await client.post(
        f"{SHOP}/annotations",
        json={"name": "tone", "trace_id": trace_id(1), "result": {"label": "rude", "score": 0}},
    )
    asked = {"name": "tone", "since": "2023-11-14", "until": "2023-11-15"}
    charted = (await client.get(f"{SHOP}/series/estimate", params=asked)).json()["overall"]

    means, slowest, shares, costs = [
        await query(app.url, sql) for sql in re.findall(r"(?s)```sql\n(.*?)```", MANUAL)
    ]

    mean = pytest.approx(6 / (6 + 4 * len(rude)))
    assert means == [{"name": "tone", "version": "1.5", "scores": len(scores), "mean": mean}]
    assert charted["score"]["value"] == mean
    assert sorted(int(row["trace_id"], 16) for row in slowest) == sorted(rude) != []
    assert shares[0] == {"plan": "pro", "label": "polite", "share": mean}
    ((day, *counts),) = (row.values() for row in costs)
    assert str(day) == str(datetime.fromtimestamp(app.now, UTC).date())
    assert counts == ["tone", len(scores), 0, pytest.approx(0.0003 * len(scores))]


async def upgrade_with_changed_tables(database, monkeypatch):
    """Runs a migration that either database refuses while a view reads the table."""

    def upgrade(settings, _):
        op = Operations(MigrationContext.configure(settings.attributes["connection"]))
        for table, column in (("traces", "root_name"), ("trace_annotations", "label")):
            with op.batch_alter_table(table) as batch:
                batch.alter_column(column, type_=Text())

    monkeypatch.setattr(command, "upgrade", upgrade)
    await database.write(lambda tx: tx.connection.run(migrating._upgrade))


async def test_a_users_own_view_outlives_a_migration(app, monkeypatch):
    await app.attach(apology("trace"))
    await app.send(span(1, 1))
    await app.wait(11)
    joined = "analytics_annotations JOIN analytics_traces t USING (trace_id)"
    await query(app.url, f"CREATE VIEW mine AS SELECT t.name, label FROM {joined}")

    await upgrade_with_changed_tables(app.database, monkeypatch)

    assert await query(app.url, "SELECT * FROM mine") == [{"name": "span-1", "label": "false"}]


async def test_a_view_that_was_dropped_is_back_after_a_start(app):
    await app.database.write(lambda tx: tx.execute(text("DROP VIEW analytics_runs")))
    await migrating.migrate(app.database)
    assert await query(app.url, "SELECT * FROM analytics_runs") == []


@pytest.mark.parametrize("migrated_url", ["postgres"], indirect=True)
async def test_the_manuals_role_reads_only_the_views_also_after_a_migration(
    app, postgres, monkeypatch
):
    await app.send(span(1, 1))
    role, database = f"analyst_{uuid.uuid4().hex}", app.url.rpartition("/")[2]
    (script,) = re.findall(r"(?s)```pgsql\n(.*?)```", MANUAL)
    script = f"{script} ALTER ROLE analyst PASSWORD '{postgres.password}'"
    postgres.execute(re.sub(r"\banalyst\b", role, script), database)
    url = app.url.replace(f"//{postgres.user}:", f"//{role}:")

    await upgrade_with_changed_tables(app.database, monkeypatch)

    assert [len(await query(url, f"SELECT * FROM {view}")) for view in COLUMNS] == [0, 1, 0]
    for sql in ("SELECT * FROM traces", "SELECT * FROM segments", "DELETE FROM analytics_traces"):
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await query(url, sql)


@pytest.mark.parametrize("join", ["JOIN", "LEFT JOIN"])
async def test_sqlite_joins_any_two_views_without_nested_scans(sqlite_app, join):
    """It counts the steps of SQLite's virtual machine, which do not depend on the computer."""

    def steps(left, right):
        sql = f"SELECT count(*) FROM {left} x {join} {right} y USING (project, trace_id)"
        counted = []
        with closing(sqlite3.connect(sqlite_app.url.removeprefix("sqlite:///"))) as connection:
            connection.execute("SELECT * FROM sqlite_master")
            connection.set_progress_handler(lambda: counted.append(1), 100)
            connection.execute(f"{sql} WHERE x.project = '{PROJECT}'").fetchall()
        return len(counted)

    await sqlite_app.attach(apology("trace"))
    measured = []
    for numbers in (range(1, 51), range(51, 201)):
        await sqlite_app.send(*(span(n, n, start_time_unix_nano=START_NS) for n in numbers))
        await sqlite_app.wait(11)
        measured.append([steps(left, right) for left in COLUMNS for right in COLUMNS])
    assert all(large < 5 * small for small, large in zip(*measured, strict=True))


async def test_an_open_query_on_sqlites_file_does_not_hold_up_intake(sqlite_app):
    await sqlite_app.send(*(span(n, n) for n in range(1, 5)))
    path = sqlite_app.url.removeprefix("sqlite:///")
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as connection:
        rows = connection.execute("SELECT trace_id FROM analytics_traces")
        rows.fetchone()
        await sqlite_app.send(span(9, 9))
        assert len(rows.fetchall()) == 3
    assert len(await query(sqlite_app.url, "SELECT * FROM analytics_traces")) == 5
