"""Reading old records: no wrong clock makes a trace look quiet, and nothing erased comes back."""

import asyncio
import random
import time
from contextlib import asynccontextmanager

import pytest

from spanjudge.cli.serve import serving
from spanjudge.config import Topology
from spanjudge.engine.intake.delivery import KafkaPlace
from spanjudge.features.retention.erasing import erase
from spanjudge.features.retention.subjects import find_subject
from spanjudge.otlp.decode import decode_protobuf
from spanjudge.sources.kafka.lag import LagProbe
from spanjudge.sources.kafka.offsets import KafkaRecord
from spanjudge.topologies import faust_consumer, kafka_supervisor
from tests.commands import invoke
from tests.harness import KAFKA, TOPIC, Harness, until_equal
from tests.producing import produce, settings_for
from tests.traffic import apology, request, span, trace_id

HOUR = 3600


@pytest.fixture
async def live(sqlite_app):
    async with Harness.open(sqlite_app.url, real_time=True) as harness:
        yield harness


@asynccontextmanager
async def consuming(app, settings):
    async with serving(Topology(database_url=app.url, kafka=settings, http={"port": 0})):
        yield


@pytest.fixture
def runs_after_each_record(live, monkeypatch):
    """Records are stored one by one, and readiness looks after each."""
    counts = []

    class OneByOne(faust_consumer.FaustWorker):
        def __init__(self, connection, store_records):
            async def store(records):
                for record in records:
                    await store_records([record])
                    await live.processors.readiness.step()
                    counts.append(len(await live.runs()))

            super().__init__(connection, store)

    monkeypatch.setattr(kafka_supervisor, "FaustWorker", OneByOne)
    return counts


async def test_misdated_records_in_a_backlog_do_not_get_a_trace_judged_in_part(
    live, kafka, create_topic, runs_after_each_record
):
    settings, sent_at = settings_for(kafka, topic := create_topic()), time.time() - 3 * HOUR
    await live.attach(apology("trace", text="spans[*].output"))
    for error, each in (
        (-2 * HOUR, span(1, 1)),
        (0, span(2, 2)),
        (HOUR / 2, span(3, 3)),
        (0, span(1, 4, parent=1, output="sorry")),
        (0, span(2, 5, parent=2, output="sorry")),
    ):
        await produce(kafka, topic, request(each), timestamp_ms=int((sent_at + error) * 1000))

    async with consuming(live, settings):
        await until_equal(live.scores, {1: 1, 2: 1, 3: 0})

    assert runs_after_each_record[:4] == [0] * 4
    assert len(await live.runs()) == 3


async def test_a_backlog_that_the_broker_dated_is_judged_as_it_is_read(
    live, kafka, create_topic, runs_after_each_record
):
    topic = create_topic(config={"message.timestamp.type": "LogAppendTime"})
    await live.attach(apology("trace", idle="10ms"))
    for number in (1, 2, 3):
        await produce(kafka, topic, request(span(number, number)), timestamp_ms=1)
        await asyncio.sleep(0.02)

    async with consuming(live, settings_for(kafka, topic)):
        await until_equal(lambda: runs_after_each_record[:2], [0, 1])


async def test_a_new_group_does_not_bring_an_erased_trace_back(live, kafka, create_topic):
    topic = create_topic()
    await live.attach(apology("span"))
    await live.send(span(1, 1))
    await produce(kafka, topic, request(span(1, 1), span(2, 2)))
    await erase(live.context, await find_subject(live.context, "trace", trace_id(1)))

    async with consuming(live, settings_for(kafka, topic)):
        await until_equal(lambda: has_score(live, 2), True)

    assert await live.funnel() == {"seen": 1, "succeeded": 1}


async def has_score(app, number):
    return number in await app.scores()


class Topic:
    """What the lag probe asks of a broker, for records that arrive by the test's clock."""

    def __init__(self, app, partitions):
        self._app, self.partitions = app, partitions

    async def end_offsets(self):
        now = self._app.now
        return {key: sum(x[0] <= now for x in own) for key, own in self.partitions.items()}

    async def committed_and_first(self, _):
        return 0, 0

    async def read(self, partition, start, _):
        yield [KafkaRecord(KafkaPlace(TOPIC, partition, start, 0), b"")]


@pytest.mark.parametrize("lag", [20, 2 * HOUR])
async def test_under_steady_lag_and_wrong_clocks_each_trace_is_judged_once(sqlite_app, lag):
    app, chance, step = sqlite_app, random.Random(lag), lag / 10
    await app.attach(apology("trace", idle=2 * step))
    partitions, start, count = {0: [], 1: []}, app.now, 30
    for at, number, part in sorted((n + k, n + 1, k) for n in range(count) for k in range(3)):
        error = chance.choice([0] * 6 + [-2 * HOUR, HOUR / 2])
        each = span(number, part + 1, parent=1 if part else None)
        partitions[chance.randrange(2)].append((start + at * step / 2, error, each))
    topic, probe = Topic(app, partitions), LagProbe(app.database, KAFKA)
    await probe.probe(topic)
    read, intake, judged_while_behind = dict.fromkeys(partitions, 0), app.processors.intake, 0

    for _ in range(45):
        app.now += step
        for key, own in partitions.items():
            for at, error, each in [x for x in own[read[key] :] if x[0] <= app.now - lag]:
                place = KafkaPlace(TOPIC, key, read[key], at + error, dated_by_producer=True)
                await intake.store([intake.split(decode_protobuf(request(each)), place)], KAFKA)
                read[key] += 1
        await probe.probe(topic)
        await app.settle()
        if sum(read.values()) < 3 * count:
            judged_while_behind = len(await app.runs())

    assert judged_while_behind > 0
    assert len(await app.runs()) == len(await app.scores()) == count


async def test_after_a_stop_a_dense_backlog_is_judged_as_it_is_read(sqlite_app):
    app, stopped_at = sqlite_app, sqlite_app.now
    await app.attach(apology("trace"))
    for partition in (0, 1):
        await app.move_watermark(KAFKA, partition)
    app.now += HOUR / 4
    intake = app.processors.intake
    for number in range(1, 21):
        error = {5: -2 * HOUR, 6: HOUR / 2}.get(number, 0)
        place = KafkaPlace(TOPIC, number % 2, number, stopped_at + 2 * number + error, True)
        decoded = decode_protobuf(request(span(number, number)))
        await intake.store([intake.split(decoded, place)], KAFKA)
    await app.settle()

    # The slower partition is at trace 19, and 10 s before that is trace 14.
    assert set(await app.scores()) == set(range(1, 15)) - {5, 6}


@pytest.mark.parametrize(
    ("limit", "batch", "mark", "said"),
    [
        (1_048_588, "", "note", "so a larger span, such as one with an image, is dropped"),
        (1_048_588, "15000000", "FAIL", "batch of 15,000,000 bytes would be lost whole"),
        (16_777_216, "15000000", "ok", "which is enough"),
    ],
)
def test_doctor_checks_the_topics_limit(kafka, create_topic, limit, batch, mark, said):
    topic = create_topic(config={"max.message.bytes": str(limit)})
    env = {"SPANJUDGE_KAFKA_BROKERS": kafka.brokers, "SPANJUDGE_KAFKA_TOPIC": topic}
    checked = invoke("doctor", env=env | {"KAFKA_MAX_BATCH_BYTES": batch})

    (line,) = (x for x in checked.stdout.splitlines() if f"max.message.bytes is {limit:,}" in x)
    assert (line.split()[0], checked.returncode) == (mark, mark == "FAIL")
    assert said in line
    assert "message.timestamp.type=LogAppendTime" in checked.stdout
