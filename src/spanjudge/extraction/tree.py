"""Finds a trace's root span, and the parent of every span.

Parents may be missing or form a cycle, and a chain may be thousands deep, so nothing recurses.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

from spanjudge.conventions import NormalizedSpan
from spanjudge.otlp.spans import RawSpan


def start_order(span: RawSpan) -> tuple[int, bytes]:
    return span.start_ns, span.proto.span_id


def end_order(span: NormalizedSpan) -> tuple[int, int, bytes]:
    return span.raw.end_ns or span.raw.start_ns, *start_order(span.raw)


def find_root(spans: Sequence[RawSpan]) -> tuple[int, bool]:
    """Returns the root's index among spans in start order, and whether it was inferred.

    A span whose absent parent is flagged as remote is a true root: its caller is another service.
    """
    for position, span in enumerate(spans):
        if span.parent_id is None:
            return position, False
    present = {span.proto.span_id for span in spans}
    orphans = [position for position, span in enumerate(spans) if span.parent_id not in present]
    for position in orphans:
        if spans[position].has_remote_parent:
            return position, False
    return (orphans[0] if orphans else 0), True


class SpanTree:
    """A trace's spans as a forest: a span whose parent is missing is at the top of its own tree."""

    def __init__(self, spans: Sequence[NormalizedSpan]) -> None:
        self.spans = spans
        """Every span, in start order."""
        self.parent: dict[NormalizedSpan, NormalizedSpan | None] = {}
        """Each span's parent. Parents come before their children."""

        present = {span.raw.proto.span_id for span in spans}
        children: dict[bytes | None, list[NormalizedSpan]] = defaultdict(list)
        for span in spans:
            parent_id = span.raw.parent_id
            children[parent_id if parent_id in present else None].append(span)
        # Spans that no top span reaches are under a cycle, which is cut at the earliest of them.
        for top in (*children[None], *spans):
            unvisited: list[tuple[NormalizedSpan, NormalizedSpan | None]] = [(top, None)]
            while unvisited:
                span, parent = unvisited.pop()
                if span not in self.parent:
                    self.parent[span] = parent
                    unvisited += [(child, span) for child in children[span.raw.proto.span_id]]

    def path_to(self, span: NormalizedSpan) -> list[NormalizedSpan]:
        """Returns the span's ancestors from the top down, and then the span itself."""
        path = [span]
        while parent := self.parent[path[-1]]:
            path.append(parent)
        return path[::-1]

    def nearest_above(
        self, wanted: Callable[[NormalizedSpan], bool]
    ) -> dict[NormalizedSpan, NormalizedSpan | None]:
        """Maps every span to its closest ancestor that is `wanted`."""
        nearest: dict[NormalizedSpan, NormalizedSpan | None] = {}
        for span, parent in self.parent.items():
            nearest[span] = parent if parent is None or wanted(parent) else nearest[parent]
        return nearest
