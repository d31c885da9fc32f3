"""Model calls whose content comes as log records, and copies of spans that have not ended."""

from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanjudge.otlp.spans import log_record_spans
from tests.extraction.traces import put
from tests.traffic import span

QUESTION = "Where is my order?"


def call(trace, number, parent=None, **more):
    """A model call with no content of its own."""
    genai = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "small", "input.value": None}
    return span(trace, number, parent, kind=None, output=None, attributes=genai, **more)


def log(of, name, body=None, attributes=None, *, after=0):
    """A log record of the span `of`, `after` nanoseconds from its start."""
    record = LogRecord(trace_id=of.trace_id, span_id=of.span_id, event_name=name)
    record.observed_time_unix_nano = of.start_time_unix_nano + after
    if body is not None:
        put(record.body, body)
    for key, value in (attributes or {}).items():
        put(record.attributes.add(key=key).value, value)
    return record


def records(of, reply="fine", question=QUESTION):
    """The prompt's record and the reply's, wrapped as they reach intake."""
    prompt = log(of, "gen_ai.user.message", {"content": question}, after=1)
    choice = log(of, "gen_ai.choice", {"index": 0, "message": {"content": reply}}, after=2)
    return list(log_record_spans([prompt, choice]))


def unfinished(finished, output=None):
    """The copy that is sent before the span ends."""
    copy = Span()
    copy.CopyFrom(finished)
    copy.ClearField("end_time_unix_nano")
    copy.ClearField("status")
    copy.ClearField("attributes")
    copy.attributes.extend(each for each in finished.attributes if each.key != "output.value")
    if output:
        copy.attributes.add(key="output.value").value.string_value = output
    return copy


def instant(finished):
    """A copy from the start that has the start as its end."""
    copy = unfinished(finished)
    copy.end_time_unix_nano = copy.start_time_unix_nano
    return copy


def pending(finished):
    """What Logfire sends as the span starts."""
    copy = instant(finished)
    copy.span_id, copy.parent_span_id = b"\xff" + finished.span_id[1:], finished.span_id
    parent = (finished.parent_span_id or bytes(8)).hex()
    for key, value in {"span_type": "pending_span", "pending_parent_id": parent}.items():
        copy.attributes.add(key=f"logfire.{key}").value.string_value = value
    return copy
