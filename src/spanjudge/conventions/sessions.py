"""Finds the session id of a trace's spans.

Intake does this for every trace, so it compares attribute keys and decodes only one that matches.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any

from spanjudge.conventions.attributes import Attributes
from spanjudge.conventions.parsing.values import as_dict, parsed, unquoted
from spanjudge.conventions.registry import CONVENTIONS
from spanjudge.otlp.spans import RawSpan

PARENTLESS_RANK = -1
_PROJECT_KEY_OFFSET = 2**63 - 1
"""Subtracted so that ids under a project's own keys rank first, and still fit in 64 bits."""

# The names that applications commonly choose for a session id.
_COMMON_NAMES = [
    spelling
    for word in ("session", "conversation", "thread", "chat")
    for spelling in (f"{word}_id", f"{word}Id", f"{word}ID", f"{word}-id", f"{word}.id")
]
_PREFIXES = ["", "app.", *(key for each in CONVENTIONS for key in each.METADATA_PREFIXES)]
_METADATA_KEYS = ("metadata", "langfuse.trace.metadata")  # These hold all metadata as JSON.
_MAY_NAME_A_SESSION = re.compile(r'"(?:session|conversation|thread|chat)[-_.]?[iI][dD]"')
_KEYS = dict.fromkeys(
    [
        *(key for convention in CONVENTIONS for key in convention.SESSION_KEYS),
        *(prefix + name for name in _COMMON_NAMES for prefix in _PREFIXES),
        *_METADATA_KEYS,
    ]
)
del _KEYS["thread.id"]  # In OpenTelemetry this is a thread of the operating system.
_PREFERENCE = {key: position for position, key in enumerate(_KEYS)}


def session_id_of(spans: Iterable[RawSpan], keys: Sequence[str] = ()) -> tuple[int, str] | None:
    """Returns the lowest `(rank, session id)`. A parentless span ranks first, others by start.

    So the lowest result among a trace's fragments is the result for the whole trace. `keys` are the
    project's own, best first, and on any span they beat the standard keys.
    """
    if keys:
        spans = list(spans)
        if found := _best(spans, lambda span: _id_under_project_key(span, keys)):
            return found[0] - _PROJECT_KEY_OFFSET, found[1]
    return _best(spans, _id_under_standard_key)


def _best(
    spans: Iterable[RawSpan], id_on: Callable[[RawSpan], str | None]
) -> tuple[int, str] | None:
    best: tuple[int, str] | None = None
    children = []
    for span in spans:
        if span.parent_id is not None:
            children.append(span)
        elif (found := id_on(span)) and (best is None or found < best[1]):
            best = (PARENTLESS_RANK, found)
    if best:
        return best
    for span in sorted(children, key=attrgetter("start_ns")):
        if best and span.start_ns > best[0]:
            break
        if (found := id_on(span)) and (best is None or found < best[1]):
            best = (span.start_ns, found)
    return best


def _id_under_standard_key(span: RawSpan) -> str | None:
    best, best_position = None, len(_PREFERENCE)
    for attribute in span.proto.attributes:
        if attribute.key in _PREFERENCE and _PREFERENCE[attribute.key] < best_position:
            value = attribute.value
            found = str(value.int_value) if value.HasField("int_value") else value.string_value
            if attribute.key in _METADATA_KEYS:
                found = _in_metadata(found)
            if found := unquoted(found):
                best, best_position = found, _PREFERENCE[attribute.key]
                if best_position == 0:
                    break
    return best


def _in_metadata(text: str) -> str:
    fields = as_dict(parsed(text)) if _MAY_NAME_A_SESSION.search(text) else {}
    return next(filter(None, (_as_id(fields.get(name)) for name in _COMMON_NAMES if fields)), "")


def _id_under_project_key(span: RawSpan, keys: Sequence[str]) -> str | None:
    """`a.b` is an attribute of the span or its resource, or a key of the JSON in attribute `a`."""
    attributes = Attributes(span.proto.attributes)
    for key in keys:
        holder, _, name = key.rpartition(".")
        if found := (
            _as_id(attributes.get(key))
            or _as_id(as_dict(parsed(attributes.get(holder))).get(name))
            or _as_id(span.origin.attributes.get(key))
        ):
            return found
    return None


def _as_id(value: Any) -> str | None:
    return str(unquoted(value)) if type(value) in (str, int) else None
