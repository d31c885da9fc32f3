"""A call is reserved and settled at the price of the tier that serves it."""

import pytest

from spanjudge.evals import LLM
from tests.fake_provider import verdict

INPUT = {"output": "Paris."}
STANDARD = (1000 * 0.1 + 100 * 0.5) / 1e6


def served(tier):
    answer = verdict("good", usage=(1000, 100))
    answer.body.update({"service_tier": tier} if tier else {})
    return answer


@pytest.fixture
def judge_asking(make_judge, make_provider):
    def make(tier, model="gpt-6-luna", **settings):
        return make_judge(llm=LLM(make_provider("openai", **settings), model, service_tier=tier))

    return make


@pytest.mark.parametrize(
    ("asked", "said", "factor"),
    [
        ("priority", "priority", 2),
        ("fast", "priority", 2),
        ("priority", None, 2),
        ("priority", "default", 1),
        (None, "priority", 2),
        ("flex", "flex", 0.5),
        ("auto", "on_demand", 1),
    ],
)
async def test_a_call_costs_what_its_tier_does(
    judge_asking, provider_server, meter, asked, said, factor
):
    provider_server.script(served(said))
    await judge_asking(asked).async_evaluate(INPUT, meter=meter)
    assert meter.settled[0].usd == pytest.approx(factor * STANDARD)


async def test_the_worst_case_and_the_estimate_follow_the_tier(judge_asking, provider_server):
    standard, priority, flex = map(judge_asking, (None, "priority", "flex"))
    usual = standard.worst_case(INPUT).usd
    assert priority.worst_case(INPUT).usd == pytest.approx(2 * usual)
    assert priority.estimate(INPUT).usd == pytest.approx(2 * standard.estimate(INPUT).usd)
    assert flex.worst_case(INPUT).usd == usual  # A gateway may drop the parameter.

    provider_server.script(served("priority"))  # The account's own default.
    await standard.async_evaluate(INPUT)
    assert standard.worst_case(INPUT).usd == pytest.approx(2 * usual)


async def test_the_worst_case_covers_a_prompt_that_is_all_written_to_the_cache(
    judge_asking, provider_server, meter
):
    judge = judge_asking(None)
    worst = judge.worst_case(INPUT)
    answer = verdict("good", usage=(worst.input_tokens, worst.output_tokens))
    answer.body["usage"]["prompt_tokens_details"] = {"cache_write_tokens": worst.input_tokens}
    provider_server.script(answer)
    await judge.async_evaluate(INPUT, meter=meter)
    assert meter.settled[0].usd == pytest.approx(meter.reserved[0].usd)


def test_a_premium_tier_that_is_not_listed_has_no_price_unless_the_provider_gives_one(judge_asking):
    assert judge_asking(None, "gpt-4").price is not None
    unlisted = judge_asking("priority", "gpt-4")
    assert (unlisted.price, unlisted.worst_case(INPUT).usd) == (None, None)
    assert judge_asking("priority", "gpt-4", prices={"gpt-4": (1, 2)}).price == (1e-6, 2e-6)
