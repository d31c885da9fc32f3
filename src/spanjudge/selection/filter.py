"""Does a span, trace or session pass a filter?"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, cast

from spanjudge.extraction import SpanPayload, TracePayload
from spanjudge.selection.compiler import Compiler
from spanjudge.selection.errors import FilterWorkError, NodeError
from spanjudge.selection.mismatch import Mismatch, find_mismatch
from spanjudge.selection.scope import (
    MAX_STEPS,
    MAX_TRACE_STEPS,
    Annotations,
    PartAnnotations,
    Scope,
)
from spanjudge.selection.source import Source
from spanjudge.selection.terms import SESSION, SPAN, TRACE, Run

Target = Literal["span", "trace", "session"]

_TARGETS = {"span": SPAN, "trace": TRACE, "session": SESSION}


@dataclass(frozen=True, slots=True)
class Filter:
    """A compiled filter. It keeps no state between targets, so threads may share it."""

    expression: str
    needs_trace: bool
    """Whether this is a span filter that looks at other spans, and so waits for the trace."""
    target: Target
    _condition: Run = field(repr=False, compare=False)
    annotation_names: frozenset[str] = frozenset()
    """The annotations that it reads. One that is not passed in is unknown."""
    reads_part_annotations: bool = False

    def matches(
        self,
        payload: Mapping[str, Any],
        trace: TracePayload | None = None,
        annotations: Annotations | None = None,
        part_annotations: PartAnnotations | None = None,
    ) -> bool:
        """True only if the condition is known to hold. May raise FilterWorkError."""
        scope = self._scope(payload, trace, annotations)
        if part_annotations:
            scope.part_annotations = part_annotations
        if not (self.needs_trace and self.target == "span" and trace is not None):
            return self._condition(scope) is True
        # Each span may go through all the others, so the trace has an allowance too.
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
        """Why the target does not match; None if it does. May raise FilterWorkError."""
        if self.matches(payload, trace, annotations):
            return None
        scope = self._scope(payload, trace, annotations)
        return find_mismatch(self.expression, _TARGETS[self.target], scope)

    def among(self, spans: Iterable[tuple[SpanPayload, TracePayload]]) -> Iterator[SpanPayload]:
        """The spans that match. They share one allowance of work, being parts of one target."""
        scope = Scope({}, None)
        for span, trace in spans:
            scope.payload, scope.trace = span, trace
            if self._condition(scope) is True:
                yield span

    def _scope(
        self,
        payload: Mapping[str, Any],
        trace: TracePayload | None,
        annotations: Annotations | None,
    ) -> Scope:
        if self.target == "trace":
            trace = cast(TracePayload, payload)
        elif self.needs_trace and trace is None:
            raise TypeError(f"the filter {self.expression!r} needs the span's trace")
        return Scope(payload, trace, annotations)


def compile_filter(
    expression: str, target: Target, *, with_part_annotations: bool = False
) -> Filter:
    """Check a filter and compile it. A blank one matches everything. Raises FilterError.

    Only a search may read the annotations of a target's spans and traces, since an attachment would
    not look at the target again when one of those changes.
    """
    if not expression.strip():
        return Filter(expression, False, target, lambda scope: True)
    source = Source(expression)
    compiler = Compiler(_TARGETS[target], with_part_annotations=with_part_annotations)
    try:
        condition = compiler.condition(source.parse())
    except NodeError as error:
        raise source.locate(error) from None
    names = frozenset(compiler.annotation_names)
    return Filter(
        expression, compiler.needs_trace, target, condition, names, compiler.reads_part_annotations
    )
