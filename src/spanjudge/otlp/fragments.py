"""Packs spans into fragments, the format in which they are stored, and unpacks them.

A fragment holds the spans of one trace that came in one batch: an OTLP export request, compressed
with zstd. Stored data depends on this format.
"""

import threading
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby
from operator import attrgetter

import zstandard
from google.protobuf.wrappers_pb2 import UInt64Value
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans

from spanjudge.otlp.spans import RawSpan, SpanOrigin
from spanjudge.otlp.split import spans_of

_FIRST_FIELD, _SECOND_FIELD = b"\x0a", b"\x12"

# A decompressor costs more to create than to use, and is not thread-safe.
_contexts = threading.local()


class FragmentPacker:
    """Packs fragments. An instance is not thread-safe."""

    def __init__(self) -> None:
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._headers: dict[SpanOrigin, tuple[bytes, bytes]] = {}

    def pack(self, spans: Iterable[RawSpan]) -> tuple[bytes, int]:
        """Returns the fragment and its size before compression.

        It joins serialized bytes, because protobuf would first copy each span into the request.
        """
        parts: list[bytes] = []
        for origin, group in groupby(spans, attrgetter("origin")):
            resource, scope = self._headers.get(origin) or self._add_header(origin)
            scope_spans = [scope]
            for span in group:
                serialized = span.proto.SerializeToString()
                scope_spans += (field_prefix(_SECOND_FIELD, len(serialized)), serialized)
            prefix = resource + field_prefix(_SECOND_FIELD, size := sum(map(len, scope_spans)))
            parts += (field_prefix(_FIRST_FIELD, len(prefix) + size), prefix, *scope_spans)
        request = b"".join(parts)
        return self._compressor.compress(request), len(request)

    def _add_header(self, origin: SpanOrigin) -> tuple[bytes, bytes]:
        resource = ResourceSpans(resource=origin.resource).SerializeToString()
        self._headers[origin] = (resource, ScopeSpans(scope=origin.scope).SerializeToString())
        return self._headers[origin]


@lru_cache(maxsize=2**15)
def field_prefix(tag: bytes, length: int) -> bytes:
    """Returns protobuf's tag and length, which precede a nested message."""
    return tag + (UInt64Value(value=length).SerializeToString()[1:] or b"\0")


def unpack_fragment(fragment: bytes) -> list[RawSpan]:
    return spans_of(ExportTraceServiceRequest.FromString(decompress_fragment(fragment)))


def decompress_fragment(fragment: bytes) -> bytes:
    if not hasattr(_contexts, "decompressor"):
        _contexts.decompressor = zstandard.ZstdDecompressor()
    request: bytes = _contexts.decompressor.decompress(fragment)
    return request
