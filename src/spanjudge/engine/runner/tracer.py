"""How are the spans of one evaluation taken down? As the protobuf in which they are stored.

OpenTelemetry's SDK would take a tenth of a judge call's CPU to build and then encode them.
"""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from opentelemetry.trace import NonRecordingSpan, SpanContext, StatusCode, TraceFlags, Tracer

from spanjudge.evals.json_values import as_text
from spanjudge.otlp.spans import Origin, RawSpan

_SAMPLED = TraceFlags(TraceFlags.SAMPLED)


class EvaluationTracer(Tracer):
    """For one trace, whose spans nest. It has as much of a tracer as `evals.tracing` uses."""

    def __init__(self, project: str, id_prefix: bytes) -> None:
        self._trace_id = (id_prefix + secrets.token_bytes(16))[:16]
        self.spans: list[RawSpan] = []
        self._origin = _origin(project)
        self._current = b""

    def start_span(self, name: str, *_: Any, **options: Any) -> "_OpenSpan":
        proto = Span(
            trace_id=self._trace_id,
            span_id=secrets.token_bytes(8),
            parent_span_id=self._current,
            name=name,
            kind=Span.SPAN_KIND_INTERNAL,
            start_time_unix_nano=time.time_ns(),
        )
        span = _OpenSpan(proto)
        for key, value in options["attributes"].items():
            span.set_attribute(key, value)
        return span

    @contextmanager
    def start_as_current_span(  # type: ignore[override]
        self, name: str, **options: Any
    ) -> Iterator["_OpenSpan"]:
        span = self.start_span(name, **options)
        self._current = span.proto.span_id
        try:
            yield span
        finally:
            self._current = span.proto.parent_span_id
            span.proto.end_time_unix_nano = time.time_ns()
            self.spans.append(RawSpan(span.proto, self._origin))


class _OpenSpan(NonRecordingSpan):
    def __init__(self, proto: Span) -> None:
        self.proto = proto

    def get_span_context(self) -> SpanContext:
        return context_of(self.proto.trace_id, self.proto.span_id)

    def is_recording(self) -> bool:
        return True

    def set_attribute(self, key: str, value: Any) -> None:
        held = self.proto.attributes.add(key=key).value
        if isinstance(value, int):
            held.int_value = value
        elif isinstance(value, float):
            held.double_value = value
        else:
            held.string_value = as_text(value)

    def set_status(self, status: Any, description: str | None = None) -> None:
        is_ok = status is StatusCode.OK
        self.proto.status.code = Status.STATUS_CODE_OK if is_ok else Status.STATUS_CODE_ERROR
        self.proto.status.message = as_text(description or "")


def context_of(trace_id: bytes, span_id: bytes) -> SpanContext:
    return SpanContext(int.from_bytes(trace_id), int.from_bytes(span_id), False, _SAMPLED)


@lru_cache(maxsize=1024)
def _origin(project: str) -> Origin:
    attributes = {"service.name": "spanjudge", "openinference.project.name": project}
    resource = Resource()
    for key, value in attributes.items():
        resource.attributes.add(key=key).value.string_value = value
    return Origin(resource, InstrumentationScope(name="spanjudge"), attributes)
