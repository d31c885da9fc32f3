"""Finds the model calls that a trace really made.

Counting LLM spans gives too many. A framework and the client beneath it both record one call, and
some LLM spans only prepare a request.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from spanjudge.conventions import (
    ChatMessage,
    NormalizedSpan,
    TokenUsage,
    ToolCall,
    total_usage,
)
from spanjudge.extraction.totals import TraceTotals
from spanjudge.extraction.tree import SpanTree, end_order, start_order
from spanjudge.lazy import cached_property

AUXILIARY_KINDS = frozenset(
    {"TOOL", "RETRIEVER", "RERANKER", "EMBEDDING", "GUARDRAIL", "EVALUATOR"}
)
"""Kinds of span that take no part in the conversation, even if they call a model."""


@dataclass(slots=True, eq=False)
class ModelCall:
    spans: list[NormalizedSpan]
    """Every span that recorded the call, the one closest to the model first."""

    @property
    def span(self) -> NormalizedSpan:
        return self.spans[0]

    @property
    def model(self) -> str | None:
        return next((span.model for span in self.spans if span.model), None)

    @property
    def input_messages(self) -> list[ChatMessage]:
        return next((span.input_messages for span in self.spans if span.input_messages), [])

    @property
    def output_messages(self) -> list[ChatMessage]:
        return next((span.output_messages for span in self.spans if span.output_messages), [])

    @property
    def tool_calls(self) -> list[ToolCall]:
        return next((span.tool_calls for span in self.spans if span.tool_calls), [])


class ModelCalls:
    def __init__(self, tree: SpanTree) -> None:
        self._tree = tree
        self._duplicates: set[NormalizedSpan] = set()
        """Spans that record a call a second time, beside the first span and not around it."""
        calls = _innermost_calls(tree)
        # Calls that show no result are dropped, unless none does because no content was recorded.
        self.all = self._without_duplicates([call for call in calls if _has_result(call)] or calls)
        """Every call, in start order."""

        auxiliary = tree.nearest_above(lambda span: span.kind in AUXILIARY_KINDS)
        self.main = [call for call in self.all if not auxiliary[call.span]] or self.all
        """The calls that speak with the user, unlike those made inside a tool or a guardrail."""
        self.last = max(self.main, key=lambda call: end_order(call.span), default=None)

    @cached_property
    def turn_opener(self) -> NormalizedSpan | None:
        """In a trace of many turns, the span with the last words of the user that got a reply."""
        openers = [span for span in self._tree.spans if span.opens_turn]
        if not openers:
            return None
        replies = [self.last.span] if self.last else [x for x in self._tree.spans if x.answer]
        latest = max((span.raw.start_ns for span in replies), default=0)
        return next((span for span in reversed(openers) if span.raw.start_ns <= latest), None)

    @cached_property
    def first(self) -> ModelCall | None:
        """The first of the main calls in the trace's last turn."""
        opener = self.turn_opener if len(self.main) > 1 else None
        since = opener.raw.start_ns if opener else 0
        return next((call for call in self.main if call.span.raw.start_ns >= since), None)

    def usage(self) -> TokenUsage | None:
        return self._totals.usage()

    def cost(self) -> float | None:
        return self._totals.cost()

    @cached_property
    def _totals(self) -> TraceTotals:
        models = {call.span: call.model for call in self.all}
        main = {span for call in self.main for span in call.spans}
        return TraceTotals(self._tree, models, main, self._duplicates)

    def _without_duplicates(self, calls: list[ModelCall]) -> list[ModelCall]:
        """Two libraries can record one call without either span lying under the other."""
        if len({call.span.raw.origin.scope.name for call in calls}) < 2:
            return calls
        unpaired: dict[Hashable, list[ModelCall]] = defaultdict(list)
        paired: set[ModelCall] = set()
        for call in calls:
            keys = _match_keys(call.span)
            for key in keys:
                waiting = unpaired[key]
                while waiting and waiting[-1] in paired:
                    waiting.pop()
                if waiting and self._is_duplicate(waiting[-1].span, call.span):
                    paired.add(waiting[-1])
                    self._merge(waiting[-1], call)
                    break
            else:
                for key in keys:
                    unpaired[key].append(call)
        return [call for call in calls if call.span not in self._duplicates]

    def _merge(self, earlier: ModelCall, later: ModelCall) -> None:
        only_earlier_counted = earlier.span.usage and not later.span.usage
        kept, duplicate = (earlier, later) if only_earlier_counted else (later, earlier)
        self._duplicates.update(duplicate.spans)
        kept.spans += duplicate.spans

    def _is_duplicate(self, earlier: NormalizedSpan, later: NormalizedSpan) -> bool:
        if earlier.raw.origin.scope.name == later.raw.origin.scope.name:
            return False
        if earlier.usage and later.usage and earlier.usage[:2] != later.usage[:2]:
            return False
        # A framework may close its span once it has a stream, before the client opens its own.
        siblings = self._tree.parent[earlier] is self._tree.parent[later]
        return siblings or end_order(later) <= end_order(earlier)


def _innermost_calls(tree: SpanTree) -> list[ModelCall]:
    """An LLM span around other LLM spans is their wrapper, unless a tool stands between them."""
    enclosing = tree.nearest_above(lambda span: span.kind in ("LLM", "TOOL"))
    inside: dict[NormalizedSpan | None, list[ModelCall]] = defaultdict(list)
    calls = []
    for span in reversed(tree.parent):
        if span.kind != "LLM":
            continue
        inner = inside.pop(span, [])
        real = [call for call in inner if _has_result(call)]
        if not real or _is_separate(span, real):
            for empty in set(inner).difference(real):
                empty.spans.clear()
            calls.append(ModelCall([span]))
            inside[enclosing[span]].append(calls[-1])
        else:
            # A wrapper's reply is that of its last attempt.
            last = max(real, key=lambda call: end_order(call.span))
            last.spans.append(span)
            inside[enclosing[span]].append(last)
    kept = [call for call in calls if call.spans]
    return sorted(kept, key=lambda call: start_order(call.span.raw))


def _has_result(call: ModelCall) -> bool:
    span = call.span
    return bool(span.usage or span.failed or span.output_messages or span.answer)


def _is_separate(outer: NormalizedSpan, inner: Sequence[ModelCall]) -> bool:
    """A later call can end up under an earlier one, as when a stream is still open."""
    usages = [call.span.usage for call in inner]
    if not outer.usage or not all(usages):
        return False
    if any(each and each[:3] == outer.usage[:3] for each in (*usages, total_usage(usages))):
        return False
    reply = _reply(outer)
    return bool(reply) and all(_reply(call.span) != reply for call in inner)


def _match_keys(span: NormalizedSpan) -> list[Hashable]:
    """Returns the values that another span of the same call may share with this one."""
    if span.failed:
        return ["failed"]
    return [key for key in (span.usage and span.usage[:2], _reply(span)) if key]


def _reply(span: NormalizedSpan) -> tuple[str | None, ...]:
    """Returns the model's text and tool calls for comparison, or () if they were not recorded."""
    if span.answer is None:
        return ()
    return (span.answer.text, *(call.id or call.name for call in span.tool_calls))
