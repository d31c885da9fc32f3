"""No write transaction unpacks or filters spans, and what changes meanwhile is not lost."""

import asyncio
import threading
from contextlib import asynccontextmanager

import pytest

from spanjudge.features.backfill import requeue
from spanjudge.features.backfill.backfill import start_backfill
from spanjudge.features.lookup import find_id
from spanjudge.features.triggers.revisits import process_revisits
from spanjudge.selection import Filter
from spanjudge.store.engine import fragments
from tests.clients import client_for
from tests.traffic import PROJECT, apology, span, span_id, trace_id

EVERYTHING = (0, 2**62)


async def post_feedback(app, label):
    entry = {"trace_id": trace_id(1), "name": "thumbs", "result": {"label": label}}
    async with client_for(app) as client:
        reply = await client.post("/v1/trace_annotations?sync=true", json={"data": [entry]})
        assert reply.status_code == 200, reply.text


@pytest.fixture
def within_writes(app, monkeypatch):
    """Lists the filters that ran, and the spans that were read, while a write was open."""
    found, writing = [], []
    write, matches, bodies = app.database.write, Filter.matches, fragments.bodies

    async def watched_write(work):
        async def watched(tx):
            writing.append(tx)
            try:
                return await work(tx)
            finally:
                writing.remove(tx)

        return await write(watched)

    def watched_matches(self, *arguments):
        found.extend(self.expression for _ in writing)
        return matches(self, *arguments)

    async def watched_bodies(tx, ids):
        found.extend(["spans"] * (tx in writing))
        return await bodies(tx, ids)

    monkeypatch.setattr(app.database, "write", watched_write)
    monkeypatch.setattr(Filter, "matches", watched_matches)
    monkeypatch.setattr(fragments, "bodies", watched_bodies)
    return found


async def test_no_stage_filters_or_reads_spans_while_it_writes(app, within_writes):
    attachments = [
        apology("span", "at-once", filter="name != ''"),
        apology("span", "relatives", filter="cumulative_token_count.total >= 0"),
        apology("trace", "trace", filter="num_spans > 1"),
        apology("session", "session", filter="num_traces > 0"),
        apology("trace", "thumbs-down", filter="annotations['thumbs'].label == 'down'"),
    ]
    await app.attach(*attachments)
    await app.send(span(1, 1, session="s"), span(1, 2, 1))
    await app.wait(300)
    for label in ("down", "up"):
        await post_feedback(app, label)
        await app.settle()
    await app.send(span(1, 3, 1))
    async with app.database.read() as tx:
        (found,) = await find_id(tx, span_id(3))
    await app.wait(300)
    await requeue.run_one(app.context, PROJECT, "at-once", found)
    await app.settle()
    for each in attachments:
        await start_backfill(app.context, PROJECT, each["name"], *EVERYTHING)
    await app.finish_backfills()

    succeeded = [(await app.funnel(each["name"])).get("succeeded") for each in attachments]
    assert succeeded == [3, 3, 1, 1, None]
    assert within_writes == []


@asynccontextmanager
async def held_in_filter(work, monkeypatch):
    """Runs `work`, and stops its first filter in a thread for as long as the block lasts."""
    reached, opened, matches = threading.Event(), threading.Event(), Filter.matches

    def held(self, *arguments):
        if not reached.is_set():
            reached.set()
            assert opened.wait(60)
        return matches(self, *arguments)

    monkeypatch.setattr(Filter, "matches", held)
    task = asyncio.create_task(work)
    assert await asyncio.to_thread(reached.wait, 60)
    try:
        yield task
    finally:
        opened.set()
        await asyncio.wait([task])
    assert task.cancelled() or task.exception() is None


@pytest.mark.parametrize("target", ["trace", "span"])
async def test_a_span_that_comes_while_a_filter_runs_is_stored_and_counts(app, monkeypatch, target):
    prefix = "trace." if target == "span" else ""
    await app.attach(apology(target, filter=f"{prefix}error_count == 0"))
    await app.send(span(1, 1))
    async with held_in_filter(app.wait(10), monkeypatch):
        app.now += 1
        await app.send(span(1, 2, 1, error=True))
    assert await app.runs() == []

    await app.wait(10)
    seen = 2 if target == "span" else 1
    assert await app.funnel() == {"seen": seen, "filtered_out": seen}


@pytest.mark.parametrize("target", ["trace", "span"])
async def test_a_trace_that_grows_during_every_filter_is_still_judged(app, monkeypatch, target):
    prefix = "trace." if target == "span" else ""
    await app.attach(apology(target, filter=f"{prefix}error_count == 0", max_wait=5))
    await app.send(span(1, 1, output="sorry"))
    async with held_in_filter(app.wait(5), monkeypatch):
        await app.send(span(1, 2, 1, error=True))
    assert await app.scores() == {1: 1}
    assert (await app.funnel())["pending"] == 1

    await app.wait(10)
    seen = 2 if target == "span" else 1
    assert await app.scores() == {}
    assert await app.funnel() == {"seen": seen, "filtered_out": seen}


async def test_feedback_that_comes_while_a_filter_runs_counts(app, monkeypatch):
    await app.attach(apology("trace", filter="annotations['thumbs'].label == 'down'"))
    await app.send(span(1, 1))
    async with held_in_filter(app.wait(10), monkeypatch):
        await post_feedback(app, "down")
        app.now -= 10  # So that the revisit finds the trace waiting, and leaves it.
        await process_revisits(app.context)
        app.now += 10
    assert await app.funnel() == {"seen": 1, "succeeded": 1}


async def test_an_edit_that_comes_while_a_filter_runs_counts(app, monkeypatch):
    await app.attach(
        apology("trace", filter="num_spans > 0"), apology("span", "each", filter="name != ''")
    )
    spans = [span(1, number, number - 1) for number in range(1, 300)]
    async with held_in_filter(app.send(*spans), monkeypatch):
        await app.attach(apology("span", "each", filter="name == 'span-7'"))
    async with held_in_filter(app.wait(10), monkeypatch):
        await app.attach(apology("trace", filter="num_spans > 1000"))
    assert await app.scores("each") == {7: 0}
    assert await app.funnel() == {"seen": 1, "filtered_out": 1}


async def test_a_filter_is_left_to_its_process_until_the_lease_ends(app, monkeypatch):
    await app.attach(apology("trace", filter="num_spans > 0"))
    await app.send(span(1, 1))
    async with held_in_filter(app.wait(10), monkeypatch) as first:
        assert not await app.replica().readiness.step()
        first.cancel()
    assert await app.funnel() == {"seen": 1, "pending": 1}

    await app.wait(app.topology.runner.lease)
    assert await app.funnel() == {"seen": 1, "succeeded": 1}


async def test_a_slow_filter_on_one_request_holds_up_no_other(app, monkeypatch):
    await app.attach(apology("span", filter="name != ''"))
    await app.send(span(2, 1))
    spans = [span(1, number, number - 1) for number in range(1, 300)]
    async with held_in_filter(app.send(*spans), monkeypatch):
        await app.send(span(3, 1))
        assert (await app.funnel())["seen"] == 2
    assert (await app.funnel())["seen"] == 301
