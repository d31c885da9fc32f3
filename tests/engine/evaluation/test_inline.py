"""Inline and queued evaluation mean the same: two engines get the same traffic, and must agree."""

import json
import random
import shutil
import socket
from contextlib import AsyncExitStack, suppress
from dataclasses import asdict
from pathlib import Path

import pytest
from sqlalchemy import func, select

from spanjudge.engine.annotations.rollups import merge_shards
from spanjudge.engine.evaluation import inline
from spanjudge.engine.readiness.filters import FilterResults
from spanjudge.engine.targets.decisions import EXPIRED_REASON
from spanjudge.features.backfill import requeue
from spanjudge.features.backfill.backfill import NotRunnableError, start_backfill
from spanjudge.features.explain.explain import explain
from spanjudge.features.lookup import UnknownIdError, find_target
from spanjudge.features.retention.erasing import erase
from spanjudge.features.retention.subjects import find_subject
from spanjudge.features.retention.sweeper import RetentionSweeper
from spanjudge.features.status.attachments import list_runs
from spanjudge.otlp.files import read_requests
from spanjudge.sources.files import store_files
from spanjudge.store import Database
from spanjudge.store.catalog import EntryKey
from spanjudge.store.engine import traffic
from spanjudge.store.engine.traffic import TraceRow
from spanjudge.store.features import alerts
from spanjudge.store.schema.engine import rollups, runs
from tests.harness import Harness
from tests.traffic import PROJECT, apology, span, trace_id

CORPUS = Path(__file__).parents[2] / "corpus"
DAY = 86_400

ATTACHMENTS = [
    apology("span", "llm", filter="span_kind == 'LLM'"),
    apology("span", "half", sampling_rate=0.5, mask={"patterns": ["Sorry"]}),
    apology("span", "in_trace", filter="trace.error_count == 0"),
    apology("span", "siblings", text="said", extraction={"said": {"pick": "all"}}),
    apology("trace", "answer"),
    apology("trace", "clean", text="spans[*].output", filter="error_count == 0"),
    apology("session", "whole", text="transcript", idle="20s"),
    {  # It fails on prose.
        "project": PROJECT,
        "name": "distance",
        "evaluator": "json_distance",
        "target": "trace",
        "input_mapping": {
            "path_mapping": {"actual": "output"},
            "literal_mapping": {"expected": {"a": 1}},
        },
    },
]


@pytest.fixture
async def inline_app(migrated_url):
    async with Harness.open(migrated_url, path="inline") as harness:
        yield harness


@pytest.fixture
async def queued_app(migrated_sqlite, tmp_path):
    url = f"sqlite:///{shutil.copy(migrated_sqlite, tmp_path / 'queued.db')}"
    async with Harness.open(url, path="in_place") as harness:
        yield harness


def without_ids(value):
    """Rows are numbered in the order in which they are written, which differs."""
    if isinstance(value, list):
        return list(map(without_ids, value))
    if not isinstance(value, dict):
        return value
    numbered = ("id", "run_id") if "identifier" in value or "attempts" in value else ()
    return {key: without_ids(each) for key, each in value.items() if key not in numbered}


def unordered(found):
    return sorted(without_ids(list(map(asdict, found))), key=repr)


async def all_that_it_says(app, attachments=ATTACHMENTS):
    async with app.database.read() as tx:
        rows = await traffic.load(tx, TraceRow, await traffic.ids_in_traffic_order(tx, TraceRow))
    said = {"annotations": unordered(await app.annotations())}
    for name in (each["name"] for each in attachments):
        said["funnel", name] = await app.funnel(name)
        said["runs", name] = unordered(
            await list_runs(app.context, PROJECT, name, None, None, 9999)
        )
    for row in rows:
        said["explained", row.public_id] = unordered(await explain(app.context, row.public_id))
    return said


def assert_same(one, other):
    """Part by part, so that a failure shows where they differ."""
    assert one.keys() == other.keys()
    for key in one:
        texts = [json.dumps(x[key], indent=1, default=str, sort_keys=True) for x in (one, other)]
        assert texts[0] == texts[1], key


async def run_rows(app):
    async with app.database.read() as tx:
        return await tx.value(select(func.count()).select_from(runs))


def invent(rng):
    outputs = ["Sorry.", "fine", '{"a": 2}', None]
    return [
        span(
            trace,
            trace * 10 + index,
            trace * 10 if index else None,
            kind=rng.choice(["LLM", "TOOL"]) if index else "AGENT",
            output=rng.choice(outputs),
            error=rng.random() < 0.1,
            session=None if index else f"s{trace % 4}",
            attributes={"user.id": f"u{trace % 3}" if rng.random() < 0.4 else None},
            **({"start_time_unix_nano": 0} if rng.random() < 0.1 else {}),
        )
        for trace in range(1, 9)
        for index in range(rng.randint(1, 4))
    ]


@pytest.mark.parametrize("seed", range(3))
async def test_both_ways_agree_on_generated_traffic(inline_app, queued_app, seed):
    for app in (inline_app, queued_app):
        rng = random.Random(seed)
        spans = invent(rng)
        spans += rng.sample(spans, 5)
        spans.sort(key=lambda each: each.span_id[-1] + rng.gauss(0, 8))
        await app.attach(*ATTACHMENTS)
        while spans:
            await app.send(*spans[: (size := rng.randint(1, 6))])
            del spans[:size]
            await app.settle()
            await app.wait(rng.choice([0, 15, 400]))
            if (luck := rng.random()) < 0.15:
                await start_backfill(
                    app.context, PROJECT, rng.choice(ATTACHMENTS)["name"], 0, 2**62
                )
                await app.finish_backfills()
            elif luck < 0.35:
                await erase_if_stored(app, trace_id(rng.randint(1, 8)))
        await app.wait(400)

    assert_same(await all_that_it_says(inline_app), await all_that_it_says(queued_app))
    assert await run_rows(inline_app) < await run_rows(queued_app)


async def erase_if_stored(app, trace):
    try:
        await explain(app.context, trace)
    except UnknownIdError:
        return
    await erase(app.context, await find_subject(app.context, "trace", trace, None))


EDITS = [
    *(apology(target) for target in ("span", "trace", "session")),
    apology("span", annotate="trace"),
    apology("trace", annotate="session"),
    apology("span", filter="span_kind == 'LLM'"),
    apology("span", filter="trace.error_count == 0"),
    apology("trace", filter="error_count == 0"),
    apology("trace", sampling_rate=0.5),
    apology("trace", shadow=True),
    apology("span", enabled=False),
    apology("trace", enabled=False),
]


async def operate(app, rng):
    """Does one thing that an operator might."""
    context, trace = app.context, rng.randint(1, 8)

    async def remove_and_add():
        await context.editor.remove(EntryKey("attachment", PROJECT, "sorry"))
        await app.attach(rng.choice(EDITS))

    async def backfill():
        await start_backfill(context, PROJECT, "sorry", 0, 2**62)
        await app.finish_backfills()

    async def judge_now():
        found = await find_target(context, PROJECT, f"{trace * 10:016x}")
        await requeue.run_one(context, PROJECT, "sorry", found)

    async def erase_one():
        kind, name = rng.choice([("user", "u1"), ("session", "s2"), ("trace", trace_id(trace))])
        await erase(context, await find_subject(context, kind, name, None))

    acts = [remove_and_add, erase_one, *[backfill, judge_now] * 2]
    acts += [lambda: app.attach(rng.choice(EDITS))] * 2
    acts += [lambda: requeue.resume_skipped(context, PROJECT, "sorry")]
    with suppress(NotRunnableError, UnknownIdError):
        await rng.choice(acts)()


async def rollup_totals(app):
    await merge_shards(app.database)
    async with app.database.read() as tx:
        return sorted((tuple(row[:6]), row.total) for row in await tx.rows(select(rollups)))


@pytest.mark.parametrize("seed", [2, 4])
async def test_both_ways_agree_whatever_an_operator_does(inline_app, queued_app, seed):
    for app in (inline_app, queued_app):
        rng = random.Random(seed)
        rng.shuffle(spans := invent(rng))
        await app.attach(EDITS[seed % 3])
        while spans:
            await app.send(*spans[: (size := rng.randint(2, 6))])
            del spans[:size]
            await app.settle()
            await app.wait(rng.choice([0, 4000, 4000]))
            for _ in range(2):
                await operate(app, rng)
                await app.settle()
        await app.wait(4000)

    assert_same(*[await all_that_it_says(app, EDITS[:1]) for app in (inline_app, queued_app)])
    assert await rollup_totals(inline_app) == await rollup_totals(queued_app)


async def test_both_ways_agree_on_the_corpus(inline_app, queued_app):
    attachments = [each for each in ATTACHMENTS if each["name"] in ("llm", "answer", "whole")]
    files = sorted(CORPUS.glob("*/*.pb"))
    for app in (inline_app, queued_app):
        app.configure(project_aliases=await projects_in(app, files))
        await app.attach(*attachments)
        async for _ in store_files(app.processors.intake, files):
            pass
        await app.settle()
        await app.wait(4000)

    said = await all_that_it_says(inline_app, attachments)
    assert_same(said, await all_that_it_says(queued_app, attachments))
    assert len(said["annotations"]) > 100
    assert await run_rows(inline_app) < await run_rows(queued_app) / 2


async def projects_in(app, files):
    """Returns aliases that make one project of all the recordings."""
    requests = (each for path in files for each in read_requests(path))
    splits = (app.processors.intake.split(each).split for each in requests)
    return {project: PROJECT for each in splits for project, _ in each.traces}


async def test_a_span_is_annotated_when_it_is_acknowledged_and_has_no_row_of_a_run(inline_app):
    await inline_app.attach(apology("span"))
    for _ in range(2):
        await inline_app.send(span(1, 10, output="Sorry."))

    assert await inline_app.scores() == {10: 1}
    assert await inline_app.funnel() == {"seen": 1, "succeeded": 1}
    assert await run_rows(inline_app) == 0


async def test_runs_come_in_pages_whichever_way_they_were_evaluated(inline_app):
    await inline_app.attach(apology("span"))
    for number in range(1, 8):  # Every third has no output, and is queued to be skipped.
        await inline_app.send(span(number, number, output="fine" if number % 3 else None))
    await inline_app.settle()

    found = []
    while page := await list_runs(
        inline_app.context, PROJECT, "sorry", None, found[-1].id if found else None, 2
    ):
        found += page
    assert [int(run.span_id, 16) for run in found] == [7, 6, 5, 4, 3, 2, 1]
    assert {x.run_id for x in await inline_app.annotations()} == {
        run.id for run in found if run.status == "succeeded"
    }
    async with inline_app.database.read() as tx:
        key = inline_app.context.catalog.latest.named(PROJECT, "sorry").id
        outcomes = await alerts.live_outcomes(tx, key, 0)
    assert [(each.status, each.runs) for each in outcomes] == [("succeeded", 5), ("skipped", 2)]


@pytest.mark.parametrize("target", ["span", "trace"])
async def test_a_target_over_the_size_for_inline_evaluation_is_queued(inline_app, target):
    await inline_app.attach(apology(target))
    await inline_app.send(span(1, 1, output="Sorry." + "x" * inline.MAX_BYTES))
    await inline_app.wait(400)

    assert await inline_app.scores() == {1: 1}
    assert await run_rows(inline_app) == 1


async def test_a_target_is_counted_once_after_its_annotation_has_expired(inline_app):
    inline_app.configure(retention={"spans": "1d", "annotations": "1d"})
    await inline_app.attach(apology("trace"))
    await inline_app.send(span(1, 10))
    await inline_app.wait(400)
    await inline_app.wait(2 * DAY)
    await RetentionSweeper(inline_app.context).step()
    assert await inline_app.scores() == {}

    await inline_app.send(span(1, 11, parent=10))
    await inline_app.wait(400)
    assert await inline_app.funnel() == {"seen": 1, "skipped": 1, "reasons": {EXPIRED_REASON: 1}}
    assert [run["status"] for run in await inline_app.runs()] == ["succeeded"]


async def taken_by_a_replica(app, monkeypatch):
    """Sends two traces, and says of each whether a replica could take it while it was evaluated."""

    async def compute_beside_a_replica(filters, *arguments):
        monkeypatch.setattr(FilterResults, "compute", compute)
        taken.append(await other.readiness.step())
        async for rows in compute(filters, *arguments):
            yield rows

    await app.attach(apology("trace"))
    other, compute, taken = app.replica(), FilterResults.compute, []
    for number in (1, 2):
        monkeypatch.setattr(FilterResults, "compute", compute_beside_a_replica)
        await app.send(span(number, number))
        await app.wait(400)

    assert await app.funnel() == {"seen": 2, "succeeded": 2}
    assert len(await app.runs()) == 2
    return taken


async def test_a_row_is_leased_only_once_another_process_has_wanted_it(inline_app, monkeypatch):
    assert await taken_by_a_replica(inline_app, monkeypatch) == [True, False]


async def test_a_row_is_leased_at_once_if_postgres_shows_another_process(
    inline_app, migrated_url, monkeypatch
):
    async with AsyncExitStack() as stack:
        stack.push_async_callback((other := Database(migrated_url)).close)
        with monkeypatch.context() as patch:
            patch.setattr(socket, "gethostname", lambda: "elsewhere")
            async with other.read() as tx:
                is_postgres = tx.is_postgres

        assert await taken_by_a_replica(inline_app, monkeypatch) == [not is_postgres, False]
