import asyncio

import pytest
from sqlalchemy import delete

from spanjudge.evals import EvaluationError, Score
from spanjudge.store import schema
from tests.harness import Gate, until_equal
from tests.traffic import apology, span


async def statuses(app):
    return [(run["status"], run["attempts"]) for run in await app.runs()]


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


async def test_a_verdict_is_not_replaced_from_partly_expired_spans(app):
    await app.attach(apology("trace", text="spans[*].output"))
    await app.send(span(1, 1, output="Sorry."))
    await app.wait(10)
    await app.database.write(lambda tx: tx.execute(delete(schema.engine.segments)))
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


@pytest.mark.parametrize(
    ("names", "error"), [("", "gave no score"), ("aa", "gave two scores of the same name")]
)
async def test_a_run_fails_unless_its_scores_can_be_annotations(sqlite_app, names, error):
    sqlite_app.contains._evaluate = lambda _: [Score(name, score=1) for name in names]
    await sqlite_app.attach(apology("trace", text="output"))
    await sqlite_app.send(span(1, 1))
    await sqlite_app.wait(10)

    (run,) = await sqlite_app.runs("sorry")
    assert (run["status"], run["error"]) == ("failed", f"the evaluator {error}")


async def test_a_fault_in_saving_spending_fails_no_run_for_good(sqlite_app, monkeypatch):
    async def save_spending():
        raise OverflowError

    app = sqlite_app
    await app.attach(apology("span"))
    await app.send(span(1, 1))
    with monkeypatch.context() as patch:
        patch.setattr(app.processors.budgets, "save_spending", save_spending)
        with pytest.raises(ExceptionGroup):
            await app.settle()
    await app.wait(app.topology.runner.lease + 1)

    assert await app.funnel() == {"seen": 1, "succeeded": 1}
