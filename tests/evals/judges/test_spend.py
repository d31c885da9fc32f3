import asyncio

import pytest

from spanjudge.evals import LLM, EvaluationError, Spend
from tests.fake_provider import DISCONNECT, HANG, Answer, completion, error, verdict

INPUT = {"output": "Paris."}


async def test_every_request_is_reserved_and_settled_fallbacks_and_repairs_too(
    judge, provider_server, meter
):
    provider_server.script(error(400), completion("Hm.", usage=(50, 5)), verdict("good"))
    await judge.async_evaluate(INPUT, meter=meter)
    assert meter.reserved[:2] == [judge.worst_case(INPUT)] * 2
    assert meter.reserved[2].input_tokens > meter.reserved[1].input_tokens
    assert meter.settled == [
        Spend(),
        Spend(1, 50, 5, pytest.approx(60e-6)),
        Spend(1, 100, 20, pytest.approx(140e-6)),
    ]


async def test_what_the_meter_raises_passes_through_and_prevents_the_call(
    judge, provider_server, meter
):
    meter.calls_allowed = 10
    runs = [judge.async_evaluate(INPUT, meter=meter) for _ in range(50)]
    results = await asyncio.gather(*runs, return_exceptions=True)
    assert sum(isinstance(result, PermissionError) for result in results) == 40
    assert len(provider_server.requests) == len(meter.settled) == 10
    assert judge.llm.provider.slots.in_flight == 0


@pytest.mark.parametrize(
    "answer", [verdict("good", usage=None), DISCONNECT, error(504), Answer('{"choices": [')]
)
async def test_a_call_of_unknown_cost_counts_at_its_worst(judge, provider_server, meter, answer):
    provider_server.script(answer)
    await asyncio.gather(judge.async_evaluate(INPUT, meter=meter), return_exceptions=True)
    assert meter.settled == meter.reserved == [judge.worst_case(INPUT)]


async def test_a_cancelled_call_counts_at_its_worst_and_a_queued_one_not_at_all(
    make_judge, make_provider, provider_server, meter
):
    provider_server.script(HANG)
    judge = make_judge(provider=make_provider(max_concurrency=1))
    runs = [asyncio.create_task(judge.async_evaluate(INPUT, meter=meter)) for _ in range(2)]
    while not provider_server.requests:  # noqa: ASYNC110 (the server is in another thread)
        await asyncio.sleep(0.01)
    for run in runs:
        run.cancel()
    await asyncio.wait(runs)
    assert len(meter.settled) == len(meter.reserved)
    assert sum(meter.settled, Spend()) == judge.worst_case(INPUT)


async def test_a_call_that_waits_for_its_budget_holds_no_slot(
    make_judge, make_provider, meter, monkeypatch
):
    judge = make_judge(provider=make_provider(max_concurrency=1))
    is_asked = asyncio.Event()

    async def never_decide(worst):
        is_asked.set()
        await asyncio.Future()

    monkeypatch.setattr(meter, "reserve", never_decide)
    waiting = asyncio.create_task(judge.async_evaluate(INPUT, meter=meter))
    await is_asked.wait()
    assert judge.llm.provider.slots.free == 1
    waiting.cancel()


async def test_a_reply_that_is_cut_short_is_still_paid_for(judge, provider_server, meter):
    provider_server.script(completion("{", finish_reason="length", usage=(10, 4096)))
    with pytest.raises(EvaluationError):
        await judge.async_evaluate(INPUT, meter=meter)
    assert meter.settled[0].output_tokens == 4096


async def test_reasoning_that_ends_in_a_400_at_the_token_limit_is_paid_for_and_not_repeated(
    judge, provider_server, meter
):
    provider_server.script(error(400, "Stopped: max_tokens or model output limit was reached."))
    with pytest.raises(EvaluationError, match="raise max_output_tokens"):
        await judge.async_evaluate(INPUT, meter=meter)
    assert meter.settled == [judge.worst_case(INPUT)]


async def test_writing_to_the_providers_cache_costs_its_surcharge(
    make_judge, make_provider, provider_server, meter
):
    judge = make_judge(llm=LLM(make_provider("openai"), "gpt-5.6-sol"))
    writing = verdict("good")
    writing.body["usage"]["prompt_tokens_details"] = {"cache_write_tokens": 100}
    provider_server.script(verdict("good"), writing)
    for _ in range(2):
        await judge.async_evaluate(INPUT, meter=meter)
    assert meter.settled[0].usd < meter.settled[1].usd


async def test_thinking_that_shows_only_in_the_total_is_counted(judge, provider_server, meter):
    answer = verdict("good")
    answer.body["usage"]["total_tokens"] = 900
    provider_server.script(answer)
    await judge.async_evaluate(INPUT, meter=meter)
    assert meter.settled[0].output_tokens == 800


@pytest.mark.parametrize("text", ["word " * 2000, "漢字" * 2000, "🧑‍🚀" * 2000, "\ud83d" * 2000])
def test_the_worst_case_allows_a_token_for_every_byte(judge, text):
    arguments = {"output": text}
    size = sum(len(message.content.encode()) for message in judge.render(arguments).messages)
    worst, likely = judge.worst_case(arguments), judge.estimate(arguments)
    assert likely.input_tokens < size < worst.input_tokens
    assert likely.output_tokens < worst.output_tokens == 4096
    assert worst.usd == pytest.approx((worst.input_tokens + 2 * 4096) / 1e6)


def test_the_providers_own_price_comes_first_then_the_list_and_unknown_is_not_zero(
    make_judge, make_provider
):
    provider = make_provider("openai", prices={"gpt-4o": (0, 0)})
    own, listed, unknown = (
        make_judge(llm=LLM(provider, model)) for model in ("gpt-4o", "gpt-4o-mini", "our-own")
    )
    assert (own.price, own.worst_case(INPUT).usd) == ((0, 0), 0)
    assert 0 < listed.price.input < listed.price.output
    assert 0 < listed.estimate(INPUT).usd < listed.worst_case(INPUT).usd
    assert (unknown.price, unknown.worst_case(INPUT).usd) == (None, None)


def test_a_sum_with_an_unknown_price_is_unknown():
    assert Spend() + Spend(1, 2, 3, 0.5) + Spend(1, 1, 1, 0.25) == Spend(2, 3, 4, 0.75)
    assert (Spend(1, 2, 3, 0.5) + Spend(1, 1, 1, None)).usd is None
