"""A span as it arrived, with what can be told about it before any attribute is decoded."""

from dataclasses import dataclass
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK, Span

NO_SPAN_ID = bytes(8)
# The last moment of 2261. OTLP's unsigned times go further than a signed 64-bit column does.
LATEST_TIME_NS = 9_214_646_399_000_000_000


@dataclass(slots=True, eq=False)
class Origin:
    """The resource and scope that a run of spans has in common."""

    resource: Resource
    scope: InstrumentationScope
    attributes: dict[str, Any]
    """The resource's attributes, by their flat keys."""


@dataclass(slots=True, eq=False)
class RawSpan:
    proto: Span
    origin: Origin

    @property
    def parent_id(self) -> bytes | None:
        parent_id = self.proto.parent_span_id
        return parent_id if parent_id and parent_id != NO_SPAN_ID else None

    @property
    def has_remote_parent(self) -> bool:
        return bool(self.proto.flags & SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK)

    @property
    def start_ns(self) -> int:
        """When it began. A span with only an end time began then."""
        return min(self.proto.start_time_unix_nano or self.proto.end_time_unix_nano, LATEST_TIME_NS)

    @property
    def end_ns(self) -> int | None:
        """When it ended, or None if that is missing or before its start."""
        end = min(self.proto.end_time_unix_nano, LATEST_TIME_NS)
        return end if end and end >= self.start_ns else None


@dataclass(frozen=True, slots=True)
class Rejection:
    """One span that cannot be used. The rest of its request can."""

    reason: str
    body: bytes
    """The span as it came, so that it is not lost."""
    spans: int = 1
    """More, if several of one trace are past a limit."""
    trace: tuple[str, bytes] | None = None
    """Its project and trace id, if the span could be read."""
