"""A real instrumentor's logs, through the real Collector and Kafka."""

import asyncio
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.fake_provider import completion
from tests.harness import until_equal
from tests.otlp.logs import logs_request, ordinary, record
from tests.processes import PROTOBUF
from tests.producing import settings_for
from tests.traffic import PROJECT

COLLECTOR = Path(__file__).parents[2] / "topologies" / "collector.yaml"
APP = Path(__file__).with_name("logging_app.py")
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
SWITCHES = {
    "an event for each message": {CAPTURE: "true"},
    "one event for a call": {
        CAPTURE: "event_only",
        "OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental",
    },
}


def equals(field, text):
    mapping = {"path_mapping": {"actual": field}, "literal_mapping": {"expected": text}}
    entry = {"project": PROJECT, "name": field, "evaluator": "exact_match", "target": "trace"}
    return entry | {"input_mapping": mapping, "idle": "1s"}


@pytest.fixture
def pipeline(serve, kafka, create_topic, start_collector):
    topic, logs_topic = create_topic(2), create_topic(2)
    attachments = equals("input", "Where is it?"), equals("output", "It has left.")
    server = serve(*attachments, kafka=settings_for(kafka, topic, logs_topic=logs_topic))
    topics = {"KAFKA_TOPIC": topic, "KAFKA_LOGS_TOPIC": logs_topic}
    return server, start_collector(COLLECTOR, {"KAFKA_BROKERS": kafka.brokers, **topics})


def dropped_logs(server):
    lines = server.get("/metrics").text.splitlines()
    return sum(float(x.split()[1]) for x in lines if x.startswith("spanjudge_dropped_logs_total"))


async def test_traces_are_judged_on_the_text_in_their_logs(pipeline, provider_server):
    server, collector = pipeline
    expected = set()
    for switches in SWITCHES.values():
        provider_server.script(completion("It is lost."), completion("It has left."))
        env = switches | {
            "OTEL_SERVICE_NAME": PROJECT,
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{collector.grpc_endpoint}",
            "OPENAI_BASE_URL": provider_server.url,
            "OPENAI_API_KEY": "none",
        }
        command = [sys.executable, "-P", APP, "Where is it?", "And now?"]
        printed = await asyncio.to_thread(subprocess.check_output, command, env=env, text=True)
        first, second = printed.split()
        expected |= {(first, "input", 1), (first, "output", 0)}
        expected |= {(second, "input", 0), (second, "output", 1)}

    def verdicts():
        return {(each["trace_id"], each["name"], each["score"]) for each in server.annotations()}

    await until_equal(verdicts, expected)
    assert dropped_logs(server) == 0  # The Collector has filtered out the app's own lines.
    assert server.get("/v1/dead_letters").json()["data"] == []

    # These have no span, so spanjudge's count shows which of them the Collector lets through.
    named = [
        record(0, 0, "", attributes={x: "gen_ai.choice"}) for x in ("event.name", "event_name")
    ]
    named.append(record(0, 0, "claude_code.assistant_response"))
    body = logs_request(ordinary(), *named, record(0, 0, "", attributes={"event.name": 7}))
    async with httpx.AsyncClient(trust_env=False) as client:
        await client.post(f"{collector.http_endpoint}/v1/logs", content=body, headers=PROTOBUF)
    await until_equal(lambda: dropped_logs(server), 3)
