"""How does a filter get from one span, trace or session to another?"""

from collections import Counter

from spanjudge.extraction import SpanPayload, TracePayload
from spanjudge.selection.scope import Scope, Subject


def trace_of(subject: Subject, scope: Scope) -> Subject | None:
    return None if subject.trace is None else Subject(subject.trace, subject.trace)


def root(subject: Subject, scope: Scope) -> Subject | None:
    found = None if subject.trace is None else subject.trace.get("root")
    return None if found is None else Subject(found, subject.trace)


def parent(span: Subject, scope: Scope) -> Subject | None:
    """None also when the span names a parent that never arrived."""
    parent_id = span.payload.get("parent_id")
    if parent_id is None or span.trace is None:
        return None
    found = span.trace.span_by_id(parent_id)
    return None if found is None else Subject(found, span.trace)


def children(span: Subject, scope: Scope) -> list[Subject]:
    if (trace := span.trace) is None:
        return []
    by_parent = trace.memoized(children, lambda: _by_parent(trace))
    found = by_parent.get(span.payload["span_id"], ())
    scope.spend(len(found))
    return [Subject(child, trace) for child in found]


def _by_parent(trace: TracePayload) -> dict[str | None, list[SpanPayload]]:
    by_parent: dict[str | None, list[SpanPayload]] = {}
    for span in trace.spans:
        by_parent.setdefault(span.parent_id, []).append(span)
    return by_parent


def cumulative(field: str, span: Subject, scope: Scope) -> float | None:
    """A field's sum over the model calls at and below a span. Parents often repeat children's."""
    if (trace := span.trace) is None:
        return None
    sums = trace.memoized((cumulative, field), lambda: _subtree_sums(trace, field))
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
    # What is left are cycles, in which every span is below every other.
    while parents:
        cycle = list(parents.popitem())
        while cycle[-1] in parents:
            cycle.append(parents.pop(cycle[-1]))
        sums |= dict.fromkeys(cycle, sum(sums[span_id] for span_id in cycle[1:]))
    return sums


def spans(subject: Subject, scope: Scope) -> list[Subject]:
    found = () if subject.trace is None else subject.trace.get("spans") or ()
    scope.spend(len(found))
    return [Subject(span, subject.trace) for span in found]


def traces(session: Subject, scope: Scope) -> list[Subject]:
    found = session.payload.get("traces") or ()
    scope.spend(len(found))
    return [Subject(trace, trace) for trace in found]


def session_spans(session: Subject, scope: Scope) -> list[Subject]:
    return [span for trace in traces(session, scope) for span in spans(trace, scope)]


def first_root(session: Subject, scope: Scope) -> Subject | None:
    found = session.payload.get("traces")
    return root(Subject(found[0], found[0]), scope) if found else None
