"""The copy of judges' traces that the topology's `judge_traces` sends elsewhere."""

import asyncio
import ssl

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from devtools import tools
from devtools.certificates import create_certificates
from spanjudge.engine.runner import judge_traces
from spanjudge.otlp.split import spans_of
from tests.harness import eventually
from tests.judging import add_judge
from tests.services import skip_if_missing
from tests.traffic import span


class Collector:
    """Answers with each of `statuses` in turn and then with 200, for as long as it is `open`."""

    def __init__(self):
        self.statuses, self.headers, self.spans = [], [], []
        self.open = asyncio.Event()
        self.open.set()

    async def receive(self, request):
        body = await request.read()
        self.headers.append(request.headers)
        await self.open.wait()
        if self.statuses:
            return web.Response(status=self.statuses.pop(0))
        self.spans += spans_of(ExportTraceServiceRequest.FromString(body))
        return web.Response()


@pytest.fixture
async def collector(sqlite_app, provider_server, monkeypatch):
    monkeypatch.setattr(judge_traces, "_GATHER_SECONDS", 0)
    monkeypatch.setattr(judge_traces, "_RETRY_WAITS", (0, 0, 0))
    collector, routes = Collector(), web.Application()
    routes.router.add_post("/v1/traces", collector.receive)
    async with TestServer(routes, host="127.0.0.1") as server:
        url = str(server.make_url("/v1/traces?token=secret"))
        export = {"url": url, "api_key": "key", "headers": {"x-team": "evals"}}
        await add_judge(sqlite_app, provider_server, judge_traces=export)
        yield collector
        collector.open.set()


async def judge_span(app, number):
    await app.send(span(number, number))
    await app.settle()


async def test_spans_arrive_with_the_headers_after_a_brief_outage(sqlite_app, collector):
    collector.statuses = [503, 429]
    await judge_span(sqlite_app, 1)
    await eventually(lambda: collector.spans)

    assert (len(collector.headers), len(collector.spans)) == (3, 2)
    sent = [collector.headers[-1][name] for name in ("authorization", "x-team", "content-type")]
    assert sent == ["Bearer key", "evals", "application/x-protobuf"]


async def test_a_refused_batch_is_logged_and_the_next_is_sent(sqlite_app, collector, caplog):
    collector.statuses = [400]
    await judge_span(sqlite_app, 1)
    await eventually(
        lambda: "2 spans were not sent to judge_traces: it answered 400" in caplog.text
    )
    await judge_span(sqlite_app, 2)
    await sqlite_app.processors.aclose()

    assert (len(collector.headers), len(collector.spans)) == (2, 2)
    assert "secret" not in caplog.text


async def test_a_silent_collector_holds_up_no_run_and_only_the_newest_spans_wait_for_it(
    sqlite_app, provider_server, collector, monkeypatch
):
    monkeypatch.setattr(judge_traces, "_MAX_QUEUED_SPANS", 4)
    monkeypatch.setattr(judge_traces, "_POST_SECONDS", 60)
    await add_judge(sqlite_app, provider_server, judge_traces=sqlite_app.topology.judge_traces)
    collector.open.clear()
    for number in range(1, 6):
        await judge_span(sqlite_app, number)
        await eventually(lambda: collector.headers)
    assert await sqlite_app.funnel("tone") == {"seen": 5, "succeeded": 5}

    collector.open.set()
    await sqlite_app.processors.aclose()

    ids = [run["judge_trace_id"] for run in await sqlite_app.runs("tone")]
    assert [each.proto.trace_id.hex() for each in collector.spans[::2]] == [ids[0], *ids[3:]]


async def test_a_post_that_is_never_answered_is_given_up(
    sqlite_app, collector, monkeypatch, caplog
):
    monkeypatch.setattr(judge_traces, "_POST_SECONDS", 0.2)
    collector.open.clear()
    await judge_span(sqlite_app, 1)
    await sqlite_app.processors.aclose()

    assert "2 spans were not sent to judge_traces: TimeoutError" in caplog.text


async def test_opentelemetrys_variables_give_the_certificates(
    sqlite_app, provider_server, monkeypatch, tmp_path
):
    with skip_if_missing():
        create_certificates(tools.find_openssl(), tmp_path)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", str(tmp_path / "client.pem"))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CLIENT_KEY", str(tmp_path / "client.key"))
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "ca.pem")
    tls.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    tls.verify_mode = ssl.CERT_REQUIRED
    collector, routes = Collector(), web.Application()
    routes.router.add_post("/v1/traces", collector.receive)
    server = TestServer(routes, host="127.0.0.1")
    await server.start_server(ssl=tls)

    async with server:
        export = {"url": str(server.make_url("/v1/traces"))}
        await add_judge(sqlite_app, provider_server, judge_traces=export)
        await judge_span(sqlite_app, 1)
        await sqlite_app.processors.aclose()

    assert len(collector.spans) == 2
