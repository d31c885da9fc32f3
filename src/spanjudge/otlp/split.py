"""Groups the spans of a request by project and trace, and rejects those with invalid ids."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from operator import attrgetter

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanjudge.otlp.spans import NO_SPAN_ID, RawSpan, Rejection, SpanOrigin, plain_attributes

DEFAULT_PROJECT = "default"
MAX_PROJECT_NAME = 200
NO_TRACE_ID = bytes(16)
_MAX_CACHED_ORIGIN_BYTES = 4096


@dataclass(slots=True)
class SpansByTrace:
    traces: dict[tuple[str, bytes], list[RawSpan]] = field(default_factory=dict)
    """Spans by project and trace id."""
    rejections: list[Rejection] = field(default_factory=list)


def _origins(request: ExportTraceServiceRequest) -> Iterator[tuple[SpanOrigin, Iterable[Span]]]:
    for resource_spans in request.resource_spans:
        resource, attributes = resource_spans.resource, None
        packed = resource.SerializeToString()
        for scope_spans in resource_spans.scope_spans:
            scope = scope_spans.scope.SerializeToString()
            if len(packed) + len(scope) <= _MAX_CACHED_ORIGIN_BYTES:
                yield _cached_origin(packed, scope), scope_spans.spans
            else:
                attributes = attributes or plain_attributes(resource.attributes)
                yield SpanOrigin(resource, scope_spans.scope, attributes), scope_spans.spans


@lru_cache(maxsize=256)
def _cached_origin(resource: bytes, scope: bytes) -> SpanOrigin:
    """Cached because a process sends the same resource and scope with every request."""
    parsed = Resource.FromString(resource)
    return SpanOrigin(
        parsed, InstrumentationScope.FromString(scope), plain_attributes(parsed.attributes)
    )


def spans_of(request: ExportTraceServiceRequest) -> list[RawSpan]:
    return [RawSpan(span, origin) for origin, spans in _origins(request) for span in spans]


def split_by_trace(
    request: ExportTraceServiceRequest, aliases: Mapping[str, str], serialized: Iterable[bytes] = ()
) -> SpansByTrace:
    """`serialized` has the bytes of all the request's spans in their order, or of none."""
    split = SpansByTrace()
    traces, as_sent = split.traces, iter(serialized)
    for origin, spans in _origins(request):
        project = project_of(origin)
        project = aliases.get(project, project)
        for span in spans:
            key, span_id = (project, span.trace_id), span.span_id
            raw, siblings = RawSpan(span, origin, next(as_sent, None)), traces.get(key)
            is_valid = (
                len(span_id) == 8 and span_id != NO_SPAN_ID and len(span.parent_span_id) in (0, 8)
            )
            if siblings and is_valid:
                siblings.append(raw)
            elif reason := _rejection_reason(span, project):
                split.rejections.append(Rejection(reason, encode_request(raw), trace=key))
            else:
                traces[key] = [raw]
    return split


def project_of(origin: SpanOrigin) -> str:
    for key in ("openinference.project.name", "service.name"):
        name = origin.attributes.get(key)
        if name is not None and name != "":
            return str(name)
    return DEFAULT_PROJECT


def _rejection_reason(span: Span, project: str) -> str | None:
    trace_id, span_id = span.trace_id, span.span_id
    if len(trace_id) != 16:
        return f"a span's trace id has {len(trace_id)} bytes, not 16"
    if len(span_id) != 8:
        return f"a span's id has {len(span_id)} bytes, not 8"
    if trace_id == NO_TRACE_ID or span_id == NO_SPAN_ID:
        return "a span's id or trace id is all zeros"
    if len(span.parent_span_id) not in (0, 8):
        return f"a span's parent id has {len(span.parent_span_id)} bytes, not 8"
    if len(project) > MAX_PROJECT_NAME:
        return f"a span's project name has {len(project)} characters, over {MAX_PROJECT_NAME}"
    return None


def encode_request(*spans: RawSpan) -> bytes:
    request = ExportTraceServiceRequest()
    for origin, group in groupby(spans, attrgetter("origin")):
        resource_spans = request.resource_spans.add(resource=origin.resource)
        resource_spans.scope_spans.add(scope=origin.scope, spans=[span.proto for span in group])
    return request.SerializeToString()
