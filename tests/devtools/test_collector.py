"""topologies/collector.yaml, on the real Collector and real Kafka."""

import asyncio
import base64
import json
import os
import re
import signal
import socket
from pathlib import Path

import grpc
import httpx
import pytest
from aiokafka import AIOKafkaConsumer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub

from devtools.errors import DevtoolsError
from devtools.ports import LOOPBACK

CONFIG = Path(__file__).parents[2] / "topologies" / "collector.yaml"
KAFKAS_DEFAULT_LIMIT = {"max.message.bytes": "1048588"}
README = Path(__file__).parents[2] / "README.md"


def request_with(sizes: dict[str, int]) -> ExportTraceServiceRequest:
    """A span of each name and size, filled with text that barely compresses."""
    request = ExportTraceServiceRequest()
    spans = request.resource_spans.add().scope_spans.add().spans
    for name, size in sizes.items():
        span = spans.add(name=name, trace_id=os.urandom(16), span_id=os.urandom(8))
        text = base64.b64encode(os.urandom(size))[:size].decode()
        span.attributes.add(key="input.value").value.string_value = text
    return request


def send_http(collector, sizes):
    httpx.post(
        collector.traces_url,
        content=request_with(sizes).SerializeToString(),
        headers={"content-type": "application/x-protobuf"},
        timeout=60,
        trust_env=False,
    ).raise_for_status()


def send_grpc(collector, sizes):
    with grpc.insecure_channel(collector.grpc_endpoint, [("grpc.enable_http_proxy", 0)]) as channel:
        TraceServiceStub(channel).Export(request_with(sizes), timeout=60)


def sizes_in_protobuf(message: bytes) -> dict[str, int]:
    return {
        span.name: len(span.attributes[0].value.string_value)
        for resource in ExportTraceServiceRequest.FromString(message).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    }


def sizes_in_json(message: bytes) -> dict[str, int]:
    return {
        span["name"]: len(span["attributes"][0]["value"]["stringValue"])
        for resource in json.loads(message)["resourceSpans"]
        for scope in resource["scopeSpans"]
        for span in scope["spans"]
    }


async def receive(kafka, topic, count, sizes_in=sizes_in_protobuf) -> dict[str, int]:
    sizes = {}
    consumer = AIOKafkaConsumer(
        topic, bootstrap_servers=kafka.brokers, auto_offset_reset="earliest"
    )
    async with consumer, asyncio.timeout(60):
        while len(sizes) < count:
            sizes |= sizes_in((await consumer.getone()).value)
    return sizes


@pytest.fixture
def collector_for(kafka, start_collector):
    return lambda topic, **env: start_collector(
        CONFIG, {"KAFKA_BROKERS": kafka.brokers, "KAFKA_TOPIC": topic, **env}
    )


@pytest.mark.parametrize(
    ("send", "encoding", "sizes_in"),
    [(send_http, "otlp_proto", sizes_in_protobuf), (send_grpc, "otlp_json", sizes_in_json)],
)
async def test_a_large_request_is_split_to_fit_kafkas_default_limit(
    kafka, create_topic, collector_for, send, encoding, sizes_in
):
    topic = create_topic(config=KAFKAS_DEFAULT_LIMIT)
    sizes = {f"span {number}": 5_000 for number in range(5_000)}

    send(collector_for(topic, KAFKA_ENCODING=encoding), sizes)

    assert await receive(kafka, topic, len(sizes), sizes_in) == sizes


async def test_a_span_above_the_batch_limit_costs_no_other_span(kafka, create_topic, collector_for):
    topic = create_topic(config=KAFKAS_DEFAULT_LIMIT)
    collector = collector_for(topic)

    send_http(collector, {"before": 100, "huge": 8_000_000, "after": 100})

    assert await receive(kafka, topic, 2) == {"before": 100, "after": 100}
    collector.stop()
    assert "single span exceeds the max size limit" in collector.log


@pytest.mark.parametrize("send", [send_http, send_grpc])
async def test_the_documented_set_up_carries_14_mb_spans(kafka, create_topic, collector_for, send):
    commands = re.search(r"(?s)kafka-topics\.sh(.*?)```", README.read_text(encoding="utf-8"))[1]
    topic = create_topic(
        config=KAFKAS_DEFAULT_LIMIT | dict(re.findall(r"--config ([\w.]+)=(\w+)", commands))
    )
    sizes = {"small": 100} | {f"huge {number}": 14_000_000 for number in range(2)}

    send(collector_for(topic, **dict(re.findall(r"(KAFKA_MAX_\w+)=(\w+)", commands))), sizes)

    assert await receive(kafka, topic, len(sizes)) == sizes


@pytest.mark.parametrize(
    "how", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)]
)
async def test_accepted_spans_outlast_a_restart_of_the_collector(
    kafka, create_topic, collector_for, tmp_path, how
):
    topic, queue = create_topic(config=KAFKAS_DEFAULT_LIMIT), str(tmp_path / "queue")
    requests = [{f"span {n} of {r}": 50_000 for n in range(r * 10 + 1)} for r in range(4)]
    with socket.socket() as no_broker:
        no_broker.bind((LOOPBACK, 0))
        nowhere = f"{LOOPBACK}:{no_broker.getsockname()[1]}"
        cut_off = collector_for(topic, COLLECTOR_QUEUE_DIR=queue, KAFKA_BROKERS=nowhere)
        for sizes in requests:
            send_http(cut_off, sizes)
        cut_off.stop_signal = how
        cut_off.stop()

    collector_for(topic, COLLECTOR_QUEUE_DIR=queue)

    sent = {name: size for sizes in requests for name, size in sizes.items()}
    assert await receive(kafka, topic, len(sent)) == sent


@pytest.mark.slow
async def test_spans_accepted_while_kafka_is_down_arrive_later(kafka, create_topic, collector_for):
    topic = create_topic(config=KAFKAS_DEFAULT_LIMIT)
    collector = collector_for(topic)
    sizes = {f"span {number}": 50_000 for number in range(100)}

    kafka.stop()
    send_http(collector, sizes)
    kafka.start()

    assert await receive(kafka, topic, len(sizes)) == sizes


def test_a_bad_setting_fails_the_start_with_the_collectors_reason(start_collector):
    with pytest.raises(DevtoolsError, match="compression"):
        start_collector(CONFIG, {"KAFKA_COMPRESSION": "zip"})
