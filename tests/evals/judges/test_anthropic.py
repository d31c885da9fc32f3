import json

import pytest

from spanjudge.evals import LLM, EvaluationError, OutageError, SetupError
from spanjudge.evals.errors import BLOCKED
from spanjudge.evals.judges.truncation import TooLongError
from tests.fake_cloud import VERDICT, anthropic_error, message

INPUT = {"output": "Paris."}
GOOD = json.dumps(VERDICT)
INVALID = "invalid_request_error"


@pytest.fixture
def claude(make_provider, cloud):
    def make(model="claude-haiku-4-5", **parameters):
        return LLM(
            make_provider("anthropic", base_url=cloud.url, api_key="key"), model, **parameters
        )

    return make


async def test_a_judge_asks_for_structured_output_and_ignores_thinking(make_judge, claude, cloud):
    prompt = [("system", "Be strict."), ("user", " "), ("user", "{{output}}")]
    judge = make_judge(prompt, llm=claude(output_config={"effort": "low"}))
    [score] = await judge.async_evaluate(INPUT)
    [request] = cloud.requests
    assert (score.label, request.path, request.headers["x-api-key"]) == (
        "good",
        "/v1/messages",
        "key",
    )
    assert request.body["system"] == [{"type": "text", "text": "Be strict."}]
    assert [each["role"] for each in request.body["messages"]] == ["user"]
    config = request.body["output_config"]
    assert config["format"]["schema"]["properties"]["label"]["enum"] == ["good", "bad"]
    assert (config["effort"], judge.llm.parameters["output_config"]) == ("low", {"effort": "low"})


async def test_a_prompt_that_is_only_a_system_message_is_judged(make_judge, claude):
    [score] = await make_judge([("system", "{{output}}")], llm=claude()).async_evaluate(INPUT)
    assert score.label == "good"


async def test_parameters_that_were_written_for_chat_completions_still_work(claude, cloud):
    llm = claude(seed=1, reasoning_effort="none", stop="END", temperature=1.5, service_tier="flex")
    await llm.complete("Hello")
    sent = cloud.requests[0].body
    assert (sent["stop_sequences"], sent["temperature"]) == (["END"], 1)
    assert sent.keys() == {"model", "messages", "max_tokens", "stop_sequences", "temperature"}


async def test_a_model_that_refuses_a_schema_and_a_forced_tool_is_asked_in_words(
    make_judge, claude, cloud
):
    refusals = ("output_config.format: not permitted", "tool_choice: not supported for this model")
    cloud.script(*(anthropic_error(400, INVALID, text) for text in refusals))
    [score] = await make_judge(llm=claude()).async_evaluate(INPUT)
    _, with_tool, plain = (each.body for each in cloud.requests)
    assert with_tool["tool_choice"] == {"type": "tool", "name": with_tool["tools"][0]["name"]}
    assert "label" in with_tool["tools"][0]["input_schema"]["properties"]
    assert (score.label, plain.keys()) == ("good", {"model", "messages", "max_tokens"})


async def test_images_and_limits_are_translated(claude, cloud):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    schema = {
        "type": "object",
        "properties": {
            "minimum": {"type": "array", "maxItems": 3, "items": {"type": "number", "minimum": 0}}
        },
    }
    body = {
        "model": "claude-haiku-4-5",
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Look."}, image]}],
        "response_format": {"type": "json_schema", "json_schema": {"schema": schema}},
        "max_completion_tokens": 9,
    }
    await claude().provider.chat(body, {})
    sent = cloud.requests[0].body
    source = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
    assert sent["messages"][0]["content"][1] == {"type": "image", "source": source}
    assert sent["output_config"]["format"]["schema"]["properties"] == {
        "minimum": {"type": "array", "items": {"type": "number"}}
    }


@pytest.mark.parametrize(
    ("model", "parameters", "usage", "micro_dollars"),
    [
        ("claude-haiku-4-5", {}, {"service_tier": "priority"}, 200),
        (
            "claude-haiku-4-5",
            {},
            {"cache_read_input_tokens": 1000, "cache_creation_input_tokens": 400},
            200 + 100 + 500,
        ),
        ("claude-opus-5", {}, {"inference_geo": "us"}, 1100),
        ("claude-opus-5", {"speed": "fast"}, {"speed": "fast"}, 2000),
    ],
)
async def test_a_call_is_billed_for_its_cache_region_and_speed(
    claude, cloud, meter, model, parameters, usage, micro_dollars
):
    cloud.respond, llm = message("Hi.", usage=usage), claude(model, **parameters)
    for _ in range(2):
        await llm.complete("Hello", meter=meter)
    assert [each.usd * 1e6 for each in meter.settled] == pytest.approx([micro_dollars] * 2)
    premium = 1.1 if "inference_geo" in usage else 1
    assert meter.reserved[1].usd == pytest.approx(meter.reserved[0].usd * premium)


@pytest.mark.parametrize(
    ("stop_reason", "reason"),
    [
        ("refusal", BLOCKED),
        ("max_tokens", "the reply hit the token limit"),
        ("model_context_window_exceeded", "the reply hit the token limit"),
        ("schema_enforcement_failed", "the judge's reply was unusable"),
    ],
)
async def test_a_reply_that_did_not_end_well_is_paid_for_and_gives_no_score(
    make_judge, claude, cloud, meter, stop_reason, reason
):
    cloud.respond = message(GOOD, stop_reason=stop_reason)
    with pytest.raises(EvaluationError) as caught:
        await make_judge(llm=claude()).async_evaluate(INPUT, meter=meter)
    assert (caught.value.reason, meter.settled[0].tokens) == (reason, 120)


@pytest.mark.parametrize(
    ("answer", "failure", "words"),
    [
        (anthropic_error(529, "overloaded_error", "Overloaded"), OutageError, "unavailable"),
        (anthropic_error(429, "rate_limit_error", "Too fast."), OutageError, "rate"),
        (
            anthropic_error(
                429,
                "rate_limit_error",
                "No.",
                details={"error_code": "enforced_spend_limit_reached"},
            ),
            SetupError,
            "credit",
        ),
        (anthropic_error(400, INVALID, "Your credit balance is too low"), SetupError, "credit"),
        (anthropic_error(402, "billing_error", "Check your payment."), SetupError, "credit"),
        (anthropic_error(401, "authentication_error", "invalid x-api-key"), SetupError, "the key"),
        (anthropic_error(404, "not_found_error", "model: claude"), SetupError, "has no model"),
        (anthropic_error(400, INVALID, "prompt is too long: 9 > 8"), TooLongError, "too long"),
    ],
)
async def test_errors_are_sorted_and_cost_nothing(claude, cloud, meter, answer, failure, words):
    cloud.script(answer)
    with pytest.raises(failure, match=words):
        await claude().complete("Hello", meter=meter)
    assert (len(cloud.requests), meter.settled[0].tokens) == (1, 0)


async def test_a_gateway_without_the_messages_api_is_called_over_chat_completions(
    make_judge, make_provider, provider_server
):
    judge = make_judge(provider=make_provider("anthropic"))
    for _ in range(2):
        assert (await judge.async_evaluate(INPUT))[0].label == "good"
    assert [each.mode for each in provider_server.requests] == ["schema", "tool"]
