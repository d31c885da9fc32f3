import asyncio
import base64
import json
import random
import threading
import time
from contextlib import asynccontextmanager
from functools import partial

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.errors import NodeNotReadyError
from mode.threads import WorkerThread

from devtools.ports import free_port
from spanjudge.cli.serve import serving
from spanjudge.config import KafkaSettings, Topology
from spanjudge.engine.intake import batch
from spanjudge.features.status.status import read_status
from spanjudge.sources.kafka.connection import KafkaConnection
from spanjudge.store.engine import dead_letters
from spanjudge.topologies import faust_consumer
from tests.harness import Harness, eventually, until_equal
from tests.producing import committed_offset, produce, settings_for
from tests.traffic import apology, as_json, request, span


@pytest.fixture
async def store(sqlite_url):
    async with Harness.open(sqlite_url, real_time=True) as harness:
        yield harness


@asynccontextmanager
async def consuming(store, settings):
    """The whole service inside the test's process, so that faults can be put into it."""
    async with serving(Topology(database_url=store.url, kafka=settings, http={"port": 0})):
        yield


async def letters(store):
    async with store.database.read() as tx:
        return sorted(await dead_letters.newest(tx, None, 100), key=lambda each: each["offset"])


async def test_junk_between_good_messages_is_a_dead_letter_and_the_offset_moves_on(
    store, kafka, create_topic
):
    settings = settings_for(kafka, topic := create_topic())
    zipkin = json.dumps([{"traceId": "ab", "id": "cd"}]).encode()
    junk = [b"\xff\x00junk", zipkin, None]
    await store.attach(apology("span"))
    await produce(kafka, topic, request(span(1, 1)), *junk, request(span(2, 2)))

    async with consuming(store, settings):
        await until_equal(store.scores, {1: 0, 2: 0})
        await until_equal(partial(committed_offset, kafka, settings), 5)

    found = await letters(store)
    assert [(each["topic"], each["partition"], each["offset"]) for each in found] == [
        (topic, 0, offset) for offset in (1, 2, 3)
    ]
    assert all("otlp_proto" in each["reason"] for each in found[:2])
    assert found[0]["size"] == len(junk[0])


async def test_both_encodings_every_codec_and_an_8_mb_span_are_read(store, kafka, create_topic):
    settings = settings_for(kafka, topic := create_topic(3))
    image = (
        "data:image/png;base64," + base64.b64encode(random.Random(0).randbytes(6 * 10**6)).decode()
    )
    await store.attach(apology("span"))
    for number, codec in enumerate([None, "gzip", "snappy", "lz4", "zstd"], 1):
        body = request(span(number, number, output="Sorry. " * 500))
        only_json = as_json(request(span(number, number + 10)))
        await produce(kafka, topic, body, as_json(body), only_json, compression_type=codec)
    await produce(kafka, topic, request(span(9, 21), span(9, 22, output=image), span(9, 23)))

    async with consuming(store, settings):
        await until_equal(store.funnel, {"seen": 13, "succeeded": 13})

    assert {number for number, score in (await store.scores()).items() if score} == {1, 2, 3, 4, 5}
    assert await letters(store) == []


async def test_records_that_the_consumer_drops_are_fetched_again(
    store, kafka, create_topic, monkeypatch
):
    def create_lossy_app(*arguments):
        app = create_app(*arguments)
        deliver = app.consumer.callback

        async def drop_some(message):
            if message.offset not in (0, 3, 4):
                await deliver(message)

        app.consumer.callback = drop_some
        return app

    create_app = faust_consumer.create_app
    monkeypatch.setattr(faust_consumer, "create_app", create_lossy_app)
    settings = settings_for(kafka, topic := create_topic())
    await store.attach(apology("span"))
    await produce(kafka, topic, *(request(span(n, n)) for n in range(1, 8)))

    async with consuming(store, settings):
        await until_equal(store.funnel, {"seen": 7, "succeeded": 7})


async def test_a_record_that_trips_a_fault_of_ours_does_not_block_its_partition(
    store, kafka, create_topic, monkeypatch
):
    def add_spans(trace, *rest):
        if int.from_bytes(trace.trace_id) == 2:
            raise ZeroDivisionError
        return real(trace, *rest)

    real = batch.add_spans
    monkeypatch.setattr(batch, "add_spans", add_spans)
    settings = settings_for(kafka, topic := create_topic())
    await store.attach(apology("span"))
    await produce(kafka, topic, *(request(span(n, n)) for n in (1, 2, 3)))

    async with consuming(store, settings):
        await until_equal(store.scores, {1: 0, 3: 0})

    (letter,) = await letters(store)
    assert (letter["offset"], "ZeroDivisionError" in letter["reason"]) == (1, True)


async def test_a_stalled_partition_holds_verdicts_until_it_is_read(store, kafka, create_topic):
    async def far_behind():
        sources = {each.name: each for each in (await read_status(store.context)).sources}
        return sources[f"kafka:{topic}"].seconds_behind > 3

    settings = settings_for(kafka, topic := create_topic(2))
    await store.attach(apology("trace", text="spans[*].output", idle="500ms"))
    async with consuming(store, settings):
        await produce(kafka, topic, request(span(9, 9)))
        await until_equal(store.scores, {9: 0})

        # Another member of the group takes a partition and never reads it.
        async with AIOKafkaConsumer(
            topic,
            bootstrap_servers=kafka.brokers,
            group_id=settings["group"],
            enable_auto_commit=False,
        ) as idler:
            ((_, stalled),) = idler.assignment()
            await produce(kafka, topic, request(span(1, 2, 1, output="Sorry.")), partition=stalled)
            await produce(kafka, topic, request(span(1, 1)), partition=1 - stalled)
            await until_equal(store.funnel, {"seen": 2, "succeeded": 1, "pending": 1})
            await eventually(far_behind)
            assert await store.scores() == {9: 0}

        await until_equal(store.scores, {1: 1, 9: 0})
    assert len(await store.runs()) == 2


async def test_a_consumer_that_never_catches_up_still_gives_verdicts(
    store, kafka, create_topic, monkeypatch
):
    class Slow(faust_consumer.FaustWorker):
        def __init__(self, connection, store_records):
            async def only_the_first_half(records):
                await store_records([each for each in records if each.place.offset < 10])
                if records[-1].place.offset >= 10:
                    await asyncio.Future()

            super().__init__(connection, only_the_first_half)

    monkeypatch.setattr("spanjudge.topologies.kafka_supervisor.FaustWorker", Slow)
    settings = settings_for(kafka, topic := create_topic())
    await store.attach(apology("trace", idle="10s"))
    an_hour_ago = int(time.time() - 3600) * 1000
    for number in range(1, 21):
        await produce(
            kafka, topic, request(span(number, number)), timestamp_ms=an_hour_ago + number * 5000
        )

    async with consuming(store, settings):
        await until_equal(store.funnel, {"seen": 10, "succeeded": 8, "pending": 2})


async def test_transaction_markers_do_not_look_like_lag(store, kafka, create_topic):
    settings = settings_for(kafka, topic := create_topic())
    await store.attach(apology("trace", idle="100ms"))
    async with AIOKafkaProducer(
        bootstrap_servers=kafka.brokers, transactional_id=topic
    ) as producer:
        for number in (1, 2):
            async with producer.transaction():
                await producer.send(topic, request(span(number, number)))

    async with consuming(store, settings):
        await until_equal(store.scores, {1: 0, 2: 0})


async def test_a_consumer_stops_cleanly_while_a_fetch_waits_to_retry(kafka, create_topic):
    async def broker_away(node, message, **options):
        if "Fetch" not in type(message).__name__:
            return await send(node, message, **options)
        fetch_failed.set()
        raise NodeNotReadyError

    async def use_and_stop():
        nonlocal send
        async with connection.consumer(retry_backoff_ms=60_000) as consumer:
            send, consumer._client.send = consumer._client.send, broker_away
            consumer.assign([partition])
            consumer.seek(partition, 0)
            await fetch_failed.wait()

    send, fetch_failed = None, asyncio.Event()
    partition = TopicPartition(create_topic(), 0)
    connection = KafkaConnection(KafkaSettings(**settings_for(kafka, partition.topic)))

    assert await asyncio.gather(use_and_stop(), return_exceptions=True) == [None]


def logins(kafka):
    tls = {"ca_file": str(kafka.ca_file)}
    client = {"cert_file": str(kafka.client_cert_file), "key_file": str(kafka.client_key_file)}
    user = {"username": kafka.user, "password": kafka.password}
    return {
        "scram over tls": {"brokers": kafka.sasl_ssl_brokers, "sasl": user, "tls": tls},
        "plain": {
            "brokers": kafka.sasl_plaintext_brokers,
            "sasl": user | {"mechanism": "PLAIN"},
            "tls": False,
        },
        "client certificate": {"brokers": kafka.ssl_brokers, "tls": tls | client},
    }


@pytest.mark.parametrize("login", ["scram over tls", "plain", "client certificate"])
async def test_it_logs_in(store, kafka, create_topic, login):
    settings = settings_for(kafka, topic := create_topic(), **logins(kafka)[login])
    await store.attach(apology("span"))
    await produce(kafka, topic, request(span(1, 1)))

    async with consuming(store, settings):
        await until_equal(store.scores, {1: 0})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"sasl": {"username": "spanjudge", "password": "hunter2"}}, "Authentication failed"),
        ({"tls": True}, "certificate verify failed"),
    ],
)
def test_a_refused_login_ends_the_process_with_the_cause(serve, kafka, create_topic, change, cause):
    server = serve(
        kafka=settings_for(kafka, create_topic(), **logins(kafka)["scram over tls"] | change)
    )

    assert server.exit_status() == 2
    assert cause in server.log.splitlines()[-1]
    assert "hunter2" not in server.log
    assert "Traceback" not in server.log


async def test_an_unreachable_broker_is_one_line_and_not_ready(serve):
    server = serve(kafka={"brokers": f"127.0.0.1:{free_port()}"})
    server.wait_for_log("cannot read from Kafka at 127.0.0.1")
    await asyncio.sleep(2.5)  # Long enough for two more attempts.

    assert server.get("/healthz").status_code == 200
    assert server.get("/readyz").json()["reasons"] == ["Kafka is not being read"]
    assert server.log.count("WARNING") == 1
    assert server.stop() == 0


@pytest.mark.slow
@pytest.mark.usefixtures("create_topic")  # It restarts the broker, which this test leaves stopped.
async def test_it_waits_for_its_topic_and_outlasts_a_broker_restart(serve, kafka):
    settings = settings_for(kafka, topic := f"late-{free_port()}")
    server = serve(apology("trace", idle="100ms"), kafka=settings)
    server.wait_for_log("has no topic")
    kafka.create_topic(topic, 2)
    await produce(kafka, topic, request(span(1, 1)))
    await until_equal(server.funnel, {"seen": 1, "succeeded": 1})

    kafka.stop()
    try:
        server.wait_for_log("cannot read from Kafka")
        assert server.get("/readyz").status_code == 503
    finally:
        kafka.start()
    await produce(kafka, topic, request(span(2, 2)))

    await until_equal(server.funnel, {"seen": 2, "succeeded": 2})
    await until_equal(lambda: server.get("/readyz").status_code, 200)
    kafka.stop()
    assert server.stop() == 0
    assert "Traceback" not in server.log
    assert "ERROR" not in server.log


async def test_the_consumers_thread_ends_though_its_last_commit_is_never_answered(
    store, kafka, create_topic, monkeypatch
):
    monkeypatch.setattr(AIOKafkaConsumer, "commit", lambda *_: asyncio.Event().wait())
    settings = settings_for(kafka, topic := create_topic())
    await store.attach(apology("span"))
    await produce(kafka, topic, request(span(1, 1)))

    def consumer_threads():
        return {each for each in threading.enumerate() if isinstance(each, WorkerThread)}

    before = consumer_threads()
    async with consuming(store, settings):
        await until_equal(store.scores, {1: 0})
        assert len(consumer_threads() - before) == 1

    await until_equal(lambda: consumer_threads() - before, set())
