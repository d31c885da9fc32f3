"""Turns a trace in Jaeger's JSON, from its UI or its HTTP API, back into OTLP JSON.

Jaeger keeps in tags what it has no field for, and holds an array or a map as its JSON text.
"""

from typing import Any

_VALUE_FIELDS = {"int64": "intValue", "float64": "doubleValue", "binary": "bytesValue"}
_TYPE_NAMES = {bool: "bool", int: "int64", float: "float64"}
_NO_SERVICE_NAME = "OTLPResourceNoServiceName"
_NS_PER_US = 1000

Json = dict[str, Any]


def jaeger_as_otlp(trace: Json) -> Json:
    """Raises LookupError, TypeError, ValueError or AttributeError if the trace is malformed."""
    groups = []
    for span in trace["spans"]:
        tags = _by_key(span.get("tags"))
        process = span.get("process") or trace["processes"][span["processID"]]
        scope = {
            key: _take(tags, f"otel.scope.{key}") or _take(tags, f"otel.library.{key}")
            for key in ("name", "version")
        }
        scope_spans = {"scope": scope, "spans": [_span(span, tags)]}
        groups.append({"resource": _resource(process), "scopeSpans": [scope_spans]})
    return {"resourceSpans": groups}


def _resource(process: Json) -> Json:
    tags = _by_key(process.get("tags"))
    if process["serviceName"] != _NO_SERVICE_NAME:
        tags["service.name"] = {"value": process["serviceName"]}
    return {"attributes": _attributes(tags)}


def _span(span: Json, tags: Json) -> Json:
    ids, references = _ids(span), span.get("references") or []
    own = [each for each in references if _ids(each)["traceId"] == ids["traceId"]]
    # As Jaeger itself does, take a span that it follows from for the parent if it has no other.
    parent = min(own, key=lambda each: each["refType"] != "CHILD_OF", default=None)
    start = int(span["startTime"]) * _NS_PER_US
    has_failed = str(_take(tags, "error")).lower() == "true"
    _take(tags, "internal.span.format")
    return ids | {
        "parentSpanId": parent and _ids(parent)["spanId"],
        "links": [_ids(each) for each in references if each is not parent],
        "name": span["operationName"],
        "kind": _take(tags, "span.kind"),
        "traceState": _take(tags, "w3c.tracestate"),
        "startTimeUnixNano": start,
        "endTimeUnixNano": start + int(span["duration"]) * _NS_PER_US,
        "status": {
            "code": _take(tags, "otel.status_code") or ("ERROR" if has_failed else None),
            "message": _take(tags, "otel.status_description"),
        },
        "attributes": _attributes(tags),
        "events": [_event(each) for each in span.get("logs") or ()],
    }


def _ids(source: Json) -> Json:
    """Jaeger leaves out leading zeros."""
    return {"traceId": source["traceID"].zfill(32), "spanId": source["spanID"].zfill(16)}


def _event(log: Json) -> Json:
    fields = _by_key(log.get("fields"))
    return {
        "name": str(_take(fields, "event") or _take(fields, "message") or ""),
        "timeUnixNano": int(log["timestamp"]) * _NS_PER_US,
        "attributes": _attributes(fields),
    }


def _by_key(tags: list[Json] | None) -> Json:
    return {tag["key"]: tag for tag in tags or ()}


def _take(tags: Json, key: str) -> Any:
    return tags.pop(key, {}).get("value")


def _attributes(tags: Json) -> list[Json]:
    return [{"key": key, "value": _value(tag)} for key, tag in tags.items()]


def _value(tag: Json) -> Json:
    """A number or a boolean may be written as text."""
    value = tag.get("value")
    kind = tag.get("type", _TYPE_NAMES.get(type(value), "string")).lower()
    if kind == "bool":
        return {"boolValue": value in (True, "true")}
    return {_VALUE_FIELDS.get(kind, "stringValue"): value}
