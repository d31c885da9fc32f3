"""How are the spans of one evaluation taken down? As the protobuf in which they are stored.

OpenTelemetry's SDK would take a tenth of a judge call's CPU to build and then encode them.
"""

import asyncio
import hashlib
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from opentelemetry.trace import (
    NonRecordingSpan,
    SpanContext,
    StatusCode,
    TraceFlags,
    Tracer,
)
from opentelemetry.trace import Status as SdkStatus

from spanjudge.config.services import EndpointSettings
from spanjudge.engine.intake.delivery import Delivery
from spanjudge.engine.intake.intake import Intake
from spanjudge.evals.json_values import as_text
from spanjudge.otlp.spans import RawSpan, SpanOrigin, plain_attributes
from spanjudge.otlp.split import MAX_PROJECT_NAME, project_of
from spanjudge.store.engine.projects import JUDGE_PREFIX

_SAMPLED = TraceFlags(TraceFlags.SAMPLED)

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor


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
def _origin(project: str) -> SpanOrigin:
    attributes = {"service.name": "spanjudge", "openinference.project.name": project}
    resource = Resource()
    for key, value in attributes.items():
        resource.attributes.add(key=key).value.string_value = value
    return SpanOrigin(resource, InstrumentationScope(name="spanjudge"), attributes)


def judge_project(project: str, attachment: str) -> str:
    """Never the watched project's own name, so judging judges ends where attachments do."""
    name = f"{JUDGE_PREFIX}{project}:{attachment}"
    if len(name) <= MAX_PROJECT_NAME:
        return name
    return name[: MAX_PROJECT_NAME - 16] + hashlib.sha256(name.encode()).hexdigest()[:16]


def is_judge_project(project: str) -> bool:
    return project.startswith(JUDGE_PREFIX)


def trace_id_prefix(project: str, target_key: str) -> bytes:
    """Begins the id of each trace of a call on that trace, its spans or that session.

    So erasing finds them all, even those of attempts that no run remembers.
    """
    whole = target_key if target_key.startswith("session:") else target_key.partition(":")[0]
    return hashlib.sha256(f"{whole}/{project}".encode(errors="replace")).digest()[:8]


class JudgeTraces:
    def __init__(self, intake: Intake, export: EndpointSettings | None) -> None:
        self._intake = intake
        self._exporter = _exporter(export) if export else None

    async def store(self, spans: Sequence[RawSpan]) -> None:
        """As any other traffic, except that no alias can lead them into a watched project."""
        delivery = Delivery()
        for span in spans:
            key = project_of(span.origin), span.proto.trace_id
            delivery.split.traces.setdefault(key, []).append(span)
        await self._intake.store([delivery])
        if self._exporter:
            for span in spans:
                self._exporter.on_end(_for_export(span))

    async def aclose(self) -> None:
        if self._exporter:
            await asyncio.to_thread(self._exporter.shutdown)


def _for_export(span: RawSpan) -> "ReadableSpan":
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import ReadableSpan
    from opentelemetry.sdk.util.instrumentation import InstrumentationScope

    proto = span.proto
    return ReadableSpan(
        proto.name,
        context_of(proto.trace_id, proto.span_id),
        context_of(proto.trace_id, proto.parent_span_id) if proto.parent_span_id else None,
        Resource(span.origin.attributes),
        plain_attributes(proto.attributes),
        status=SdkStatus(StatusCode(proto.status.code), proto.status.message or None),
        start_time=proto.start_time_unix_nano,
        end_time=proto.end_time_unix_nano,
        instrumentation_scope=InstrumentationScope(span.origin.scope.name),
    )


def _exporter(settings: EndpointSettings) -> "SpanProcessor":
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    url, headers = settings.url.get_secret_value(), settings.all_headers
    exporter = OTLPSpanExporter(url, headers=headers or {"x-sender": "spanjudge"}, timeout=5)
    return BatchSpanProcessor(exporter, schedule_delay_millis=1000, max_export_batch_size=128)
