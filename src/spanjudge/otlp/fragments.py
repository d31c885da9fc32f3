"""How are a trace's spans stored?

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

from spanjudge.otlp.spans import Origin, RawSpan
from spanjudge.otlp.split import spans_of

_FIRST_FIELD, _SECOND_FIELD = b"\x0a", b"\x12"

_contexts = threading.local()  # Making one costs more than using it, and each is for one thread.


class FragmentPacker:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._headers: dict[Origin, tuple[bytes, bytes]] = {}

    def pack(self, spans: Iterable[RawSpan]) -> tuple[bytes, int]:
        """The fragment, and its size before compression.

        It is put together from bytes, since protobuf would first copy each span into the request.
        """
        parts: list[bytes] = []
        for origin, group in groupby(spans, attrgetter("origin")):
            resource, scope = self._headers.get(origin) or self._add_header(origin)
            scope_spans = [scope]
            for span in group:
                serialized = span.proto.SerializeToString()
                scope_spans += (_opening(_SECOND_FIELD, len(serialized)), serialized)
            opening = resource + _opening(_SECOND_FIELD, size := sum(map(len, scope_spans)))
            parts += (_opening(_FIRST_FIELD, len(opening) + size), opening, *scope_spans)
        request = b"".join(parts)
        return self._compressor.compress(request), len(request)

    def _add_header(self, origin: Origin) -> tuple[bytes, bytes]:
        resource = ResourceSpans(resource=origin.resource).SerializeToString()
        self._headers[origin] = (resource, ScopeSpans(scope=origin.scope).SerializeToString())
        return self._headers[origin]


@lru_cache(maxsize=2**15)
def _opening(tag: bytes, length: int) -> bytes:
    """What comes before a nested message of this length."""
    return tag + UInt64Value(value=length).SerializeToString()[1:]


def unpack_fragment(fragment: bytes) -> list[RawSpan]:
    return spans_of(ExportTraceServiceRequest.FromString(decompress_fragment(fragment)))


def decompress_fragment(fragment: bytes) -> bytes:
    if not hasattr(_contexts, "decompressor"):
        _contexts.decompressor = zstandard.ZstdDecompressor()
    request: bytes = _contexts.decompressor.decompress(fragment)
    return request
