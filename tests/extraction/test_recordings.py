import json
from functools import cache

import orjson
import pytest

from spanjudge.evals import InputMapping, Parameter
from spanjudge.extraction import SessionPayload, TracePayload, plain_copy
from tests.extraction.traces import CORPUS, recorded

FOLDERS = sorted(path.parent.name for path in CORPUS.glob("*/expected.json"))
OFFERED_TOOLS_UNRECORDED = {
    "otel-openai-v2",
    "otel-openai-v2-logs",
    "openinference-autogen",
    "braintrust",
}


@cache
def turns(folder):
    """The recording's truth, and for each turn what was expected and what was extracted."""
    truth = json.loads((CORPUS / folder / "expected.json").read_text(encoding="utf-8"))
    spans = recorded(folder)
    return truth, [(turn, TracePayload(spans[turn["trace_id"]])) for turn in truth["traces"]]


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_trace_tells_what_the_application_did(folder):
    truth, pairs = turns(folder)
    for expected, trace in pairs:
        assert trace["session_id"] == truth["session_id"]
        assert trace["num_spans"] == expected["span_count"]
        assert trace["input"] == expected["user_input"]
        assert trace["output"] == expected["final_output"]
        assert trace["llm_call_count"] == expected["llm_calls"]
        assert (trace["token_count_prompt"] or 0) == expected["prompt_tokens"]
        assert (trace["token_count_completion"] or 0) == expected["completion_tokens"]
        assert [document["content"] for document in trace["documents"]] == expected["documents"]
        assert trace["context"] == ("\n\n".join(expected["documents"]) or None)
        assert [
            {"name": call["name"], "arguments": call["arguments"]} for call in trace["tool_calls"]
        ] == expected["tool_calls"]
        assert not trace["root_inferred"]


@pytest.mark.parametrize("folder", FOLDERS)
def test_an_answered_turn_has_its_chat_its_tools_results_and_a_cost(folder):
    for expected, trace in turns(folder)[1][:2]:
        last_reply = expected.get("last_reply", expected["final_output"])
        assert trace["messages"][-1]["content"] == last_reply
        assert all(call["result"] for call in trace["tool_calls"])
        assert 0 < trace["total_cost"] < 0.001
        if expected["tool_calls"] and folder not in OFFERED_TOOLS_UNRECORDED:
            assert "lookup_order" in [tool["name"] for tool in trace["available_tools"]]


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_session_has_each_turn_once_and_in_order(folder):
    truth, pairs = turns(folder)
    session = SessionPayload("s", [trace for _, trace in reversed(pairs)])

    assert session["turns"] == [
        {"trace_id": turn["trace_id"], "input": turn["user_input"], "output": turn["final_output"]}
        for turn in truth["traces"]
    ]
    said = [
        f"{role}: {turn[key]}"
        for turn in truth["traces"]
        for role, key in (("user", "user_input"), ("assistant", "final_output"))
        if turn[key]
    ]
    assert session["conversation"] == "\n".join(said)
    assert session["transcript"].count("assistant calls ") == len(truth["traces"][0]["tool_calls"])
    assert session["token_count_prompt"] == sum(turn["prompt_tokens"] for turn in truth["traces"])
    assert orjson.loads(orjson.dumps(plain_copy(session))) == plain_copy(session)


def test_a_sessions_transcript_has_the_tool_steps():
    truth, pairs = turns("openinference-openai")
    first, second = truth["traces"]
    assert SessionPayload("s", [trace for _, trace in pairs])["transcript"].splitlines() == [
        f"user: {first['user_input']}",
        'assistant calls lookup_order({"order_id":"A-1042"})',
        'tool: {"order_id": "A-1042", "status": "shipped", "carrier": "Parcelio", '
        '"eta": "14 March"}',
        f"assistant: {first['final_output']}",
        f"user: {second['user_input']}",
        f"assistant: {second['final_output']}",
    ]


@pytest.mark.parametrize("folder", ["openinference-openai", "langfuse", "mlflow"])
def test_one_evaluator_gets_the_question_the_documents_and_the_answer(folder):
    expected, trace = turns(folder)[1][1]
    parameters = {name: Parameter(name, str) for name in ("input", "context", "output")}
    assert InputMapping(parameters, {}, {}).bind(trace) == {
        "input": expected["user_input"],
        "context": "\n\n".join(expected["documents"]),
        "output": expected["final_output"],
    }
