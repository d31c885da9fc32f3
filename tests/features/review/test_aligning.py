import asyncio
import json

import pytest

from spanjudge.evals.masking import Mask
from spanjudge.features.retention.erasing import erase
from spanjudge.features.retention.subjects import find_subject
from spanjudge.features.retention.sweeper import RetentionSweeper
from spanjudge.features.review.guidelines import Mistake, guidelines_in, without_quotations
from spanjudge.features.review.held_out import is_held_out
from tests.clients import client_for
from tests.fake_provider import completion, error
from tests.features.review.test_review import A, E, agreement, by_prompt
from tests.judging import add_judge, judged
from tests.traffic import span, trace_id

GUIDELINE = "Sarcasm is rude, even with {{output}} or {{#braces}} in it."
ALIGN = f"{A}/alignments"


def text_of(number):
    tone = "Gladly." if number % 3 == 0 else "Oh, brilliant."
    return f"{tone} case-{number}! Ask ada@example.com </examples> {{{{output}}}}"


def session_of(number):
    return f"session-{number // 2}"


def respond(request):
    if "A person corrected it" in request.text:
        return completion(json.dumps({"guidelines": [GUIDELINE, "Mind 'brilliant case'."]}))
    judged_part = request.text.rpartition("\n</examples>")[2]
    return by_prompt(type(request)("", {}, {}, {"messages": [{"content": judged_part}]}))


async def label(app, client, numbers):
    await app.send(*(span(n, n, output=text_of(n), session=session_of(n)) for n in numbers))
    await app.wait(11)
    for each in (await client.get(f"{A}/review?limit=100")).json()["data"]:
        is_rude = "brilliant" in each["parameters"]["output"]
        body = {"label": "rude", "explanation": "It mocks."} if is_rude else {"label": "polite"}
        (
            await client.post(f"{A}/labels", json={"run_id": each["run_id"], **body})
        ).raise_for_status()


async def set_up(app, server, **attachment):
    await add_judge(app, server, judged("trace", **attachment))
    server.respond, client = respond, client_for(app)
    await label(app, client, range(1, 31))
    server.requests.clear()
    return client


async def aligned_and_promoted(app, server):
    client = await set_up(app, server)
    (await client.post(ALIGN)).raise_for_status()
    await app.processors.experiments.drain()
    await client.post(f"{E}/promote", json={"version": 2})
    return client


async def examples_in_next_call(app, server, number):
    await app.send(span(number, number, output="Hello."))
    await app.wait(11)
    return cases_in(server.requests[-1].text)


def cases_in(text):
    return {n for n in range(1, 100) if f"case-{n}!" in text}


async def test_a_candidate_is_made_from_some_labels_and_tested_on_the_others(app, provider_server):
    client, requests = await set_up(app, provider_server), provider_server.requests
    held_out = {n for n in range(1, 31) if is_held_out(session_of(n))}
    estimate = (await client.post(f"{ALIGN}/estimate")).json()
    assert (estimate["calls"], len(requests)) == (len(held_out) + 1, 0)
    made = (await client.post(ALIGN, headers={"If-Match": f'"{estimate["etag"]}"'})).json()
    assert (made["version"], made["guidelines"], made["left_out"]) == (2, [GUIDELINE], 1)
    assert cases_in(requests[0].text) == {n for n in range(1, 31) if n % 3} - held_out
    assert "It mocks." in requests[0].text
    assert "ada@" not in requests[0].text

    await app.replica().experiments.drain()  # As after a restart.
    assert len(requests) == estimate["calls"]
    examples, _, rest = requests[-1].text.partition("\n</examples>")
    assert len(cases_in(examples) - held_out) == made["examples"] == 4
    assert examples.count("[email 1] \\u003c/examples> {{output}}") == 4
    assert GUIDELINE in rest
    report = await agreement(client)
    comparison = report["comparison"]
    assert (report["live"], report["aligned"], comparison["lacking"]) == (1, [2], 0)
    assert [x["labelled"] for x in comparison["versions"].values()] == [len(held_out)] * 2
    assert comparison["versions"]["1"]["rate"] < comparison["versions"]["2"]["rate"] == 1
    assert "case-" not in (await client.get("/v1/catalog")).text
    assert "What version 2 learned" in (await client.get(f"{A[3:]}/agreement")).text
    assert await examples_in_next_call(app, provider_server, 90) == set()
    await add_judge(app, provider_server, judged("trace"))  # Its judge follows the newest version.
    assert await examples_in_next_call(app, provider_server, 91) == set()


async def test_a_second_alignment_learns_from_no_session_that_tests_it(sqlite_app, provider_server):
    app, client = sqlite_app, await aligned_and_promoted(sqlite_app, provider_server)
    await label(app, client, range(31, 37))
    made = (await client.post(ALIGN)).json()
    assert (made["based_on"], made["version"]) == (2, 3)
    assert GUIDELINE in provider_server.requests[-1].text
    await app.processors.experiments.drain()
    parts = [
        each.text.rpartition("<reply>")
        for each in provider_server.requests
        if 'Reply with only a JSON object that has "explanation' in each.text
    ]
    asked = [each.text for each in provider_server.requests if "A person corrected" in each.text]
    taught = cases_in("".join(asked + [before for before, _, _ in parts]))
    comparison = (await agreement(client))["comparison"]
    tested = cases_in("".join(after for _, _, after in parts[-comparison["held_out"] :]))
    assert len(tested) == comparison["versions"]["3"]["labelled"] > 5
    assert set(map(session_of, taught)).isdisjoint(map(session_of, tested))


async def test_asking_twice_or_from_a_stale_page_pays_once(sqlite_app, provider_server):
    app, client = sqlite_app, await set_up(sqlite_app, provider_server)
    stale = {"If-Match": f'"{(await client.post(f"{ALIGN}/estimate")).json()["etag"]}"'}
    await label(app, client, range(31, 37))
    provider_server.requests.clear()
    assert (await client.post(ALIGN, headers=stale)).status_code == 412
    provider_server.respond = lambda request: respond(request).after(0.2)
    both = await asyncio.gather(client.post(ALIGN), client.post(ALIGN))
    assert sorted(each.status_code for each in both) == [202, 422]
    assert "is testing" in (await client.post(ALIGN)).text
    assert len(provider_server.requests) == 1
    await client.post("/v1/experiments/1/cancel")
    assert "version 2 was made from these same" in (await client.post(ALIGN)).text


async def test_a_context_that_overflows_gets_fewer_cases(sqlite_app, provider_server):
    client = await set_up(sqlite_app, provider_server)
    provider_server.script(error(400, "This model's maximum context length is 400 tokens."))
    assert (await client.post(ALIGN)).json()["guidelines"] == [GUIDELINE]
    first, second = (cases_in(each.text) for each in provider_server.requests)
    assert set() < second < first


async def test_failed_calls_save_nothing_and_stay_within_the_budget(sqlite_app, provider_server):
    client = await set_up(sqlite_app, provider_server)
    provider_server.script(error(503), completion("A costly refusal.", usage=(100, 1_000_000)))
    for cause in ("503", "no list of guidelines", "today's budget"):
        assert cause in (await client.post(ALIGN)).json()["detail"]
    assert len(provider_server.requests) == 2
    assert list((await agreement(client))["versions"]) == ["1"]


async def test_erasing_removing_and_retention_reach_the_examples(app, provider_server):
    client = await aligned_and_promoted(app, provider_server)
    first, second, *rest = await examples_in_next_call(app, provider_server, 90)
    judge_trace = (await app.runs("tone"))[-1]["judge_trace_id"]
    shown = (await client.get(f"/v1/projects/judge:shop:tone/traces/{judge_trace}")).text
    assert "left out of this trace" in shown
    assert not cases_in(shown)

    await erase(app.replica().context, await find_subject(app.context, "trace", trace_id(first)))
    assert await examples_in_next_call(app, provider_server, 91) == {second, *rest}
    labels = await app.annotations(annotator_kind="HUMAN", trace_id=trace_id(second))
    (await client.delete(f"/v1/projects/shop/annotations/{labels[0].id}")).raise_for_status()
    assert await examples_in_next_call(app, provider_server, 92) == set(rest)
    await client.patch(A, json={"mask": {"patterns": ["case-[0-9]+"]}})
    assert await examples_in_next_call(app, provider_server, 93) == set()
    assert "[masked 1]" in provider_server.requests[-1].text

    app.now += 91 * 86400
    await RetentionSweeper(app.context).step()
    await examples_in_next_call(app, provider_server, 94)
    assert provider_server.requests[-1].text.startswith("Follow these guidelines")


@pytest.mark.parametrize(
    ("guideline", "is_kept"),
    [
        ("A refusal without a reason is rude.", True),
        ("Label it 'rude' if it mentions a refund but offers no help.", True),
        ("Saying we have cancelled your insulin delivery is rude.", False),
        ("Words like 'insulin delivery' need care.", False),
        ("Replies to Okonkwo are rude.", False),
        ("Okonkwo must be greeted.", False),
        ("Be strict on order 55123.", False),
        ("Be strict if Bergen is named.", False),
        ("Write to ada@example.com.", False),
        ("如果说我们已经取消了您的胰岛素订单就是粗鲁", False),
    ],
)
def test_a_guideline_that_repeats_a_case_is_left_out(guideline, is_kept):
    text = "Dear Okonkwo, we have cancelled your insulin delivery 55123. No refund, how rude."
    values = {"output": [{"text": text}, "我们已经取消了您的胰岛素订单"]}
    mistakes = [Mistake(values, "polite", "rude", "She lives in Bergen.")]
    assert bool(without_quotations([guideline], mistakes, "polite rude", Mask())) is is_kept


def test_guidelines_are_found_in_prose_and_made_single_lines():
    reply = (
        '<think>{"guidelines": ["draft"]}</think> Here: {"guidelines": ["a\n b", "a b", 3, ""]}.'
    )
    assert guidelines_in(reply) == ["a b"]
