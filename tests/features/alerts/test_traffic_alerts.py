import asyncio
import random
from bisect import bisect_left

import pytest

from spanjudge.catalog import Catalog
from spanjudge.catalog.models import AlertSpec
from spanjudge.config.topology import Role
from spanjudge.features.alerts.conditions import AlertContext
from spanjudge.features.alerts.traffic_conditions import (
    WindowTotal,
    check_observations,
    check_total,
)
from spanjudge.features.alerts.traffic_reading import TrafficAlerts
from spanjudge.features.retention.sweeper import RetentionSweeper
from spanjudge.features.status.status import read_status
from spanjudge.features.traffic_metrics.sampling import Observation
from spanjudge.store.engine.rollups import DAY
from spanjudge.store.features.alerts import AlertState
from tests.features.alerts.test_alerts import alert, check, traffic
from tests.harness import eventually
from tests.releases import release, turn
from tests.traffic import apology
from tests.web.test_alert_pages import follow, history

HOUR = 3600


def watching(figure, when, **more):
    return alert(when, f"traffic.{figure}", **more)


async def turns(app, count, version="1.5", *, ago=0, **more):
    await release(app, version, [turn(app, ago=ago, **more) for _ in range(count)])


@pytest.mark.parametrize(
    ("figure", "condition", "bad", "said"),
    [
        ("error_rate", {"when": "above", "threshold": 0.2}, {"error": True}, "is above 20%."),
        ("error_rate", {"when": "rises"}, {"error": True}, "up from 0%."),
        ("latency_p50_ms", {"when": "rises"}, {"ms": 4000}, "is 4 s (95% interval"),
        ("latency_p50_ms", {"when": "drops"}, {"ms": 10}, "down from 100 ms."),
        ("latency_p95_ms", {"when": "rises"}, {"ms": 4000}, "up from 100 ms."),
        ("latency_p95_ms", {"when": "above", "threshold": 2000}, {"ms": 4000}, "is above 2 s."),
        ("tokens_per_trace", {"when": "rises"}, {"tokens": 900}, "up from 100."),
        ("cost_per_trace", {"when": "rises"}, {"model": "gpt-4o"}, "up from $0.000015."),
    ],
)
async def test_a_figure_of_the_slice_fires_and_resolves(sqlite_app, figure, condition, bad, said):
    app = sqlite_app
    await app.apply(alerts=[watching(figure, **condition, where={"version": "1.5"})])
    await turns(app, 100, ago=DAY)
    await turns(app, 60, "1.4", **bad)
    assert not (await check(app)).firing
    await turns(app, 60, **bad)
    fired = await check(app)
    assert fired.firing
    assert f"'traffic.{figure}' (where version is 1.5)" in fired.summary
    assert said in fired.summary
    assert (await check(app)).firing
    app.now += HOUR
    await turns(app, 40, **bad)
    assert (await check(app)).firing
    app.now += HOUR
    await turns(app, 40)
    assert (await check(app)).summary.endswith(" again.")
    page = await follow(app, (await history(app))[0]["link"])
    assert (page.url.path, page.url.params["where"]) == ("/projects/shop", "version:1.5")


async def test_a_count_is_compared_with_the_same_hours_of_earlier_days(app):
    await app.apply(alerts=[watching("traces", "drops")])
    await turns(app, 1, ago=2.5 * DAY)
    assert "is 0 over the last 1h" in (await check(app, 0)).summary
    for days in (1, 2):
        await turns(app, 5, ago=days * DAY + HOUR / 2)
        await turns(app, 100, ago=days * DAY - HOUR * 1.5)
    assert not (await check(app)).firing
    fired = await check(app, 2 * HOUR)
    assert "is 0 over the last 1h, down from at least 100 at that time" in fired.summary
    await turns(app, 150, ago=120)
    assert not (await check(app)).firing


async def test_a_day_whose_spans_have_expired_is_no_baseline_for_cost(sqlite_app):
    app = sqlite_app
    await app.apply(alerts=[watching("cost", "drops")])
    for _ in range(8):
        await turns(app, 60)
        app.now += DAY
    app.now += HOUR / 2
    await RetentionSweeper(app.context).step()
    assert "is $0 over the last 1h, down from at least $0.0009" in (await check(app)).summary


async def test_a_total_fires_at_its_threshold_and_does_not_flap_there(sqlite_app):
    app = sqlite_app
    await app.apply(alerts=[watching("tokens", "above", threshold=1000, where={"model": "big"})])
    await turns(app, 2, model="big", ago=HOUR - 150)
    await turns(app, 8, model="big")
    await turns(app, 8, model="small")
    assert not (await check(app)).firing
    await turns(app, 1, model="big")
    assert "is 1,100 over the last 1h, which is above 1,000." in (await check(app)).summary
    assert (await check(app)).firing
    assert not (await check(app, HOUR)).firing
    why = await follow(app, (await history(app))[0]["link"] + "&why=1")
    assert (why.url.params["where"], why.url.params["split"]) == ("model:big", "version")


async def test_a_total_says_what_it_leaves_out(sqlite_app):
    app = sqlite_app
    await app.apply(alerts=[watching("cost", "above", threshold=50)])
    await turns(app, 3, model="our-own")
    assert (await check(app)).summary == (
        "The figure 'traffic.cost' is $0 over the last 1h. "
        "Traces that called a model with no known price are left out of cost."
    )


async def test_silence_fires_unless_the_traces_wait_in_kafka(sqlite_app):
    app = sqlite_app
    await app.apply(alerts=[watching("traces", "below", threshold=1)])
    assert not (await check(app)).firing
    await turns(app, 1, ago=120)
    await app.move_watermark("kafka:spans", next_offset=5, end_offset=500)
    assert not (await check(app, HOUR)).firing
    assert not (await check(app, HOUR)).firing
    await app.move_watermark("kafka:spans", next_offset=500, end_offset=500)
    assert (await check(app)).firing


async def test_a_check_does_not_wait_behind_heavy_dashboards(sqlite_app):
    app = sqlite_app
    await app.apply(alerts=[watching("traces", "above", threshold=1)])
    await turns(app, 5)
    async with app.database.scan(), app.database.scan(), asyncio.timeout(10):
        assert (await check(app)).firing


async def test_slow_traffic_holds_up_no_alert_on_scores(sqlite_app, monkeypatch):
    app, slow = sqlite_app, watching("cost", "rises", name="costly")
    await app.apply(attachments=[apology("span")], alerts=[slow, alert("below", threshold=0.5)])
    await traffic(app, bad=60)
    monkeypatch.setattr(TrafficAlerts, "check", lambda *_: asyncio.Event().wait())

    async def is_firing():
        return any(each.firing for each in (await read_status(app.context)).alerts)

    loops = app.processors.loops_by_role([])[Role.READINESS]
    tasks = [asyncio.create_task(loop()) for loop in loops]
    try:
        await eventually(is_firing, patience=20)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (watching("traces", "no_data"), "for none at all, watch traffic.traces"),
        (watching("cost", "rises", label="x"), "traffic has no labels"),
        (watching("error_rate", "above", threshold=5), "write 25% as 0.25"),
        (watching("traces", "drops", where={"model": "m"}), "to watch a total fall"),
        (watching("cost", "rises", baseline="1h"), "at least 1d"),
    ],
)
def test_an_alert_that_cannot_work_on_traffic_is_refused(spec, cause):
    with pytest.raises(ValueError, match=cause):
        Catalog(alerts=[spec])


@pytest.mark.parametrize("name", ["traffic.error_rte", "error_rate"])
async def test_a_misspelt_figure_gets_a_warning(sqlite_app, name):
    (warning,) = (await sqlite_app.apply(alerts=[alert("rises", name)])).warnings
    assert "did you mean 'traffic.error_rate'?" in str(warning)


def steady_hours_with_an_alarm(spec, value, hours, seed=0, per_minute=5):
    """Traces arrive at random. The baseline is six hours, and each minute has a check."""
    rng, spec, end, traces = random.Random(seed), AlertSpec(**spec), 0, []
    while (end := end + rng.expovariate(per_minute / 60)) < (7 + hours) * HOUR:
        traces.append(Observation(value(rng), 1, end=end))
    ends, alarms = [each.end for each in traces], set()
    for now in range(7 * HOUR, (7 + hours) * HOUR, 60):
        first = now - (HOUR if spec.threshold else 7 * HOUR)
        observed = traces[bisect_left(ends, first) : bisect_left(ends, now)]
        if check_observations(AlertContext(spec, None, AlertState(1), 0, now), observed).is_firing:
            alarms.add(now // HOUR)
    return len(alarms)


def long_tail(rng):
    return rng.lognormvariate(7, 1)


STEADY = [
    (watching("latency_p95_ms", "above", threshold=5681), long_tail),  # The true quantile.
    (watching("latency_p95_ms", "rises"), long_tail),
    (watching("latency_p50_ms", "drops"), long_tail),
    (watching("tokens_per_trace", "rises"), long_tail),
    (watching("error_rate", "rises"), lambda rng: rng.random() < 0.02),
]


@pytest.mark.parametrize(("spec", "value"), STEADY)
def test_steady_traffic_raises_no_alarm(spec, value):
    assert steady_hours_with_an_alarm(spec, value, hours=2) == 0


def test_a_steady_total_with_a_long_tail_raises_no_alarm_even_with_one_earlier_day():
    rng = random.Random(0)

    def hour():
        count = sum(rng.random() < 0.1 for _ in range(200))
        return WindowTotal.of([Observation(long_tail(rng), 1) for _ in range(count)])

    for when in ("rises", "drops"):
        context = AlertContext(AlertSpec(**watching("cost", when)), None, AlertState(1), 0, DAY)
        assert not any(check_total(context, hour(), [hour()], 0).is_firing for _ in range(1500))
