"""Lays out a trace's spans as the rows of a waterfall chart."""

from collections import defaultdict
from typing import NamedTuple

from spanjudge.conventions import NormalizedSpan
from spanjudge.extraction import SpanPayload, TracePayload
from spanjudge.extraction.tree import SpanTree


class TimelineBar(NamedTuple):
    span: SpanPayload
    depth: int
    start: float
    """`start` and `length` are percentages of the trace's time."""
    length: float


def timeline(trace: TracePayload) -> list[TimelineBar]:
    """Each span comes under its parent, and after the siblings that began before it."""
    parents = SpanTree([span.normalized for span in trace.spans]).parent
    children: dict[NormalizedSpan | None, list[SpanPayload]] = defaultdict(list)
    for span in trace.spans:
        children[parents[span.normalized]].append(span)
    # A child whose clock is slow may begin before its root.
    times = [at for span in trace.spans for at in (span.start_ns, span.end_ns) if at] or [0]
    origin_ns = min(times)
    scale = 100 / max(max(times) - origin_ns, 1)
    bars = []
    stack = [(span, 0) for span in reversed(children[None])]
    while stack:
        span, depth = stack.pop()
        start_ns = span.start_ns or origin_ns
        length = (span.end_ns or start_ns) - start_ns
        bars.append(TimelineBar(span, depth, (start_ns - origin_ns) * scale, length * scale))
        stack += [(child, depth + 1) for child in reversed(children[span.normalized])]
    return bars
