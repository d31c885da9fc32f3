"""The shape of a span: its attributes' keys, in their order.

An application's spans have few shapes. So what follows from the keys alone is worked out once for
each shape, such as where a session id may be, and how dotted keys nest.
"""

from collections.abc import Hashable, Iterable
from operator import attrgetter
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import KeyValue

from spanjudge.otlp.spans import RawSpan

_MAX_CACHED_KEYS = 50_000
_MAX_KEY_CHARACTERS = 200
"""On average. Together the two limits keep the cache to a few tens of megabytes."""

_key_of = attrgetter("key")


class SpanShape:
    __slots__ = ("derived", "key_lines", "keys", "positions")

    def __init__(self, keys: tuple[str, ...]) -> None:
        self.keys = keys
        self.positions = {key: position for position, key in enumerate(keys)}
        """Of a key that is repeated, the last."""
        self.key_lines = "\n" + "\n".join(self.positions)
        """Every key, each after a line break."""
        self.derived: dict[Hashable, Any] = {}
        """What others have worked out from the keys, each under a key of its own."""


class _ShapeCache(dict[tuple[str, ...], SpanShape]):
    key_count = 0

    def __missing__(self, keys: tuple[str, ...]) -> SpanShape:
        shape = SpanShape(keys)
        if self.key_count + len(keys) > _MAX_CACHED_KEYS:
            self.clear()
            self.key_count = 0
        is_usual = len(shape.key_lines) <= _MAX_KEY_CHARACTERS * len(keys) + 1
        if is_usual and len(keys) == len(shape.positions) <= _MAX_CACHED_KEYS // 10:
            self[keys] = shape
            self.key_count += len(keys) + 10  # For what is derived.
        return shape


_shapes = _ShapeCache()


def shape_of(attributes: Iterable[KeyValue]) -> SpanShape:
    return _shapes[tuple(map(_key_of, attributes))]


def shape_of_span(span: RawSpan) -> SpanShape:
    if span.shape is None:
        span.shape = shape_of(span.proto.attributes)
    shape: SpanShape = span.shape
    return shape
