"""The format in which spans are stored. Stored data depends on it.

A fragment holds the spans of one trace that came in one batch, as an OTLP export request. A
segment holds fragments end to end, as one zstd frame, because prompts repeat one another.
"""

import threading
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import TypeVar

import zstandard
from google.protobuf.wrappers_pb2 import UInt64Value
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans

from spanjudge.otlp.spans import RawSpan, SpanOrigin
from spanjudge.otlp.split import spans_of

Key = TypeVar("Key")

SEGMENT_BYTES = 2 * 2**20
"""The most in a segment of several fragments, before compression. To read one, all are inflated."""
SEGMENT_FRAGMENTS = 500
"""The most fragments in a segment, which bounds the rows that rewriting it changes."""

_FIRST_FIELD, _SECOND_FIELD = b"\x0a", b"\x12"


class _Zstd(threading.local):
    """These cost more to create than to use, and are not thread-safe."""

    def __init__(self) -> None:
        # Level 1 would save a fiftieth of intake's CPU, and cost a twentieth more disk.
        self.quick = zstandard.ZstdCompressor(level=3, write_checksum=True)
        # A tenth smaller on real conversations, at three times the CPU.
        self.thorough = zstandard.ZstdCompressor(level=6, write_checksum=True)
        self.decompressor = zstandard.ZstdDecompressor()


_zstd = _Zstd()


class FragmentPacker:
    """Packs fragments, and serializes each resource and scope only once."""

    def __init__(self) -> None:
        self._headers: dict[SpanOrigin, tuple[bytes, bytes]] = {}

    def pack(self, spans: Iterable[RawSpan]) -> bytes:
        """Joins serialized bytes, because protobuf would first copy each span into the request."""
        parts: list[bytes] = []
        for origin, group in groupby(spans, attrgetter("origin")):
            resource, scope = self._headers.get(origin) or self._add_header(origin)
            scope_spans = [scope]
            for span in group:
                serialized = span.serialized or span.proto.SerializeToString()
                scope_spans += (field_prefix(_SECOND_FIELD, len(serialized)), serialized)
            prefix = resource + field_prefix(_SECOND_FIELD, size := sum(map(len, scope_spans)))
            parts += (field_prefix(_FIRST_FIELD, len(prefix) + size), prefix, *scope_spans)
        return b"".join(parts)

    def _add_header(self, origin: SpanOrigin) -> tuple[bytes, bytes]:
        resource = ResourceSpans(resource=origin.resource).SerializeToString()
        self._headers[origin] = (resource, ScopeSpans(scope=origin.scope).SerializeToString())
        return self._headers[origin]


@lru_cache(maxsize=2**15)
def field_prefix(tag: bytes, length: int) -> bytes:
    """Returns protobuf's tag and length, which precede a nested message."""
    return tag + (UInt64Value(value=length).SerializeToString()[1:] or b"\0")


def unpack_fragment(fragment: bytes) -> list[RawSpan]:
    return spans_of(ExportTraceServiceRequest.FromString(fragment))


def pack_segments(
    fragments: Mapping[Key, bytes], *, is_thorough: bool = False
) -> Iterator[tuple[dict[Key, int], bytes]]:
    """Yields the sizes of each segment's fragments, in their order, and its body.

    The segments are of about one size, so that a batch leaves no small rest to be merged.
    """
    compressor = _zstd.thorough if is_thorough else _zstd.quick
    total = sum(map(len, fragments.values()))
    even_size = total / (total // SEGMENT_BYTES + 1)
    keys: list[Key] = []
    size = 0

    def segment() -> tuple[dict[Key, int], bytes]:
        body = compressor.compress(b"".join([fragments[key] for key in keys]))
        return {key: len(fragments[key]) for key in keys}, body

    for key, fragment in fragments.items():
        is_full = size >= even_size or len(keys) >= SEGMENT_FRAGMENTS
        if keys and (is_full or size + len(fragment) > SEGMENT_BYTES):
            yield segment()
            keys, size = [], 0
        keys.append(key)
        size += len(fragment)
    if keys:
        yield segment()


def decompress_segment(body: bytes) -> bytes | None:
    """Returns None if it is damaged."""
    try:
        return _zstd.decompressor.decompress(body)
    except zstandard.ZstdError:
        return None


def decompressed_size(body: bytes) -> int:
    try:
        return zstandard.frame_content_size(body)
    except zstandard.ZstdError:
        return 0
