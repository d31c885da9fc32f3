import json

import pytest

from spanjudge.evals import (
    JUDGE_MARKER,
    LLM,
    EvaluationError,
    FlakyError,
    NotApplicableError,
    Score,
    SetupError,
    create_classifier,
)
from spanjudge.evals.errors import BLOCKED
from tests.fake_provider import Answer, completion, error, first_label, verdict

INPUT = {"output": "Paris."}


async def test_a_label_becomes_a_score_with_its_number_and_explanation(judge, provider_server):
    provider_server.script(verdict("bad", "Too short."))
    assert await judge.async_evaluate(INPUT) == [
        Score("quality", "bad", 0.0, "Too short.", {"model": "m"}, "llm", "maximize")
    ]


async def test_evaluate_works_inside_a_running_loop_as_in_a_notebook(judge):
    assert judge.evaluate(INPUT)[0].label == "good"
    assert (await judge.async_evaluate(INPUT))[0].label == "good"


async def test_the_choices_become_a_strict_schema_and_are_said_in_words(
    make_provider, provider_server
):
    choices = {"good": (1, "it helps"), "bad": (0, "it does not")}
    judge = create_classifier("q", "Judge {output}", LLM(make_provider(), "m"), choices)
    await judge.async_evaluate(INPUT)
    [request] = provider_server.requests
    schema = request.body["response_format"]["json_schema"]
    assert schema["strict"] is True
    assert schema["schema"]["properties"]["label"]["enum"] == ["good", "bad"]
    assert schema["schema"]["required"] == ["explanation", "label"]
    assert schema["schema"]["additionalProperties"] is False
    assert request.text.startswith("Judge Paris.\n\n" + JUDGE_MARKER)
    assert '"good": it helps' in request.text


async def test_without_explanation_none_is_asked_for_or_kept(make_judge, provider_server):
    [score] = await make_judge(explanation=False).async_evaluate(INPUT)
    assert score.explanation is None
    assert "explanation" not in json.dumps(provider_server.requests[0].body)


async def test_what_is_unset_is_not_sent(make_judge, make_provider, provider_server):
    llm = LLM(make_provider(), "m", temperature=None, seed=0, extra_body={"top_k": 3})
    await make_judge(llm=llm).async_evaluate(INPUT)
    sent = provider_server.requests[0].body.keys()
    assert sent == {"model", "messages", "max_tokens", "response_format", "seed", "top_k"}


async def test_a_parameter_that_the_model_refuses_is_named(
    make_judge, make_provider, provider_server
):
    provider_server.respond = lambda _: error(400, "Unsupported value: 'temperature'")
    with pytest.raises(SetupError, match="refused the parameter 'temperature'"):
        await make_judge(llm=LLM(make_provider(), "m", temperature=0)).async_evaluate(INPUT)


@pytest.mark.parametrize(
    ("refused", "modes"),
    [(["schema"], ["schema", "tool"]), (["schema", "tool"], ["schema", "tool", "json"])],
)
async def test_a_refused_schema_falls_back_and_what_worked_is_remembered(
    make_judge, make_provider, provider_server, refused, modes
):
    provider_server.respond = lambda r: error(400) if r.mode in refused else first_label(r)
    provider = make_provider()
    for _ in range(2):
        [score] = await make_judge(provider=provider).async_evaluate(INPUT)
        assert score.label == "good"
    await make_judge(llm=LLM(provider, "another")).async_evaluate(INPUT)
    assert [r.mode for r in provider_server.requests] == [*modes, modes[-1], *modes]


async def test_an_input_that_is_refused_in_every_way_teaches_nothing(judge, provider_server):
    provider_server.script(error(400), error(400), error(400, "Odd bytes."))
    with pytest.raises(FlakyError, match="HTTP 400") as caught:
        await judge.async_evaluate(INPUT)
    assert "Odd bytes." in caught.value.detail
    await judge.async_evaluate(INPUT)
    assert provider_server.requests[-1].mode == "schema"


async def test_the_other_key_for_the_token_limit_is_tried_and_remembered(judge, provider_server):
    refusal = error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.")
    provider_server.respond = lambda r: refusal if "max_tokens" in r.body else first_label(r)
    await judge.async_evaluate(INPUT)
    await judge.async_evaluate(INPUT)
    sent = [(r.mode, r.body.get("max_completion_tokens")) for r in provider_server.requests]
    assert sent == [("schema", None), ("schema", 4096), ("schema", 4096)]


async def test_a_token_limit_that_the_model_never_takes_is_a_fault_of_setup(judge, provider_server):
    provider_server.respond = lambda _: error(400, "max_tokens is too large: 4096.")
    with pytest.raises(SetupError, match="lower max_output_tokens"):
        await judge.async_evaluate(INPUT)


@pytest.mark.parametrize(
    "content",
    [
        '```json\n{"explanation": "No.", "label": "bad"}\n```',
        'Here is my {verdict}: {"label": "bad", "explanation": "No."} I hope it helps.',
        '<think>Perhaps {"label": "good"}?</think>\n{"label": "bad"}',
        '{"Label": " BAD ", "explanation": "Two\nlines."}',
        '{"explanation": "It says {\\"label\\": \\"good\\"}</think>", "label": "bad"}',
        "**Bad**.",
        [{"type": "thinking", "thinking": "good"}, {"type": "text", "text": '{"label": "bad"}'}],
    ],
)
async def test_a_verdict_is_read_however_it_is_wrapped(judge, provider_server, content):
    provider_server.script(completion(content))
    [score] = await judge.async_evaluate(INPUT)
    assert (score.label, len(provider_server.requests)) == ("bad", 1)


async def test_a_label_that_comes_back_as_a_number_is_read(make_provider, provider_server):
    judge = create_classifier("stars", "{{output}}", LLM(make_provider(), "m"), [1, 2, 3])
    provider_server.script(completion('{"label": 2}'))
    assert (await judge.async_evaluate(INPUT))[0].label == "2"


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ('{"explanation": "It is fine."}', "no label"),
        ('{"label": "splendid"}', "not one of the choices"),
        ('{"label": ["good"]}', "not one of the choices"),
        ("This is not good.", "no JSON"),
        ('It says {"label": "good"}, but {"label": "bad"}', "several labels"),
        ('{"explanation": "It says {"label": "good"}", "label": "bad"}', "broken"),
        ('<think>Perhaps {"label": "good"}', "no answer"),
        ("", "no answer"),
    ],
)
async def test_an_unusable_reply_gets_one_repair_then_fails_and_is_kept(
    judge, provider_server, content, problem
):
    provider_server.respond = lambda _: completion(content)
    with pytest.raises(EvaluationError, match=problem) as caught:
        await judge.async_evaluate(INPUT)
    assert type(caught.value) is EvaluationError
    assert content in caught.value.detail
    assert len(provider_server.requests) == 2


async def test_a_repair_shows_the_judge_its_reply_and_the_fault(judge, provider_server):
    provider_server.script(verdict("splendid"), verdict("good"))
    [score] = await judge.async_evaluate(INPUT)
    _, said, asked = provider_server.requests[1].body["messages"]
    assert score.label == "good"
    assert "splendid" in said["content"]
    assert "not one of the choices" in asked["content"]


async def test_half_an_object_names_the_token_limit(make_judge, provider_server):
    provider_server.script(completion('{"explanation": "Wel', finish_reason="length"))
    with pytest.raises(EvaluationError, match=r"token limit \(50 output tokens") as caught:
        await make_judge(max_output_tokens=50).async_evaluate(INPUT)
    assert caught.value.detail == '{"explanation": "Wel'
    assert [r.body["max_tokens"] for r in provider_server.requests] == [50]


@pytest.mark.parametrize(
    "answer",
    [
        completion(None, refusal="I cannot help with that."),
        completion("", finish_reason="content_filter"),
        Answer({"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}),
        error(400, "The response was filtered.", code="content_filter"),
        error(403, "Your input was flagged."),
        error(400, "Output blocked by content filtering policy", type="invalid_request_error"),
        error(400, "The prompt triggered Azure OpenAI's content management policy."),
    ],
)
async def test_a_refusal_has_its_own_reason_and_is_not_repeated(judge, provider_server, answer):
    provider_server.script(answer)
    with pytest.raises(EvaluationError) as caught:
        await judge.async_evaluate(INPUT)
    assert (caught.value.reason, len(provider_server.requests)) == (BLOCKED, 1)


@pytest.mark.parametrize("empty", [None, "", " \n", [], {}])
async def test_what_a_judge_does_not_apply_to_is_skipped_unasked(
    make_judge, provider_server, empty
):
    with pytest.raises(NotApplicableError, match="'output' is empty"):
        await make_judge(skip_if_empty=["output"]).async_evaluate({"output": empty})
    assert not provider_server.requests


async def test_a_missing_key_inside_a_value_is_never_judged(make_judge, provider_server):
    with pytest.raises(NotApplicableError, match=r"'metadata\.tier' has no value"):
        await make_judge("{{metadata.tier}}").async_evaluate({"metadata": {}})
    assert not provider_server.requests


async def test_render_gives_what_is_sent(make_judge, provider_server):
    judge = make_judge([("system", "Judge {{output}}")])
    messages, cut = judge.render(INPUT)
    assert not provider_server.requests
    await judge.async_evaluate(INPUT)
    assert provider_server.requests[0].body["messages"] == [m._asdict() for m in messages]
    assert ([m.role for m in messages], cut) == (["system", "user"], {})


async def test_complete_sends_the_messages_as_they_are(make_provider, provider_server, meter):
    llm = LLM(make_provider(), "m", max_completion_tokens=9)
    assert await llm.complete([("user", "Hi {{x}}")], meter=meter) == "An answer."
    [request] = provider_server.requests
    messages = [{"role": "user", "content": "Hi {{x}}"}]
    assert request.body == {"model": "m", "messages": messages, "max_tokens": 9}
    assert meter.settled[0].tokens == 120


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"template": "No input here."}, "no variable"),
        ({"template": "{output}", "template_format": "mustache"}, "change template_format"),
        ({"skip_if_empty": ["context"]}, "does not use"),
        ({"direction": "up"}, "maximize or minimize"),
    ],
)
def test_a_judge_that_cannot_work_is_refused_when_made(make_judge, options, message):
    with pytest.raises(ValueError, match=message):
        make_judge(**options)


@pytest.mark.parametrize("name", ["n", "stream", "messages", "api_key", "base_url"])
def test_parameters_cannot_multiply_the_bill_or_carry_credentials(make_provider, name):
    with pytest.raises(ValueError, match=name):
        LLM(make_provider(), "m", **{name: "2"})
    with pytest.raises(ValueError, match=name):
        LLM(make_provider(), "m", extra_body={name: "2"})
