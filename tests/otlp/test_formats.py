"""The files that other tools write."""

import io
import json

import pytest
from google.protobuf.json_format import MessageToDict
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.log_encoder import encode_logs
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import (
    ConsoleLogRecordExporter,
    InMemoryLogRecordExporter,
    SimpleLogRecordProcessor,
)
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import Link, SpanKind, StatusCode

from spanjudge.otlp.decode import decode_json_or_protobuf, decode_protobuf
from spanjudge.otlp.files import UnreadableRequest, read_requests
from spanjudge.otlp.json_documents import json_texts
from spanjudge.otlp.spans import plain_attributes
from spanjudge.otlp.split import spans_of
from tests.commands import invoke
from tests.otlp.logs import logs, ordinary, reply
from tests.otlp.test_decode import RECORDED, otlp_json, scalars, seeded, trees

REQUEST = decode_protobuf(RECORDED).request
OTLP = json.loads(otlp_json(REQUEST))
PROTOBUF_JSON = MessageToDict(REQUEST)
"""As protobuf's printers write it, Tempo's among them: ids in base64, and enums by name."""


@pytest.fixture
def read(tmp_path):
    """A file's spans, and the reasons for what is left out."""

    def read(content):
        path = tmp_path / "export"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        spans, reasons = [], []
        for each in read_requests(path):
            if isinstance(each, UnreadableRequest):
                reasons.append(each.reason)
            else:
                spans += spans_of(each.request)
                reasons += (rejection.reason for rejection in each.rejections)
        return spans, reasons

    return read


def whole(spans):
    return [(each.proto, each.origin.resource, each.origin.scope) for each in spans]


def renamed(document, **names):
    text = json.dumps(document)
    for old, new in names.items():
        text = text.replace(f'"{old}":', f'"{new}":')
    return json.loads(text)


OTLP_FORMS = {
    "Tempo v1": renamed(PROTOBUF_JSON, resourceSpans="batches"),
    "Tempo v2": {"trace": PROTOBUF_JSON, "metrics": {"inspectedBytes": "1"}},
    "Grafana's download": renamed(
        OTLP,
        resourceSpans="batches",
        scopeSpans="instrumentationLibrarySpans",
        scope="instrumentationLibrary",
    ),
    "Jaeger v3": {"result": OTLP},
    "an array": [OTLP],
    "resources alone": OTLP["resourceSpans"],
    "snake case": MessageToDict(REQUEST, preserving_proto_field_name=True),
}


@pytest.mark.parametrize("indent", [None, 0, 2])
@pytest.mark.parametrize("name", OTLP_FORMS)
def test_otlp_json_as_tools_write_it_loses_nothing(read, name, indent):
    text = json.dumps(OTLP_FORMS[name], indent=indent)
    assert read(text)[1] == []
    assert whole(read(text)[0]) == whole(spans_of(REQUEST))
    assert whole(read(text + text)[0]) == whole(spans_of(REQUEST)) * 2


def test_an_array_may_have_a_request_on_each_line(read):
    spans, reasons = read("[\n{0},\n{0}\n]\n".format(json.dumps(OTLP)))
    assert (whole(spans), reasons) == (whole(spans_of(REQUEST)) * 2, [])


def test_javas_logging_exporter_may_write_among_other_lines(read):
    logged = "".join(f"[main] INFO Exporter - {json.dumps(x)}\n" for x in OTLP["resourceSpans"])
    spans, reasons = read(f"Starting\n{logged}Done\n")
    assert (whole(spans), reasons) == (whole(spans_of(REQUEST)), [])


def test_a_value_as_go_prints_it_is_not_lost(read):
    attributes = [{"key": "n", "value": {"Value": {"IntValue": 3}}}]
    [span], _ = read(json.dumps({"scope_spans": [{"spans": [{"attributes": attributes}]}]}))
    assert plain_attributes(span.proto.attributes) == {"n": 3}


def test_a_collectors_file_may_mix_traces_logs_and_metrics(read):
    mixed = [b'{"resourceMetrics":[]}', otlp_json(logs(ordinary(), reply(1, 1, "Yes."))), RECORDED]
    as_lines = b"\n".join([*mixed[:2], otlp_json(REQUEST)])
    as_records = b"".join(len(each).to_bytes(4) + each for each in mixed)
    for content in (as_lines, as_records):
        spans, reasons = read(content)
        assert ([x.is_log_record for x in spans].count(True), reasons) == (1, [])
        assert whole(spans[1:]) == whole(spans_of(REQUEST))


def tag(key, value, kind="string"):
    return {"key": key, "type": kind, "value": value}


def reference(kind, trace, span):
    return {"refType": kind, "traceID": trace, "spanID": span}


JAEGER_SPAN = {
    "traceID": "a1",
    "spanID": "2",
    "operationName": "chat",
    "references": [reference("CHILD_OF", "b2", "7"), reference("CHILD_OF", "00a1", "1")],
    "startTime": 5,
    "duration": 2,
    "tags": [
        tag("span.kind", "client"),
        tag("otel.scope.name", "library"),
        tag("error", True, "bool"),
        tag("otel.status_description", "timed out"),
        tag("text", "12"),
        tag("large", "9007199254740993", "int64"),
        tag("ratio", 1, "float64"),
        tag("flag", "false", "bool"),
    ],
    "logs": [{"timestamp": 6, "fields": [tag("event", "exception"), tag("message", "Oh.")]}],
    "processID": "p2",
}
PROCESS = {"serviceName": "shop", "tags": [tag("service.version", "7")]}
JAEGER_TRACE = {
    "traceID": "a1",
    "spans": [JAEGER_SPAN],
    "processes": {"p1": {"serviceName": "other", "tags": None}, "p2": PROCESS},
}


@pytest.mark.parametrize(
    "document",
    [{"data": [JAEGER_TRACE], "errors": None}, JAEGER_TRACE, JAEGER_SPAN | {"process": PROCESS}],
)
def test_jaegers_tags_references_and_logs_become_what_they_were(read, document):
    [raw], reasons = read(json.dumps(document))
    span, [event], [link] = raw.proto, raw.proto.events, raw.proto.links

    assert reasons == []
    assert (span.trace_id, span.span_id) == ((0xA1).to_bytes(16), (2).to_bytes(8))
    assert (raw.parent_id, link.trace_id) == ((1).to_bytes(8), (0xB2).to_bytes(16))
    assert (span.name, span.kind, raw.start_ns, raw.end_ns) == ("chat", 3, 5000, 7000)
    assert (span.status.code, span.status.message) == (2, "timed out")
    assert repr(plain_attributes(span.attributes)) == repr(
        {"text": "12", "large": 2**53 + 1, "ratio": 1.0, "flag": False}
    )
    assert (event.name, plain_attributes(event.attributes)) == ("exception", {"message": "Oh."})
    assert raw.origin.attributes == {"service.name": "shop", "service.version": "7"}
    assert raw.origin.scope.name == "library"


def test_a_malformed_jaeger_trace_costs_only_itself(read):
    spans, reasons = read(json.dumps({"data": [JAEGER_TRACE | {"processes": {}}, JAEGER_TRACE]}))
    assert (len(spans), reasons) == (1, ["a trace in Jaeger's JSON lacks 'p2'"])


def run_program(noise):
    """Returns what it prints, and the spans and log records that it sends over OTLP."""
    out, resource = io.StringIO(), Resource({"service.name": "shop"})
    traces, sent = TracerProvider(resource=resource), InMemorySpanExporter()
    events, emitted = LoggerProvider(resource=resource), InMemoryLogRecordExporter()
    for exporter in (sent, ConsoleSpanExporter(out=out)):
        traces.add_span_processor(SimpleSpanProcessor(exporter))
    for exporter in (emitted, ConsoleLogRecordExporter(out=out)):
        events.add_log_record_processor(SimpleLogRecordProcessor(exporter))
    tracer, values = traces.get_tracer("app"), {"a": ["x"], "b": True, "c": 1, "d": 0.5, "e": "{é"}
    out.write(noise)
    with tracer.start_as_current_span("turn", attributes=values) as root:
        links = [Link(root.get_span_context(), {"why": "retry"})]
        with tracer.start_as_current_span("chat", kind=SpanKind.CLIENT, links=links) as call:
            events.get_logger("app").emit(event_name="gen_ai.choice", body={"message": values})
            events.get_logger("app").emit(body="An ordinary line.")
            call.add_event("retry", values)
            call.set_status(StatusCode.ERROR, "timed out")
            out.write(noise)
        out.write(noise)
    out.write(noise)
    requests = encode_logs(emitted.get_finished_logs()), encode_spans(sent.get_finished_spans())
    decoded = (decode_json_or_protobuf(each.SerializeToString()) for each in requests)
    return out.getvalue(), [span for each in decoded for span in spans_of(each.request)]


def without_times(raw):
    """The console has no flags either. A log record's name is made from its time."""

    def trimmed(fields):
        return {k: v for k, v in fields.items() if not k.endswith(("UnixNano", "flags"))}

    fields = json.loads(json.dumps(MessageToDict(raw.proto)), object_hook=trimmed)
    return {"status": {}} | fields | ({"name": ""} if raw.is_log_record else {})


@pytest.mark.parametrize(
    "noise",
    [
        "",
        "\x1b[32mINFO\x1b[0m started [1/3\n\n",
        "A streamed answer with no line break",
        "{'role': 'user', 'content': 'cut\n",
        '[{"role": "user", "content": "cut\n',
        '{"level": "info"}\nconfig = {\n',
    ],
)
def test_console_output_is_what_the_sdk_sends_whatever_else_the_program_prints(read, noise):
    printed, sent = run_program(noise)
    spans, reasons = read(printed)

    assert reasons == []
    assert list(map(without_times, spans)) == list(map(without_times, sent))
    assert all(abs(x.start_ns - y.start_ns) < 2000 for x, y in zip(spans, sent, strict=True))
    assert {each.origin.attributes["service.name"] for each in spans} == {"shop"}


def test_a_span_that_the_console_cut_off_is_reported(read):
    spans, [reason] = read(run_program("noise\n")[0][:-100])
    assert (len(spans), reason[:14]) == (2, "not valid JSON")


ZIPKIN = {"traceId": "a1", "id": "b2", "localEndpoint": {"serviceName": "shop"}}
OTHER_FILES = {
    "Zipkin JSON": json.dumps([[ZIPKIN] * 200], indent=2),
    "a Langfuse export": json.dumps({"data": [{"id": "a", "observations": []}] * 200}),
    "a LangSmith export": '{"id": "a", "run_type": "llm"}\n' * 200,
    "a Phoenix export": '{"name": "a", "context": {"trace_id": "a"}, "span_kind": "LLM"}\n' * 200,
    "OTLP metrics": '{"resourceMetrics": []}\n' * 200,
    "other JSON": '{"messages": []}\n' * 200,
    "text or CSV": "id,input\n" + '1,"{""role"": ""user""}"\n' * 200,
    "Parquet": "PAR1\x15\x04\x15\x00",
}


@pytest.mark.parametrize("what", OTHER_FILES)
def test_any_other_file_gets_one_reason(read, what):
    spans, [reason] = read(OTHER_FILES[what])
    assert spans == []
    assert f"console output, but {what}; send the spans to" in reason


def test_extract_prints_nothing_but_that_reason(tmp_path):
    (path := tmp_path / "export.csv").write_text(OTHER_FILES["text or CSV"])
    result = invoke("extract", path)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (1, "", 1)


def test_the_faults_of_a_readable_file_are_counted_after_the_first_few(tmp_path):
    path = tmp_path / "traces.json"
    path.write_text(json.dumps(OTLP) + '\n{"resourceSpans": 1}' * 200)
    result = invoke("extract", path)

    assert (result.returncode, len(result.stdout.splitlines())) == (1, 1)
    assert result.stderr.count("error") == 4
    assert "197 more" in result.stderr


@seeded
@given(
    st.lists(st.dictionaries(st.text(), trees(scalars, st.text()), min_size=1), max_size=4),
    st.sampled_from([None, 0, 4]),
    st.sampled_from(["", " ", "\n", "\r\n\ufeff"]),
)
def test_any_objects_in_a_row_are_found(documents, indent, between):
    content = between.join(json.dumps(x, indent=indent, ensure_ascii=False) for x in documents)
    text = io.TextIOWrapper(io.BytesIO(content.encode()), "utf-8")
    assert [json.loads(each.text) for each in json_texts(text, 2**20)] == documents


def test_a_time_may_be_written_as_its_two_halves(read):
    span = {"traceId": "a1" * 16, "spanId": "b2" * 8, "startTimeUnixNano": {"low": -1, "high": 2}}
    [raw], _ = read(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}))
    assert raw.start_ns == 3 * 2**32 - 1


@pytest.mark.parametrize("kind", [{}, {"type": "INT64"}])
def test_a_jaeger_tag_need_not_spell_its_type_as_jaeger_does(read, kind):
    span = JAEGER_TRACE["spans"][0] | {"tags": [{"key": "n", "value": 30} | kind]}
    [raw], _ = read(json.dumps(JAEGER_TRACE | {"spans": [span]}))
    assert plain_attributes(raw.proto.attributes) == {"n": 30}


def test_a_console_span_may_have_had_its_resource_cut_out(read):
    printed = {"name": "chat", "context": {"trace_id": "0x" + "a1" * 16, "span_id": "b2" * 8}}
    printed |= {"kind": "SpanKind.CLIENT", "start_time": "2026-01-01T12:00:00Z"}
    [raw], reasons = read(json.dumps(printed))
    assert (raw.proto.name, reasons) == ("chat", [])


def test_zipkins_list_of_traces_on_one_line_is_named(read):
    _, [reason] = read(json.dumps([[ZIPKIN, ZIPKIN]]))
    assert "but Zipkin JSON" in reason
