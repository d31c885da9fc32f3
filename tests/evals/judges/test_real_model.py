import pytest

from spanjudge.evals import LLM, Criterion, Judge, Prompt, choices_of, create_classifier

pytestmark = pytest.mark.slow

PROMPT = "Is the sentiment of this review positive or negative?\n<review>\n{{output}}\n</review>"


async def test_a_real_model_judges_within_the_worst_case(local_model, meter):
    llm = LLM("compatible", local_model.model, base_url=local_model.base_url, timeout=150)
    judge = create_classifier("tone", PROMPT, llm, ["positive", "negative"], max_output_tokens=200)
    assert await llm.provider.check() == [local_model.model]
    review = "Terrible. It broke at once and I hate it. 最悪の製品です。"
    [score] = await judge.async_evaluate({"output": review}, meter=meter)
    await llm.provider.aclose()

    assert score.label == "negative"
    assert score.explanation
    assert 0 < meter.settled[0].input_tokens < meter.reserved[0].input_tokens
    assert 0 < meter.settled[0].output_tokens <= meter.reserved[0].output_tokens


async def test_one_call_to_a_real_model_gives_two_criteria(local_model, meter):
    llm = LLM(
        "compatible", local_model.model, base_url=local_model.base_url, timeout=150, temperature=0
    )
    labels = choices_of(["positive", "negative"])
    criteria = {
        "sentiment": Criterion(
            labels, explanation=False, description="Is the review positive or negative?"
        ),
        "stars": Criterion(
            min=1, max=5, explanation=False, description="How many stars would the reviewer give?"
        ),
    }
    prompt = Prompt("<review>\n{{output}}\n</review>")
    judge = Judge("review", prompt, llm, criteria=criteria, max_output_tokens=200)
    review = {"output": "Terrible. It broke at once and I hate it."}
    scores = await judge.async_evaluate(review, meter=meter)
    await llm.provider.aclose()

    # So small a model often judges wrongly, so only the form of its verdicts is checked.
    sentiment, stars = scores
    assert (sentiment.name, sentiment.label in ("positive", "negative")) == ("sentiment", True)
    assert (stars.name, 1 <= stars.score <= 5) == ("stars", True)
    assert len(meter.settled) == 1
