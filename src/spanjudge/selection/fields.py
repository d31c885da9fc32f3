"""Which fields does a filter see on a span, a trace and a session?

The payloads' own fields, and some that lead to relatives or that filters from Phoenix expect.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from spanjudge.extraction import SessionPayload, SpanPayload, TracePayload
from spanjudge.selection import relatives, values
from spanjudge.selection.scope import Scope, Subject
from spanjudge.selection.terms import (
    ANY,
    BOOLEAN,
    DICT,
    NUMBER,
    SPAN,
    TEXT,
    TIME,
    TRACE,
    Kind,
    Shape,
    list_of,
)


@dataclass(frozen=True, slots=True)
class Field:
    shape: Shape
    read: Callable[[Subject, Scope], Any]
    needs_trace: bool = False


_SHAPES_BY_TYPE = {str: TEXT, float: NUMBER, bool: BOOLEAN, list: list_of(ANY), dict: DICT}
# What a payload's declared types leave unsaid.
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
_TOKEN_COUNTS = ("prompt", "completion", "total")


def _stored(name: str, declared: type) -> Field:
    if name in ("start_time", "end_time"):
        return Field(TIME, lambda subject, scope: values.parse_time(subject.payload.get(name)))
    shape = _SHAPES_BY_NAME.get(name) or _SHAPES_BY_TYPE.get(declared, ANY)
    return Field(shape, lambda subject, scope: subject.payload.get(name))


def _stored_fields(declared: Mapping[str, type]) -> dict[str, Field]:
    return {name: _stored(name, type_) for name, type_ in declared.items()}


def _cumulative(count: str) -> Field:
    return Field(NUMBER, partial(relatives.cumulative, f"token_count_{count}"), needs_trace=True)


def _over_traces(shape: Shape, name: str, combine: Callable[[list[Any]], Any]) -> Field:
    def read(session: Subject, scope: Scope) -> Any:
        found = [trace.payload.get(name) for trace in relatives.traces(session, scope)]
        scope.spend_on_text(*(each for each in found if isinstance(each, str)))
        return combine(found)

    return Field(shape, read)


def _lines(texts: list[Any]) -> str:
    return "\n".join(text for text in texts if isinstance(text, str))


_SPAN = {
    **_stored_fields(SpanPayload.FIELDS),
    "parent_span": Field(SPAN, relatives.parent, needs_trace=True),
    "children": Field(list_of(SPAN), relatives.children, needs_trace=True),
    "root": Field(SPAN, relatives.root, needs_trace=True),
    "trace": Field(TRACE, relatives.trace_of, needs_trace=True),
    "context.span_id": _stored("span_id", str),
    "context.trace_id": _stored("trace_id", str),
    **{f"cumulative_token_count.{count}": _cumulative(count) for count in _TOKEN_COUNTS},
    **{f"cumulative_llm_token_count_{count}": _cumulative(count) for count in _TOKEN_COUNTS},
}
_TRACE = {
    **_stored_fields(TracePayload.FIELDS),
    "root": Field(SPAN, relatives.root),
    "spans": Field(list_of(SPAN), relatives.spans),
}
_SESSION = {
    "any_input": _over_traces(TEXT, "input", _lines),
    "any_output": _over_traces(TEXT, "output", _lines),
    "llm_span_count": _over_traces(NUMBER, "llm_span_count", values.total),
    "tool_span_count": _over_traces(NUMBER, "tool_span_count", values.total),
    "num_traces_with_error": _over_traces(NUMBER, "error_count", lambda ns: sum(map(bool, ns))),
    **_stored_fields(SessionPayload.FIELDS),
    "traces": Field(list_of(TRACE), relatives.traces),
    "spans": Field(list_of(SPAN), relatives.session_spans),
}

FIELDS: Mapping[Kind, Mapping[str, Field]] = {
    Kind.SPAN: _SPAN,
    Kind.TRACE: _TRACE,
    Kind.SESSION: _SESSION,
}
