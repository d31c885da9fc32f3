"""Turns what the Python SDK's console exporters print back into OTLP JSON.

The SDK prints no scope with a span, and its times only to the microsecond.
"""

from datetime import UTC, datetime, timedelta
from typing import Any

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

Json = dict[str, Any]


def console_span_as_otlp(printed: Json) -> Json:
    """Raises LookupError, TypeError, ValueError or AttributeError if the span is malformed."""
    status = printed.get("status") or {}
    span = _ids(printed["context"]) | {
        "parentSpanId": printed.get("parent_id"),
        "name": printed["name"],
        "kind": printed["kind"].removeprefix("SpanKind."),
        "startTimeUnixNano": _nanoseconds(printed["start_time"]),
        "endTimeUnixNano": _nanoseconds(printed.get("end_time")),
        "status": {"code": status.get("status_code"), "message": status.get("description")},
        "attributes": _attributes(printed.get("attributes")),
        "events": [_event(each) for each in printed.get("events") or ()],
        "links": [_link(each) for each in printed.get("links") or ()],
    }
    return {"resourceSpans": [{"resource": _resource(printed), "scopeSpans": [{"spans": [span]}]}]}


def console_log_as_otlp(printed: Json) -> Json:
    """Raises as `console_span_as_otlp` does."""
    record = _ids(printed) | {
        "eventName": printed.get("event_name"),
        "timeUnixNano": _nanoseconds(printed.get("timestamp")),
        "observedTimeUnixNano": _nanoseconds(printed.get("observed_timestamp")),
        "body": _value(printed["body"]),
        "attributes": _attributes(printed.get("attributes")),
    }
    scope = printed.get("instrumentation_scope") or {}
    scope_logs = {
        "scope": {key: scope.get(key) for key in ("name", "version")},
        "logRecords": [record],
    }
    return {"resourceLogs": [{"resource": _resource(printed), "scopeLogs": [scope_logs]}]}


def _ids(context: Json) -> Json:
    return {"traceId": context["trace_id"], "spanId": context["span_id"]}


def _resource(printed: Json) -> Json:
    """Old versions print the attributes alone, or for a log record no object at all."""
    resource = printed["resource"] if isinstance(printed.get("resource"), dict) else {}
    return {"attributes": _attributes(resource.get("attributes", resource))}


def _event(event: Json) -> Json:
    return {
        "name": event["name"],
        "timeUnixNano": _nanoseconds(event["timestamp"]),
        "attributes": _attributes(event.get("attributes")),
    }


def _link(link: Json) -> Json:
    return _ids(link["context"]) | {"attributes": _attributes(link.get("attributes"))}


def _nanoseconds(text: str | None) -> int | None:
    if not text:
        return None
    return (datetime.fromisoformat(text) - _EPOCH) // timedelta(microseconds=1) * 1000


def _attributes(values: Json | None) -> list[Json]:
    return [{"key": key, "value": _value(value)} for key, value in (values or {}).items()]


def _value(value: Any) -> Json:
    match value:
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": value}
        case float():
            return {"doubleValue": value}
        case list():
            return {"arrayValue": {"values": [_value(each) for each in value]}}
        case dict():
            return {"kvlistValue": {"values": _attributes(value)}}
    return {"stringValue": value}
