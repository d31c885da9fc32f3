import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spanjudge.otlp.decode import (
    UndecodableError,
    decode_json,
    decode_json_or_protobuf,
    decode_protobuf,
)
from spanjudge.otlp.logs import CONTENT_BODIES, CONTENT_EVENT
from spanjudge.otlp.signals import LOGS
from spanjudge.otlp.spans import LOG_BODY, plain_attributes
from spanjudge.otlp.split import project_of, spans_of
from tests.otlp.logs import logs, logs_request, ordinary, record, reply
from tests.otlp.test_decode import RECORDED, otlp_json, seeded

ENCODINGS = {"protobuf": lambda request: request.SerializeToString(), "json": otlp_json}


@pytest.fixture(params=ENCODINGS)
def decode(request):
    return lambda *records: decode_json_or_protobuf(ENCODINGS[request.param](logs(*records)))


def bodies(decoded):
    events = (each.proto.events[0] for each in spans_of(decoded.request))
    return [plain_attributes(each.attributes).get(LOG_BODY) for each in events]


@pytest.mark.parametrize(
    "name",
    [
        "gen_ai.user.message",
        "gen_ai.developer.message",
        "gen_ai.choice",
        "gen_ai.content.completion",
        "gen_ai.client.inference.operation.details",
    ],
)
def test_an_event_with_content_is_kept_in_its_resources_project(decode, name):
    named_in_attribute = record(1, 2, "two", attributes={"event.name": name})
    decoded = decode(ordinary(), record(1, 1, "one", name), named_in_attribute)

    assert (bodies(decoded), decoded.dropped_logs, decoded.rejections) == (["one", "two"], 1, [])
    assert {(x.is_log_record, project_of(x.origin)) for x in spans_of(decoded.request)} == {
        (True, "shop")
    }


@pytest.mark.parametrize(
    "other",
    [
        ordinary(),
        record(1, 1, "It mentions gen_ai.choice."),
        record(1, 1, None, "gen_ai.evaluation.result"),
        reply(0, 1, "no trace"),
        reply(1, 0, "no span"),
        reply(1, 1, "no ids", trace_id=b"", span_id=b""),
    ],
)
def test_any_other_record_is_dropped_and_counted(decode, other):
    decoded = decode(other, other)
    assert (decoded.request.ByteSize(), decoded.rejections, decoded.dropped_logs) == (0, [], 2)


def test_claude_codes_replies_are_told_by_their_body(decode):
    names = ("assistant_response", "plugin_loaded")
    decoded = decode(*(record(1, 1, f"claude_code.{x}", "", {"event.name": x}) for x in names))
    assert (bodies(decoded), decoded.dropped_logs) == (["claude_code.assistant_response"], 1)


def test_invalid_utf8_is_replaced():
    body = logs_request(ordinary(), record(1, 1, "caf??", "gen_ai.choice"))
    assert bodies(decode_json_or_protobuf(body.replace(b"??", b"\xe8\xbf"))) == ["caf\ufffd"]


def test_an_invalid_record_is_rejected_only_if_it_has_content():
    document = json.loads(otlp_json(logs(ordinary(), reply(1, 1, "bad"), reply(1, 2, "good"))))
    for each in document["resourceLogs"][0]["scopeLogs"][0]["logRecords"][:2]:
        each["timeUnixNano"] = "noon"
    decoded = decode_json(json.dumps(document).encode(), LOGS)

    [rejection] = decoded.rejections
    assert rejection.reason.startswith("the log record is not valid OTLP JSON")
    assert (b"bad" in rejection.body, len(bodies(decoded)), decoded.dropped_logs) == (True, 1, 1)


def test_whatever_depth_is_accepted_can_be_read_back():
    request = logs(*(record(1, 1, None, "gen_ai.choice") for _ in range(15)))
    for levels, each in enumerate(request.resource_logs[0].scope_logs[0].log_records, 40):
        slot = each.body
        for _ in range(levels):
            slot = slot.array_value.values.add()
    decoded = decode_protobuf(request.SerializeToString(), LOGS)

    stored = ExportTraceServiceRequest.FromString(decoded.request.SerializeToString())
    assert 0 < len(spans_of(stored)) == 15 - len(decoded.rejections) < 15


def test_traces_are_not_taken_for_logs():
    traces = decode_protobuf(RECORDED)
    for decode, body in ((decode_protobuf, RECORDED), (decode_json, otlp_json(traces.request))):
        with pytest.raises(UndecodableError, match="traces, not logs; send them to /v1/traces"):
            decode(body, LOGS)
        assert decode_json_or_protobuf(body, LOGS) == traces


@seeded
@given(st.sampled_from(list(ENCODINGS)), st.floats(0, 1), st.binary(min_size=1, max_size=3))
def test_damaged_logs_are_refused_or_can_be_stored(encoding, place, damage):
    body = ENCODINGS[encoding](logs(ordinary(), reply(1, 1, "Yes."), reply(1, 2, "No.")))
    position = int(place * len(body))
    with suppress(UndecodableError):
        damaged = body[:position] + damage + body[position + len(damage) :]
        request = decode_json_or_protobuf(damaged, LOGS).request
        assert ExportTraceServiceRequest.FromString(request.SerializeToString()) == request


def test_the_collector_filters_by_the_same_names():
    config = Path(__file__).parents[2] / "topologies" / "collector.yaml"
    for each in (CONTENT_EVENT, *CONTENT_BODIES):
        assert f'"{each}"' in config.read_text(encoding="utf-8")
