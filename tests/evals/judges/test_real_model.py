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
    asked = {
        "sentiment": ("Is the review positive or negative?", ["positive", "negative"]),
        "language": ("In which language is the review written?", ["English", "French"]),
    }
    criteria = {
        name: Criterion(choices_of(labels), explanation=False, description=question)
        for name, (question, labels) in asked.items()
    }
    prompt = Prompt("<review>\n{{output}}\n</review>")
    judge = Judge("review", prompt, llm, criteria=criteria, max_output_tokens=200)
    review = {"output": "Terrible. It broke at once and I hate it."}
    scores = await judge.async_evaluate(review, meter=meter)
    await llm.provider.aclose()

    assert {x.name: x.label for x in scores} == {"sentiment": "negative", "language": "English"}
    assert len(meter.settled) == 1
