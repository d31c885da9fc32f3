import asyncio
import math
import random
from collections import Counter, defaultdict

import pytest
from sqlalchemy import select

from spanjudge.engine.annotations.rollups import merge_shards
from spanjudge.engine.annotations.writing import erase_annotations, subtract_failures
from spanjudge.evals import EvaluationError, Output
from spanjudge.features.backfill import requeue
from spanjudge.features.backfill.backfill import start_backfill
from spanjudge.features.charts.summaries import read_summaries
from spanjudge.features.charts.timelines import Window, read_lines
from spanjudge.features.feedback.posting import post_feedback
from spanjudge.store import shards
from spanjudge.store.engine import failures, rollups
from spanjudge.store.engine.rollups import DAY, MAX_VALUES, OTHER, WIDTHS, Sums
from spanjudge.store.engine.series import Series, dimensions_of
from spanjudge.store.features import rollup_totals
from spanjudge.store.features.early_feedback import Feedback
from spanjudge.store.schema.engine import rollups as table
from tests.traffic import PROJECT, START_NS, apology, span, trace_id

START = START_NS // 10**9
SORRY = Series.of_attachment(PROJECT, "sorry")
EVERYTHING = (0, 2 * START_NS)


async def figures(app, series=SORRY, dimension="", since=START - DAY, until=START + 3 * DAY):
    async with app.database.read() as tx:
        return await read_summaries(tx, series, Output(), since, until, dimension)


async def counts(app, series=SORRY):
    figure = (await figures(app, series)).get("")
    return figure and (figure.count, figure.failed)


async def stored(app):
    await merge_shards(app.database)
    async with app.database.read() as tx:
        return {tuple(row[:6]): Sums(*row[6:-1]) for row in await tx.rows(select(table))}


def recount(annotations):
    """Straight from the definition, one row at a time."""
    clusters = defaultdict(list)
    for each in annotations:
        series, time = Series.of(each), int(each.traffic_time.timestamp())
        weight = 1 / each.metadata.get("sampling_rate", 1)
        for dimension, value in (("", ""), *dimensions_of(each)):
            cluster = (each.target_type, each.trace_id or each.session_id, time // DAY)
            clusters[series.key, dimension, value, cluster].append((time, weight, each))
    rows = defaultdict(Counter)
    for (series, dimension, value, _), members in clusters.items():
        for width, start in {(w, time - time % w) for w in WIDTHS for time, _, _ in members}:
            here = [(w, x) for time, w, x in members if start <= time < start + width]
            w, y = sum(w for w, _ in here), sum(w * x.score for w, x in here)
            reach = w * sum(weight for _, weight, _ in members)
            row = (series, width, dimension, start, value)
            rows[*row, ""].update(total=len(here), scored=len(here), all_w=w, all_ww=w * w)
            rows[*row, ""].update(reach=reach, w=w, ww=w * w, y=y, wy=w * y, yy=y * y)
            for label in {x.label for _, x in here}:
                own = [weight for weight, x in here if x.label == label]
                y = sum(own)
                rows[*row, label].update(total=len(own), y=y, wy=w * y, yy=y * y)
    return {key: Sums(**sums) for key, sums in rows.items()}


def refusing(words):
    async def refuse(text):
        if text in words:
            raise EvaluationError("it cannot be read")

    return refuse


def thumb(trace, score, name="sorry", identifier=""):
    said = {"name": name, "annotator_kind": "HUMAN", "identifier": identifier}
    return Feedback("trace", trace_id(trace), said | {"label": f"is {score}", "score": score})


@pytest.fixture
def scattered(monkeypatch):
    """Each transaction takes some shard, as it would beside other replicas."""
    rng, own = random.Random(0), shards.own

    async def some_shard(tx):
        if tx.shard is None:
            await shards.wait_for(tx, rng.randrange(3))
        return await own(tx)

    monkeypatch.setattr(shards, "own", some_shard)


@pytest.mark.usefixtures("scattered")
@pytest.mark.parametrize("seed", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in (2, 3))])
async def test_rollups_equal_a_recount_whatever_happens_to_verdicts(app, seed):
    rng, broken, sent = random.Random(seed), {"garbled"}, set()
    app.configure(projects={PROJECT: {"metadata_keys": ["tier"]}})
    app.contains.before_call = refusing(broken)
    text = "spans[-1].output"

    async def attach():
        rate = rng.choice([0.6, 0.8, 1])
        await app.attach(
            apology("trace", text=text, filter="error_count == 0", sampling_rate=rate),
            apology("span", "spans", sampling_rate=rate, shadow=rng.random() < 0.2),
            apology("span", "lifted", annotate=rng.choice(["trace", "session"])),
            apology("session", "sessions", idle=10),
        )

    def some_span(number):
        sent.add(trace := rng.randrange(1, 9))
        start = START_NS + rng.choice([0, 5, 70, 1000, 30_000, DAY]) * 10**9
        more = {"metadata": {"tier": rng.choice("ab")}, "session": f"chat-{trace % 3}"}
        more |= {"attributes": {"llm.model_name": rng.choice(["small", "large", None])}}
        more |= {"start_time_unix_nano": start, "end_time_unix_nano": start + 1}
        output = rng.choice(["fine", "sorry", "garbled"])
        return span(trace, number, kind="LLM", output=output, error=rng.random() < 0.05, **more)

    await attach()
    for turn in range(6):
        await app.send(*(some_span(turn * 10 + number) for number in range(1, 7)))
        await app.wait(11)
        rated = rng.choices(sorted(sent), k=3)
        posts = [thumb(x, rng.randrange(2), identifier=rng.choice("xy")) for x in rated]
        await post_feedback(app.context, posts)
        name = rng.choice(["sorry", "spans", "lifted", "sessions"])
        if turn % 3 == 1:
            await attach()
            await start_backfill(app.context, PROJECT, name, *EVERYTHING)
            await app.finish_backfills()
        if turn % 3 == 2:
            broken ^= {"garbled"}
            await requeue.retry_failed(app.context, PROJECT, name)
            await app.settle()

        in_shards = await figures(app, Series.of_attachment(PROJECT, "spans"), "model")
        rows = {key: x._replace(failed=0) for key, x in (await stored(app)).items() if x.total}
        merged = await figures(app, Series.of_attachment(PROJECT, "spans"), "model")
        assert in_shards.keys() == merged.keys()
        for key, figure in merged.items():
            assert (in_shards[key].count, in_shards[key].failed) == (figure.count, figure.failed)
            assert in_shards[key].score == pytest.approx(figure.score)
        expected = recount(each for each in await app.annotations() if not each.stale)
        assert rows.keys() == expected.keys()
        assert all(rows[key] == pytest.approx(expected[key], abs=1e-6) for key in rows)
        for name in ("sorry", "lifted", "sessions"):
            _, failed = await counts(app, Series.of_attachment(PROJECT, name)) or (0, 0)
            assert failed == (await app.funnel(name)).get("failed", 0)


async def test_two_runners_on_the_spans_of_one_trace_keep_it_one_cluster(app):
    await app.attach(apology("span"))
    await app.send(*(span(1, number) for number in range(1, 451)))
    await asyncio.gather(app.processors.runner.drain(), app.replica().runner.drain())
    assert await stored(app) == recount(await app.annotations())


async def test_a_target_counts_once_under_its_latest_state(sqlite_app):
    app, broken = sqlite_app, {"garbled"}
    app.contains.before_call = refusing(broken)
    await app.attach(apology("trace", text="spans[-1].output"))
    await app.send(span(1, 1))
    await app.wait(11)
    assert await counts(app) == (1, 0)
    await app.send(span(1, 2, 1, output="garbled"))
    await app.wait(11)
    assert await counts(app) == (0, 1)
    broken.clear()
    await requeue.retry_failed(app.context, PROJECT, "sorry")
    assert await counts(app) is None
    await app.settle()
    assert await counts(app) == (1, 0)


async def test_people_and_shadows_stay_out_of_the_machines_series(sqlite_app):
    app = sqlite_app
    await app.attach(apology("trace"), apology("trace", "trial", shadow=True))
    await app.send(span(1, 1))
    await app.wait(11)
    await post_feedback(app.context, [thumb(1, 1)])
    async with app.database.read() as tx:
        found = await rollup_totals.series_between(tx, PROJECT, START, START + 60)
    human = Series(PROJECT, "sorry", "HUMAN")
    assert found.keys() == {SORRY, human}
    assert [(await figures(app, each))[""].score.value for each in (SORRY, human)] == [0, 1]
    assert {each.name for each in await app.annotations()} == {"sorry"}
    assert {each.name for each in await app.annotations(shadow=True)} == {"sorry", "trial"}


async def test_a_dimension_has_few_values_and_the_rest_count_together(sqlite_app):
    app = sqlite_app
    app.configure(projects={PROJECT: {"metadata_keys": ["user"]}})
    await app.attach(apology("span"))
    await app.send(*(span(n, 1, metadata={"user": f"u{n}"}) for n in range(1, 51)))
    await app.settle()
    by_user = await figures(app, dimension="metadata.user")
    assert (len(by_user), by_user[OTHER].count) == (MAX_VALUES + 1, 50 - MAX_VALUES)


async def test_any_window_counts_the_traffic_within_it(app):
    rng = random.Random(3)
    minutes = [rng.randrange(3 * 1440) for _ in range(100)]
    zero = START - START % 60
    await app.attach(apology("span"))
    starts = enumerate(((zero + 60 * each) * 10**9 for each in minutes), 1)
    await app.send(*(span(n, 1, start_time_unix_nano=start) for n, start in starts))
    await app.settle()
    for _ in range(20):
        first, last = sorted(rng.sample(range(3 * 1440), 2))
        found = await figures(app, since=zero + 60 * first, until=zero + 60 * last)
        within = sum(first <= each < last for each in minutes)
        assert sum(each.count for each in found.values()) == within
    async with app.database.read() as tx:
        (line,) = await read_lines(tx, SORRY, Output(), Window.around(zero, zero + 3 * DAY))
    assert sum(point.figure.count for point in line.points) == line.overall.count == 100


@pytest.mark.usefixtures("scattered")
async def test_erasing_and_retention_leave_no_row(app):
    app.contains.before_call = refusing({"garbled"})
    await app.attach(apology("span"))
    later = START_NS + 2 * DAY * 10**9
    await app.send(span(1, 1), span(1, 2, output="garbled"), span(2, 1, start_time_unix_nano=later))
    await app.settle()
    doomed = await app.annotations(trace_id=trace_id(1))

    async def erase(tx):
        await erase_annotations(tx, app.context.catalog.latest, doomed)
        await subtract_failures(tx, await failures.remove_of_traces(tx, PROJECT, [trace_id(1)], ()))

    await app.database.write(erase)
    assert await stored(app) == recount(await app.annotations())
    assert await app.database.write(lambda tx: rollups.delete_before(tx, START + 2 * DAY)) == 1
    assert await counts(app) == (1, 0)
    await app.database.write(lambda tx: rollups.delete_before(tx, math.inf, project=PROJECT))
    assert await stored(app) == {}
