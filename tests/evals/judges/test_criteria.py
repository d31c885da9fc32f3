"""Several criteria in one call, and templates that are combined into one."""

import json
from itertools import combinations

import pytest

from spanjudge.evals import (
    LLM,
    TEMPLATES,
    Criterion,
    EvaluationError,
    Judge,
    NotApplicableError,
    Output,
    Prompt,
    async_run_experiment,
    choices_of,
    combine_templates,
    evaluator,
)
from tests.fake_provider import completion, error

TONE = Criterion(choices_of({"polite": 1, "rude": 0}), description="Is it polite?")
DEPTH = Criterion(min=1, max=5, direction="maximize", description="How thorough is it?")
INPUT = {"output": "Go away."}


def answer(**criteria):
    return completion(json.dumps(criteria))


@pytest.fixture
def llm(make_provider):
    return LLM(make_provider(), "m")


@pytest.fixture
def judge(llm):
    return Judge("quality", Prompt("{{output}}"), llm, criteria={"tone": TONE, "depth": DEPTH})


async def test_one_call_gives_each_criterion_its_own_score(judge, provider_server):
    provider_server.script(
        answer(tone={"explanation": "Curt.", "label": "rude"}, depth={"score": 2})
    )
    scores = await judge.async_evaluate(INPUT)
    assert [(x.name, x.label, x.score, x.explanation, x.direction) for x in scores] == [
        ("tone", "rude", 0, "Curt.", None),
        ("depth", None, 2, None, "maximize"),
    ]
    [request] = provider_server.requests
    assert request.body["response_format"]["json_schema"]["schema"]["required"] == ["tone", "depth"]
    assert all(each in request.text for each in ("Is it polite?", "a number from 1 to 5"))


async def test_a_repair_asks_only_for_the_bad_criterion(judge, provider_server):
    provider_server.script(answer(tone="rude", depth=9), answer(tone="polite", depth=3))
    scores = await judge.async_evaluate(INPUT)
    assert [(each.name, each.score) for each in scores] == [("tone", 0), ("depth", 3)]
    repair = provider_server.requests[1].body
    assert repair["response_format"]["json_schema"]["schema"]["required"] == ["depth"]
    assert "above the maximum of 5" in repair["messages"][-1]["content"]


@pytest.mark.parametrize("repair", [answer(depth=True), error(503), error(401), "over budget"])
async def test_a_criterion_that_stays_bad_loses_no_other(judge, provider_server, meter, repair):
    meter.calls_allowed = 1 if repair == "over budget" else 2
    provider_server.script(answer(tone="rude"), repair)
    scores = await judge.async_evaluate(INPUT, meter=meter)
    assert [each.name for each in scores] == ["tone"]
    assert scores.failures["depth"].reason == "the judge's reply was unusable"


async def test_with_no_good_criterion_the_evaluation_fails(judge, provider_server):
    provider_server.respond = lambda _: answer(tone="meh", depth=0)
    with pytest.raises(EvaluationError, match="not one of the choices"):
        await judge.async_evaluate(INPUT)


async def test_a_judge_gives_one_number(llm, provider_server):
    provider_server.script(answer(explanation="Thin.", score=2))
    judge = Judge("depth", Prompt("{{output}}"), llm, Output(min=1, max=5))
    [score] = await judge.async_evaluate(INPUT)
    assert (score.name, score.label, score.score) == ("depth", None, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs choices"),
        ({"output": Output(min=1)}, "both min and max"),
        ({"output": Output(min=1, max=5), "criteria": {"tone": TONE}}, "either output or criteria"),
        ({"criteria": {}}, "from 1 to 20"),
        ({"criteria": {"a.b": TONE}}, "letters, digits"),
        ({"criteria": {"score": TONE}}, "cannot be named"),
        ({"criteria": {"tone": TONE, "Tone": TONE}}, "differ only in case"),
    ],
)
def test_outputs_that_cannot_work_are_refused(llm, options, message):
    with pytest.raises(ValueError, match=message):
        Judge("quality", Prompt("{{output}}"), llm, **options)


async def test_a_function_gives_several_scores_and_an_experiment_names_them():
    @evaluator(criteria={"tone": TONE, "depth": DEPTH, "extra": Criterion()})
    def quality(output):
        return {"tone": "rude", "depth": output, "extra": None}

    dataset = [{"input": "", "output": each} for each in (4, True, 6, float("nan"))]
    done = await async_run_experiment(
        dataset, evaluators=[quality.bind(output=lambda x: [x["output"]])]
    )
    assert done.means == {"quality.tone": 0, "quality.depth": 4}
    assert [list(each.failures) for each in done.results] == [[], *[["quality.depth"]] * 3]


def test_five_templates_combined_take_under_a_third_of_the_tokens(llm):
    names = [
        "task_completion",
        "completeness",
        "session_coherence",
        "user_friction",
        "pii_detection",
    ]
    said = "user: Where is parcel {0}, which I ordered last week?\n"
    tool = "assistant calls track({0})\ntool: in transit\n"
    reply = "assistant: Parcel {0} has left our warehouse, and should reach you within two days.\n"
    session = {
        "conversation": "".join((said + reply).format(n) for n in range(200)),
        "transcript": "".join((said + tool + reply).format(n) for n in range(200)),
    }
    combined = combine_templates(names).judge(llm)
    together = combined.estimate(session).tokens
    apart = sum(TEMPLATES[name].judge(llm).estimate(session).tokens for name in names)
    print(together, apart)
    assert together < apart / 3
    messages, cut = combined.render(session)
    assert (messages[0].content.count(session["transcript"]), cut) == (1, {})


def test_any_two_templates_that_share_a_target_show_each_value_once(llm):
    for first, second in combinations(TEMPLATES.values(), 2):
        if not set(first.targets) & set(second.targets):
            with pytest.raises(ValueError, match="share no target"):
                combine_templates([first.name, second.name])
            continue
        judge = combine_templates([first.name, second.name]).judge(llm)
        wanted = {*first.prompt.variables, *second.prompt.variables}
        assert set(judge.parameters) == wanted - {"conversation" if "transcript" in wanted else ""}
        [message] = judge.render({name: f"value of {name}." for name in wanted}).messages
        assert all(message.content.count(f"value of {x}.") == 1 for x in judge.parameters)
        assert "{{" not in message.content


async def test_a_combined_template_is_left_out_when_what_it_reads_is_empty(llm, provider_server):
    judge = combine_templates(["toxicity", "retrieval_relevance"]).judge(llm)
    provider_server.script(answer(toxicity="toxic"))
    scores = await judge.async_evaluate({"input": "Hi", "output": "Go away."})
    assert [(each.name, each.direction) for each in scores] == [("toxicity", "minimize")]
    assert scores.skipped == {"retrieval_relevance": "parameter 'context' is empty"}
    with pytest.raises(NotApplicableError):
        await judge.async_evaluate({"input": "Hi"})
    [request] = provider_server.requests
    assert "retrieval_relevance" not in request.text
