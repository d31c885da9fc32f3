"""Spans as they were received, their attribute values, and the errors of decoding them."""

import base64
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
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
"""The attribute under which a log record's event has the record's body, even an empty one."""
CHOICE_EVENT = "gen_ai.choice"

_NAME_KEYS = ("event.name", "event_name")
_PENDING_KEYS = ("logfire.span_type", "logfire.pending_parent_id")
_HEX_SPAN_ID = re.compile(r"[0-9a-f]{16}")


@dataclass(slots=True, eq=False)
class SpanOrigin:
    """The resource and instrumentation scope that a group of spans shares."""

    resource: Resource
    scope: InstrumentationScope
    attributes: dict[str, Any]
    """The resource's attributes, by their flat keys."""
    dimensions: dict[str, str] | None = None
    """Those among the attributes, once `conventions/dimensions.py` has looked for them."""


@dataclass(slots=True, eq=False)
class RawSpan:
    proto: Span
    origin: SpanOrigin
    serialized: bytes | None = None
    """The span as it came, if that is known. Serializing it would cost as much as parsing did."""
    is_restored: bool = False
    """Whether `restore_pending_span` has changed it."""
    shape: Any = None
    """Its attributes' keys, once `conventions/shapes.py` has read them."""

    @property
    def is_log_record(self) -> bool:
        return self.proto.kind == LOG_RECORD_KIND and not self.proto.end_time_unix_nano

    @property
    def has_ended(self) -> bool:
        """False for a copy that was sent before its span ended, and for a log record."""
        return self.proto.end_time_unix_nano > 0 and _real_parent_if_pending(self.proto) is None

    @property
    def is_final(self) -> bool:
        """Whether no other copy can replace it. One with no duration may be from the start."""
        return self.proto.end_time_unix_nano > self.proto.start_time_unix_nano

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


def restore_pending_span(raw: RawSpan) -> None:
    """Makes a pending span of Logfire's an unfinished copy of the span that it announces.

    Logfire sends one as a span starts, as that span's child, with an id of its own and no duration.
    """
    span = raw.proto
    if span.end_time_unix_nano and (parent_id := _real_parent_if_pending(span)) is not None:
        span.span_id, span.parent_span_id = span.parent_span_id, parent_id
        span.end_time_unix_nano = 0
        raw.serialized, raw.is_restored = None, True


def _real_parent_if_pending(span: Span) -> bytes | None:
    if span.end_time_unix_nano != span.start_time_unix_nano or not any(span.parent_span_id):
        return None
    texts = {x.key: x.value.string_value for x in span.attributes if x.key in _PENDING_KEYS}
    if texts.get("logfire.span_type") != "pending_span":
        return None
    parent_id = texts.get("logfire.pending_parent_id", "")
    return bytes.fromhex(parent_id) if _HEX_SPAN_ID.fullmatch(parent_id) else b""


def event_name_of(record: LogRecord) -> str:
    """Older SDKs and some libraries give the name as an attribute."""
    named = (each.value.string_value for each in record.attributes if each.key in _NAME_KEYS)
    return record.event_name or next(named, "")


def log_record_spans(records: Iterable[LogRecord]) -> Iterator[Span]:
    """Wraps each log record of one scope as a span, so that it is delivered and stored as one.

    A coarse clock gives all messages of a prompt one time. Equal records within such a run are
    numbered, so that a second "yes" in a conversation does not pass for a repeat of the first.
    """
    for _, run in groupby(map(_as_span, records), _prompt_and_time):
        occurrences: Counter[bytes] = Counter()
        previous = b""
        for span in run:
            content = span.SerializeToString()
            occurrences[content] += content != previous
            span.name, previous = str(occurrences[content]), content
            yield span


def _as_span(record: LogRecord) -> Span:
    """The span has the record's ids, starts when that was observed, and has it as its one event."""
    observed = record.observed_time_unix_nano or record.time_unix_nano
    span = Span(trace_id=record.trace_id, span_id=record.span_id, kind=LOG_RECORD_KIND)
    span.start_time_unix_nano = observed
    event = span.events.add(name=event_name_of(record), attributes=record.attributes)
    event.time_unix_nano = record.time_unix_nano or observed
    event.attributes.add(key=LOG_BODY, value=record.body)
    return span


def _prompt_and_time(record: Span) -> tuple[bytes, int, bool]:
    return record.span_id, record.start_time_unix_nano, record.events[0].name == CHOICE_EVENT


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
