"""Matches a filter against a span, trace or session, and explains why one did not match."""

import ast
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal, cast

import orjson

from spanjudge.extraction import SpanPayload, TracePayload
from spanjudge.selection.compiler import Compiler
from spanjudge.selection.scope import (
    MAX_STEPS,
    MAX_TRACE_STEPS,
    Annotations,
    Closure,
    FilterScope,
    FilterSubject,
    FilterWorkError,
    PartAnnotations,
)
from spanjudge.selection.syntax import FilterText, NodeError
from spanjudge.selection.terms import Kind, Term

FilterTarget = Literal["span", "trace", "session"]

_TARGETS = {"span": Kind.SPAN, "trace": Kind.TRACE, "session": Kind.SESSION}

MAX_VALUE_CHARACTERS = 80
MAX_VALUES_PER_NAME = 5


@dataclass(frozen=True, slots=True)
class Mismatch:
    """The first of the conditions joined by `and` that did not hold."""

    clause: str
    """The condition as it was typed."""
    values: dict[str, str]
    """The value of each name in the clause, shortened. A name in a loop may have several."""
    unknown: bool
    """True if the clause was unknown, from a missing value or mismatched types, and not false."""

    def __str__(self) -> str:
        seen = "; ".join(f"{name} is {value}" for name, value in self.values.items())
        outcome = f"{self.clause} is {'unknown' if self.unknown else 'false'}"
        return f"{outcome}: {seen}" if seen else outcome


@dataclass(frozen=True, slots=True)
class Filter:
    """A compiled filter. It keeps no state between targets, so threads may share it."""

    expression: str
    needs_trace: bool
    """Whether this is a span filter that looks at other spans, and so waits for the trace."""
    target: FilterTarget
    _condition: Closure = field(repr=False, compare=False)
    annotation_names: frozenset[str] = frozenset()
    """The names of the annotations that the filter reads. One that is not passed in is unknown."""
    reads_part_annotations: bool = False

    def matches(
        self,
        payload: Mapping[str, Any],
        trace: TracePayload | None = None,
        annotations: Annotations | None = None,
        part_annotations: PartAnnotations | None = None,
    ) -> bool:
        """Returns True only if the condition is known to hold. May raise FilterWorkError."""
        scope = self._scope(payload, trace, annotations)
        if part_annotations:
            scope.part_annotations = part_annotations
        if not (self.needs_trace and self.target == "span" and trace is not None):
            return self._condition(scope) is True
        # Each span may loop over all the others, so the whole trace has a limit of steps too.
        used = trace.memoized(Filter, Counter[Filter])
        if used[self] > MAX_TRACE_STEPS:
            raise FilterWorkError(
                f"the filter needs more than {MAX_TRACE_STEPS:,} steps on the spans of this trace; "
                "put a cheap condition first, or avoid comparing each span with every other"
            )
        try:
            return self._condition(scope) is True
        finally:
            used[self] += MAX_STEPS - scope.steps_left

    def explain(
        self,
        payload: Mapping[str, Any],
        trace: TracePayload | None = None,
        annotations: Annotations | None = None,
    ) -> Mismatch | None:
        """Returns why the target does not match, or None if it does. May raise FilterWorkError."""
        if self.matches(payload, trace, annotations):
            return None
        scope = self._scope(payload, trace, annotations)
        return _find_mismatch(self.expression, _TARGETS[self.target], scope)

    def matching_spans(
        self, spans: Iterable[tuple[SpanPayload, TracePayload]]
    ) -> Iterator[SpanPayload]:
        """Yields the spans that match. They are parts of one target and share its step limit."""
        scope = FilterScope({}, None)
        for span, trace in spans:
            scope.payload, scope.trace = span, trace
            if self._condition(scope) is True:
                yield span

    def _scope(
        self,
        payload: Mapping[str, Any],
        trace: TracePayload | None,
        annotations: Annotations | None,
    ) -> FilterScope:
        if self.target == "trace":
            trace = cast(TracePayload, payload)
        elif self.needs_trace and trace is None:
            raise TypeError(f"the filter {self.expression!r} needs the span's trace")
        return FilterScope(payload, trace, annotations)


def compile_filter(
    expression: str, target: FilterTarget, *, with_part_annotations: bool = False
) -> Filter:
    """Checks and compiles a filter. A blank one matches everything. Raises FilterError.

    Only a search may read the annotations of a target's spans and traces, since an attachment would
    not look at the target again when one of those changes.
    """
    if not expression.strip():
        return Filter(expression, False, target, lambda scope: True)
    source = FilterText(expression)
    compiler = Compiler(_TARGETS[target], with_part_annotations=with_part_annotations)
    try:
        condition = compiler.condition(source.parse())
    except NodeError as error:
        raise source.locate(error) from None
    names = frozenset(compiler.annotation_names)
    return Filter(
        expression, compiler.needs_trace, target, condition, names, compiler.reads_part_annotations
    )


def _find_mismatch(expression: str, target: Kind, scope: FilterScope) -> Mismatch | None:
    """Compiles the filter again to record its values, so that matching pays nothing for it."""
    source = FilterText(expression)
    seen: dict[str, list[str]] = {}

    def watched(term: Term) -> Term:
        name = source.text_of(term.node)

        def run(scope: FilterScope) -> Any:
            value = term.run(scope)
            shown = seen.setdefault(name, [])
            if len(shown) <= MAX_VALUES_PER_NAME and (text := _format_value(value)) not in shown:
                shown.append(text)
            return value

        return replace(term, run=run)

    compiler = Compiler(target, watched)
    for clause in _clauses(source.parse()):
        seen.clear()
        if (outcome := compiler.condition(clause)(scope)) is not True:
            values = {name: _format_values(shown) for name, shown in seen.items()}
            return Mismatch(source.text_of(clause), values, unknown=outcome is not False)
    return None


def _clauses(node: ast.expr) -> Iterator[ast.expr]:
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
        for operand in node.values:
            yield from _clauses(operand)
    else:
        yield node


def _format_values(shown: list[str]) -> str:
    return ", ".join([*shown[:MAX_VALUES_PER_NAME], *("..." for _ in shown[MAX_VALUES_PER_NAME:])])


def _format_value(value: Any) -> str:
    match value:
        case None:
            return "missing"
        case FilterSubject(payload=payload):
            return f"the span {_format_value(payload['name'])}" if "name" in payload else Kind.TRACE
        case [FilterSubject(), *_]:
            return f"a list of {len(value):,}"
        case datetime():
            return value.isoformat()
        case list() | dict():
            text = orjson.dumps(value, default=repr).decode()
        case str():
            text = repr(value[:MAX_VALUE_CHARACTERS])
        case _:
            text = repr(value)
    return text if len(text) <= MAX_VALUE_CHARACTERS else f"{text[: MAX_VALUE_CHARACTERS - 3]}..."
