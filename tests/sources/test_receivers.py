import asyncio
import gzip
import zlib

import grpc
import pytest
import zstandard
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from devtools.ports import free_port
from spanjudge.sources.grpc import grpc_receiver
from tests.clients import client_for
from tests.harness import Harness, eventually
from tests.traffic import PROJECT, apology, as_json, request, span

PROTOBUF, JSON = "application/x-protobuf", "application/json"
CODECS = {
    "identity": bytes,
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "zstd": zstandard.compress,
}
EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
LIMIT = 10_000


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


@pytest.fixture
def without_database():
    return Harness(f"postgresql://127.0.0.1:{free_port()}/absent")


async def post(client, body, content_type=PROTOBUF, encoding="identity"):
    headers = {"content-type": content_type, "content-encoding": encoding}
    return await client.post("/v1/traces", content=body, headers=headers)


async def in_chunks(body):
    for start in range(0, len(body), 50):
        yield body[start : start + 50]


async def export(harness, body):
    async with (
        grpc_receiver(harness.processors.intake, "127.0.0.1:0", LIMIT) as port,
        grpc.aio.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        return ExportTraceServiceResponse.FromString(await channel.unary_unary(EXPORT)(body))


@pytest.mark.parametrize("encoding", CODECS)
async def test_http_takes_protobuf_and_json_whole_or_in_chunks(app, client, encoding):
    await app.attach(apology("span"))
    pack, first, second = CODECS[encoding], request(span(1, 1)), request(span(2, 2, output="Sorry"))

    binary = await post(client, in_chunks(pack(first)), PROTOBUF, encoding)
    text = await post(client, pack(as_json(second)), f"{JSON}; charset=utf-8", encoding)
    await post(client, pack(as_json(first)), JSON, encoding)
    await app.settle()

    assert (binary.status_code, binary.headers["content-type"], binary.content) == (
        200,
        PROTOBUF,
        b"",
    )
    assert (text.status_code, text.headers["content-type"], text.json()) == (200, JSON, {})
    assert await app.scores() == {1: 0, 2: 1}
    assert len(app.contains.calls) == 2


@pytest.mark.parametrize("encoding", CODECS)
async def test_the_size_limit_holds_after_decompression(app, encoding):
    app.configure(limits={"request_bytes": LIMIT})
    body = CODECS[encoding](request(span(1, 1, output="x" * LIMIT)))
    async with client_for(app) as client:
        response = await post(client, in_chunks(body), encoding=encoding)

    assert response.status_code == 413
    assert "10,000 bytes" in Status.FromString(response.content).message


@pytest.mark.parametrize("encoding", ["gzip", "deflate", "zstd"])
async def test_a_body_that_is_cut_off_or_not_compressed_is_never_taken_for_empty(client, encoding):
    plain = request(span(1, 1))
    for body in (CODECS[encoding](plain)[:-20], plain):
        response = await post(client, body, encoding=encoding)
        assert response.status_code == 400
        assert encoding in Status.FromString(response.content).message


async def test_bad_requests_are_answered_in_their_own_content_type(client):
    junk, text = await post(client, b"\xff\0junk"), await post(client, b'{"resourceSpans": [', JSON)

    assert junk.status_code == text.status_code == 400
    assert "not an OTLP protobuf" in Status.FromString(junk.content).message
    assert "not valid JSON" in text.json()["message"]
    assert (await post(client, b"", "text/plain")).status_code == 415
    assert (await post(client, b"", encoding="br")).status_code == 415
    assert (await post(client, b"")).status_code == 200


async def test_one_bad_span_is_a_partial_success(app, client):
    await app.attach(apology("span"))
    bad = span(9, 9, trace_id=b"short")

    over_http = (await post(client, request(span(1, 1), bad))).content
    over_grpc = await export(app, request(bad, span(2, 2)))
    await app.settle()

    assert ExportTraceServiceResponse.FromString(over_http) == over_grpc
    assert over_grpc.partial_success.rejected_spans == 1
    assert await app.scores() == {1: 0, 2: 0}


async def test_with_no_database_senders_are_told_to_retry(without_database):
    async with client_for(without_database) as client:
        response = await post(client, request(span(1, 1)))
    with pytest.raises(grpc.aio.AioRpcError) as refusal:
        await export(without_database, request(span(1, 1)))

    assert (response.status_code, response.headers["retry-after"]) == (503, "2")
    assert refusal.value.code() is grpc.StatusCode.UNAVAILABLE


@pytest.mark.parametrize(
    ("body", "code"),
    [(b"\xff\0junk", "INVALID_ARGUMENT"), (b"x" * 2 * LIMIT, "RESOURCE_EXHAUSTED")],
    ids=["junk", "large"],
)
async def test_grpc_refuses_what_a_retry_cannot_mend(app, body, code):
    with pytest.raises(grpc.aio.AioRpcError) as refusal:
        await export(app, body)
    assert refusal.value.code().name == code


async def test_the_sdks_grpc_exporter_is_heard(app):
    def send(port):
        provider = TracerProvider(resource=Resource({"service.name": PROJECT}))
        exporter = OTLPSpanExporter(f"http://127.0.0.1:{port}", compression=grpc.Compression.Gzip)
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        sent = provider.get_tracer("test").start_span("turn", attributes={"output.value": "Sorry"})
        sent.end()
        provider.shutdown()
        return sent.get_span_context().span_id

    await app.attach(apology("span"))
    async with grpc_receiver(app.processors.intake, "127.0.0.1:0", LIMIT) as port:
        number = await asyncio.to_thread(send, port)
    await app.settle()

    assert await app.scores() == {number: 1}


async def test_grpc_does_not_share_a_port(app):
    async with grpc_receiver(app.processors.intake, "127.0.0.1:0", LIMIT) as port:
        with pytest.raises(OSError, match="in use"):
            async with grpc_receiver(app.processors.intake, f"127.0.0.1:{port}", LIMIT):
                pass


async def test_requests_beyond_the_bytes_in_hand_are_told_to_come_back(sqlite_app):
    async def stall(_tx):
        stalled.set()
        await freed.wait()

    app, stalled, freed = sqlite_app, asyncio.Event(), asyncio.Event()
    app.configure(limits={"intake_bytes": 200_000})
    large = gzip.compress(request(span(1, 1, output="x" * 300_000)))
    small = request(span(2, 2))
    async with client_for(app) as client:
        writing = asyncio.create_task(app.database.write(stall))
        await stalled.wait()
        alone = asyncio.create_task(post(client, large, encoding="gzip"))
        await eventually(lambda: app.processors.intake._requests._waiting)

        refused = await post(client, small)
        with pytest.raises(grpc.aio.AioRpcError) as over_grpc:
            await export(app, small)
        freed.set()
        await writing

        assert (refused.status_code, refused.headers["retry-after"]) == (503, "2")
        assert over_grpc.value.code() is grpc.StatusCode.UNAVAILABLE
        assert "intake_bytes" in over_grpc.value.details()
        assert [(await alone).status_code, (await post(client, small)).status_code] == [200, 200]
