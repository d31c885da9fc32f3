"""The fields and attributes that a filter can read on a span, a trace and a session.

These are the payloads' own fields, fields that lead to related spans and traces, and some that
filters written for Phoenix expect.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from typing import Any

from spanjudge.conventions.dimensions import TRACE_DIMENSIONS
from spanjudge.conventions.registry import CONVENTIONS
from spanjudge.extraction import Payload, SessionPayload, SpanPayload, TracePayload
from spanjudge.selection import values
from spanjudge.selection.scope import FilterScope, FilterSubject
from spanjudge.selection.terms import ANY, BOOLEAN, NUMBER, TEXT, TIME, Kind, Shape, list_of

# An attribute whose key starts with one of these may be named without `attributes[...]`.
NAMESPACES = frozenset(
    {
        *("llm", "embedding", "retrieval", "reranker", "tool", "tool_call", "agent", "graph"),
        *("openinference", "prompt", "tag", "user", "session"),  # OpenInference
        *("exception", "error", "http", "url", "server", "db", "enduser"),  # OpenTelemetry
        *(prefix.partition(".")[0] for each in CONVENTIONS for prefix in each.PREFIXES),
    }
)

# The commonest keys, so that a wrong type or a typo in one of them is caught on saving.
WELL_KNOWN_ATTRIBUTES: dict[str, Shape] = {
    "input.value": ANY,
    "input.mime_type": TEXT,
    "output.value": ANY,
    "output.mime_type": TEXT,
    "llm.model_name": TEXT,
    "llm.provider": TEXT,
    "llm.system": TEXT,
    "llm.invocation_parameters": ANY,
    "llm.input_messages": ANY,
    "llm.output_messages": ANY,
    "llm.token_count.prompt": NUMBER,
    "llm.token_count.completion": NUMBER,
    "llm.token_count.total": NUMBER,
    "embedding.model_name": TEXT,
    "retrieval.documents": ANY,
    "tool.name": TEXT,
    "tag.tags": list_of(ANY),
    "user.id": ANY,
    "session.id": ANY,
    "openinference.span.kind": TEXT,
    "gen_ai.operation.name": TEXT,
    "gen_ai.provider.name": TEXT,
    "gen_ai.request.model": TEXT,
    "gen_ai.response.model": TEXT,
    "gen_ai.tool.name": TEXT,
    "gen_ai.usage.input_tokens": NUMBER,
    "gen_ai.usage.output_tokens": NUMBER,
}

DICT = Shape(Kind.DICT)
SPAN = Shape(Kind.SPAN)
TRACE = Shape(Kind.TRACE)

_SHAPES_BY_TYPE = {str: TEXT, float: NUMBER, bool: BOOLEAN, list: list_of(ANY), dict: DICT}
# Shapes that are more precise than the types in a payload's FIELDS.
_SHAPES_BY_NAME = {
    "span_kind": Shape(Kind.TEXT, ignores_case=True),
    "status_code": Shape(Kind.TEXT, ignores_case=True),
    "messages": list_of(DICT),
    "events": list_of(DICT),
    "tool_calls": list_of(Shape(Kind.DICT, keys={"name": TEXT, "arguments": ANY, "result": ANY})),
    "available_tools": list_of(
        Shape(Kind.DICT, keys={"name": TEXT, "description": TEXT, "parameters": ANY})
    ),
    "documents": list_of(Shape(Kind.DICT, keys={"id": ANY, "content": TEXT, "score": NUMBER})),
    "turns": list_of(Shape(Kind.DICT, keys={"trace_id": TEXT, "input": TEXT, "output": TEXT})),
}
_DIMENSIONS = Shape(Kind.DICT, keys=dict.fromkeys(("model", *TRACE_DIMENSIONS), TEXT))
_TOKEN_COUNTS = ("prompt", "completion", "total")


@dataclass(frozen=True, slots=True)
class FilterField:
    shape: Shape
    read: Callable[[FilterSubject, FilterScope], Any]
    needs_trace: bool = False


def attribute_field(kind: Kind, key: str) -> FilterField:
    span_of = _SPAN_WITH_ATTRIBUTES[kind]

    def read(subject: FilterSubject, scope: FilterScope) -> Any:
        if (span := span_of(subject, scope)) is None:
            return None
        return _read_attribute(span, key, scope) if key else span.payload.get("attributes")

    return FilterField(WELL_KNOWN_ATTRIBUTES.get(key, ANY) if key else DICT, read)


def corrected_key(key: str) -> str | None:
    """Returns the well-known key that `key` misspells, if any. Other keys are allowed."""
    if key in WELL_KNOWN_ATTRIBUTES:
        return None
    peers = [known for known in WELL_KNOWN_ATTRIBUTES if known.count(".") == key.count(".")]
    return next(iter(get_close_matches(key, peers, n=1, cutoff=0.9)), None)


def _read_attribute(span: FilterSubject, key: str, scope: FilterScope) -> Any:
    """Reads the value under a dotted key, if possible without nesting all the attributes."""
    if isinstance(span.payload, SpanPayload):
        flat = span.payload.flat_attributes
        if key in flat:
            return flat[key]
        scope.spend(len(flat) // 4)
        namespace = key.partition(".")[0]
        if not any(other.startswith(namespace) for other in flat):
            return None
    return values.lookup(span.payload.get("attributes"), tuple(key.split(".")), scope)


def _trace(subject: FilterSubject, scope: FilterScope) -> FilterSubject | None:
    return None if subject.trace is None else FilterSubject(subject.trace, subject.trace)


def _root(subject: FilterSubject, scope: FilterScope) -> FilterSubject | None:
    found = None if subject.trace is None else subject.trace.get("root")
    return None if found is None else FilterSubject(found, subject.trace)


def _parent(span: FilterSubject, scope: FilterScope) -> FilterSubject | None:
    """Returns None if the span has no parent, or if its parent never arrived."""
    parent_id = span.payload.get("parent_id")
    if parent_id is None or span.trace is None:
        return None
    found = span.trace.span_by_id(parent_id)
    return None if found is None else FilterSubject(found, span.trace)


def _children(span: FilterSubject, scope: FilterScope) -> list[FilterSubject]:
    if (trace := span.trace) is None:
        return []
    by_parent = trace.memoized(_children, lambda: _by_parent(trace))
    found = by_parent.get(span.payload["span_id"], ())
    scope.spend(len(found))
    return [FilterSubject(child, trace) for child in found]


def _by_parent(trace: TracePayload) -> dict[str | None, list[SpanPayload]]:
    by_parent: dict[str | None, list[SpanPayload]] = {}
    for span in trace.spans:
        by_parent.setdefault(span.parent_id, []).append(span)
    return by_parent


def _cumulative_sum(field: str, span: FilterSubject, scope: FilterScope) -> float | None:
    """Sums a field over the LLM spans at and below a span. Other spans often repeat counts."""
    if (trace := span.trace) is None:
        return None
    sums = trace.memoized((_cumulative_sum, field), lambda: _subtree_sums(trace, field))
    return sums[span.payload["span_id"]]


def _subtree_sums(trace: TracePayload, field: str) -> dict[str, float]:
    """Adds each span to its parent, from the leaves up."""
    sums = {x.span_id: (x[field] or 0) if x.span_kind == "LLM" else 0 for x in trace.spans}
    parents = {x.span_id: x.parent_id for x in trace.spans if x.parent_id and x.parent_id in sums}
    children_left = Counter(parents.values())
    complete = [span_id for span_id in sums if not children_left[span_id]]
    while complete:
        span_id = complete.pop()
        if parent_id := parents.pop(span_id, None):
            sums[parent_id] += sums[span_id]
            children_left[parent_id] -= 1
            if not children_left[parent_id]:
                complete.append(parent_id)
    # The remaining spans are in cycles, where every span is below every other.
    while parents:
        cycle = list(parents.popitem())
        while cycle[-1] in parents:
            cycle.append(parents.pop(cycle[-1]))
        sums |= dict.fromkeys(cycle, sum(sums[span_id] for span_id in cycle[1:]))
    return sums


def _spans(subject: FilterSubject, scope: FilterScope) -> list[FilterSubject]:
    found = () if subject.trace is None else subject.trace.get("spans") or ()
    scope.spend(len(found))
    return [FilterSubject(span, subject.trace) for span in found]


def _traces(session: FilterSubject, scope: FilterScope) -> list[FilterSubject]:
    found = session.payload.get("traces") or ()
    scope.spend(len(found))
    return [FilterSubject(trace, trace) for trace in found]


def _session_spans(session: FilterSubject, scope: FilterScope) -> list[FilterSubject]:
    return [span for trace in _traces(session, scope) for span in _spans(trace, scope)]


def _first_root(session: FilterSubject, scope: FilterScope) -> FilterSubject | None:
    found = session.payload.get("traces")
    return _root(FilterSubject(found[0], found[0]), scope) if found else None


def _payload_field(name: str, declared: type) -> FilterField:
    if name in ("start_time", "end_time"):
        return FilterField(TIME, lambda owner, scope: values.parse_time(owner.payload.get(name)))
    shape = _SHAPES_BY_NAME.get(name) or _SHAPES_BY_TYPE.get(declared, ANY)
    return FilterField(shape, lambda owner, scope: owner.payload.get(name))


def _payload_fields(declared: Mapping[str, type]) -> dict[str, FilterField]:
    own = {name: _payload_field(name, type_) for name, type_ in declared.items()}
    return own | {"dimensions": FilterField(_DIMENSIONS, _dimensions)}


def _dimensions(owner: FilterSubject, scope: FilterScope) -> Any:
    return owner.payload.dimensions if isinstance(owner.payload, Payload) else None


def _cumulative(count: str) -> FilterField:
    return FilterField(NUMBER, partial(_cumulative_sum, f"token_count_{count}"), needs_trace=True)


def _over_traces(shape: Shape, name: str, combine: Callable[[list[Any]], Any]) -> FilterField:
    def read(session: FilterSubject, scope: FilterScope) -> Any:
        found = [trace.payload.get(name) for trace in _traces(session, scope)]
        scope.spend_on_text(*(each for each in found if isinstance(each, str)))
        return combine(found)

    return FilterField(shape, read)


def _lines(texts: list[Any]) -> str:
    return "\n".join(text for text in texts if isinstance(text, str))


_SPAN = {
    **_payload_fields(SpanPayload.FIELDS),
    "parent_span": FilterField(SPAN, _parent, needs_trace=True),
    "children": FilterField(list_of(SPAN), _children, needs_trace=True),
    "root": FilterField(SPAN, _root, needs_trace=True),
    "trace": FilterField(TRACE, _trace, needs_trace=True),
    "context.span_id": _payload_field("span_id", str),
    "context.trace_id": _payload_field("trace_id", str),
    **{f"cumulative_token_count.{count}": _cumulative(count) for count in _TOKEN_COUNTS},
    **{f"cumulative_llm_token_count_{count}": _cumulative(count) for count in _TOKEN_COUNTS},
}
_TRACE = {
    **_payload_fields(TracePayload.FIELDS),
    "root": FilterField(SPAN, _root),
    "spans": FilterField(list_of(SPAN), _spans),
}
_SESSION = {
    "any_input": _over_traces(TEXT, "input", _lines),
    "any_output": _over_traces(TEXT, "output", _lines),
    "llm_span_count": _over_traces(NUMBER, "llm_span_count", values.total),
    "tool_span_count": _over_traces(NUMBER, "tool_span_count", values.total),
    "num_traces_with_error": _over_traces(NUMBER, "error_count", lambda ns: sum(map(bool, ns))),
    **_payload_fields(SessionPayload.FIELDS),
    "traces": FilterField(list_of(TRACE), _traces),
    "spans": FilterField(list_of(SPAN), _session_spans),
}


# A trace's attributes are its root span's, and a session's are those of its first trace.
_SPAN_WITH_ATTRIBUTES: dict[Kind, Callable[[FilterSubject, FilterScope], FilterSubject | None]] = {
    Kind.SPAN: lambda span, scope: span,
    Kind.TRACE: _root,
    Kind.SESSION: _first_root,
}

FIELDS = {Kind.SPAN: _SPAN, Kind.TRACE: _TRACE, Kind.SESSION: _SESSION}
