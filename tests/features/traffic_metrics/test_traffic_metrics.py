import asyncio
import random
from dataclasses import replace

import pytest

from spanjudge.features.charts.timelines import Window
from spanjudge.features.retention.erasing import erase
from spanjudge.features.retention.subjects import find_subject
from spanjudge.features.retention.sweeper import RetentionSweeper
from spanjudge.features.slices import ALL_TRAFFIC
from spanjudge.features.traffic_metrics import reports, sampling, usage
from spanjudge.features.traffic_metrics.estimates import estimate_quantile, estimate_total
from spanjudge.features.traffic_metrics.reports import TrafficView, poll_traffic
from spanjudge.features.traffic_metrics.sampling import Observation
from spanjudge.store.columns import utc
from tests.clients import kept_client
from tests.harness import eventually
from tests.releases import release, turn
from tests.traffic import PROJECT, apology


async def read(app, route="estimate", seconds=3600, **query):
    times = {"since": utc(app.now - seconds).isoformat(), "until": utc(app.now).isoformat()}
    address = f"/v1/projects/{PROJECT}/traffic/{route}"
    reply = await kept_client(app).get(address, params=times | query)
    assert reply.status_code == 200, reply.text
    return reply.json()


def exact(figures):
    found = {name: each for name, each in figures.items() if each}
    assert all(each["low"] == each["value"] == each["high"] for each in found.values())
    return {name: each["value"] for name, each in found.items()}


def covers(estimate, truth):
    return estimate["low"] <= truth <= estimate["high"] and estimate["low"] < estimate["high"]


async def test_small_traffic_has_exact_figures_with_no_attachment(app):
    await release(app, "1.0", [turn(app, ms=n, tokens=1000, error=n > 90) for n in range(1, 101)])
    await release(app, "1.0", [turn(app, ago=7200)])
    found = await read(app)
    assert exact(found["overall"]) == pytest.approx(
        {
            "traces": 100,
            "errors": 10,
            "error_rate": 0.1,
            "latency_p50_ms": 50,
            "latency_p95_ms": 95,
            "tokens": 100_000,
            "tokens_per_trace": 1000,
            "cost": 0.015,
            "cost_per_trace": 0.00015,
        }
    )
    assert found["notes"] == []
    assert exact((await read(app, seconds=10))["overall"]) == {"traces": 0, "errors": 0}


async def test_traffic_is_split_and_sliced_by_every_kind_of_dimension(app):
    gold = {"metadata": {"plan": "gold"}}
    await release(app, "1.0", [turn(app, user="ann", **gold), turn(app, user="b\0b"), turn(app)])
    await release(app, "1.1", [turn(app, user="ann", model="big", ago=600, **gold)])

    async def counts(**query):
        return {key: exact(x)["traces"] for key, x in (await read(app, **query))["split"].items()}

    assert await counts(split="version") == {"1.0": 3, "1.1": 1}
    assert await counts(split="user") == {"ann": 2, "b\0b": 1, "(none)": 1}
    assert await counts(split="model", where="user:ann") == {"gpt-4o-mini": 1, "big": 1}
    assert await counts(split="metadata.plan") == {"gold": 2, "(none)": 2}
    assert await counts(split="user", where=["metadata.plan:gold", "version:1.0"]) == {"ann": 1}
    assert await counts(split="version", where="user:nobody") == {}
    for offset in ("+00:00", "+05:45"):  # The steps of the second are not round in UTC.
        since = utc(app.now - 86_400).isoformat().replace("+00:00", offset)
        timeline = await read(app, "timeline", split="version", since=since)
        assert sum(x["figures"]["traces"]["value"] for x in timeline["whole"]["points"]) == 4
        assert [line["value"] for line in timeline["split"]] == ["1.0", "1.1"]
    assert "no known price" in timeline["notes"][0]


async def test_values_beyond_the_commonest_are_counted_together(app):
    await release(app, "1", [turn(app, user=f"u{n}", model=f"m{n}") for n in range(25)])
    for dimension in ("user", "model"):
        split = (await read(app, split=dimension))["split"]
        assert (len(split), split["(other)"]["traces"]["value"]) == (21, 5)


async def test_large_traffic_is_sampled_but_its_counts_and_a_canary_are_exact(app, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_SAMPLED", 300)
    monkeypatch.setattr(sampling, "MAX_EXTRACTED", 120)
    old = [turn(app, ms=n, tokens=n, error=n < 4, model=f"m{n % 2}") for n in range(1, 1001)]
    await release(app, "old", old)
    await release(app, "canary", [turn(app, ms=n, tokens=5) for n in range(1, 21)])
    found = await read(app, split="version")
    assert exact(found["split"]["canary"])["latency_p95_ms"] == 19
    large = found["split"]["old"]
    assert exact({x: large[x] for x in ("traces", "errors")}) == {"traces": 1000, "errors": 3}
    assert covers(large["latency_p50_ms"], 500)
    assert covers(large["tokens_per_trace"], 500.5)
    assert covers(found["overall"]["tokens"], 500_600)
    assert large["tokens"]["count"] == 100
    assert await read(app, split="version") == found
    assert covers((await read(app, where="model:m1"))["overall"]["traces"], 500)


async def test_huge_traces_give_a_smaller_sample_that_still_stands_for_all(sqlite_app, monkeypatch):
    monkeypatch.setattr(usage, "MAX_BYTES", 1)
    await release(sqlite_app, "1", [turn(sqlite_app) for _ in range(250)])
    tokens = (await read(sqlite_app))["overall"]["tokens"]
    assert (tokens["count"], tokens["value"]) == (100, pytest.approx(25_000))


@pytest.mark.parametrize("amount", ["1e300", "-5", "nan", "9" * 400])
async def test_an_absurd_amount_breaks_no_figure(sqlite_app, amount):
    app = sqlite_app
    odd = turn(app, tokens=amount)
    odd.attributes.add(key="llm.cost.total").value.string_value = amount
    odd.end_time_unix_nano = 2**64 - 1
    await release(app, "odd", [odd, turn(app), turn(app)])
    await release(app, "plain", [turn(app)])
    found = (await read(app))["overall"]
    assert found["latency_p50_ms"]["value"] == 100
    assert found["tokens"]["value"] >= 300
    assert found["cost"]["value"] > 0
    for page in ("", "/compare"):
        assert "per trace" in (await kept_client(app).get(f"/projects/{PROJECT}{page}")).text


async def test_a_running_trace_has_no_latency_or_tokens_until_its_root_comes(sqlite_app):
    app = sqlite_app
    child, root = turn(app, ms=10), turn(app, ms=900, tokens=None)
    child.span_id, child.parent_span_id, root.trace_id = b"child---", root.span_id, child.trace_id
    await release(app, "1", [child])
    assert exact((await read(app))["overall"]) == {"traces": 1, "errors": 0, "error_rate": 0}
    app.now += 301
    assert exact((await read(app))["overall"])["latency_p50_ms"] == 10
    await release(app, "1", [root])
    found = exact((await read(app))["overall"])
    assert (found["latency_p50_ms"], found["tokens"]) == (900, 100)


async def test_the_figures_say_when_keep_sampled_has_dropped_traces(sqlite_app):
    app = sqlite_app
    app.configure(projects={PROJECT: {"keep": "sampled"}})
    kept_client.cache_clear()
    await app.attach(apology("trace", sampling_rate=0.5))
    await release(app, "1", [turn(app) for _ in range(60)])
    found = await read(app)
    assert 0 < found["overall"]["traces"]["value"] < 60
    assert "kept traces alone" in found["notes"][0]


async def test_traces_are_still_counted_once_their_spans_expire(sqlite_app):
    app = sqlite_app
    await release(app, "1", [turn(app)])
    app.now += 8 * 86_400
    await RetentionSweeper(app.context).step()
    await release(app, "1", [turn(app, tokens=7)])
    found = await read(app, seconds=9 * 86_400)
    assert [found["overall"][name]["value"] for name in ("traces", "tokens")] == [2, 7]
    assert "spans have expired" in found["notes"][0]


async def test_pollers_share_a_slow_reading_and_reuse_it(sqlite_app, monkeypatch):
    app, readings, may_end = sqlite_app, [], asyncio.Event()
    await release(app, "1", [turn(app)])
    chart = reports.chart_traffic

    async def slowly(context, view, **options):
        readings.append(view)
        await may_end.wait()
        return replace(await chart(context, view), reading_seconds=60)

    def poll(later=0):
        window = Window.around(app.now - 3600 + later, app.now + later)
        return poll_traffic(app.context, TrafficView(PROJECT, window, "", ALL_TRAFFIC))

    monkeypatch.setattr(reports, "chart_traffic", slowly)
    monkeypatch.setattr(reports, "_PATIENCE_SECONDS", 0.01)
    assert await asyncio.gather(poll(), poll(), poll()) == [None] * 3
    may_end.set()
    first = await eventually(poll)
    assert (await poll(), len(readings)) == (first, 1)
    assert await poll(later=first.window.step) is first

    async def has_moved_on():
        return await poll(later=first.window.step) is not first

    await eventually(has_moved_on)
    assert len(readings) == 2


async def test_thousands_of_traces_are_not_read_again_at_each_poll(sqlite_app, monkeypatch):
    app = sqlite_app
    monkeypatch.setattr(reports, "_REST_FACTOR", 0)
    view = TrafficView(PROJECT, Window.around(app.now - 3600, app.now), "", ALL_TRAFFIC)
    for added, shown in ((1, 1), (2999, 3000), (1, 3000)):
        await release(app, "1", [turn(app) for _ in range(added)])
        assert (await poll_traffic(app.context, view)).whole.overall.traces.value == shown


async def test_charts_that_are_kept_do_not_show_an_erased_user(sqlite_app, monkeypatch):
    app = sqlite_app
    monkeypatch.setattr(reports, "_REST_FACTOR", 1e6)
    await release(app, "1", [turn(app, user="ann"), turn(app, user="bob")])
    view = TrafficView(PROJECT, Window.around(app.now - 3600, app.now), "user", ALL_TRAFFIC)
    assert len((await poll_traffic(app.context, view)).split) == 2
    await erase(app.context, await find_subject(app.context, "user", "ann", PROJECT))
    assert [line.value for line in (await poll_traffic(app.context, view)).split] == ["bob"]


def test_the_intervals_of_a_sample_cover_the_figures_of_all_traces():
    rng = random.Random(7)
    values = sorted(rng.lognormvariate(0, 1) for _ in range(4000))
    totals = quantiles = 0
    for _ in range(300):
        drawn = [Observation(each, 10) for each in values if rng.random() < 0.1]
        total, quantile = estimate_total(drawn), estimate_quantile(drawn, 0.95, 0.9)
        totals += total.low <= sum(values) <= total.high
        quantiles += quantile.low <= values[3799] <= quantile.high
    assert min(totals, quantiles) >= 0.92 * 300
