"""Spans as they were received, their attribute values, and the errors of decoding them."""

import base64
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK, Span

NO_SPAN_ID = bytes(8)
# The last moment of 2261. OTLP's unsigned times go further than a signed 64-bit column does.
LATEST_TIME_NS = 9_214_646_399_000_000_000
LOG_RECORD_KIND: Any = 0x4C4F47
"""The kind of a span that carries a log record. OTLP's own are 0 to 5. Stored data has it."""
LOG_BODY = "log.record.body"
"""The attribute under which a log record's event has the record's body."""


@dataclass(slots=True, eq=False)
class SpanOrigin:
    """The resource and instrumentation scope that a group of spans shares."""

    resource: Resource
    scope: InstrumentationScope
    attributes: dict[str, Any]
    """The resource's attributes, by their flat keys."""


@dataclass(slots=True, eq=False)
class RawSpan:
    proto: Span
    origin: SpanOrigin

    @property
    def is_log_record(self) -> bool:
        return bool(self.proto.kind == LOG_RECORD_KIND)

    @property
    def parent_id(self) -> bytes | None:
        parent_id = self.proto.parent_span_id
        return parent_id if parent_id and parent_id != NO_SPAN_ID else None

    @property
    def has_remote_parent(self) -> bool:
        return bool(self.proto.flags & SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK)

    @property
    def start_ns(self) -> int:
        """The start time, or the end time if only that was recorded."""
        return min(self.proto.start_time_unix_nano or self.proto.end_time_unix_nano, LATEST_TIME_NS)

    @property
    def end_ns(self) -> int | None:
        """The end time, or None if it is missing or before the start."""
        end = min(self.proto.end_time_unix_nano, LATEST_TIME_NS)
        return end if end and end >= self.start_ns else None


@dataclass(frozen=True, slots=True)
class Rejection:
    """A span that cannot be used, and why. The rest of its request is still accepted."""

    reason: str
    body: bytes
    """The span as it was received, so that it is not lost."""
    spans: int = 1
    """Above 1 if several spans of one trace exceed a limit."""
    trace: tuple[str, bytes] | None = None
    """The span's project and trace id, if they could be read."""


class UndecodableError(ValueError):
    """The bytes are not an OTLP trace request. The message says why and quotes no span content."""


def event_name_of(record: LogRecord) -> str:
    """Older SDKs give the name as an attribute."""
    named = (each.value.string_value for each in record.attributes if each.key == "event.name")
    return record.event_name or next(named, "")


def log_record_spans(records: Iterable[LogRecord]) -> Iterator[Span]:
    """Wraps each log record of one scope as a span, so that it is delivered and stored as one.

    The span has the record's trace id and span id, and the record as its only event.
    """
    occurrences: Counter[bytes] = Counter()
    previous = b""
    for record in records:
        time = record.time_unix_nano or record.observed_time_unix_nano
        span = Span(
            trace_id=record.trace_id,
            span_id=record.span_id,
            kind=LOG_RECORD_KIND,
            start_time_unix_nano=time,
            end_time_unix_nano=record.observed_time_unix_nano,
        )
        event = span.events.add(
            name=event_name_of(record), time_unix_nano=time, attributes=record.attributes
        )
        if record.body.WhichOneof("value"):
            event.attributes.add(key=LOG_BODY, value=record.body)
        # A clock that counts milliseconds gives all messages of a prompt one time. The number
        # keeps a second "yes" in the conversation from passing for a repeat of the first.
        if time % 1_000_000 == 0:
            content = span.SerializeToString()
            occurrences[content] += content != previous
            span.name, previous = str(occurrences[content]), content
        yield span


def plain_value(value: AnyValue) -> Any:
    """Returns a str, number, bool, list, dict or None. Bytes become base64, as in OTLP JSON."""
    match value.WhichOneof("value"):
        case "string_value":
            return value.string_value
        case "int_value":
            return value.int_value
        case "double_value":
            return value.double_value
        case "bool_value":
            return value.bool_value
        case "array_value":
            return [plain_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return plain_attributes(value.kvlist_value.values)
        case "bytes_value":
            return base64.b64encode(value.bytes_value).decode()
    return None


def plain_attributes(attributes: Iterable[KeyValue]) -> dict[str, Any]:
    """Returns the attributes by their flat, dotted keys."""
    return {attribute.key: plain_value(attribute.value) for attribute in attributes}
