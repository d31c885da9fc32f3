"""A span filter that reads other spans costs the same for each span, however large the trace."""

import random
from unittest.mock import patch

import pytest

from spanjudge.extraction import SpanPayload, TracePayload
from spanjudge.selection import FilterWorkError, compile_filter, compile_search
from tests.selection.traffic import span


def call(number, parent, kind="LLM"):
    return span(number, kind, {"llm.token_count.total": number}, parent=parent, name=f"s{number}")


def fields_read(work):
    """How many fields of spans it reads, which is a measure of work that needs no clock."""
    read = SpanPayload.__getitem__
    with patch.object(SpanPayload, "__getitem__", autospec=True, side_effect=read) as counted:
        work()
    return counted.call_count


@pytest.mark.parametrize("parent_of", [lambda n: n > 1, lambda n: n - 1], ids=["flat", "deep"])
@pytest.mark.parametrize(
    "expression",
    [
        "cumulative_token_count.total > 1000",
        "root.cumulative_token_count.total > cumulative_token_count.total",
        "any(c.status_code == 'ERROR' for c in children)",
        "any(c.status_code == 'ERROR' for c in parent_span.children)",
        "latency_ms >= max(s.latency_ms for s in trace.spans)",
    ],
)
def test_ten_times_the_spans_are_ten_times_the_work(expression, parent_of):
    def work(size):
        trace = TracePayload([call(n, parent_of(n)) for n in range(1, size + 1)])
        compiled = compile_filter(expression, "span")
        return fields_read(lambda: [compiled.matches(each, trace) for each in trace.spans])

    assert work(200) <= 11 * work(20)


def test_the_spans_of_a_trace_share_one_search():
    trace, search = (
        TracePayload([call(n, n > 1) for n in range(1, 51)]),
        compile_search("name == 's2'"),
    )
    once = fields_read(lambda: search.find(trace.spans[0], trace))
    assert (once, fields_read(lambda: [search.find(x, trace) for x in trace.spans])) == (49, 0)


def test_comparing_every_span_with_every_other_ends_at_the_allowance_of_the_trace(monkeypatch):
    monkeypatch.setattr("spanjudge.selection.filter.MAX_TRACE_STEPS", 5000)
    trace = TracePayload([call(n, n > 1) for n in range(1, 101)])
    compiled = compile_filter("all(s.name != name for s in trace.spans)", "span")
    with pytest.raises(FilterWorkError, match="5,000 steps on the spans of this trace"):
        [compiled.matches(each, trace) for each in trace.spans]


@pytest.mark.parametrize("seed", range(30))
def test_what_is_shared_between_spans_changes_no_answer(seed):
    rng = random.Random(seed)
    numbers = range(1, rng.randint(2, 12))
    # Any parent at all, so there are cycles and orphans too.
    parents = {n: rng.randint(0, len(numbers) + 1) for n in numbers}
    kinds = {n: rng.choice(["LLM", "LLM", "CHAIN"]) for n in numbers}
    spans = [call(n, parents[n], kinds[n]) for n in numbers]
    shared = TracePayload(spans)
    filters = [
        compile_filter(expression, "span")
        for expression in (
            "len(parent_span.children) > 1",
            "any(any(c.name == s.name == name for c in root.children) for s in trace.spans)",
            "any(root.name == name for root in children) or parent_span.name < root.name",
        )
    ]
    for number, each in zip(numbers, shared.spans, strict=True):
        below = {number}
        for _ in numbers:
            below |= {n for n in numbers if parents[n] in below}
        total = sum(n for n in below if kinds[n] == "LLM")
        assert compile_filter(f"cumulative_token_count.total == {total}", "span").matches(
            each, shared
        )
        for compiled in filters:
            assert compiled.matches(each, shared) == compiled.matches(each, TracePayload(spans))
