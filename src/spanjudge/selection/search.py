"""Computes an attachment's `extraction` fields, which pick spans by a filter and read a value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from spanjudge.extraction import Payload, SessionPayload, SpanPayload, TracePayload
from spanjudge.extraction.tree import start_order
from spanjudge.selection.filter import Filter, compile_filter
from spanjudge.selection.scope import FilterWorkError
from spanjudge.selection.syntax import FilterError

Pick = Literal["first", "last", "all"]


@dataclass(frozen=True, slots=True)
class SpanSearch:
    spans: Filter
    pick: Pick
    path: Callable[[SpanPayload], Any]
    """Reads the value of one span, and gives None if it is missing."""

    def find(self, payload: Payload, trace: TracePayload | None = None) -> Any:
        """Returns the value, or None if it is missing. May raise FilterWorkError.

        `all` lists the values that are present. A span target's search covers its whole trace, and
        a session's covers all of its traces.
        """
        if isinstance(payload, SessionPayload):
            return self._find_in(payload.traces)
        whole = payload if isinstance(payload, TracePayload) else trace
        if whole is None:
            raise TypeError("a search from a span needs the span's trace")
        found = whole.memoized(self, lambda: self._try_on(whole))
        if isinstance(found, FilterWorkError):
            raise FilterWorkError(*found.args)
        return found

    def _try_on(self, trace: TracePayload) -> Any:
        """Returns an error as a value, so that the trace's other spans do not repeat the work."""
        try:
            return self._find_in([trace])
        except FilterWorkError as error:
            return FilterWorkError(*error.args)

    def _find_in(self, traces: Sequence[TracePayload]) -> Any:
        candidates = [(span, each) for each in traces for span in each.spans]
        candidates.sort(key=lambda pair: start_order(pair[0].raw))
        in_order = reversed(candidates) if self.pick == "last" else candidates
        values = map(self.path, self.spans.matching_spans(in_order))
        if self.pick == "all":
            return [value for value in values if value is not None]
        return next(values, None)


def compile_search(
    spans: str, pick: Pick = "last", path: Callable[[SpanPayload], Any] = lambda span: span
) -> SpanSearch:
    """Compiles a search for the spans that match the filter `spans`. Raises FilterError."""
    condition = compile_filter(spans, "span")
    if condition.annotation_names:
        raise FilterError("a search cannot read annotations; test them in the attachment's filter")
    return SpanSearch(condition, pick, path)
