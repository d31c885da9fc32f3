"""Small OTLP logs requests, for tests to spell out."""

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from tests.extraction.traces import put
from tests.traffic import PROJECT, START_NS, span

PRIVATE = "a line of the app's own log"


def record(trace, number, body, name="", attributes=None, **fields):
    ids = {"trace_id": trace.to_bytes(16), "span_id": number.to_bytes(8)}
    built = LogRecord(**ids | {"event_name": name, "time_unix_nano": START_NS + 1} | fields)
    put(built.body, body)
    for key, value in (attributes or {}).items():
        put(built.attributes.add(key=key).value, value)
    return built


def reply(trace, number, text, **fields):
    return record(trace, number, {"message": {"content": text}}, "gen_ai.choice", **fields)


def ordinary(trace=1, number=1):
    return record(trace, number, PRIVATE)


def silent_call(trace, number):
    """A model call whose span has no content."""
    blank = {"gen_ai.operation.name": "chat", "input.value": None}
    return span(trace, number, kind=None, output=None, attributes=blank)


def logs(*records, project=PROJECT):
    resource = {"attributes": [{"key": "service.name", "value": {"string_value": project}}]}
    group = {"resource": resource, "scope_logs": [{"log_records": records}]}
    return ExportLogsServiceRequest(resource_logs=[group])


def logs_request(*records, **options):
    return logs(*records, **options).SerializeToString()
