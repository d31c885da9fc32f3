"""Looks up a span's attributes, decoding only those that are read, and nests dotted keys.

>>> nest({"llm.tools.0.name": "search", "llm.model": "small"})
{'llm': {'tools': [{'name': 'search'}], 'model': 'small'}}
>>> nest({"db": "orders", "db.system": "sqlite"})
{'db': 'orders', 'db.system': 'sqlite'}
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import KeyValue

from spanjudge.conventions.parsing import values
from spanjudge.conventions.shapes import SpanShape, shape_of
from spanjudge.otlp.spans import plain_value

MAX_KEY_DEPTH = 32
"""Beyond this many dots, the rest of a key stays in one piece."""

_KeyTree = dict[str | None, Any]
"""Subtrees by name. The entry under None is the value of the key that ends here."""


class Attributes:
    """Typed look-ups in a span's attributes. A value of the wrong type reads as missing."""

    __slots__ = ("_attributes", "_positions", "key_lines", "shape")

    def __init__(self, attributes: Sequence[KeyValue], shape: SpanShape | None = None) -> None:
        self._attributes = attributes
        self.shape = shape = shape or shape_of(attributes)
        self._positions, self.key_lines = shape.positions, shape.key_lines

    def has_prefix(self, prefix: str) -> bool:
        """Tests whether a key may start with `prefix`. One text search is faster than a loop."""
        return "\n" + prefix in self.key_lines

    def get(self, key: str) -> Any:
        position = self._positions.get(key)
        return None if position is None else self._at(position)

    def _at(self, position: int) -> Any:
        value = self._attributes[position].value
        return value.string_value or plain_value(value)

    def first(self, *keys: str) -> Any:
        """Returns the value of the first of these keys that is set."""
        for key in keys:
            if key in self._positions and (value := self.get(key)) is not None:
                return value
        return None

    def text(self, *keys: str) -> str | None:
        """Returns the first value under these keys that is non-empty text."""
        for key in keys:
            if key in self._positions and (value := self.get(key)) and isinstance(value, str):
                return values.as_text(value)
        return None

    def amount(self, *keys: str) -> float | None:
        return values.as_amount(self.first(*keys))

    def count(self, *keys: str) -> int | None:
        return values.as_count(self.first(*keys))

    def under(self, prefix: str) -> dict[str, Any]:
        """Returns the attributes whose keys start with `prefix.`, nested and without it."""
        if (nested := self.shape.derived.get(prefix)) is None:
            nested = self.shape.derived[prefix] = nest(self._positions_under(prefix))
        found: dict[str, Any] = self._with_values(nested)
        return found

    def flat_under(self, prefix: str) -> dict[str, Any]:
        return {key: self._at(position) for key, position in self._positions_under(prefix).items()}

    def _positions_under(self, prefix: str) -> dict[str, int]:
        if not self.has_prefix(start := prefix + "."):
            return {}
        return {key[len(start) :]: x for key, x in self._positions.items() if key.startswith(start)}

    def _with_values(self, nested: Any) -> Any:
        """Copies nested positions, with the attribute's value in the place of each."""
        if type(nested) is int:
            return self._at(nested)
        if type(nested) is dict:
            return {name: self._with_values(each) for name, each in nested.items()}
        return nested and list(map(self._with_values, nested))

    def listed(self, prefix: str) -> list[Any]:
        """Returns the items `prefix.0`, `prefix.1` and so on, or the list under `prefix`."""
        if not self.has_prefix(prefix):
            return []
        if items := values.list_items(self.under(prefix)):
            return items
        whole = values.list_items(values.parsed(self.get(prefix)))
        return [nest(item) if isinstance(item, dict) else item for item in whole]

    def flat(self) -> dict[str, Any]:
        return {key: finite_only(self.get(key)) for key in self._positions}


def finite_only(value: Any) -> Any:
    """Replaces NaN and the infinities, which JSON lacks, with None."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, list):
        return [finite_only(item) for item in value]
    if isinstance(value, dict):
        return {key: finite_only(item) for key, item in value.items()}
    return value


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    root: _KeyTree = {}
    for key, value in flat.items():
        branch = root
        for name in key.split(".", MAX_KEY_DEPTH):
            branch = branch.setdefault(name, {})
        branch[None] = value
    return _fields(root)


def _fields(branch: _KeyTree) -> dict[str, Any]:
    fields = {}
    for name, inner in branch.items():
        if name is None:
            continue
        if None not in inner:
            fields[name] = _list_if_numbered(_fields(inner))
            continue
        fields[name] = inner[None]
        if len(inner) > 1:
            fields.update({f"{name}.{rest}": value for rest, value in _fields(inner).items()})
    return fields


def _list_if_numbered(fields: dict[str, Any]) -> Any:
    """Small gaps are filled with None, so that items keep their numbers. Sparse keys stay keys."""
    if not all(map(values.LIST_INDEX.fullmatch, fields)):
        return fields
    length = max(map(int, fields)) + 1
    if length > 2 * len(fields) + 8:
        return fields
    return [fields.get(str(index)) for index in range(length)]
