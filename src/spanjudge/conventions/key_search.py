"""Finds a value that libraries and applications record under many keys, such as a user's id.

Intake does this for every trace, so it decodes only an attribute whose key matches.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from spanjudge.conventions.parsing.values import as_dict, parsed, unquoted
from spanjudge.conventions.registry import CONVENTIONS
from spanjudge.conventions.shapes import shape_of_span
from spanjudge.otlp.spans import RawSpan

PARENTLESS_RANK = -1
"""Where spans disagree, a parentless one wins. The rank of any other is its start time."""

Ranked = tuple[int, str]
"""A rank and a value. The lowest among a trace's fragments is the lowest of the whole trace."""

_PREFIXES = ["", "app.", *(key for each in CONVENTIONS for key in each.METADATA_PREFIXES)]
# These hold all metadata as JSON.
_METADATA_KEYS = ("metadata", "langfuse.trace.metadata", "braintrust.metadata")


class KeySearch:
    def __init__(self, keys: Iterable[str], id_of: Sequence[str] = ()) -> None:
        """`keys` are best first. With `id_of=["user"]`, `userId` and the like come next."""
        self._names = [
            word + ending for word in id_of for ending in ("_id", "Id", "ID", "-id", ".id")
        ]
        self._may_be_named = re.compile("|".join(f'"{re.escape(x)}"' for x in self._names))
        common = [prefix + name for name in self._names for prefix in _PREFIXES]
        in_order = dict.fromkeys([*keys, *common, *(_METADATA_KEYS if id_of else ())])
        in_order.pop("thread.id", None)  # In OpenTelemetry, a thread of the operating system.
        self._preference = {key: position for position, key in enumerate(in_order)}

    def in_span(self, span: RawSpan) -> str | None:
        shape = span.shape or shape_of_span(span)
        if (positions := shape.derived.get(self)) is None:
            positions = shape.derived[self] = self._best_first(shape.keys)
        for position in positions:
            value = span.proto.attributes[position].value
            found = value.string_value or (
                str(value.int_value) if value.HasField("int_value") else ""
            )
            if shape.keys[position] in _METADATA_KEYS:
                found = self._in_metadata(found)
            if found := unquoted(found):
                return str(found)
        return None

    def _best_first(self, keys: Sequence[str]) -> list[int]:
        found = (position for position, key in enumerate(keys) if key in self._preference)
        return sorted(found, key=lambda position: self._preference[keys[position]])

    def in_resource(self, attributes: Mapping[str, Any]) -> str | None:
        if not (keys := self._preference.keys() & attributes.keys()):
            return None
        values = (attributes[key] for key in sorted(keys, key=self._preference.__getitem__))
        # An unquoted version in a Collector's YAML is a number.
        return next((str(x) for x in values if x != "" and type(x) in (str, int, float)), None)

    def _in_metadata(self, text: str) -> str:
        fields = as_dict(parsed(text)) if self._may_be_named.search(text) else {}
        return next(filter(None, (as_id(fields.get(name)) for name in self._names if fields)), "")


def as_id(value: Any) -> str | None:
    return str(unquoted(value)) if type(value) in (str, int) else None
