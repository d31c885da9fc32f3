import base64

import pytest

from spanjudge.evals import LLM, NotApplicableError, create_classifier
from spanjudge.evals.judges.truncation import TooLongError
from spanjudge.features.backfill.backfill import start_backfill
from tests.clients import client_for
from tests.fake_provider import completion, verdict
from tests.images import JPEG, call_with, data_url, encoded, png
from tests.judging import add_judge, judge, judged, prompt, providers
from tests.traffic import PROJECT, trace_id

URL = data_url(png())
A = f"/v1/projects/{PROJECT}/attachments/tone"


@pytest.fixture
def make_judge(make_provider):
    def make(template="Is {{output}} right?", **options):
        llm = LLM(make_provider(), "m")
        return create_classifier("right", template, llm, ["yes", "no"], images=True, **options)

    return make


@pytest.fixture
async def seeing_app(sqlite_app, provider_server):
    sqlite_app.configure(providers=providers(provider_server))
    entries = {"prompts": [prompt()], "evaluators": [judge(images=True)]}
    applied = await sqlite_app.apply(**entries, attachments=[judged("trace", mask=True)])
    assert "cannot reach into images" in str(applied.warnings[0])
    return sqlite_app


async def test_each_image_is_sent_once_and_stays_with_the_prompt_in_a_repair(
    make_judge, provider_server
):
    provider_server.script(completion("Hmm."), verdict("yes"))
    images = [png(), URL, encoded(JPEG)]

    await make_judge().async_evaluate({"output": "A square.", "images": images})

    first, repair = provider_server.requests
    assert first.images == [URL, data_url(JPEG, "image/jpeg")]
    assert repair.body["messages"][0] == first.body["messages"][0]
    assert repair.images == first.images


@pytest.mark.parametrize(
    ("images", "reason"),
    [
        (lambda: [URL, "https://example.test/a.png"], "only an address"),
        (lambda: [URL[:1000]], "cut off"),
        (lambda: ["photo.png"], "not recorded"),
        (lambda: [png(shade=each) for each in range(17)], "more than 16"),
        (lambda: [png(8001, 1)], "8,000 pixels"),
        (lambda: [png(extra=bytes(3_750_000))], "3.75 MB"),
        (lambda: [png(shade=each, extra=bytes(3_100_000)) for each in range(5)], "15 MB"),
    ],
)
def test_an_input_is_skipped_unless_all_its_images_can_be_sent(make_judge, images, reason):
    with pytest.raises(NotApplicableError, match=reason):
        make_judge().render({"output": "A square.", "images": images()})


def test_images_count_in_the_estimate_the_worst_case_and_the_limit(make_judge):
    seeing, text = make_judge(), {"output": "A square."}
    both = text | {"images": [png(1000, 750)]}

    assert 1000 <= seeing.estimate(both).input_tokens - seeing.estimate(text).input_tokens < 1010
    assert seeing.worst_case(both).input_tokens - seeing.worst_case(text).input_tokens > 25_000
    with pytest.raises(TooLongError, match="images leave no room"):
        make_judge(max_input_tokens=900).render(both)


@pytest.mark.parametrize(
    ("model", "size", "tokens"),
    [
        ("gpt-4o-mini", (1920, 1080), 48_169),
        ("our-deployment", (1920, 1080), 48_169),
        ("gpt-4.1", (1920, 1080), 8_500),
        ("gpt-4.1", (3000, 3000), 12_000),
    ],
)
def test_an_image_reserves_what_its_model_may_count(make_provider, model, size, tokens):
    llm, text = LLM(make_provider(), model), {"output": "A square."}
    seeing = create_classifier("right", "Is {{output}} right?", llm, ["yes", "no"], images=True)
    with_image = seeing.worst_case(text | {"images": [png(*size)]})

    assert 0 <= with_image.input_tokens - seeing.worst_case(text).input_tokens - tokens < 30


def test_a_prompt_with_no_variable_needs_an_image(make_judge):
    assert make_judge("Is it safe?").render({"images": URL}).messages
    with pytest.raises(NotApplicableError, match="'images' is empty"):
        make_judge("Is it safe?").render({})


async def test_a_judge_is_sent_the_traces_images_whole_and_its_trace_has_no_copy(
    seeing_app, provider_server
):
    like_a_key = data_url(png(extra=b"\0" + base64.b64decode("+AIza" + "x" * 27) * 3))
    assert "+AIzax" in like_a_key
    await seeing_app.send(call_with(1, 1, like_a_key), call_with(1, 2, like_a_key, URL, parent=1))
    await seeing_app.wait(60)

    [request], [annotation] = provider_server.requests, await seeing_app.annotations()
    assert request.images == [like_a_key, URL]
    own = f"/v1/projects/judge:{PROJECT}:tone/traces/{annotation.metadata['judge_trace_id']}"
    async with client_for(seeing_app) as client:
        recorded = (await client.get(own)).text
    assert "[image/png, 1.6 kB]" in recorded
    assert "iVBOR" not in recorded + request.text


async def test_an_address_is_neither_fetched_nor_passed_on(seeing_app, provider_server):
    await seeing_app.send(call_with(1, 1, URL, f"{provider_server.url}/a.png"))
    await seeing_app.wait(60)

    reasons = (await seeing_app.funnel("tone"))["reasons"]
    assert reasons == {"an image is only an address, which is never fetched": 1}
    assert not provider_server.requests


async def test_only_a_new_image_is_paid_for_again(seeing_app, provider_server):
    await seeing_app.send(call_with(1, 1, URL))
    await seeing_app.wait(60)
    await start_backfill(seeing_app.context, PROJECT, "tone", 0, 2**62)
    await seeing_app.finish_backfills()
    await seeing_app.send(call_with(1, 2, data_url(png(shade=9)), parent=1))
    await seeing_app.wait(3600)

    assert [len(each.images) for each in provider_server.requests] == [1, 2]


async def test_a_judge_without_images_is_sent_only_text(sqlite_app, provider_server):
    await add_judge(sqlite_app, provider_server)
    await sqlite_app.send(call_with(1, 1, URL, "https://example.test/a.png"))
    await sqlite_app.wait(60)

    [request] = provider_server.requests
    assert all(isinstance(each["content"], str) for each in request.body["messages"])


async def test_an_experiment_sends_an_examples_images_or_skips_it(seeing_app, provider_server):
    too_large = data_url(png(extra=bytes(1_000_000)))
    await seeing_app.send(call_with(1, 1, URL), call_with(2, 2, too_large))
    async with client_for(seeing_app) as client:
        traffic = {"dataset": "cases", "ids": [trace_id(1), trace_id(2)]}
        assert (await client.post("/v1/datasets/from_traffic", json=traffic)).json()["added"] == 2
        await client.post("/v1/datasets/cases/experiments", json={"evaluators": ["tone"]})
        await seeing_app.processors.experiments.drain()
        results = (await client.get("/v1/experiments/1/results")).text

    assert [each.images for each in provider_server.requests] == [[URL]]
    assert "images were not kept" in results


async def test_a_candidate_is_tested_on_the_images_that_the_reviewer_saw(
    seeing_app, provider_server
):
    await seeing_app.send(call_with(1, 1, URL))
    await seeing_app.wait(60)
    async with client_for(seeing_app) as client:
        [drawn] = (await client.get(f"{A}/review")).json()["data"]
        await client.post(f"{A}/labels", json={"run_id": drawn["run_id"], "label": "rude"})
        candidate = {"messages": [{"role": "user", "content": "Be strict. {{output}}"}]}
        await client.post("/v1/evaluators/tone/candidates", json=candidate)
        await client.post(f"{A}/tests", json={"versions": [2]})
        await seeing_app.processors.experiments.drain()

    assert drawn["parameters"]["images"] == [URL]
    assert "Be strict." in provider_server.requests[-1].text
    assert provider_server.requests[-1].images == [URL]
