import asyncio
from contextlib import asynccontextmanager, suppress

from sqlalchemy import delete

from spanjudge.evals import EvaluationError, Score
from spanjudge.features.status.status import read_status
from spanjudge.store import schema
from spanjudge.store.engine import runs
from tests.harness import Gate, until_equal
from tests.traffic import apology, span


@asynccontextmanager
async def stuck_runner(app, text):
    """Another replica's runner, which is in the middle of judging `text` until the block ends."""
    gate = app.contains.before_call = Gate(text)
    runner = app.replica().runner
    judging = asyncio.create_task(runner.drain())
    await gate.reached.wait()
    app.contains.before_call = None
    try:
        yield runner
    finally:
        gate.opened.set()
        await judging


async def statuses(app):
    return [(run["status"], run["attempts"]) for run in await app.runs()]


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
    async with stuck_runner(app, "slow") as runner:
        for _ in range(5):
            await app.wait(10)
            await runner.renew_leases()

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
    gate = app.contains.before_call = Gate("fine")
    await app.attach(apology("span"))
    await app.send(span(1, 1))
    running = asyncio.create_task(app.replica().runner.run())
    await gate.reached.wait()
    running.cancel()
    with suppress(asyncio.CancelledError):
        await running

    assert await statuses(app) == [("queued", 0)]


async def test_a_fault_is_retried_with_a_backoff_that_doubles(app):
    called_at = []

    async def fail_three_times(_):
        called_at.append(app.now)
        if len(called_at) <= 3:
            raise ConnectionError("down")

    app.contains.before_call = fail_three_times
    await app.attach(apology("span"))
    await app.send(span(1, 1))
    await app.settle()
    for _ in range(8):
        await app.wait(1)

    assert [time - called_at[0] for time in called_at] == [0, 1, 3, 7]
    assert await statuses(app) == [("succeeded", 4)]
    assert await app.funnel() == {"seen": 1, "succeeded": 1}


async def test_a_fault_that_lasts_fails_its_run_alone(app):
    async def fail(text):
        if text != "fine":
            raise {"bad": EvaluationError, "down": ConnectionError}[text]("no good \0")

    app.contains.before_call = fail
    await app.attach(apology("span"))
    await app.send(span(1, 1, output="bad"), span(1, 2, output="down"), span(1, 3))
    for _ in range(6):
        await app.wait(100)

    assert await statuses(app) == [("failed", 1), ("failed", 5), ("succeeded", 1)]
    assert (await app.runs())[1]["error"] == "ConnectionError: no good \0"
    assert (await app.funnel())["reasons"] == {
        "the evaluator could not judge the input": 1,
        "an unexpected ConnectionError": 1,
    }


async def test_a_stuck_attachment_holds_up_neither_intake_nor_another_attachment(app):
    app.configure(runner={"stop_grace": 0.01})
    gate = app.contains.before_call = Gate("Where is my order?")
    await app.attach(apology("span", "stuck", text="input"), apology("span"))
    await app.send(*(span(1, number) for number in range(1, 501)))
    running = asyncio.create_task(app.processors.runner.run())
    try:
        await gate.reached.wait()
        await app.send(span(2, 501))
        await until_equal(app.funnel, {"seen": 501, "succeeded": 501})
        assert await app.funnel("stuck") == {"seen": 501, "pending": 501}
    finally:
        running.cancel()
        await asyncio.wait([running])


async def test_a_short_queue_does_not_wait_behind_a_long_one(app):
    await app.attach(apology("span", "long", text="input"))
    await app.send(*(span(1, number) for number in range(1, 1001)))
    await app.attach(apology("span", "short"))
    await app.send(span(2, 1))
    await app.settle()

    assert app.contains.calls.index("fine") <= 200


async def test_several_runners_judge_each_run_once(app):
    await app.attach(apology("span"))
    await app.send(*(span(1, number, output=str(number)) for number in range(1, 701)))
    await asyncio.gather(*(app.replica().runner.drain() for _ in range(3)))

    assert sorted(map(int, app.contains.calls)) == list(range(1, 701))
    assert await app.funnel() == {"seen": 700, "succeeded": 700}


async def test_a_verdict_is_not_replaced_from_partly_expired_spans(app):
    await app.attach(apology("trace", text="spans[*].output"))
    await app.send(span(1, 1, output="Sorry."))
    await app.wait(10)
    await app.database.write(lambda tx: tx.execute(delete(schema.traffic.fragments)))
    await app.send(span(1, 2, 1))
    await app.wait(10)

    assert [(each.score, each.stale) for each in await app.annotations()] == [(1, True)]


async def test_several_scores_are_several_annotations_and_follow_the_latest_verdict(app):
    def one_for_each_word(arguments):
        return [Score(word, score=len(word)) for word in arguments["text"].split()]

    app.contains._evaluate = one_for_each_word
    await app.attach(apology("trace", text="spans[-1].output"))
    for number, output in enumerate(["a bb ccc", "bb dddd"], 1):
        await app.send(span(1, number, output=output))
        await app.wait(10)

    assert {each.name: each.score for each in await app.annotations()} == {
        "sorry.bb": 2,
        "sorry.dddd": 4,
    }
