"""Habits that frameworks have in common, each cut down to a few spans."""

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from spanjudge.extraction import SessionPayload, TracePayload
from spanjudge.extraction.missing_content import check_content
from spanjudge.prices import cost_of
from tests.extraction.traces import chat, io, span, tokens

ASKED = [("user", "Question")]
FAILED = {"status": Status(code=Status.STATUS_CODE_ERROR, message="Error: Refused.")}


def trace(*spans):
    return TracePayload(spans)


@pytest.mark.parametrize(
    "given",
    [
        {"args": ["tenant-1", "Is it late?"], "kwargs": {}},
        {"args": ["tenant-1"], "kwargs": {"words": "Is it late?", "language": "en"}},
        {"data": {"search": {"query": "Is it late?"}, "writer": {"question": "Is it late?"}}},
    ],
)
def test_the_users_words_are_found_among_other_arguments(given):
    llm = span(2, 1, "LLM", chat([("user", "Be gentle. Is it late?")], "A"))
    assert trace(span(1, None, "CHAIN", io(given)), llm)["input"] == "Is it late?"


@pytest.mark.parametrize("asked", ["transfer_to_billing", "escalate"])
@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("handoff to Billing", io("Triage", "Billing")),
        ("handoff to Billing", {"tool.name": "handoff_to_Billing"}),
        ("handoff", {}),
    ],
)
def test_a_handoff_is_listed_once_as_the_model_called_it(asked, name, attributes):
    payload = trace(
        span(1, None, "LLM", chat(ASKED, calls=[("c", asked, {})])),
        span(2, None, "TOOL", attributes, name=name),
        span(3, None, "LLM", chat([*ASKED, ("tool", "Done", "c")], "A")),
    )
    assert payload["tool_calls"] == [{"name": asked, "arguments": {}, "result": "Done"}]


def test_a_handoff_that_no_model_call_shows_is_listed():
    payload = trace(span(1, None, "LLM"), span(2, None, "TOOL", name="handoff to Billing"))
    assert [call["name"] for call in payload["tool_calls"]] == ["handoff to Billing"]


@pytest.mark.parametrize(("library", "is_named"), [("openai_agents", True), ("openai", False)])
def test_the_agents_sdks_own_switch_for_content_is_named(library, is_named):
    call = span(1, None, "LLM", scope=f"openinference.instrumentation.{library}")
    assert ("trace_include_sensitive_data" in str(check_content(trace(call)))) is is_named


def test_structured_output_that_came_as_a_tool_call_is_the_answer():
    result = {"answer": "Oslo", "sure": True}
    llm = span(2, 1, "LLM", chat(ASKED, calls=[("c", "final_result", result)]))
    payload = trace(span(1, None, "AGENT", io("Question", result)), llm)
    assert payload["output"] == '{"answer":"Oslo","sure":true}'


@pytest.mark.parametrize("returned", ["Refused.", {}, {"error_code": 400}])
def test_an_error_is_no_answer(returned):
    root = span(1, None, "AGENT", io("Question", returned), **FAILED)
    assert trace(root, span(2, 1, "LLM", chat(ASKED, "Let me check.")))["output"] is None


def test_an_agents_message_with_its_whole_turn_gives_only_the_last_words():
    parts = [
        {"type": "text", "content": "Let me check."},
        {"type": "tool_call", "id": "c", "name": "add", "arguments": {"n": 1}},
        {"type": "tool_call_response", "id": "c", "response": "2"},
        {"type": "text", "content": "It is 2."},
    ]
    attributes = {"gen_ai.output.messages": [{"role": "assistant", "parts": parts}]}
    payload = trace(span(1, None, "AGENT", attributes))
    assert payload["output"] == "It is 2."
    assert payload["tool_calls"] == [{"name": "add", "arguments": {"n": 1}, "result": "2"}]


@pytest.mark.parametrize(
    ("one", "other", "options", "prompt_tokens"),
    [
        (chat(ASKED, "A") | tokens(7, 3), chat(ASKED, "A"), {}, 7),
        (chat(ASKED, "A"), chat(ASKED, "A") | tokens(7, 3), {}, 7),
        (chat(ASKED), {}, FAILED, None),
    ],
)
def test_two_libraries_record_one_model_call(one, other, options, prompt_tokens):
    payload = trace(
        span(1),
        span(2, 1, "LLM", one, scope="framework", **options),
        span(3, 1, "LLM", other, scope="client", **options),
    )
    assert (payload["llm_call_count"], payload["token_count_prompt"]) == (1, prompt_tokens)
    assert payload["input"] == "Question"


@pytest.mark.parametrize(("scope", "calls"), [("other", 1), ("test", 2)])
def test_overlapping_runs_of_a_tool_are_one_if_two_libraries_recorded_them(scope, calls):
    runs = [
        span(number, 1, "TOOL", io({"n": 1}, "2"), name="add", at=(number, 9), scope=library)
        for number, library in ((2, "test"), (3, scope))
    ]
    assert len(trace(span(1), *runs)["tool_calls"]) == calls


@pytest.mark.parametrize(
    ("name", "returned", "context"),
    [
        ("Policies", [{"page_content": "D"}], "D"),
        ("Policies", ['{"node": {"text": "D"}, "score": 0.5}'], "D"),
        ("retrieve_policies", {"results": [{"text": "D"}]}, "D"),
        ("list_notes", [{"text": "D"}], None),
        ("RetrievalQA", {"result": "A"}, None),
    ],
)
def test_a_retriever_is_known_without_its_kind(name, returned, context):
    assert trace(span(1, None, "CHAIN", io("Q", returned), name=name))["context"] == context


def test_results_under_made_up_ids_go_by_their_order():
    asked = chat(ASKED, calls=[("add_2", "add", {"n": 1}), ("add_3", "add", {"n": 2})])
    shown = chat([*ASKED, ("tool", "2", "add_0"), ("tool", "3", "add_1")], "A")
    payload = trace(span(1), span(2, 1, "LLM", asked), span(3, 1, "LLM", shown))
    assert [call["result"] for call in payload["tool_calls"]] == ["2", "3"]


@pytest.mark.parametrize(("levels", "found"), [(8, True), (9, False)])
def test_the_search_for_the_question_goes_eight_levels_deep(levels, found):
    given = '{"input": ' * levels + '"Q"' + "}" * levels
    assert trace(span(1, None, "CHAIN", io(given)))["input"] == ("Q" if found else given)


class TestCost:
    def priced(self, number, model="gpt-4o", **options):
        return span(number, 1, "LLM", tokens(1000, 10) | {"llm.model_name": model}, **options)

    def test_each_call_is_priced_once_unless_its_cost_was_recorded(self):
        root = span(1, None, "AGENT", tokens(2000, 20) | {"llm.model_name": "gpt-4o"})
        billed = span(3, 1, "LLM", tokens(1000, 10) | {"llm.cost.total": 1.0})
        expected = 1 + cost_of("gpt-4o", 1000, 10)
        assert trace(root, self.priced(2), billed)["total_cost"] == pytest.approx(expected)

    def test_a_parents_recorded_cost_beats_list_prices(self):
        root = span(1, None, "AGENT", {"llm.cost.total": 0.5})
        assert trace(root, self.priced(2), self.priced(3))["total_cost"] == 0.5

    def test_one_unknown_price_leaves_the_whole_unknown(self):
        mixed = trace(span(1), self.priced(2), self.priced(3, "our-own"))
        assert mixed["total_cost"] is None
        assert SessionPayload("s", [mixed, trace(self.priced(2, trace=2))])["total_cost"] is None


def test_dropped_attributes_are_counted_for_every_target():
    payload = trace(span(1, dropped_attributes_count=2), span(2, 1, dropped_attributes_count=7))
    assert payload.root.dropped_attributes == 2
    assert payload.dropped_attributes == SessionPayload("s", [payload]).dropped_attributes == 9
    assert "dropped_attributes" not in payload
