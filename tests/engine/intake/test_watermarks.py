"""An intake that is stalled, lagging or down must not make anything look quiet."""

import asyncio
import threading

from spanjudge.engine.intake import intake
from spanjudge.otlp.decode import decode_protobuf
from tests.harness import KAFKA
from tests.traffic import apology, request, span


async def test_one_stalled_partition_causes_no_early_verdict(app):
    await app.attach(apology("trace", text="spans[*].output"))
    await app.move_watermark(KAFKA, 1)
    sent_at = app.now
    await app.consume(0, sent_at, span(1, 1))

    app.now += 3600
    await app.move_watermark(KAFKA, 0)
    await app.wait(0)
    assert await app.runs() == []

    await app.consume(1, sent_at + 1, span(1, 2, 1, output="Sorry."))
    await app.move_watermark(KAFKA, 1)
    await app.settle()
    assert await app.scores() == {1: 1}
    assert len(await app.runs()) == 1


async def test_constant_lag_does_not_stop_verdicts(app):
    await app.attach(apology("trace"))
    for number in range(1, 21):
        app.now += 2
        await app.consume(number % 2, app.now - 600, span(number, number))
        await app.settle()

    # The slower partition is at trace 19, and 10 s before that is trace 14.
    assert set(await app.scores()) == set(range(1, 15))


async def test_a_record_from_the_future_does_not_move_the_watermark(app):
    await app.attach(apology("trace"))
    await app.consume(0, app.now - 600, span(1, 1))
    await app.consume(0, app.now + 365 * 86400, span(2, 2))
    await app.settle()
    assert await app.scores() == {}

    app.now += 10
    await app.move_watermark(KAFKA)
    await app.settle()
    assert await app.scores() == {1: 0, 2: 0}


async def test_a_record_with_an_old_timestamp_still_gets_its_idle(app):
    await app.attach(apology("trace"))
    await app.move_watermark(KAFKA)
    await app.consume(0, app.now - 3600, span(1, 1))
    app.now += 9
    await app.move_watermark(KAFKA)
    await app.settle()

    assert await app.funnel() == {"seen": 1, "pending": 1}


async def test_a_stalled_kafka_holds_up_only_what_came_through_it(app):
    await app.attach(apology("trace"))
    await app.consume(0, app.now, span(1, 2, 1))
    await app.send(span(1, 1), span(2, 2))
    await app.wait(600)

    assert await app.scores() == {2: 0}


async def test_time_with_no_receiver_listening_is_not_quiet(app):
    async def listen_for(seconds):
        for _ in range(seconds):
            app.now += 1
            await app.processors.intake.report_listening()
        await app.settle()

    await app.attach(apology("trace"))
    await listen_for(1)
    await app.send(span(1, 1))
    app.now += 600
    await app.settle()
    await listen_for(10)
    assert await app.runs() == []

    await listen_for(1)
    assert await app.scores() == {1: 0}


async def test_a_request_that_is_stuck_holds_the_receivers_watermark(app, monkeypatch):
    monkeypatch.setattr(intake, "_STALL_SECONDS", 0)
    released = threading.Event()

    def stuck():
        released.wait()
        return decode_protobuf(request(span(1, 2, 1)))

    await app.attach(apology("trace"))
    await app.send(span(1, 1))
    receiving = asyncio.create_task(app.processors.intake.receive(stuck))
    try:
        await asyncio.sleep(0)
        app.now += 600
        await app.processors.intake.report_listening()
        await app.settle()
        assert await app.runs() == []
    finally:
        released.set()
        await receiving
