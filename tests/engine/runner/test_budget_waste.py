"""A budget's money buys verdicts, whatever becomes of the runner or the provider."""

import asyncio

import pytest

from spanjudge.features.backfill.backfill import (
    advance_backfills,
    cancel_backfill,
    read_progress,
    start_backfill,
)
from spanjudge.features.status.status import read_status
from spanjudge.store.engine import runs, spending
from spanjudge.store.engine.spending import Amount
from tests.fake_provider import DISCONNECT, error, verdict
from tests.harness import eventually, until_equal
from tests.judging import add_judge, by_tone, judged, providers
from tests.traffic import PROJECT, span

DEAR = {"fake-model": {"input": 2.5, "output": 10}}
LONG = "word " * 4200
"""With it, a call's worst case at the dear prices is 1% of the default budget."""


async def health(app):
    return (await read_status(app.context)).attachments[0]


async def stop(task):
    task.cancel()
    await asyncio.wait([task])


async def send_long(app, server, count, **topology):
    await add_judge(app, server, providers=providers(server, prices=DEAR), **topology)
    await app.send(*(span(n, n, output=f"{n} {LONG}") for n in range(1, count + 1)))


async def grow_concurrency(app, server, first):
    """So that the provider's own limit does not hide the budget's."""
    server.delay = 0.05
    await app.send(*(span(n, n) for n in range(first, first + 25)))
    await app.settle()
    server.delay = 0


async def test_a_restart_books_at_most_a_twentieth_and_the_rest_buys_verdicts(
    sqlite_app, provider_server
):
    app, server = sqlite_app, provider_server
    settings = {"providers": providers(server, prices=DEAR), "runner": {"stop_grace": 0}}
    await add_judge(app, server, **settings)
    await grow_concurrency(app, server, 1000)
    server.hold()
    await app.send(*(span(n, n, output=f"{n} {LONG}") for n in range(1, 41)))
    runner = asyncio.create_task(app.processors.runner.run())
    await eventually(lambda: server.in_flight >= 4)
    await asyncio.sleep(0.3)  # For any call that should not be made.
    await stop(runner)

    after = await health(app)
    assert 0.3 < after.spent_today.usd <= 0.5
    assert (after.unknown_today.calls, after.in_flight.calls) == (4, 0)
    server.release()
    app.processors = app.replica()
    await app.settle()
    assert await app.funnel("tone") == {"seen": 65, "succeeded": 65}


async def test_a_killed_runners_calls_are_shown_and_give_way_when_its_leases_end(
    app, provider_server
):
    await send_long(app, provider_server, 6)
    key, reserved = (await app.runs("tone"))[0]["attachment_id"], Amount(4, 106_000, 0.39)

    async def leave_behind(tx):
        await runs.claim(tx, key, 4, 15)
        await spending.save_reserved(tx, spending.account_of(key), "killed", reserved)

    await app.database.write(leave_behind)
    assert (await health(app)).in_flight == reserved
    await app.wait(16)

    later = await health(app)
    assert await app.funnel("tone") == {"seen": 6, "succeeded": 6}
    assert (later.unknown_today, later.in_flight) == (reserved, Amount())
    assert later.spent_today.calls == 10


@pytest.mark.parametrize("hours", [0.1, 8])
async def test_a_spell_of_timeouts_books_at_most_a_twentieth_says_why_and_ends_with_it(
    sqlite_app, provider_server, hours
):
    app, began = sqlite_app, sqlite_app.now
    await send_long(app, provider_server, 8, runner={"first_retry": "30s"})
    provider_server.respond = lambda _: DISCONNECT  # Booked as a timeout is, without the wait.
    runners = [app.processors.runner, app.replica().runner, app.replica().runner]
    while app.now < began + hours * 3600:
        app.now += max(60, app.now - began)
        await asyncio.gather(*(runner.drain() for runner in runners))

    during = await health(app)
    assert during.spent_today.usd <= 0.5
    assert during.unknown_today == during.spent_today
    assert "provider" in during.waiting_for

    provider_server.respond = by_tone
    for _ in range(2):
        await app.wait(max(300, hours * 3600 / 4))
    assert await app.funnel("tone") == {"seen": 8, "succeeded": 8}
    assert (await health(app)).waiting_for is None


async def test_a_model_that_answers_only_short_requests_is_tried_ever_more_seldom(
    sqlite_app, provider_server
):
    app = sqlite_app
    await send_long(app, provider_server, 8)
    provider_server.respond = lambda asked: DISCONNECT if LONG in asked.text else verdict("polite")
    for _ in range(12):
        await app.wait(300)

    assert sum(LONG in each.text for each in provider_server.requests) <= 8
    assert "raise the provider's timeout" in (await health(app)).waiting_for


async def test_a_dear_input_that_times_out_among_answered_ones_is_not_paid_for_again_and_again(
    sqlite_app, provider_server
):
    app = sqlite_app
    await send_long(app, provider_server, 0)
    provider_server.respond = lambda asked: DISCONNECT if LONG in asked.text else verdict("polite")
    await app.send(span(1, 1, output=LONG * 4))
    for number in range(2, 8):
        await app.send(span(number, number))
        await app.wait(300)

    funnel = await app.funnel("tone")
    assert (funnel["succeeded"], funnel["failed"]) == (6, 1)
    assert sum(LONG in each.text for each in provider_server.requests) == 2


async def test_runs_that_wait_say_why(sqlite_app, provider_server):
    app = sqlite_app
    await send_long(app, provider_server, 8)
    app.now += 61
    assert "runner role" in (await health(app)).waiting_for

    provider_server.hold()
    judging = asyncio.create_task(app.settle())
    await eventually(lambda: provider_server.in_flight >= 4)
    assert "so they go 4 at a time" in (await health(app)).waiting_for
    provider_server.respond = lambda _: error(503)
    provider_server.release()
    await judging

    assert "503" in (await health(app)).waiting_for


async def test_a_span_that_changes_no_parameter_during_a_call_costs_no_second_call(
    app, provider_server
):
    await add_judge(app, provider_server, judged("trace", idle="1s"))
    await app.send(span(1, 1), span(2, 2))
    await app.wait(1, judge=False)
    provider_server.hold()
    first = asyncio.create_task(app.processors.runner.drain())
    await until_equal(lambda: provider_server.in_flight, 2)

    await app.send(span(1, 11, 1), span(2, 12, 2))
    await app.wait(10, judge=False)
    assert len(await app.runs("tone")) == 4
    second = asyncio.create_task(app.replica().runner.drain())
    await eventually(lambda: second.done() or provider_server.in_flight > 2)
    provider_server.release()
    await asyncio.gather(first, second)

    assert len(provider_server.requests) == 2
    assert [run["reused"] for run in await app.runs("tone")] == [False, False, True, True]
    assert await app.funnel("tone") == {"seen": 2, "succeeded": 2}


async def test_a_run_that_met_an_outage_is_not_tried_again_beside_its_successor(
    sqlite_app, provider_server
):
    app = sqlite_app
    await add_judge(app, provider_server, judged("trace", idle="1s"))
    await app.send(span(1, 1))
    await app.wait(1, judge=False)
    provider_server.hold()
    provider_server.script(error(503))
    first = asyncio.create_task(app.processors.runner.drain())
    await until_equal(lambda: provider_server.in_flight, 1)
    await app.send(span(1, 11, 1))
    await app.wait(10, judge=False)
    app.processors.runner.is_stopping = True  # So that both are left for the next runner.
    provider_server.release()

    async def is_put_back():
        return [run["status"] for run in await app.runs("tone")] == ["queued"] * 2

    await eventually(is_put_back)
    await stop(first)
    app.processors = app.replica()
    await app.wait(5)

    assert len(provider_server.requests) == 2
    assert await app.funnel("tone") == {"seen": 1, "succeeded": 1}


async def test_a_cancelled_backfill_makes_no_further_call(app, provider_server):
    await app.send(*(span(n, n) for n in range(1, 11)))
    await add_judge(app, provider_server)
    provider_server.respond = lambda _: error(504)
    provider_server.hold()
    backfill = await start_backfill(app.context, PROJECT, "tone", 0, 2**62)
    await advance_backfills(app.context)
    judging = asyncio.create_task(app.processors.runner.drain())
    await eventually(lambda: provider_server.in_flight >= 4)

    await cancel_backfill(app.context, backfill)
    provider_server.release()
    await judging

    assert (await read_progress(app.context, backfill)).runs == {"skipped": 10}
    await app.wait(600)
    assert len(provider_server.requests) == 4


async def test_a_disabled_judge_makes_no_call_for_the_runs_that_it_held(
    sqlite_app, provider_server
):
    app = sqlite_app
    await send_long(app, provider_server, 10)
    provider_server.hold()
    judging = asyncio.create_task(app.processors.runner.drain())
    await eventually(lambda: provider_server.in_flight >= 4)

    await app.attach(judged(enabled=False))
    await health(app)  # As any other use of the catalog in this process would.
    provider_server.release()
    await judging

    assert (len(provider_server.requests), (await app.funnel("tone"))["skipped"]) == (4, 6)
