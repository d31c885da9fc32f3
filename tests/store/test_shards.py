"""Transactions that add to the same counts do not wait for one another."""

import asyncio
from contextlib import asynccontextmanager
from functools import partial

import pytest
from sqlalchemy import func, select, text

from spanjudge.engine.annotations.writing import write_verdicts
from spanjudge.engine.intake.delivery import RECEIVERS
from spanjudge.store.engine import funnels, projects, watermarks
from spanjudge.store.engine.rollups import MAX_VALUES, OTHER
from spanjudge.store.schema import metadata
from tests.engine.annotations.test_large_clusters import verdict
from tests.engine.annotations.test_rollups import counts, figures, recount, stored
from tests.harness import KAFKA, Harness, eventually
from tests.traffic import PROJECT, apology, span

pytestmark = pytest.mark.parametrize("migrated_url", ["postgres"], indirect=True)

PATIENCE = 30


@pytest.fixture
async def app(migrated_url):
    async with Harness.open(migrated_url, path="inline") as harness:
        yield harness


@asynccontextmanager
async def left_open(app, work):
    """Runs `work` up to its first commit, which waits until the block ends."""
    reached, released, write = asyncio.Event(), asyncio.Event(), app.database.write

    async def and_wait(own, tx):
        result = await own(tx)
        if tx.shard is not None and not reached.is_set():
            reached.set()
            await released.wait()
        return result

    app.database.write = lambda own: write(partial(and_wait, own))
    task = asyncio.create_task(work)
    try:
        async with asyncio.timeout(PATIENCE):
            await reached.wait()
            yield
    finally:
        released.set()
        await task
        del app.database.write


async def annotate(app, *verdicts, holds_traces=True):
    write = partial(write_verdicts, written=verdicts, holds_traces=holds_traces)
    await app.database.write(partial(write, catalog=app.context.catalog.latest))


async def someone_waits(app):
    async with app.database.read() as tx:
        return await tx.value(text("SELECT count(*) FROM pg_locks WHERE NOT granted"))


@pytest.mark.parametrize("keep", ["all", "sampled"])
async def test_an_open_intake_transaction_holds_up_no_other(app, keep):
    app.configure(projects={PROJECT: {"keep": keep}})
    await app.attach(apology("span", sampling_rate=0.5))
    first, second, third = ([span(n, 1) for n in range(x, x + 20)] for x in (1, 21, 41))
    await app.consume(0, app.now, *first)
    async with left_open(app, app.consume(0, app.now, *second)):
        await app.send(*third, to=app.replica())
        await app.move_watermark(KAFKA, end_offset=5)  # As the lag probe of any replica does.
        await app.processors.intake.report_listening()
    async with app.database.read() as tx:
        (project,), (funnel,) = await projects.read(tx), (await funnels.read(tx)).values()
        marks = {each.source: (each.time, each.lag) for each in await watermarks.of_sources(tx)}
    assert project.span_count + project.spans_let_go == funnel.seen == 60
    assert await counts(app) == (funnel.succeeded, 0) > (20, 0)
    assert marks == {KAFKA: (app.now, 3), RECEIVERS: (app.now, 0)}


async def test_shards_are_used_again_so_restarts_add_no_rows(app):
    async with left_open(app, app.send(span(1, 1))):
        await app.send(span(2, 1), to=app.replica())
    for number in range(3, 8):
        await app.send(span(number, 1), to=app.replica())
    async with app.database.read() as tx:
        assert await tx.value(select(func.count()).select_from(metadata.tables["projects"])) == 2


async def test_annotations_of_other_traces_are_charted_while_one_is_being_written(app):
    await annotate(app, verdict(1, trace=1))
    async with left_open(app, annotate(app, verdict(2, trace=2))):
        await annotate(app, verdict(3, trace=3))
        assert await counts(app) == (2, 0)
    assert await counts(app) == (3, 0)
    assert await stored(app) == recount(await app.annotations())


async def test_a_writer_without_the_trace_waits_so_that_the_trace_stays_one_cluster(app):
    await annotate(app, verdict(1))
    async with left_open(app, annotate(app, verdict(2))):
        runner = asyncio.create_task(annotate(app, verdict(3), holds_traces=False))
        await eventually(lambda: someone_waits(app))
    await runner
    assert await stored(app) == recount(await app.annotations())


async def test_two_writers_cannot_both_admit_the_last_value_of_a_dimension(app):
    await annotate(app, *(verdict(n, trace=n, model=f"m{n}") for n in range(1, MAX_VALUES)))
    async with left_open(app, annotate(app, verdict(50, trace=50, model="first"))):
        other = asyncio.create_task(annotate(app, verdict(51, trace=51, model="second")))
        await eventually(lambda: someone_waits(app))
    await other
    by_model = await figures(app, dimension="model")
    assert (len(by_model), by_model["first"].count, by_model[OTHER].count) == (MAX_VALUES + 1, 1, 1)
