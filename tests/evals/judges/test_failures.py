import asyncio
import time
from email.utils import formatdate

import pytest

from devtools.ports import free_port
from spanjudge.evals import FlakyError, OutageError, SetupError, Spend
from tests.fake_provider import DISCONNECT, HANG, Answer, error, first_label, verdict

INPUT = {"output": "Paris."}


def google(status, message, **fields):
    return Answer([{"error": {"code": status, "message": message, **fields}}], status)


async def test_503_then_200_gives_one_score_from_two_attempts(judge, provider_server):
    provider_server.script(error(503), verdict("good"))
    [score] = await judge.async_evaluate(INPUT)
    assert (score.label, len(provider_server.requests)) == ("good", 2)


async def test_a_library_user_waits_out_a_retry_after(judge, provider_server):
    provider_server.script(error(429, headers={"retry-after-ms": "200"}))
    started = time.monotonic()
    await judge.async_evaluate(INPUT)
    assert time.monotonic() - started >= 0.2


async def test_a_library_user_gets_a_few_attempts_and_no_long_wait(judge, provider_server):
    provider_server.respond = lambda _: error(503)
    with pytest.raises(OutageError):
        await judge.async_evaluate(INPUT)
    assert len(provider_server.requests) == 4
    provider_server.script(error(429, headers={"retry-after": "900"}))
    with pytest.raises(OutageError):
        await judge.async_evaluate(INPUT)
    assert len(provider_server.requests) == 5


@pytest.mark.parametrize(
    ("answer", "retry_after"),
    [
        (error(503), None),
        (error(529, "Overloaded"), None),
        (Answer("<html>Bad gateway</html>", 502), None),
        (DISCONNECT, None),
        (error(500, "Context size has been exceeded."), None),
        (Answer({"error": {"code": 429, "message": "Upstream is busy."}}), None),
        (error(429, headers={"Retry-After": "7"}), 7),
        (error(429, headers={"retry-after-ms": "1500", "retry-after": "2"}), 1.5),
        (error(429, headers={"retry-after": "nan"}), None),
        (error(429, headers={"retry-after": "1e9"}), 3600),
        (error(503, headers={"retry-after": formatdate(0, usegmt=True)}), 0),
        (google(429, "You exceeded your current quota.", details=[{"retryDelay": "31s"}]), 31),
    ],
)
async def test_with_a_meter_an_outage_is_raised_at_once(
    judge, provider_server, meter, answer, retry_after
):
    provider_server.script(answer)
    with pytest.raises(OutageError) as caught:
        await judge.async_evaluate(INPUT, meter=meter)
    assert (caught.value.retry_after, len(provider_server.requests)) == (retry_after, 1)


async def test_a_retry_after_holds_back_every_call_to_that_provider(judge, provider_server, meter):
    provider_server.script(error(429, headers={"retry-after": "600"}))
    for _ in range(2):
        with pytest.raises(OutageError) as caught:
            await judge.async_evaluate(INPUT, meter=meter)
        assert 400 < caught.value.retry_after <= 600
    assert (len(provider_server.requests), len(meter.reserved)) == (1, 1)
    assert judge.llm.provider.slots.free == 0


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (error(401, code="invalid_api_key"), "refused the key"),
        (google(400, "API key not valid. Please pass a valid API key."), "refused the key"),
        (error(404, code="model_not_found"), "does not know the model"),
        (error(400, "Invalid model name passed in model=m."), "does not know the model"),
        (error(429, type="insufficient_quota"), "quota is spent"),
        (error(400, "Your credit balance is too low."), "quota is spent"),
        (error(429, code="project_spend_limit_exceeded"), "quota is spent"),
        (google(429, "Your prepayment credits are depleted."), "quota is spent"),
        (google(400, "", details=["FAILED_PRECONDITION"]), "account is refused"),
        (error(400, "The operation does not work with the specified model."), "know the model"),
        (error(400, "anthropic-workspace-id is required with this API key"), "workspace id"),
        (error(400, "anthropic-workspace-id header must be a valid workspace ID."), "workspace id"),
        (error(400, "This organization has been disabled."), "account is refused"),
        (error(400, code="model_decommissioned"), "does not know the model"),
        (error(402), "quota is spent"),
        (google(429, "", details=["GenerateRequestsPerDayPerProjectPerModel"]), "quota is spent"),
        (Answer("<html>Welcome</html>"), "address is wrong"),
        (Answer("", 307, {"location": "/v2/chat/completions"}), "address is wrong"),
    ],
)
async def test_what_waiting_cannot_mend_is_a_fault_of_setup(judge, provider_server, answer, reason):
    provider_server.script(answer)
    with pytest.raises(SetupError) as caught:
        await judge.async_evaluate(INPUT)
    assert reason in caught.value.reason
    assert len(provider_server.requests) == 1


async def test_judged_text_that_a_server_echoes_pauses_nothing_and_is_not_logged(
    judge, provider_server
):
    provider_server.respond = lambda request: error(422, f"Cannot read: {request.text}")
    with pytest.raises(FlakyError) as caught:
        await judge.async_evaluate({"output": "Your credit balance is 5; max_tokens."})
    assert "balance" not in str(caught.value)


async def test_a_provider_that_never_answers_times_out_and_holds_up_no_other(
    make_judge, make_provider, provider_server, meter
):
    provider_server.respond = lambda r: HANG if "stuck" in r.text else first_label(r)
    stuck = make_judge(provider=make_provider(max_concurrency=1))
    waiting = [asyncio.create_task(stuck.async_evaluate({"output": "stuck"})) for _ in range(3)]
    assert (await make_judge().async_evaluate(INPUT))[0].label == "good"
    assert not any(task.done() for task in waiting)
    for task in waiting:
        task.cancel()
    await asyncio.wait(waiting)
    assert stuck.llm.provider.slots.free == 1

    impatient = make_judge(provider=make_provider(timeout=0.3))
    with pytest.raises(OutageError, match=r"did not answer in 0\.3 s|ConnectTimeout"):
        await impatient.async_evaluate({"output": "stuck"}, meter=meter)


async def test_a_provider_that_is_not_running_is_an_outage_that_costs_nothing(
    make_judge, make_provider, meter
):
    provider = make_provider(base_url=f"http://127.0.0.1:{free_port()}/v1")
    with pytest.raises(OutageError, match=r"cannot be reached \("):
        await make_judge(provider=provider).async_evaluate(INPUT, meter=meter)
    assert meter.settled == [Spend()]


@pytest.mark.parametrize(("others_work", "last"), [(True, FlakyError), (False, OutageError)])
async def test_an_input_that_alone_crashes_the_provider_stops_counting_as_an_outage(
    judge, provider_server, meter, others_work, last
):
    provider_server.respond = lambda r: error(500) if "poison" in r.text else first_label(r)
    for expected in (OutageError, OutageError, OutageError, last):
        with pytest.raises(expected):
            await judge.async_evaluate({"output": "poison"}, meter=meter)
        if others_work:
            await judge.async_evaluate(INPUT, meter=meter)
