from spanjudge.features.status.status import read_status
from tests.harness import KAFKA, TOPIC
from tests.traffic import apology, span

DAY = 86_400


def intake_of(app, topic):
    app.configure(kafka={"brokers": "127.0.0.1:9092", "topic": topic})
    return app.processors


async def minutes_pass(app, minutes, *intakes):
    for _ in range(minutes):
        app.now += 60
        for each in intakes:
            await each.dropped_topics.step()
    await app.wait(0)


async def test_what_waits_on_a_renamed_topic_is_judged_after_an_hour_and_expires(app):
    await app.attach(apology("trace"), apology("session", "whole"))
    await minutes_pass(app, 1, intake_of(app, TOPIC))
    await app.consume(0, app.now, span(1, 1, session="s"))
    await app.move_watermark(KAFKA, 1, end_offset=5)

    renamed = intake_of(app, "renamed")
    await minutes_pass(app, 59, renamed)
    assert await app.annotations() == []
    await minutes_pass(app, 1, renamed)
    assert (await app.scores(), await app.scores("whole")) == ({1: 0}, {"s": 0})
    status = await read_status(renamed.context)
    assert [x.seconds_behind for x in status.sources] == [0, 0]
    assert f"No intake has had {KAFKA}" in status.hints[0]
    assert "5 or more records were left unread" in status.hints[0]

    app.now += 8 * DAY
    await renamed.sweeper.step()
    assert [x.name for x in (await read_status(renamed.context)).sources] == ["receivers"]
    await app.send(span(1, 2))
    await minutes_pass(app, 10, renamed)
    assert "expired" in str(await app.funnel())


async def test_a_topic_that_some_intake_has_is_waited_for_through_any_outage(sqlite_app):
    app = sqlite_app
    await app.attach(apology("trace"))
    await app.consume(0, app.now, span(1, 1))
    ours, other = intake_of(app, TOPIC), intake_of(app, "other")

    await minutes_pass(app, 70, other, ours)  # Its brokers are away.
    app.now += DAY  # All are stopped, and the other is the first to come back.
    await minutes_pass(app, 2, other)
    await minutes_pass(app, 5, other, ours)

    assert await app.funnel() == {"seen": 1, "pending": 1}


async def test_the_backlog_of_a_topic_that_comes_back_does_not_look_quiet(sqlite_app):
    app, left_at = sqlite_app, sqlite_app.now
    await app.attach(apology("trace"))
    await app.consume(0, left_at, span(1, 1))
    await minutes_pass(app, 61, intake_of(app, "other"))

    await app.consume(0, left_at + 60, span(2, 2))
    await minutes_pass(app, 5, intake_of(app, TOPIC))

    assert await app.scores() == {1: 0}
