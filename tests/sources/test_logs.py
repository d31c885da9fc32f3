"""OTLP logs over HTTP, gRPC and Kafka."""

import asyncio
import gzip
from functools import partial

import grpc
import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse

from spanjudge.access.keys import create_key
from spanjudge.api.metrics import render_metrics
from spanjudge.config import KafkaSettings
from spanjudge.engine.intake.delivery import KafkaPlace
from spanjudge.features.dead_letters.letters import letter_ids, read_letter, replay_letter
from spanjudge.features.status.status import read_status
from spanjudge.otlp.decode import decode_protobuf
from spanjudge.otlp.signals import LOGS
from spanjudge.sources.grpc import grpc_receiver
from spanjudge.sources.kafka.offsets import KafkaRecord
from spanjudge.sources.kafka.records import RecordWriter
from spanjudge.store.engine import watermarks
from spanjudge.topologies import faust_consumer, kafka_supervisor
from tests.clients import client_for
from tests.commands import invoke
from tests.harness import KAFKA, TOPIC, Harness, eventually, until_equal
from tests.otlp.logs import PRIVATE, logs, logs_request, ordinary, reply, silent_call
from tests.otlp.test_decode import otlp_json
from tests.processes import PROTOBUF, write_yaml
from tests.producing import committed_offset, produce, settings_for
from tests.sources.test_kafka_stalls import consuming
from tests.traffic import apology, request, span

EXPORT = "/opentelemetry.proto.collector.logs.v1.LogsService/Export"
LOGS_TOPIC = "otlp_logs"
LOGS_SOURCE = f"kafka-logs:{LOGS_TOPIC}"


async def dropped(app):
    sources = (await read_status(app.context)).sources
    return {each.name: each.dropped_logs for each in sources if each.dropped_logs}


async def test_logs_over_http_and_grpc_give_spans_their_content(app, client):
    await app.attach(apology("trace"))
    as_json = {"content-type": "application/json", "content-encoding": "gzip"}
    body = gzip.compress(otlp_json(logs(ordinary(), reply(2, 2, "Fine."))))

    first = logs_request(reply(1, 1, "Sorry."), ordinary())
    binary = await client.post("/v1/logs", content=first, headers=PROTOBUF)
    await app.send(*(silent_call(n, n) for n in (1, 2, 3)))
    text = await client.post("/v1/logs", content=body, headers=as_json)
    async with (
        grpc_receiver(app.processors.intake, "127.0.0.1:0", 10_000) as port,
        grpc.aio.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        answer = await channel.unary_unary(EXPORT)(logs_request(reply(3, 3, "Sorry."), ordinary()))
    await app.wait(60)

    assert (binary.status_code, binary.content, text.json(), answer) == (200, b"", {}, b"")
    assert await app.scores() == {1: 1, 2: 0, 3: 1}
    metrics = render_metrics(await read_status(app.context)).decode()
    assert 'spanjudge_dropped_logs_total{source="receivers"} 3.0' in metrics


@pytest.mark.parametrize("order", [1, -1], ids=["logs first", "spans first"])
async def test_records_of_a_logger_with_no_resource_join_their_spans(app, order):
    await app.attach(apology("span"))
    body = logs_request(reply(1, 1, "Sorry."), reply(1, 2, "Fine."), project="unknown_service")
    other = app.replica()
    steps = [
        partial(other.intake.receive, partial(decode_protobuf, body, LOGS)),
        partial(app.send, silent_call(1, 1)),
    ]

    for step in steps[::order] * 2:
        await step()
        await app.processors.intake.report_listening()
        await app.wait(6)
    assert await app.scores() == {1: 1}
    await app.send(silent_call(1, 2))
    await app.wait(10)

    assert app.contains.calls == ["Sorry.", "Fine."]
    assert await app.funnel() == {"seen": 2, "succeeded": 2}
    assert "project_aliases" not in str((await read_status(app.context)).hints)


async def test_such_records_do_not_make_old_traffic_new_to_a_judge(judging_app, provider_server):
    app, intake = judging_app, judging_app.processors.intake
    long_ago, body = app.now - 7200, logs_request(reply(1, 1, "Sorry."), project="unknown_service")

    await app.consume(0, long_ago, silent_call(1, 1))
    place = KafkaPlace(TOPIC, 0, 1, long_ago)
    await intake.store([intake.split(decode_protobuf(body, LOGS), place)], KAFKA)
    await app.move_watermark(KAFKA)
    await app.settle()

    assert "over an hour before the judge was attached" in str(await app.funnel("tone"))


async def test_a_refused_record_is_a_dead_letter_without_the_ordinary_logs(sqlite_app):
    body = logs_request(ordinary(), reply(1, 1, "Yes.", trace_id=b"short"))
    async with client_for(sqlite_app) as client:
        response = await client.post("/v1/logs", content=body, headers=PROTOBUF)

    assert (
        ExportLogsServiceResponse.FromString(response.content).partial_success.rejected_log_records
        == 1
    )
    [letter_id] = await letter_ids(sqlite_app.database)
    kept = (await read_letter(sqlite_app.database, letter_id)).body
    assert (b"Yes." in kept, PRIVATE.encode() in kept) == (True, False)


async def test_logs_have_the_keys_and_the_size_limit_of_traces(sqlite_app):
    app, large = sqlite_app, logs_request(reply(1, 1, "x" * 5 * 2**20))
    app.configure(public_url="http://127.0.0.1:4318", limits={"request_bytes": "6MiB"})
    keys = {role: (await create_key(app.database, role, role))[1] for role in ("ingest", "read")}

    async def status(role, body):
        headers = PROTOBUF | {"authorization": f"Bearer {keys.get(role)}"}
        return (await client.post("/v1/logs", content=body, headers=headers)).status_code

    async with client_for(app) as client:
        assert [await status(role, large) for role in (None, "read", "ingest")] == [401, 403, 200]
        assert await status("ingest", large * 2) == 413
        assert await status("ingest", request(span(1, 1))) == 400


class _Reader:
    async def committed_and_first(self, partition):
        return 0, 0


async def consume_logs(app, offset, body):
    writer = RecordWriter(app.context, app.processors.intake, LOGS_SOURCE, _Reader())
    await writer.store([KafkaRecord(KafkaPlace(LOGS_TOPIC, 0, offset, app.now), body)])


def with_topics(app, logs_topic=LOGS_TOPIC, **more):
    kafka = {"brokers": "127.0.0.1:9092", "topic": TOPIC, "logs_topic": logs_topic}
    app.configure(kafka=kafka, **more)


async def test_a_record_that_is_too_large_is_kept_without_ordinary_logs_and_replayed(app):
    with_topics(app, limits={"request_bytes": 100})
    await app.attach(apology("trace"))
    for _ in range(2):
        await consume_logs(app, 0, logs_request(ordinary(), reply(1, 1, "Sorry."), ordinary()))

    [letter_id] = await letter_ids(app.database)
    letter = await read_letter(app.database, letter_id)
    assert (letter.topic, PRIVATE.encode() in letter.body) == (LOGS_TOPIC, False)
    assert await dropped(app) == {LOGS_SOURCE: 2}

    with_topics(app)
    await app.send(silent_call(1, 1))
    assert (await replay_letter(app.context, app.processors.intake, letter_id)).replayed
    await app.wait(60)
    assert await app.scores() == {1: 1}


async def test_a_logs_topic_that_has_left_the_topology_soon_holds_nothing_back(app):
    with_topics(app)
    await app.attach(apology("trace"))
    await app.processors.dropped_topics.step()
    await app.database.write(partial(watermarks.hold_if_new, source=LOGS_SOURCE))
    await app.consume(0, app.now, span(1, 1))
    await app.send(span(2, 2))

    async def minutes_pass(minutes):
        for _ in range(minutes):
            await app.wait(60)
            await app.move_watermark(KAFKA)
            await app.processors.dropped_topics.step()
        await app.settle()

    await minutes_pass(10)
    assert await app.scores() == {2: 0}  # Spans that came over OTLP do not wait for Kafka.
    with_topics(app, logs_topic=None)
    await minutes_pass(4)
    assert await app.scores() == {1: 0, 2: 0}
    assert LOGS_SOURCE not in str(await read_status(app.context))


@pytest.fixture
async def live(sqlite_url):
    async with Harness.open(sqlite_url, real_time=True) as harness:
        await harness.attach(apology("trace", idle="100ms"))
        yield harness


async def test_a_lagging_logs_topic_holds_verdicts_back_and_an_idle_one_does_not(
    live, kafka, create_topic, monkeypatch
):
    topic, logs_topic, released = create_topic(), create_topic(2), asyncio.Event()
    settings = settings_for(kafka, topic, logs_topic=logs_topic)

    class SlowWithLogs(faust_consumer.FaustWorker):
        def __init__(self, connection, store_records):
            async def store(records):
                if connection.settings.topic == logs_topic:
                    await released.wait()
                await store_records(records)

            super().__init__(connection, store)

    monkeypatch.setattr(kafka_supervisor, "FaustWorker", SlowWithLogs)
    await produce(kafka, logs_topic, logs_request(ordinary(), reply(1, 1, "Sorry.")), partition=0)
    await produce(kafka, topic, request(silent_call(1, 1)))

    async with consuming(live, settings):
        await until_equal(partial(committed_offset, kafka, settings), 1)
        await asyncio.sleep(1.5)
        assert await live.funnel() == {"seen": 1, "pending": 1}
        lags = {each.name: each.lag for each in (await read_status(live.context)).sources}
        assert (lags[f"kafka:{topic}"], lags[f"kafka-logs:{logs_topic}"]) == (0, 1)

        released.set()
        await until_equal(live.scores, {1: 1})
        await produce(kafka, topic, request(span(2, 2)))
        await until_equal(live.scores, {1: 1, 2: 0})
        of_logs = KafkaSettings(**settings).for_logs.model_dump()
        await until_equal(partial(committed_offset, kafka, of_logs), 1)
    assert await dropped(live) == {f"kafka-logs:{logs_topic}": 1}


async def test_a_missing_logs_topic_holds_nothing_back_and_is_read_once_it_exists(
    live, kafka, create_topic, caplog
):
    settings = settings_for(kafka, topic := create_topic(), logs_topic=f"{topic}-logs")
    await produce(kafka, topic, request(span(1, 1), silent_call(2, 2)))

    async def has_hint():
        return "Kafka has no topic" in str((await read_status(live.context)).hints)

    async with consuming(live, settings) as readiness:
        await until_equal(live.scores, {1: 0})
        await until_equal(readiness, 200)
        await eventually(has_hint)
        assert caplog.text.count("has no topic") == 1

        kafka.create_topic(settings["logs_topic"], 1)
        await produce(kafka, settings["logs_topic"], logs_request(reply(2, 2, "Sorry.")))
        await until_equal(live.scores, {1: 0, 2: 1})
        assert not await has_hint()


def test_doctor_checks_the_logs_topic_too(kafka, create_topic, tmp_path):
    def report(logs_topic):
        settings = settings_for(kafka, create_topic(), logs_topic=logs_topic)
        return invoke("doctor", "--topology", write_yaml(tmp_path, {"kafka": settings})).stdout

    assert "FAIL logs topic: " in report("absent")
    assert "logs topic: its max.message.bytes" in report(create_topic())
