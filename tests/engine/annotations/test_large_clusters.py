"""Rollups of a trace with very many judged spans."""

import math
import random
from functools import partial

import pytest
from sqlalchemy import func, select

from spanjudge.engine.annotations.writing import erase_annotations, write_verdicts
from spanjudge.store.columns import utc
from spanjudge.store.engine import cluster_sums, rollups
from spanjudge.store.engine.annotations import Annotation, Verdict
from spanjudge.store.engine.rollups import DAY
from spanjudge.store.schema import metadata
from tests.engine.annotations.test_rollups import START, recount, scattered, stored  # noqa: F401
from tests.traffic import PROJECT, apology, span, span_id, trace_id

pytestmark = pytest.mark.usefixtures("scattered")


def verdict(number, *, seconds=0, score=0, rate=1, model=None, trace=1):
    annotation = Annotation(
        project=PROJECT,
        name="sorry",
        target_type="span",
        trace_id=trace_id(trace),
        span_id=span_id(number),
        label=f"is {score}",
        score=score,
        annotator_kind="CODE",
        identifier="spanjudge:sorry",
        metadata={"sampling_rate": rate},
        model=model,
        traffic_time=utc(START + seconds),
    )
    return Verdict(f"{trace}:{number}", b"", [annotation])


async def settle(app, **changes):
    catalog = app.context.catalog.latest
    await app.database.write(partial(write_verdicts, catalog=catalog, **changes))


async def kept_sums(app):
    async with app.database.read() as tx:
        return await tx.value(select(func.count()).select_from(metadata.tables["cluster_sums"]))


async def assert_exact(app):
    rows = await stored(app)
    expected = recount(each for each in await app.annotations() if not each.stale)
    assert rows.keys() == expected.keys()
    assert all(rows[key] == pytest.approx(expected[key], abs=1e-6) for key in rows)


async def test_a_verdict_does_not_read_the_earlier_verdicts_of_a_large_trace(app, monkeypatch):
    read, convert = [], cluster_sums.annotation_of
    monkeypatch.setattr(cluster_sums, "annotation_of", lambda *row: read.append(1) or convert(*row))
    await app.attach(apology("span"))
    await app.send(*(span(1, number) for number in range(1, 1001)))
    await app.settle()
    assert len(read) < 100
    await assert_exact(app)


async def test_sums_of_large_traces_equal_a_recount_after_any_change(app):
    rng = random.Random(5)

    def some_verdict():
        return verdict(
            rng.randrange(1, 200),
            trace=rng.choice([1, 1, 2]),
            seconds=rng.choice([0, 5, 70, 1000, -30_000, -30_000, DAY]),
            score=rng.randrange(2),
            rate=rng.choice([0.3, 0.7, 1]),
            model=rng.choice(["small", "large", None]),
        )

    for size in (40, 60, 1, 150, 3, 100, 1, 30):
        written = {each.key: each for each in (some_verdict() for _ in range(size))}
        others = sorted({some_verdict().key for _ in range(size // 3 + 2)} - written.keys())
        await settle(app, written=list(written.values()), withdrawn=others[::2], stale=others[1::2])
        await assert_exact(app)
    assert await kept_sums(app)


async def test_a_large_trace_stored_without_its_sums_stays_exact(app):
    await settle(app, written=[verdict(n, seconds=n) for n in range(1, 101)])
    await app.database.write(lambda tx: tx.execute(metadata.tables["cluster_sums"].delete()))
    for number in (1, 500):
        await settle(app, written=[verdict(number, score=1)])
        await assert_exact(app)


@pytest.mark.parametrize("removal", ["erasing", "retention"])
async def test_the_sums_of_a_large_trace_go_with_it(app, removal):
    await settle(app, written=[verdict(n, seconds=n, model="small") for n in range(1, 101)])
    doomed, catalog = await app.annotations(), app.context.catalog.latest
    assert await kept_sums(app)
    if removal == "erasing":
        await app.database.write(lambda tx: erase_annotations(tx, catalog, doomed))
    else:
        await app.database.write(lambda tx: rollups.delete_before(tx, math.inf))
    assert (await kept_sums(app), await stored(app)) == (0, {})
