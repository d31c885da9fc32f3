"""Adds up the tokens and the cost of a trace, counting each token once.

Parents repeat the tokens of their children, an agent may repeat those of calls that lie beside it,
and some calls carry a running total.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence, Set
from itertools import accumulate
from typing import Literal

from spanjudge.conventions import NormalizedSpan, TokenUsage, sum_known, total_usage
from spanjudge.extraction.tree import SpanTree, end_order
from spanjudge.lazy import cached_property

_SEARCH_KINDS = ("EMBEDDING", "RERANKER")


class TraceTotals:
    def __init__(
        self,
        tree: SpanTree,
        models: Mapping[NormalizedSpan, str | None],
        main: Set[NormalizedSpan],
        duplicates: Set[NormalizedSpan],
    ) -> None:
        """`models` has one span for each model call, and `main` all spans of the main calls."""
        self._tree = tree
        self._models = models
        self._main = main
        self._duplicates = duplicates
        self._with_tokens = self._innermost("usage", searches=False)
        self._repeats = self._repeats_beside_calls()
        self._counted = [span for span in self._with_tokens if span not in self._repeats]

    def usage(self) -> TokenUsage | None:
        return total_usage(map(self._own_usage, self._counted))

    def cost(self) -> float | None:
        """Adds recorded costs and list prices. Returns None if a chat model has no price."""
        chat = self._costs(searches=False)
        if None in chat:
            return None
        has_searches = any(span.kind in _SEARCH_KINDS for span in self._tree.spans)
        return sum_known([*chat, *self._costs(searches=True)] if has_searches else chat)

    def _costs(self, searches: bool) -> list[float | None]:
        billed = [span for span in self._innermost("cost", searches) if span not in self._repeats]
        billed_above = self._tree.nearest_above(set(billed).__contains__) if billed else {}
        costs = [span.cost for span in billed]
        for span in self._innermost("usage", searches) if searches else self._counted:
            if span.cost is None and not billed_above.get(span):
                model = self._models.get(span) or span.model
                costs.append(span.list_cost(model, self._own_usage(span)))
        return costs

    def _innermost(self, amount: Literal["usage", "cost"], searches: bool) -> list[NormalizedSpan]:
        """A span's amount counts if it made a call itself, or if no descendant has an amount."""
        above_an_amount: set[NormalizedSpan | None] = set()
        counted = []
        for span, parent in reversed(self._tree.parent.items()):
            counts = span in self._models or not (
                span in above_an_amount or span in self._duplicates
            )
            is_search = span.kind in _SEARCH_KINDS
            if counts and is_search is searches and getattr(span, amount) is not None:
                counted.append(span)
                above_an_amount.add(parent)
            elif span in above_an_amount:
                above_an_amount.add(parent)
        return counted

    def _repeats_beside_calls(self) -> set[NormalizedSpan]:
        """Where an agent lies beside its calls, returns the spans that repeat the others."""
        steps = [span for span in self._with_tokens if span.kind != "LLM"]
        if not steps or not self._models:
            return set()
        calls = [span for span in self._with_tokens if span.kind == "LLM"]
        if _tokens(*steps) == _tokens(*calls):
            return set(steps)
        calls.sort(key=lambda span: span.raw.start_ns)
        own = [span for span in calls if span in self._main]  # Without those made inside tools.
        repeats = _repeating(steps, calls) | _repeating(steps, own)
        # If some of an agent's calls have no span or no tokens, only the agent has the whole count.
        replies = set(map(_response_id, self._main)) - {None}
        whole = [step for step in steps if step not in repeats and _response_id(step) in replies]
        return repeats | _started_during(whole, own)

    def _own_usage(self, span: NormalizedSpan) -> TokenUsage | None:
        return self._without_running_totals.get(span) or span.usage

    @cached_property
    def _without_running_totals(self) -> dict[NormalizedSpan, TokenUsage]:
        """The own tokens of each call that added those of the calls before it."""
        own: dict[NormalizedSpan, TokenUsage] = {}
        latest: dict[NormalizedSpan | None, tuple[TokenUsage, TokenUsage]] = {}
        carried: dict[NormalizedSpan | None, bool] = {}
        for span in self._tree.spans if len(self._models) > 1 else ():
            parent = self._tree.parent[span]
            if span.kind == "TOOL" and parent in latest:
                carried[parent] = carried.get(parent) or span.carries_tokens_over
            elif span.kind == "LLM" and span.usage:
                added = _added(span.usage, *latest[parent]) if parent in latest else None
                # Where the tool between two calls has no span, their parent tells.
                if added and carried.get(parent, bool(parent and parent.carries_tokens_over)):
                    own[span] = added
                carried.pop(parent, None)
                latest[parent] = span.usage, own.get(span, span.usage)
        return own


def _added(usage: TokenUsage, before: TokenUsage, last_call: TokenUsage) -> TokenUsage | None:
    """Subtracts a running total, unless the counts show that there is none: a prompt only grows."""
    prompt = (usage.prompt or 0) - (before.prompt or 0)
    completion = (usage.completion or 0) - (before.completion or 0)
    if prompt < (last_call.prompt or 0) or completion < 0:
        return None
    return TokenUsage(prompt, completion, (usage.total or 0) - (before.total or 0))


def _tokens(*spans: NormalizedSpan) -> int:
    return sum(span.usage.total or 0 for span in spans if span.usage)


def _repeating(
    steps: Sequence[NormalizedSpan], calls: Sequence[NormalizedSpan]
) -> set[NormalizedSpan]:
    """Returns the steps whose tokens are those of the calls in their time, or of the last one."""
    starts = [call.raw.start_ns for call in calls]
    sums = [0, *accumulate(map(_tokens, calls))]
    found = set()
    for step in steps:
        first, end = (
            bisect_left(starts, step.raw.start_ns),
            bisect_right(starts, end_order(step)[0]),
        )
        since = (0, first, max(first, end - 1))
        if _tokens(step) in (sums[-1], *(sums[end] - sums[each] for each in since)):
            found.add(step)
    return found


def _response_id(span: NormalizedSpan) -> str | None:
    return span.attributes.text("gen_ai.response.id")


def _started_during(
    steps: Sequence[NormalizedSpan], calls: Sequence[NormalizedSpan]
) -> set[NormalizedSpan]:
    starts = sorted(step.raw.start_ns for step in steps)
    ends = sorted(end_order(step)[0] for step in steps)
    return {
        call
        for call in calls
        if bisect_right(starts, call.raw.start_ns) > bisect_left(ends, call.raw.start_ns)
    }
