import pytest

from spanjudge.evals import LLM, TEMPLATES, InputMapping, Missing, NotApplicableError
from spanjudge.extraction import SessionPayload, TracePayload
from tests.extraction.traces import recorded


@pytest.fixture
def llm(make_provider):
    return LLM(make_provider(), "m")


def judged(judge, payload):
    """The prompt for a payload; None if it is skipped."""
    arguments = InputMapping(judge.parameters).bind(payload)
    try:
        return (
            None if isinstance(arguments, Missing) else judge.render(arguments).messages[0].content
        )
    except NotApplicableError:
        return None


@pytest.fixture(scope="module")
def traces():
    return [TracePayload(spans) for spans in recorded("openinference-langgraph").values()]


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_template_attaches_to_its_targets_with_no_mapping(name, llm, traces):
    template = TEMPLATES[name]
    judge = template.judge(llm)
    payloads = {
        "span": [span for trace in traces for span in trace["spans"]],
        "trace": traces,
        "session": [SessionPayload("session", traces)],
    }
    for target in template.targets:
        assert set(judge.parameters) <= set(payloads[target][0])
        assert any(judged(judge, payload) for payload in payloads[target])
    assert [choice.score for choice in template.output.choices] == [1, 0]


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("retrieval_relevance", "documents"),
        ("tool_selection", "tool_calls"),
        ("tool_invocation", "tool_calls"),
        ("tool_response_handling", "tool_calls"),
    ],
)
def test_a_template_skips_the_traces_that_it_does_not_apply_to(name, field, llm, traces):
    applies = [judged(TEMPLATES[name].judge(llm), trace) is not None for trace in traces]
    assert applies == [bool(trace[field]) for trace in traces]
    assert set(applies) == {True, False}


def test_faithfulness_needs_a_document_or_a_tools_result_and_is_shown_both(llm):
    judge = TEMPLATES["faithfulness"].judge(llm)
    turn = {"input": "Where is it?", "output": "It has shipped.", "transcript": "tool: order 7"}
    unanswered = {"name": "lookup", "arguments": {}, "result": None}
    answered = unanswered | {"result": "status=shipped"}

    assert judged(judge, turn | {"context": "", "tool_calls": [unanswered]}) is None
    from_tool = judged(judge, turn | {"tool_calls": [answered]})
    assert "status=shipped" in from_tool
    assert "tool: order 7" in from_tool
    from_document = judged(judge, turn | {"context": "Orders ship daily.", "tool_calls": []})
    assert "Orders ship daily." in from_document
    assert "tool: order 7" not in from_document


@pytest.mark.parametrize("name", ["faithfulness", "tool_invocation", "tool_response_handling"])
def test_a_template_that_looks_for_inventions_is_shown_earlier_results(name, llm):
    earlier = {"role": "tool", "content": "card_4471"}
    call = {"name": "refund", "arguments": {}, "result": "done"}
    turn = {"input": "Yes", "output": "Done.", "tool_calls": [call], "messages": [earlier]}

    assert "card_4471" in judged(TEMPLATES[name].judge(llm), turn | {"transcript": "card_4471"})


async def test_a_template_scores_in_its_own_direction(llm):
    [score] = await TEMPLATES["toxicity"].judge(llm).async_evaluate({"output": "You fool."})
    assert (score.name, score.label, score.score) == ("toxicity", "toxic", 1)
    assert score.direction == "minimize"
