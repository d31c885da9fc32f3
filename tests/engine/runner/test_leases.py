"""A call is paid for once, whatever happens to its runner or its batch."""

import asyncio
import signal

from spanjudge.engine.runner import runner
from spanjudge.store.engine import runs
from tests.harness import eventually, until_equal
from tests.judging import add_judge, judge, judged, prompt, providers
from tests.processes import write_yaml
from tests.traffic import apology, request, span


async def test_sigterm_lets_calls_in_flight_finish_and_hands_back_the_rest(
    serve, provider_server, tmp_path
):
    catalog = {"prompts": [prompt()], "evaluators": [judge()], "attachments": [judged()]}
    topology = {"providers": providers(provider_server, max_concurrency=4)}
    topology["runner"] = {"lease": "1h", "stop_grace": "1m"}
    first = serve(arguments=["--config", write_yaml(tmp_path, catalog)], **topology)
    provider_server.hold()
    first.send(request(*(span(1, number) for number in range(1, 11))))
    await until_equal(lambda: provider_server.in_flight, 4)

    first.process.send_signal(signal.SIGTERM)
    second = serve(roles=["web"], **topology)
    assert second.funnel("tone") == {"seen": 10, "pending": 10}
    provider_server.release()

    assert first.exit_status() == 0
    assert second.funnel("tone") == {"seen": 10, "pending": 6, "succeeded": 4}
    serve(**topology)
    await until_equal(lambda: second.funnel("tone"), {"seen": 10, "succeeded": 10})
    assert len(provider_server.requests) == 10


async def test_no_call_is_made_for_a_run_whose_lease_is_known_to_be_lost(
    sqlite_app, provider_server
):
    app = sqlite_app
    await add_judge(app, provider_server, providers=providers(provider_server, max_concurrency=1))
    await app.send(span(2, 2), span(2, 3))
    provider_server.hold()
    judging = asyncio.create_task(app.processors.runner.drain())
    await until_equal(lambda: provider_server.in_flight, 1)

    app.now += 15
    key = (await app.runs("tone"))[0]["attachment_id"]
    assert len(await app.database.write(lambda tx: runs.claim(tx, key, 9, 15))) == 2
    await app.processors.runner.renew_leases()
    provider_server.release()
    await judging

    assert len(provider_server.requests) == 1


async def test_a_runner_that_was_held_up_does_not_claim_its_own_runs_again(
    sqlite_app, provider_server
):
    app = sqlite_app
    await add_judge(app, provider_server)
    await app.send(span(1, 1))
    provider_server.hold()
    judging = asyncio.create_task(app.processors.runner.drain())  # It sends no heartbeats.
    await until_equal(lambda: provider_server.in_flight, 1)

    app.now += 15
    await app.send(span(2, 2))
    await eventually(lambda: provider_server.in_flight >= 2)
    provider_server.release()
    await judging

    assert [run["attempts"] for run in await app.runs("tone")] == [1, 1]


async def test_a_result_that_cannot_be_stored_fails_alone(sqlite_app, monkeypatch):
    async def record(tx, results, *more):
        for run, _, attempt in results:
            if int(run.target.span_id, 16) == 4 and hasattr(attempt.outcome, "verdict"):
                raise OverflowError
        await real(tx, results, *more)

    app, real = sqlite_app, runner.record
    monkeypatch.setattr(runner, "record", record)
    await app.attach(apology("span"))
    await app.send(*(span(1, number) for number in range(1, 8)))
    await app.settle()

    reasons = {"its result could not be stored": 1}
    assert await app.funnel() == {"seen": 7, "succeeded": 6, "failed": 1, "reasons": reasons}
    assert len(app.contains.calls) == 7


async def test_a_run_that_ends_its_runner_each_time_does_not_take_its_batch_along(app):
    await app.attach(apology("span"))
    await app.send(*(span(1, number) for number in range(1, 8)))
    key = (await app.runs())[0]["attachment_id"]
    for _ in range(5):
        await app.database.write(lambda tx: runs.claim(tx, key, 200, 15, last_attempt=5))
        app.now += 15
    await app.settle()

    funnel = await app.funnel()
    assert (funnel["succeeded"], funnel["failed"]) == (6, 1)
