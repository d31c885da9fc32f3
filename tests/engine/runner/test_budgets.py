import asyncio
import random

import pytest

from spanjudge.catalog import BudgetSpec, InvalidCatalogError
from spanjudge.engine.runner.budgets import pacing
from spanjudge.features.backfill.backfill import read_progress, start_backfill
from spanjudge.features.preview.preview import attachment_to_preview, preview
from spanjudge.features.status.status import read_status
from spanjudge.selection import rho
from spanjudge.store.engine import spending
from spanjudge.store.engine.spending import DAY, RESERVATION_SECONDS, Amount, Balance
from tests.fake_provider import verdict
from tests.judging import add_judge, judge, judged, prompt, providers
from tests.traffic import PROJECT, span, trace_id


async def spent(app):
    return (await read_status(app.context)).attachments[0].spent_today


async def send_many(app, first, count):
    await app.send(*(span(n, n) for n in range(first, first + count)))


async def test_a_dollar_buys_ten_calls_of_ten_cents_on_two_runners(app, provider_server):
    ten_cents = {"fake-model": {"input": 0, "output": 1000}}
    app.configure(providers=providers(provider_server, prices=ten_cents, max_concurrency=20))
    provider_server.respond = lambda _: verdict("polite", usage=(100, 100))
    await app.apply(
        prompts=[prompt()],
        evaluators=[judge(max_output_tokens=100)],
        attachments=[judged(budget={"usd_per_day": 1})],
    )
    await send_many(app, 1, 50)

    await asyncio.gather(app.processors.runner.drain(), app.replica().runner.drain())

    funnel = await app.funnel("tone")
    assert 5 <= len(provider_server.requests) == funnel["succeeded"] <= 10
    assert funnel["succeeded"] + funnel["skipped"] == 50
    assert all(reason.startswith("over budget") for reason in funnel["reasons"])
    assert (await spent(app)).usd == pytest.approx(funnel["succeeded"] / 10)


async def test_worst_cases_that_do_not_fit_together_wait_and_are_not_skipped(
    sqlite_app, provider_server
):
    await add_judge(sqlite_app, provider_server, judged(budget={"usd_per_day": 0.5}))
    await send_many(sqlite_app, 1, 20)

    await sqlite_app.settle()

    assert await sqlite_app.funnel("tone") == {"seen": 20, "succeeded": 20}
    assert provider_server.most_in_flight < 20


async def test_past_half_the_rate_falls_on_the_same_rho_and_each_score_keeps_its_rate(
    sqlite_app, provider_server
):
    app = sqlite_app
    await add_judge(app, provider_server, judged(budget={"calls_per_day": 60}))
    await send_many(app, 1, 30)
    await app.settle()
    assert await app.funnel("tone") == {"seen": 30, "succeeded": 30}

    app.now += 45_000
    await send_many(app, 31, 100)
    await app.settle()

    later = [each for each in await app.annotations() if int(each.span_id, 16) > 30]
    assert 0 < len(later) < 30
    assert all(rho("", x.trace_id) < x.metadata["sampling_rate"] <= 1 for x in later)
    for run in await app.runs("tone"):
        if run["status"] == "skipped" and "left out" in run["reason"]:
            assert run["rho"] >= run["sampling_rate"]

    app.now += DAY
    await app.attach(judged(budget={"calls_per_day": 500}))
    await start_backfill(app.context, PROJECT, "tone", 0, 2**62)
    await app.finish_backfills()
    assert await app.funnel("tone") == {"seen": 130, "succeeded": 130}
    assert len(provider_server.requests) == 130
    assert {each.metadata["sampling_rate"] for each in await app.annotations()} == {1}


@pytest.mark.parametrize("per_minute", [2, 20, 200])
def test_a_paced_budget_lasts_the_day_and_is_mostly_used(per_minute):
    rng, budget = random.Random(per_minute), BudgetSpec(calls_per_day=1000)
    balance, by_hour = Balance(), [0] * 24
    for now in range(0, DAY, 60):
        arrivals = per_minute * (3 if 14 <= now // 3600 < 18 else 1)
        demand = pacing.demand_now(balance, now) + arrivals
        share = pacing.pace(balance.spent, demand, budget, now)
        calls = sum(rng.random() < share for _ in range(arrivals))
        by_hour[now // 3600] += calls
        balance = Balance(balance.settled + Amount(calls), demand=demand, updated_at=now)

    assert min(by_hour) >= 3
    assert 950 <= sum(by_hour) <= 1010


async def test_a_new_day_has_a_new_budget(sqlite_app, provider_server):
    await add_judge(sqlite_app, provider_server, judged(budget={"calls_per_day": 1}))
    for number in (1, 2):
        await send_many(sqlite_app, number, 1)
        await sqlite_app.settle()
    sqlite_app.now += DAY
    await send_many(sqlite_app, 3, 1)
    await sqlite_app.settle()

    assert await sqlite_app.scores("tone") == {1: 1, 3: 1}


async def test_a_preview_counts_against_the_budget(sqlite_app, provider_server):
    await send_many(sqlite_app, 1, 5)
    await add_judge(sqlite_app, provider_server, judged(budget={"calls_per_day": 3}))

    attachment = await attachment_to_preview(sqlite_app.context, PROJECT, "tone")
    shown = await preview(
        sqlite_app.context,
        sqlite_app.processors.budgets,
        attachment,
        ids=[trace_id(n) for n in range(1, 6)],
    )

    assert sorted(x.reason or x.outcome for x in shown.examples) == [
        *["over budget"] * 2,
        *["succeeded"] * 3,
    ]
    assert (await spent(sqlite_app)).calls == len(provider_server.requests) == 3


async def test_a_backfill_waits_for_the_next_days_budget(sqlite_app, provider_server):
    app = sqlite_app
    await send_many(app, 1, 7)
    await add_judge(app, provider_server, judged(budget={"calls_per_day": 5}))

    backfill = await start_backfill(app.context, PROJECT, "tone", 0, 2**62)
    await app.finish_backfills()
    progress = await read_progress(app.context, backfill)
    assert (progress.status, progress.runs) == ("running", {"succeeded": 5, "queued": 2})
    assert "budget" in progress.waiting_for

    app.now += DAY
    await app.finish_backfills()
    assert (await read_progress(app.context, backfill)).status == "done"
    assert await app.funnel("tone") == {"seen": 7, "succeeded": 7}


async def test_what_a_dead_runner_had_reserved_counts_as_spent(app):
    await app.database.write(lambda tx: spending.save_reserved(tx, "a", "dead", Amount(1, 9, 0.5)))

    at_first = await app.database.write(lambda tx: spending.lock(tx, "a"))
    app.now += RESERVATION_SECONDS + 1
    later = await app.database.write(lambda tx: spending.lock(tx, "a"))

    assert (at_first.reserved, at_first.spent) == (later.spent, later.reserved)
    assert later.spent == Amount(1, 9, 0.5)


async def test_the_default_budget_is_said_and_an_unknown_price_gets_tokens(
    sqlite_app, provider_server
):
    (note,) = (await add_judge(sqlite_app, provider_server)).notes
    assert "$10 and 10,000 calls a day, with at most 32,000 tokens in" in note

    sqlite_app.configure(providers=providers(provider_server, prices={}))
    (note,) = (await sqlite_app.attach(judged())).notes
    assert "no known price, so it gets 5,000,000 tokens and 10,000 calls a day" in note
    with pytest.raises(InvalidCatalogError, match=r"providers\.local\.prices"):
        await sqlite_app.attach(judged(budget={"usd_per_day": 5}))
