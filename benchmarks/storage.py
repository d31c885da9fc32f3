"""How many bytes does a real-size agent span take, when every trace is judged?"""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks import conversations, truth
from benchmarks.deployment import PROTOBUF
from benchmarks.figures import BenchmarkError, Figure, plain, under
from benchmarks.firehose import PROJECT
from benchmarks.rig import Rig

_CONVERSATIONS = 1000
_PROJECT_KEY = "openinference.project.name"
_ATTACHMENT = truth.attachments(1)[1] | {
    "input_mapping": {
        "path_mapping": {"text": "input"},
        "literal_mapping": {"words": [conversations.KEYWORD]},
    }
}


def agent_conversations(rig: Rig) -> Iterator[Figure]:
    bodies = conversation_requests(rig)
    right, spans = list(_verdicts(bodies)), sum(1 for _ in truth.spans_in(bodies))
    yield plain(f"Sent: {spans:,} spans in {len(right):,} traces", _mean(bodies, spans), "B/span")
    for name, place in {"SQLite": rig.on_sqlite, "PostgreSQL": rig.on_postgres}.items():
        with place() as topology, rig.serve(topology, attachments=[_ATTACHMENT]) as server:
            empty = rig.stored_bytes(topology)
            # One at a time: requests that arrive together are compressed together.
            for body in bodies:
                server.client.post("/v1/traces", content=body, headers=PROTOBUF).raise_for_status()
            server.wait_until_done(spans)
            stored = rig.stored_bytes(topology) - empty
            server.check(sorted(right), spans)
        yield under(f"As stored, {name}", stored / spans, 1000, "B/span")


@cache
def conversation_requests(rig: Rig) -> list[bytes]:
    if not rig.otlp:
        return list(conversations.requests(rig.scaled(_CONVERSATIONS, least=5)))
    if not (files := sorted(rig.otlp.glob("*.pb"))):
        raise BenchmarkError(f"{rig.otlp} has no .pb files.")
    return [_in_our_project(each) for each in files]


def _in_our_project(file: Path) -> bytes:
    try:
        request = ExportTraceServiceRequest.FromString(file.read_bytes())
    except DecodeError:
        raise BenchmarkError(f"{file} is not an OTLP export request in protobuf.") from None
    for each in request.resource_spans:
        attributes = each.resource.attributes
        given = next((x for x in attributes if x.key == _PROJECT_KEY), None)
        (given or attributes.add(key=_PROJECT_KEY)).value.string_value = PROJECT
    return request.SerializeToString()


def _mean(bodies: list[bytes], spans: int) -> float:
    return sum(map(len, bodies)) / spans


def _verdicts(bodies: list[bytes]) -> Iterator[truth.Verdict]:
    for root in (each for each in truth.spans_in(bodies) if not each.parent_span_id):
        asked = "".join(x.value.string_value for x in root.attributes if x.key == "input.value")
        found = conversations.KEYWORD in asked.casefold()
        yield truth.Verdict("trace", root.trace_id.hex(), "", "", float(found))
