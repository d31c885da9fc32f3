"""Small spans, traces and sessions to filter."""

from opentelemetry.proto.common.v1.common_pb2 import (
    AnyValue,
    ArrayValue,
    InstrumentationScope,
    KeyValue,
    KeyValueList,
)
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from spanjudge.otlp.spans import RawSpan, SpanOrigin

NOON_ON_1_JUNE_2025_NS = 1_748_779_200 * 10**9
ORIGIN = SpanOrigin(Resource(), InstrumentationScope(), {"service.name": "bot"})


def span(number, kind, attributes=(), *, parent=None, name="step", ms=100, failed=False, trace=1):
    """It starts `number` seconds after noon, and `trace - 1` hours."""
    start = NOON_ON_1_JUNE_2025_NS + (number + 3600 * (trace - 1)) * 10**9
    proto = Span(
        trace_id=trace.to_bytes(16),
        span_id=number.to_bytes(8),
        parent_span_id=parent.to_bytes(8) if parent else b"",
        name=name,
        start_time_unix_nano=start,
        end_time_unix_nano=start + ms * 10**6,
        status=Status(code=Status.STATUS_CODE_ERROR if failed else Status.STATUS_CODE_OK),
        attributes=_pairs({"openinference.span.kind": kind, **dict(attributes)}),
    )
    return RawSpan(proto, ORIGIN)


def _pairs(values):
    return [KeyValue(key=key, value=_any_value(value)) for key, value in values.items()]


def _any_value(value):
    if value is None:
        return AnyValue()
    if isinstance(value, list):
        return AnyValue(array_value=ArrayValue(values=map(_any_value, value)))
    if isinstance(value, dict):
        return AnyValue(kvlist_value=KeyValueList(values=_pairs(value)))
    field = {str: "string", bool: "bool", int: "int", float: "double"}[type(value)]
    return AnyValue(**{f"{field}_value": value})
