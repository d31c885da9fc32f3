"""Records one of `apps.py` into its folder. Run it in an environment that has the app's packages:

python tests/corpus/recorder strands
"""

import asyncio
import inspect
import json
import os
import re
import sys
import threading
import time
from http.server import ThreadingHTTPServer
from importlib.metadata import version
from pathlib import Path

import scripted
from apps import APPS
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

ABOUT_THE_MACHINE = (
    "code.",
    "exception.stacktrace",
    "host.",
    "process.",
    "os.",
    "mlflow.source.",
    "mlflow.user",
)
WITH_CONTENT_IN_LOGS = {"claude-code"}
SECONDS_FOR_EXPORTERS = 7


def refuse_other_hosts(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        raise OSError("a recording stays on loopback")


def point_libraries_at(url):
    for name in (
        "ANTHROPIC_BASE_URL",
        "OTEL_EXPORTER_OTLP_ENDPOINT",
        "LANGSMITH_ENDPOINT",
        "BRAINTRUST_API_URL",
        "BRAINTRUST_APP_URL",
        "MLFLOW_TRACKING_URI",
    ):
        os.environ[name] = url
    for provider in ("OPENAI", "ANTHROPIC", "LANGSMITH", "BRAINTRUST"):
        os.environ[f"{provider}_API_KEY"] = "none"
    os.environ.update(
        OPENAI_BASE_URL=f"{url}/v1",
        OTEL_EXPORTER_OTLP_PROTOCOL="http/protobuf",
        OTEL_SERVICE_NAME="fernwick-support",
        DO_NOT_TRACK="1",
        HAYSTACK_TELEMETRY_ENABLED="False",
        LITELLM_LOCAL_MODEL_COST_MAP="True",
        MLFLOW_DISABLE_TELEMETRY="true",
        MASTRA_TELEMETRY_DISABLED="1",
        CREWAI_DISABLE_TELEMETRY="true",
        CREWAI_DISABLE_VERSION_CHECK="true",
        CREWAI_TRACING_ENABLED="false",
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
    )


async def converse(ask, turns):
    """Gives the time at which each turn began."""
    starts = []
    for question, answer in scripted.TURNS[:turns]:
        truth = {"user_input": question, "final_output": answer, "tool_calls": [], "documents": []}
        scripted.truths.append(truth | {"llm_calls": 0, "prompt_tokens": 0, "completion_tokens": 0})
        starts.append(time.time_ns())
        try:
            if inspect.isawaitable(running := await asyncio.to_thread(ask, question)):
                await running
        except Exception:
            if answer:
                raise
    return starts


def scrub(attributes):
    for attribute in list(attributes):
        if attribute.key.startswith(ABOUT_THE_MACHINE):
            attributes.remove(attribute)
        elif text := attribute.value.string_value:
            attribute.value.string_value = re.sub(r"(?s)Traceback \(most.*", "", text)


def scrubbed_spans(request):
    for group in request.resource_spans:
        scrub(group.resource.attributes)
        for span in (span for scope in group.scope_spans for span in scope.spans):
            for holder in (span, *span.events):
                scrub(holder.attributes)
            yield span


def name_and_version(package):
    """Packages of npm and Maven are looked for in the working directory."""
    registry, _, name = package.rpartition(":")
    if registry == "npm":
        return name, json.loads(Path("node_modules", name, "package.json").read_bytes())["version"]
    if registry == "jar":
        return name, next(Path("lib").glob(f"{name}-[0-9]*")).stem.removeprefix(f"{name}-")
    return name, version(name)


def record(name):
    build, packages, session, turns = APPS[name]
    sys.addaudithook(refuse_other_hosts)
    server = ThreadingHTTPServer(("127.0.0.1", 0), scripted.Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    point_libraries_at(f"http://127.0.0.1:{server.server_port}")
    starts = asyncio.run(converse(build(), turns))
    time.sleep(SECONDS_FOR_EXPORTERS)

    request = ExportTraceServiceRequest.FromString(b"".join(scripted.exports))
    spans = sorted(scrubbed_spans(request), key=lambda span: span.start_time_unix_nano)
    for truth, start in zip(scripted.truths, starts, strict=True):
        trace_id = next(span.trace_id for span in spans if span.start_time_unix_nano >= start)
        truth["trace_id"] = trace_id.hex()
        truth["span_count"] = sum(span.trace_id == trace_id for span in spans)
    versions = dict(map(name_and_version, packages))
    expected = {"versions": versions, "session_id": session, "traces": scripted.truths}

    folder = Path(__file__).parents[1] / name
    folder.mkdir(exist_ok=True)
    (folder / "001.pb").write_bytes(request.SerializeToString())
    if name in WITH_CONTENT_IN_LOGS:
        logs = ExportLogsServiceRequest.FromString(b"".join(scripted.log_exports))
        for group in logs.resource_logs:
            scrub(group.resource.attributes)
        (folder / "logs-001.pb").write_bytes(logs.SerializeToString())
    text = json.dumps(expected, indent=2, ensure_ascii=False)
    (folder / "expected.json").write_text(f"{text}\n", encoding="utf-8")


record(sys.argv[1])
