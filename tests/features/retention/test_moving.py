import asyncio
import shutil
import sqlite3
import uuid
from contextlib import closing, suppress

import pytest
import zstandard

from spanjudge.features.backfill.backfill import read_progress, start_backfill
from spanjudge.features.dead_letters.letters import replay_letter
from spanjudge.features.feedback.posting import post_feedback
from spanjudge.features.retention.adopting import adopt_objects
from spanjudge.features.retention.erasing import erase, remove_leftovers
from spanjudge.features.retention.merging import merge_segments
from spanjudge.features.retention.moving import delete_orphans, move_segments
from spanjudge.features.retention.subjects import find_subject
from spanjudge.features.status.status import read_status
from spanjudge.runtime.errors import InvalidRequestError
from spanjudge.store import ObjectStoreError
from spanjudge.store.features.early_feedback import Feedback
from spanjudge.store.transaction import POOL_SIZE
from tests.chaos.proxy import Proxy
from tests.clients import client_for
from tests.commands import invoke
from tests.harness import Harness, eventually
from tests.pieces import records
from tests.stored import SECRET, everything_stored, move_all
from tests.traffic import PROJECT, apology, span, trace_id

DAY = 86_400


class Folder:
    def __init__(self, path):
        self.path = path
        self.topology = {"spans_url": f"file://{path}", "spans_store": {"move_after": 0}}

    @property
    def objects(self):
        return sorted(self.path.glob("*/*-*"))

    def holds(self, text):
        return any(text.encode() in zstandard.decompress(x.read_bytes()) for x in self.objects)


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "objects")


@pytest.fixture
async def link(s3, app):
    """A proxy in front of the real S3 server."""
    async with Proxy(s3.port) as proxy:
        app.configure(**s3.topology(uuid.uuid4().hex, endpoint=proxy.url, move_after=0))
        yield proxy


async def store_two(app):
    await app.send(span(1, 1, output=SECRET), span(2, 2, output="sorry", session="chat"))


async def move_two(app, folder=None):
    if folder:
        app.configure(**folder.topology)
    await store_two(app)
    await move_all(app)


async def read(app, number):
    app.client = getattr(app, "client", None) or client_for(app)
    return await app.client.get(f"/v1/projects/{PROJECT}/traces/{trace_id(number)}")


async def erase_first(app):
    await erase(app.context, await find_subject(app.context, "trace", trace_id(1)))


async def problem(app):
    await move_segments(app.context)
    return (await read_status(app.context)).object_store.problem


def cut(link):
    link.is_refusing = True
    link.reset()


async def mend(app, link):
    link.is_refusing = False
    await eventually(lambda: not app.context.objects.outage)


async def test_spans_move_after_a_while_and_expire_from_the_store(app, folder):
    app.configure(spans_url=folder.topology["spans_url"])
    await move_two(app)
    assert folder.objects == []

    await app.wait(600)
    await move_all(app)
    assert folder.holds(SECRET)
    assert SECRET not in await everything_stored(app.database)
    assert SECRET in (await read(app, 1)).text

    await app.wait(8 * DAY)
    await app.processors.sweeper.step()
    await move_all(app)
    assert folder.objects == []


async def test_erasing_reaches_the_object_and_keeps_its_other_traces(app, folder):
    await move_two(app, folder)

    await erase_first(app)
    assert not folder.holds(SECRET)

    await move_all(app)
    assert folder.holds("sorry")
    assert not folder.holds(SECRET)
    assert "sorry" in (await read(app, 2)).text


@pytest.mark.parametrize("has_arrived", [False, True])
async def test_a_crash_around_an_upload_leaves_one_object(app, folder, has_arrived):
    app.configure(**folder.topology)
    await move_segments(app.context)
    await store_two(app)
    crashing = app.replica().context
    put = crashing.objects.put

    async def put_and_crash(*arguments):
        await (put(*arguments) if has_arrived else asyncio.sleep(0))
        raise MemoryError

    crashing.objects.put = put_and_crash
    with pytest.raises(MemoryError):
        await move_all(app, crashing)
    assert SECRET in await everything_stored(app.database)

    await app.wait(31)
    await move_all(app)
    assert len(folder.objects) == 1
    assert SECRET not in await everything_stored(app.database)


async def held_upload(app):
    """Returns another process's pass, which waits just before its upload, and what lets it go."""
    await move_segments(app.context)
    await store_two(app)
    await merge_segments(app.database, at_once=True)
    other, reached, released = app.replica().context, asyncio.Event(), asyncio.Event()
    put = other.objects.put

    async def held_put(*arguments):
        reached.set()
        await released.wait()
        await put(*arguments)

    other.objects.put = held_put
    task = asyncio.create_task(move_segments(other))
    await reached.wait()
    return task, released


async def test_an_upload_that_outlasts_its_lease_replaces_nothing(app, folder):
    app.configure(**folder.topology)
    late, released = await held_upload(app)
    await move_all(app)
    assert folder.objects == []

    await app.wait(31)
    await move_all(app)
    kept = folder.objects
    released.set()
    await late

    assert folder.objects == kept
    assert SECRET in (await read(app, 1)).text


async def test_erasing_waits_for_an_upload_that_is_under_way(app, folder):
    app.configure(**folder.topology)
    moving, released = await held_upload(app)
    erasing = asyncio.create_task(erase_first(app))

    async def is_out_of_the_database():
        return SECRET not in await everything_stored(app.database)

    await eventually(is_out_of_the_database)
    assert not (await asyncio.wait([erasing], timeout=0.3))[0]
    released.set()
    await asyncio.gather(moving, erasing)

    assert not folder.holds(SECRET)


async def test_orphans_go_within_a_day_and_other_installs_objects_stay(
    sqlite_app, sqlite_url, folder
):
    await move_two(app := sqlite_app, folder)
    async with Harness.open(sqlite_url) as other:
        await move_two(other, folder)
    kept = folder.objects
    for each in kept:
        each.with_name("9-late").touch()

    await app.wait(DAY)
    await delete_orphans(app.context)

    assert len(kept) == 2
    assert [each.name for each in set(folder.objects) - set(kept)] == ["9-late"]
    assert set(kept) < set(folder.objects)


def copy_database(url, to):
    with (
        closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as one,
        closing(sqlite3.connect(to.removeprefix("sqlite:///"))) as other,
    ):
        one.backup(other)


async def test_a_copy_of_the_database_deletes_nothing_until_it_adopts(
    sqlite_app, sqlite_url, folder
):
    await move_two(sqlite_app, folder)
    copy_database(sqlite_app.url, sqlite_url)

    async with Harness.open(sqlite_url, **folder.topology) as copy:
        assert SECRET in (await read(copy, 1)).text
        with pytest.raises(ObjectStoreError, match="a copy or a restored backup"):
            await erase_first(copy)
        assert "adopt-objects" in await problem(copy)
        assert folder.holds(SECRET)
        assert await problem(sqlite_app) is None

        await adopt_objects(copy.context, forget_missing=False)
        assert await problem(copy) is None
        assert not folder.holds(SECRET)
        assert "a copy or a restored backup" in await problem(sqlite_app)


@pytest.mark.parametrize("migrated_url", ["postgres"], indirect=True)
async def test_a_copy_within_postgres_is_noticed(postgres, migrated_url, folder):
    async with Harness.open(migrated_url) as app:
        await move_two(app, folder)
    url = postgres.create_database(f"copy_{uuid.uuid4().hex}", migrated_url.rpartition("/")[2])

    async with Harness.open(url, **folder.topology) as copy:
        assert "a copy or a restored backup" in await problem(copy)


async def test_a_backup_that_is_restored_in_place_is_noticed(sqlite_app, sqlite_url, folder):
    await move_two(app := sqlite_app, folder)
    copy_database(app.url, sqlite_url)
    await app.wait(60)
    await app.send(span(3, 3))
    await move_all(app)

    copy_database(sqlite_url, app.url)
    await app.wait(DAY)
    with pytest.raises(ObjectStoreError, match="a copy or a restored backup"):
        await delete_orphans(app.context)

    assert len(folder.objects) == 2


@pytest.mark.parametrize("has_url", [False, True])
async def test_another_spans_url_is_named_and_loses_nothing(sqlite_app, folder, tmp_path, has_url):
    await move_two(app := sqlite_app, folder)
    other = Folder(tmp_path / "elsewhere")
    app.configure(**other.topology if has_url else {})
    await app.send(span(3, 3))
    await move_all(app)

    answer = await client_for(app).get(f"/v1/projects/{PROJECT}/traces/{trace_id(1)}")
    assert answer.status_code == 503
    assert f"spans were moved to file://{folder.path}, but" in answer.json()["detail"]
    assert await problem(app) == answer.json()["detail"]
    assert other.objects == []

    app.configure(**other.topology)
    with pytest.raises(InvalidRequestError, match="lacks 1 of"):
        await adopt_objects(app.context, forget_missing=False)
    shutil.copytree(folder.path, other.path, dirs_exist_ok=True)
    await adopt_objects(app.context, forget_missing=False)
    assert SECRET in (await read(app, 1)).text


async def test_a_damaged_or_missing_object_is_named_until_it_is_given_up(sqlite_app, folder):
    await move_two(app := sqlite_app, folder)
    (path,) = folder.objects

    path.write_bytes(path.read_bytes()[:-1])
    assert f"{path} is damaged" in (await read(app, 1)).json()["detail"]
    path.unlink()
    assert f"{path} is missing" in (await read(app, 1)).json()["detail"]

    assert await adopt_objects(app.context, forget_missing=True) == 1
    await remove_leftovers(app.context)
    assert (await read(app, 1)).status_code != 503
    assert await problem(app) is None


async def test_a_folder_that_is_not_mounted_is_not_taken_for_a_lost_object(sqlite_app, folder):
    await move_two(app := sqlite_app, folder)
    away = folder.path.rename(folder.path.with_name("away"))
    detail = (await read(app, 1)).json()["detail"]
    assert "is not the store that spans were moved to; check that it is mounted" in detail

    away.rename(folder.path)
    assert SECRET in (await read(app, 1)).text


async def test_the_erase_command_says_erased_only_once_the_object_is_gone(sqlite_app, folder):
    await move_two(sqlite_app, folder)
    env = {"SPANJUDGE_DATABASE_URL": sqlite_app.url}
    erasing = ("erase", "trace", trace_id(1), "--yes")

    first = await asyncio.to_thread(invoke, *erasing, env=env)
    assert (first.returncode, "Erased." in first.stdout) == (1, False)
    assert "erasing is not finished: spans were moved to" in first.stderr
    assert folder.holds(SECRET)

    env["SPANJUDGE_SPANS_URL"] = folder.topology["spans_url"]
    await asyncio.to_thread(invoke, *erasing, env=env)
    assert not folder.holds(SECRET)


@pytest.mark.parametrize("migrated_url", ["postgres"], indirect=True)
async def test_while_the_store_is_away_reads_say_so_and_only_its_targets_wait(app, link):
    await app.attach(apology("trace", filter="'sorry' in output"), apology("trace", "all"))
    await move_two(app)
    cut(link)
    await app.send(span(3, 3, output="sorry"))

    for _ in range(app.topology.runner.max_attempts + 1):
        await app.wait(60)
    backfill = await start_backfill(app.context, PROJECT, "sorry", 0, 2**62)
    await app.finish_backfills()
    answer = await read(app, 1)

    assert answer.status_code == 503
    assert "cannot read from the object store at s3://spans/" in answer.json()["detail"]
    assert await app.funnel() == {"seen": 3, "pending": 2, "succeeded": 1}
    assert await app.funnel("all") == {"seen": 3, "pending": 2, "succeeded": 1}
    assert {run["attempts"] for run in await app.runs("all") if run["status"] == "queued"} == {0}
    status = (await app.client.get("/v1/status")).json()
    assert status["hints"][0] == f"Object store: {answer.json()['detail']}"
    assert "object store" in status["attachments"][0]["waiting_for"]
    assert (await app.client.get(f"/v1/projects/{PROJECT}/traces.csv")).status_code == 503
    assert "spanjudge_object_store_failing 1.0" in (await app.client.get("/metrics")).text

    await mend(app, link)
    await app.wait(60)
    await app.finish_backfills()
    assert (await read_progress(app.context, backfill)).status == "done"
    assert await app.scores() == {2: 1, 3: 1}
    assert await app.scores("all") == {1: 0, 2: 1, 3: 1}


@pytest.mark.parametrize("migrated_url", ["sqlite"], indirect=True)
async def test_feedback_triggers_and_late_log_records_are_kept_while_it_is_away(app, link):
    triggered = apology("trace", "told", trigger={"annotation": "thumbs"}, filter="'' in output")
    await app.attach(apology("span", filter="span_kind == 'LLM'"), triggered)
    await app.send(model_call := span(1, 1, kind="LLM", attributes={"llm.model_name": "small"}))
    await app.wait(300)
    await move_all(app)
    await app.send(span(3, 3))
    await app.wait(60)
    cut(link)

    await app.send(*records(model_call, "sorry"), span(4, 4))
    said = {"name": "thumbs", "annotator_kind": "HUMAN", "identifier": "", "label": "down"}
    await post_feedback(app.context, [Feedback("trace", trace_id(n), said) for n in (1, 3)])
    await app.wait(60)
    letters = (await read_status(app.context)).latest_dead_letters
    assert (await read(app, 4)).status_code == 200
    assert await app.scores("told") == {3: 0}
    assert ["cannot read from the object store" in x["reason"] for x in letters] == [True]

    await mend(app, link)
    for each in letters:
        await replay_letter(app.context, app.processors.intake, each["id"])
    for _ in range(2):
        await app.wait(300)
    assert (await read_status(app.context)).dead_letters == 0
    assert await app.funnel() == {"seen": 3, "filtered_out": 2, "succeeded": 1}
    assert (await app.scores("told")).keys() == {1, 3}
    assert {each.model for each in await app.annotations(name="thumbs")} == {"small", None}


async def test_reads_that_hang_on_the_store_leave_the_connections_to_intake(app, link):
    await move_two(app)
    store, waiting = app.context.objects, []
    get = store.get
    store.get = lambda name: waiting.append(name) or get(name)
    link.delay = 60

    reads = asyncio.gather(*(read(app, 1) for _ in range(POOL_SIZE * 2)))
    await eventually(lambda: len(waiting) == POOL_SIZE * 2)
    await app.send(span(3, 3))

    assert (await read(app, 3)).status_code == 200
    assert not store.outage  # None has timed out yet.
    reads.cancel()
    with suppress(asyncio.CancelledError):
        await reads


async def test_a_dashboard_says_why_it_lacks_its_traffic(sqlite_app, folder):
    await move_two(app := sqlite_app, folder)
    folder.objects[0].unlink()
    client, during = client_for(app), {"since": "2023-11-14", "until": "2023-11-16"}

    async def says_so():
        page = await client.get(f"/projects/{PROJECT}", params=during)
        return "The traffic is not shown: the object file://" in page.raise_for_status().text

    await eventually(says_so, patience=20)
