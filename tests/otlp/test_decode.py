import base64
import json
import math
from contextlib import suppress

import pytest
from google.protobuf.json_format import MessageToDict
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanjudge.otlp.decode import (
    UndecodableError,
    decode_json,
    decode_json_or_protobuf,
    decode_protobuf,
)
from spanjudge.otlp.spans import plain_attributes
from tests.extraction.traces import CORPUS, put

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)

GOOD = {"traceId": "ab" * 16, "spanId": "cd" * 8, "name": "good", "startTimeUnixNano": "1"}
RECORDED = (CORPUS / "openinference-openai" / "002.pb").read_bytes()


def json_request(*spans, resource=None):
    group = {"resource": resource, "scopeSpans": [{"spans": list(spans)}]}
    return json.dumps({"resourceSpans": [group]}).encode()


def protobuf_request(*spans, **group):
    return ExportTraceServiceRequest(resource_spans=[{"scope_spans": [{"spans": spans}], **group}])


def proto_span(name):
    return Span(trace_id=b"t" * 16, span_id=b"s" * 8, name=name, start_time_unix_nano=1)


def spans_of(decoded):
    groups = decoded.request.resource_spans
    return [span for group in groups for scope in group.scope_spans for span in scope.spans]


def holding(value):
    return GOOD | {"attributes": [{"key": "k", "value": value}]}


def otlp_json(request, **options):
    def hex_ids(fields):
        ids = {
            key for key in fields if key.lower().replace("_", "").endswith(("traceid", "spanid"))
        }
        return fields | {key: base64.b64decode(fields[key]).hex() for key in ids}

    text = json.dumps(MessageToDict(request, **options))
    return json.dumps(json.loads(text, object_hook=hex_ids)).encode()


def nested(levels):
    value = {"stringValue": "deep"}
    for _ in range(levels):
        value = {"arrayValue": {"values": [value]}}
    return value


class TestJson:
    @pytest.mark.parametrize(
        "options", [{}, {"use_integers_for_enums": True}, {"preserving_proto_field_name": True}]
    )
    def test_recorded_requests_read_the_same_as_their_protobuf(self, options):
        for path in CORPUS.glob("*/0*.pb"):
            request = decode_protobuf(path.read_bytes()).request
            assert decode_json(otlp_json(request, **options)).request == request

    @pytest.mark.parametrize(
        "spelling",
        [
            {"traceId": "AB" * 16},
            {"traceId": "q6urq6urq6urq6urq6urqw==", "spanId": "zc3Nzc3Nzc0"},
            {"spanId": "0x" + "cd" * 8, "kind": "Unspecified"},
            {"startTimeUnixNano": 1},
            {"startTimeUnixNano": 1.0},
            {"startTimeUnixNano": "1e0"},
            {"parentSpanId": "", "status": None, "kind": "SPAN_KIND_UNSPECIFIED"},
            {"addedNextYear": {"a": [1]}},
        ],
    )
    def test_other_spellings_mean_the_same(self, spelling):
        assert decode_json(json_request(GOOD | spelling)) == decode_json(json_request(GOOD))

    @pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
    def test_a_byte_order_mark_is_fine(self, encoding):
        body = json_request(GOOD)
        assert decode_json(body.decode().encode(encoding)) == decode_json(body)

    @pytest.mark.parametrize("number", ["NaN", math.nan, "Infinity", -math.inf])
    def test_doubles_need_not_be_finite(self, number):
        [span] = spans_of(decode_json(json_request(holding({"doubleValue": number}))))
        assert str(span.attributes[0].value.double_value) == str(float(number))

    def test_broken_characters_are_replaced_and_whole_ones_kept(self):
        body = json_request(GOOD | {"name": "🙂 \ud83d \\ud83d \ude42 ?"}).replace(b"?", b"\xc3")
        assert spans_of(decode_json(body))[0].name == "🙂 \ufffd \\ud83d \ufffd \ufffd"

    @pytest.mark.parametrize(
        ("bad", "reason"),
        [
            (GOOD | {"traceId": "secret"}, "traceId must be hexadecimal"),
            (GOOD | {"spanId": "zc3Nzc3Nzc3Nzc0="}, "spanId must be hexadecimal or base64"),
            (GOOD | {"name": ["secret"]}, "name must be a string"),
            (GOOD | {"kind": "secret"}, "kind"),
            (GOOD | {"startTimeUnixNano": -1}, "startTimeUnixNano"),
            (GOOD | {"startTimeUnixNano": "1e999999999"}, "startTimeUnixNano"),
            (GOOD | {"attributes": {"secret": 1}}, "attributes must be a list"),
            (holding("secret"), "value must be an object"),
            (holding({"intValue": True}), "intValue"),
            (holding(nested(60)), "nested too deeply"),
            ("secret", "must be an object"),
        ],
    )
    def test_a_bad_span_costs_only_itself(self, bad, reason):
        decoded = decode_json(json_request(GOOD, bad, GOOD))
        [rejection] = decoded.rejections
        assert [span.name for span in spans_of(decoded)] == ["good", "good"]
        assert reason in rejection.reason
        assert "secret" not in rejection.reason
        assert json.loads(rejection.body) == bad

    def test_a_bad_resource_rejects_its_spans(self):
        decoded = decode_json(json_request(GOOD, GOOD, resource={"attributes": 3}))
        assert (spans_of(decoded), len(decoded.rejections)) == ([], 2)

    def test_whatever_depth_is_accepted_can_be_read_back(self):
        decoded = decode_json(json_request(*(holding(nested(depth)) for depth in range(40, 55))))
        assert 0 < len(decoded.rejections) < 15
        stored = decoded.request.SerializeToString()
        assert ExportTraceServiceRequest.FromString(stored) == decoded.request

    @pytest.mark.parametrize("body", [b"{}", b'{"resourceSpans": []}'])
    def test_an_empty_request_is_fine(self, body):
        assert spans_of(decode_json(body)) == []

    @pytest.mark.parametrize(
        ("body", "cause"),
        [
            (b"secret", "not valid JSON"),
            (b'{"resourceSpans": [{"secret', "not valid JSON"),
            (b'{"secret": 1}', "resourceSpans"),
            (b"[]", "resourceSpans"),
            (b'{"resourceSpans": "secret"}', "must be a list"),
            (b'{"resourceLogs": []}', "logs"),
            (b'{"resourceMetrics": []}', "metrics"),
            (b'[{"traceId": "a", "id": "b"}]', "Zipkin"),
            (b'{"traceId": "a", "operationName": "secret"}', "Jaeger"),
            pytest.param(b"[" * 100_000, "nested too deeply", id="deep"),
            pytest.param(b"9" * 100_000, "too many digits", id="long number"),
        ],
    )
    def test_what_is_no_trace_request_is_refused_with_its_cause(self, body, cause):
        with pytest.raises(UndecodableError, match=cause) as refusal:
            decode_json(body)
        assert "secret" not in str(refusal.value)


class TestProtobuf:
    def test_invalid_utf8_is_replaced_wherever_it_is(self):
        attributes = [{"key": "cut??", "value": {"string_value": "caf??"}}]
        cut = proto_span("caf??")
        cut.events.add(attributes=attributes)
        request = protobuf_request(cut, proto_span("café"), resource={"attributes": attributes})
        decoded = decode_protobuf(request.SerializeToString().replace(b"??", b"\xe8\xbf"))

        mended = {"cut\ufffd": "caf\ufffd"}
        assert [span.name for span in spans_of(decoded)] == ["caf\ufffd", "café"]
        assert plain_attributes(spans_of(decoded)[0].events[0].attributes) == mended
        assert plain_attributes(decoded.request.resource_spans[0].resource.attributes) == mended
        assert decoded.rejections == []

    @pytest.mark.parametrize("levels", [48, 200])
    def test_a_span_nested_too_deeply_costs_only_itself(self, levels):
        request = protobuf_request(proto_span("deep"), proto_span("good"))
        slot = request.resource_spans[0].scope_spans[0].spans[0].attributes.add().value
        for _ in range(levels):
            slot = slot.array_value.values.add()
        decoded = decode_protobuf(request.SerializeToString())
        assert [span.name for span in spans_of(decoded)] == ["good"]
        assert "nested too deeply" in decoded.rejections[0].reason

    def test_an_empty_request_and_a_span_without_times_are_fine(self):
        assert spans_of(decode_protobuf(b"")) == []
        request = protobuf_request(Span(trace_id=b"short", name="timeless"))
        assert decode_protobuf(request.SerializeToString()).request == request

    @pytest.mark.parametrize("body", [b"hi", b"\n\x02hi", b"\xff\xfe junk", RECORDED[:-9], b"{}"])
    def test_junk_is_refused(self, body):
        with pytest.raises(UndecodableError, match="otlp_proto"):
            decode_protobuf(body)

    @pytest.mark.parametrize("extra", [{}, {"trace_id": b"\xff" * 16}])
    def test_logs_are_refused(self, extra):
        record = {"time_unix_nano": 1, "body": {"string_value": "hello"}, **extra}
        logs = ExportLogsServiceRequest(resource_logs=[{"scope_logs": [{"log_records": [record]}]}])
        with pytest.raises(UndecodableError, match="logs"):
            decode_protobuf(logs.SerializeToString())

    @pytest.mark.parametrize("shape", ["gauge", "sum", "histogram"])
    def test_metrics_are_refused(self, shape):
        metric = {"name": "sixteen.letters.", shape: {"data_points": [{"time_unix_nano": 10**18}]}}
        metrics = ExportMetricsServiceRequest(
            resource_metrics=[{"scope_metrics": [{"metrics": [metric]}]}]
        )
        with pytest.raises(UndecodableError, match="metrics"):
            decode_protobuf(metrics.SerializeToString())


def test_protobuf_that_opens_like_json_is_still_protobuf():
    requests = (protobuf_request(proto_span("x" * size)) for size in range(128))
    [request] = [one for one in requests if one.SerializeToString().startswith(b"\n{")]
    assert decode_json_or_protobuf(request.SerializeToString()).request == request
    assert decode_json_or_protobuf(b"\n" + otlp_json(request)).request == request


def trees(leaves, keys):
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
        max_leaves=8,
    )


scalars = st.none() | st.booleans() | st.text() | st.floats(allow_nan=False)
field_names = st.sampled_from(
    [*Span.DESCRIPTOR.fields_by_camelcase_name, "key", "value", "intValue", "bytesValue", "code"]
)


@seeded
@given(trees(scalars | st.binary() | st.integers(-(2**63), 2**63 - 1), st.text()))
def test_any_attribute_survives_json(value):
    span = proto_span("any")
    put(span.attributes.add(key="k").value, value)
    request = protobuf_request(span)
    assert decode_json(otlp_json(request)).request == request


@seeded
@given(st.dictionaries(field_names, trees(scalars | st.integers(), field_names), max_size=3))
def test_any_json_span_is_either_kept_or_rejected(fields):
    decoded = decode_json(json_request(GOOD | fields, GOOD))
    assert len(spans_of(decoded)) + len(decoded.rejections) == 2
    assert spans_of(decoded)[-1].name == "good"


@seeded
@given(st.booleans(), st.floats(0, 1), st.binary(min_size=1, max_size=3))
def test_a_damaged_request_is_refused_or_can_be_stored(as_json, place, damage):
    body = otlp_json(decode_protobuf(RECORDED).request) if as_json else RECORDED
    position = int(place * len(body))
    with suppress(UndecodableError):
        request = decode_json_or_protobuf(
            body[:position] + damage + body[position + len(damage) :]
        ).request
        assert ExportTraceServiceRequest.FromString(request.SerializeToString()) == request
