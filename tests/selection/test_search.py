from itertools import permutations
from operator import itemgetter

import pytest

from spanjudge.extraction import SessionPayload, TracePayload
from spanjudge.selection import FilterError, FilterWorkError, compile_search
from tests.selection.traffic import span


def answer(number, text, trace=1):
    return span(number, "CHAIN", {"output.value": text}, parent=1, name="answer", trace=trace)


def outputs(pick, spans="name == 'answer'"):
    return compile_search(spans, pick, itemgetter("output"))


@pytest.mark.parametrize(("pick", "value"), [("first", "a"), ("last", "c"), ("all", [*"abc"])])
def test_picks_go_by_start_time_however_the_spans_arrive(pick, value):
    for spans in permutations([span(1, "AGENT"), answer(2, "a"), answer(3, "b"), answer(4, "c")]):
        assert outputs(pick).find(TracePayload(spans)) == value


def test_a_span_searches_its_trace_and_a_session_all_its_traces():
    first = TracePayload([span(1, "AGENT"), answer(2, "a"), answer(3, None)])
    second = TracePayload([span(1, "CHAIN", trace=2), answer(2, "b", trace=2)])
    session = SessionPayload("s", [second, first])

    assert outputs("first").find(first.root, first) == "a"
    assert outputs("all").find(session) == ["a", "b"]
    assert outputs("all", "parent_span.span_kind == 'CHAIN'").find(session) == ["b"]


def test_what_is_not_found_is_missing():
    trace = TracePayload([span(1, "AGENT")])
    assert outputs("last").find(trace) is None
    assert outputs("all").find(trace) == []


def test_the_work_of_a_search_is_bounded_as_a_whole(monkeypatch):
    monkeypatch.setattr("spanjudge.selection.scope.MAX_STEPS", 5000)
    trace = TracePayload([span(number, "LLM") for number in range(1, 100)])
    with pytest.raises(FilterWorkError):
        outputs("all", "any(s.name != name for s in trace.spans)").find(trace)


def test_a_search_cannot_read_annotations():
    with pytest.raises(FilterError, match="cannot read annotations"):
        outputs("all", "annotations['a'].score > 0")
