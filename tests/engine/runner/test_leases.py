"""Each run is recorded once, and paid for once, whatever happens to its runner or its batch."""

import asyncio
import signal
from contextlib import asynccontextmanager, suppress

import pytest

from spanjudge.engine.runner import recording, runner
from spanjudge.evals import BUILT_INS
from spanjudge.evals.function import FunctionEvaluator
from spanjudge.features.status.status import read_status
from spanjudge.store.engine import runs
from tests.harness import Gate, eventually, until_equal
from tests.judging import add_judge, judge, judged, prompt, providers
from tests.processes import write_yaml
from tests.traffic import apology, request, span


@pytest.fixture
def app(app_on_each_path):
    return app_on_each_path


def held_up_runner(app, text):
    """Another runner, and a gate at which it waits before it has recorded its call on `text`."""
    replica, gate = app.replica(), Gate(text)
    save_spending = replica.budgets.save_spending

    async def wait_once(seen):
        if not gate.reached.is_set():
            await gate(seen)

    async def wait_before_recording():
        if text in app.contains.calls:
            await wait_once(text)
        await save_spending()

    if app.in_place:  # Such a call cannot wait, so the runner is stopped just after it.
        replica.budgets.save_spending = wait_before_recording
    else:
        app.contains.before_call = wait_once
    return replica.runner, gate


@asynccontextmanager
async def stuck_runner(app, text):
    """Another replica's runner, which is in the middle of judging `text` until the block ends."""
    stuck, gate = held_up_runner(app, text)
    judging = asyncio.create_task(stuck.drain())
    await gate.reached.wait()
    try:
        yield stuck
    finally:
        gate.opened.set()
        await judging


async def statuses(app):
    return [(run["status"], run["attempts"]) for run in await app.runs()]


async def test_only_a_built_in_is_called_in_place(app, monkeypatch):
    def evaluate_in_place(attachment, arguments):
        in_place.append(arguments["text"])
        return real(attachment, arguments)

    in_place, real = [], runner.evaluate_in_place
    monkeypatch.setattr(runner, "evaluate_in_place", evaluate_in_place)
    await app.attach(apology("span"))
    await app.send(span(1, 1, output="Sorry."))
    await app.settle()

    assert isinstance(BUILT_INS["contains"], FunctionEvaluator)
    assert in_place == (["Sorry."] if app.in_place else [])
    assert (app.contains.calls, await app.scores()) == (["Sorry."], {1: 1})


async def test_a_slow_run_on_older_content_cannot_overwrite_a_newer_verdict(app):
    await app.attach(apology("trace", text="spans[-1].output", idle="1s"))
    await app.send(span(1, 1, output="old"))
    await app.wait(1, judge=False)
    async with stuck_runner(app, "old"):
        await app.send(span(1, 2, 1, output="Sorry."))
        await app.wait(1)
        assert await app.scores() == {1: 1}

    assert await app.scores() == {1: 1}
    assert await statuses(app) == [("superseded", 1), ("succeeded", 1)]
    assert await app.funnel() == {"seen": 1, "succeeded": 1}


async def test_a_slow_run_cannot_bring_back_a_withdrawn_verdict(app):
    await app.attach(apology("trace", filter="error_count == 0", idle="1s"))
    await app.send(span(1, 1, output="old"))
    await app.wait(1, judge=False)
    async with stuck_runner(app, "old"):
        await app.send(span(1, 2, 1, error=True))
        await app.wait(1)

    assert await app.scores() == {}
    assert await app.funnel() == {"seen": 1, "filtered_out": 1}


async def test_a_run_under_way_may_finish_and_its_successor_reuses_the_verdict(app):
    await app.attach(apology("trace", idle="1s"))
    await app.send(span(1, 1, output="old"))
    await app.wait(1, judge=False)
    async with stuck_runner(app, "old"):
        await app.send(span(1, 2, 1))
        await app.wait(1, judge=False)
    await app.settle()

    assert app.contains.calls == ["old"]
    assert await app.funnel() == {"seen": 1, "succeeded": 1}


async def test_a_queued_run_gives_way_to_newer_content(app):
    await app.attach(apology("trace", text="spans[-1].output"))
    for number, output in enumerate(["old", "new"], 1):
        await app.send(span(1, number, output=output))
        await app.wait(10, judge=False)
    await app.settle()

    assert app.contains.calls == ["new"]
    assert await statuses(app) == [("superseded", 0), ("succeeded", 1)]


async def test_another_runner_finishes_an_orphan_and_the_first_then_writes_nothing(app):
    await app.attach(apology("span"))
    await app.send(span(1, 1, output="Sorry."))
    async with stuck_runner(app, "Sorry."):
        await app.wait(14)
        (attachment,) = (await read_status(app.context)).attachments
        assert (attachment.open_runs, attachment.oldest_open_run_seconds) == (1, 14)

        await app.wait(1)
        finished = await app.annotations()
        app.now += 1

    assert len(finished) == 1
    assert await app.annotations() == finished
    assert await statuses(app) == [("succeeded", 2)]
    assert await app.funnel() == {"seen": 1, "succeeded": 1}


async def test_heartbeats_keep_a_lease(app):
    await app.attach(apology("span"))
    await app.send(span(1, 1, output="slow"))
    async with stuck_runner(app, "slow") as stuck:
        for _ in range(5):
            await app.wait(10)
            await stuck.renew_leases()

    assert await statuses(app) == [("succeeded", 1)]


async def test_a_run_that_outlives_every_runner_fails_in_the_end(app):
    await app.attach(apology("span"))
    await app.send(span(1, 1))
    attachment_id = (await app.runs())[0]["attachment_id"]
    for _ in range(5):
        await app.database.write(lambda tx: runs.claim(tx, attachment_id, 1, lease_seconds=15))
        app.now += 15
    await app.settle()

    assert await app.funnel() == {
        "seen": 1,
        "failed": 1,
        "reasons": {"its runners kept stopping": 1},
    }


async def test_a_runner_that_is_stopped_hands_its_leases_back(app):
    app.configure(runner={"stop_grace": 0.01})
    stopped, gate = held_up_runner(app, "fine")
    await app.attach(apology("span"))
    await app.send(span(1, 1))
    running = asyncio.create_task(stopped.run())
    await gate.reached.wait()
    running.cancel()
    with suppress(asyncio.CancelledError):
        await running

    assert await statuses(app) == [("queued", 0)]


async def test_several_runners_judge_each_run_once(app):
    await app.attach(apology("span"))
    await app.send(*(span(1, number, output=str(number)) for number in range(1, 701)))
    await asyncio.gather(*(app.replica().runner.drain() for _ in range(3)))

    assert sorted(map(int, app.contains.calls)) == list(range(1, 701))
    assert await app.funnel() == {"seen": 700, "succeeded": 700}


async def test_the_runs_of_a_runner_that_crashed_before_its_commit_are_recorded_once(app):
    await app.attach(apology("span"))
    await app.send(span(1, 1, output="Sorry."))
    crashed, gate = held_up_runner(app, "Sorry.")
    judging = asyncio.create_task(crashed.drain())  # Unlike `run`, it hands nothing back.
    await gate.reached.wait()
    judging.cancel()
    await asyncio.wait([judging])

    await app.wait(14)
    assert (await statuses(app), await app.annotations()) == ([("running", 1)], [])
    await app.wait(1)
    assert (await statuses(app), await app.scores()) == ([("succeeded", 2)], {1: 1})
    assert await app.funnel() == {"seen": 1, "succeeded": 1}


async def test_a_runner_whose_lease_was_taken_writes_nothing_while_the_run_is_open(app):
    await app.attach(apology("span"))
    await app.send(span(1, 1, output="Sorry."))
    key = (await app.runs())[0]["attachment_id"]
    async with stuck_runner(app, "Sorry."):
        app.now += 15
        assert len(await app.database.write(lambda tx: runs.claim(tx, key, 9, 15))) == 1

    assert (await statuses(app), await app.annotations()) == ([("running", 2)], [])
    assert await app.funnel() == {"seen": 1, "pending": 1}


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


async def test_a_result_that_cannot_be_stored_fails_alone(app, monkeypatch):
    async def record(tx, results, *more):
        for each in results:
            if int(each.job.target.span_id, 16) == 4 and each.verdict:
                raise OverflowError
        await real(tx, results, *more)

    real = recording.record
    monkeypatch.setattr(recording, "record", record)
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
