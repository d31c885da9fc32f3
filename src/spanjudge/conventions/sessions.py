"""Finds the session id of a trace's spans."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter

from spanjudge.conventions.attributes import Attributes
from spanjudge.conventions.key_search import PARENTLESS_RANK, KeySearch, Ranked, as_id
from spanjudge.conventions.parsing.values import as_dict, parsed
from spanjudge.conventions.registry import CONVENTIONS
from spanjudge.conventions.shapes import shape_of_span
from spanjudge.otlp.spans import RawSpan

_PROJECT_KEY_OFFSET = 2**63 - 1
"""Subtracted so that ids under a project's own keys rank first, and still fit in 64 bits."""

_SESSION = KeySearch(
    (key for convention in CONVENTIONS for key in convention.SESSION_KEYS),
    id_of=("session", "conversation", "thread", "chat"),
)


def session_id_of(spans: Iterable[RawSpan], keys: Sequence[str] = ()) -> Ranked | None:
    """`keys` are the project's own, best first, and on any span they beat the standard keys."""
    if keys:
        spans = list(spans)
        if found := _best(spans, lambda span: _id_under_project_key(span, keys)):
            return found[0] - _PROJECT_KEY_OFFSET, found[1]
    return _best(spans, _SESSION.in_span)


def _best(spans: Iterable[RawSpan], id_on: Callable[[RawSpan], str | None]) -> Ranked | None:
    best: Ranked | None = None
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


def _id_under_project_key(span: RawSpan, keys: Sequence[str]) -> str | None:
    """`a.b` is an attribute of the span or its resource, or a key of the JSON in attribute `a`."""
    attributes = Attributes(span.proto.attributes, shape_of_span(span))
    for key in keys:
        holder, _, name = key.rpartition(".")
        if found := (
            as_id(attributes.get(key))
            or as_id(as_dict(parsed(attributes.get(holder))).get(name))
            or as_id(span.origin.attributes.get(key))
        ):
            return found
    return None
