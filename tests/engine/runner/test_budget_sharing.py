"""Who gets a budget's room: live traffic first, then what pacing left out, then a shadow."""

import asyncio
import json

import pytest

from spanjudge.features.status.status import read_status
from spanjudge.store.engine.spending import DAY
from tests.clients import client_for
from tests.commands import invoke
from tests.judging import add_judge, judge, judged, prompt, providers
from tests.processes import write_yaml
from tests.traffic import PROJECT, request, span

A = f"/v1/projects/{PROJECT}/attachments/tone"


async def at_hour(app, hour):
    app.now += hour * 3600 - app.now % DAY


async def burst(app, first, count):
    await app.send(*(span(n, n) for n in range(first, first + count)))
    await app.settle()


async def weights(app):
    return [1 / x.metadata["sampling_rate"] for x in await app.annotations(name="tone")]


async def charted_weight(app):
    async with app.database.read() as tx:
        query = "SELECT sum(all_w) FROM rollups WHERE facet = '' AND label = '' GROUP BY width"
        return {round(row[0], 6) for row in await tx.connection.fetch(query, [])}


async def test_a_burst_that_pacing_thinned_is_judged_whole_that_day_and_weighs_the_same(
    app, provider_server
):
    await at_hour(app, 20.75)
    await add_judge(app, provider_server, judged(budget={"calls_per_day": 100}))
    await burst(app, 1, 55)
    await burst(app, 56, 35)
    assert (await app.funnel("tone"))["skipped"] > 10
    assert max(await weights(app)) > 2

    await app.wait(600)

    assert await app.funnel("tone") == {"seen": 90, "succeeded": 90}
    assert len(provider_server.requests) == 90
    assert await weights(app) == [1] * 90
    assert await charted_weight(app) == {90}


async def test_what_the_room_does_not_reach_stays_a_fair_sample_and_the_cap_holds(
    sqlite_app, provider_server
):
    app = sqlite_app
    await at_hour(app, 12)
    await add_judge(app, provider_server, judged(budget={"calls_per_day": 80}))
    await burst(app, 1, 120)
    await app.wait(1800)
    assert 55 <= len(provider_server.requests) <= 61, "a quarter is kept for the afternoon"
    await at_hour(app, 23.99)
    await app.settle()

    runs = await app.runs("tone")
    whole = [run["sampling_rate"] == 1 for run in runs]
    assert 79 <= len(provider_server.requests) <= 80
    assert whole == sorted(whole, reverse=True)
    assert all((x["status"] == "succeeded") == (x["rho"] < x["sampling_rate"]) for x in runs)
    rates = {run["span_id"]: run["sampling_rate"] for run in runs}
    assert all(x.metadata["sampling_rate"] == rates[x.span_id] for x in await app.annotations())

    await app.wait(3600)
    assert len(provider_server.requests) <= 80, "yesterday's takes a backfill"


async def test_a_raised_budget_judges_what_it_had_skipped_today(sqlite_app, provider_server):
    app = sqlite_app
    await add_judge(app, provider_server, judged(budget={"calls_per_day": 0}))
    await burst(app, 1, 5)
    await app.wait(600)
    assert not provider_server.requests

    await app.attach(judged(budget={"calls_per_day": 100}))
    await app.wait(600)

    assert await app.funnel("tone") == {"seen": 5, "succeeded": 5}


def test_eval_keeps_no_budget_back_for_traffic_that_will_not_come(tmp_path, provider_server):
    attachments = [judged(budget={"calls_per_day": 25})]
    catalog = {"prompts": [prompt()], "evaluators": [judge()], "attachments": attachments}
    topology = write_yaml(tmp_path, {"providers": providers(provider_server, max_concurrency=1)})
    (spans := tmp_path / "spans.pb").write_bytes(request(*(span(n, n) for n in range(1, 25))))

    result = invoke("eval", write_yaml(tmp_path, catalog), spans, "--topology", topology)

    printed = map(json.loads, result.stdout.splitlines())
    assert [each["metadata"]["sampling_rate"] for each in printed] == [1] * 24


async def add_shadowed_judge(app, server, calls):
    await add_judge(app, server, judged(budget={"calls_per_day": calls}))
    client = client_for(app)
    await app.apply(prompts=[prompt(tags=["live"])], evaluators=[judge(tag="live")])
    await app.apply(prompts=[prompt("Is this kind? {{output}}")])
    (await client.post(f"{A}/shadow/start", json={"version": 2})).raise_for_status()


@pytest.mark.parametrize("hour", [8, 23.99])
async def test_a_shadow_shares_the_budget_and_live_traffic_comes_first(app, provider_server, hour):
    await at_hour(app, hour)
    await add_shadowed_judge(app, provider_server, calls=30)
    await app.send(*(span(n, n) for n in range(1, 21)))

    await asyncio.gather(app.processors.runner.drain(), app.replica().runner.drain())
    await at_hour(app, 23.999)
    await app.settle()

    assert await app.funnel("tone") == {"seen": 20, "succeeded": 20}
    assert 0 < (await app.funnel("tone@shadow"))["succeeded"] <= 10
    live, shadow = (await read_status(app.context)).attachments
    assert live.spent_today.calls == len(provider_server.requests) <= 30
    assert (shadow.spent_today, shadow.shares_budget_with) == (None, "tone")
