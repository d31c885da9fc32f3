import asyncio
import json
import re

import pytest

from spanjudge.features.experiments.agreement import numeric_agreement_of
from tests.clients import client_for
from tests.commands import invoke
from tests.fake_provider import completion
from tests.judging import judged, prompt, providers
from tests.processes import write_yaml
from tests.traffic import span

A = "/v1/projects/shop/attachments/tone"
CRITERIA = {
    "manner": {"description": "Is it polite?", "choices": {"polite": 1, "rude": 0}},
    "depth": {"description": "How thorough is it?", "min": 0, "max": 50},
}


def respond(request):
    """It gives ten too much for depth until a guideline says so, and fails on that of reply 40."""
    if "A person corrected it" in request.text:
        return completion('{"guidelines": ["Give less."]}')
    number = int(re.search(r"<reply>(\d+)", request.text)[1])
    score = 99 if number == 40 else number + 10 * ("For depth: Give less." not in request.text)
    depth = {"explanation": "Deep.", "score": score}
    manner = {"explanation": "Kind.", "label": "polite"}
    return completion(
        json.dumps({"manner": manner, "depth": depth} if "manner" in request.text else depth)
    )


async def set_up(app, server, **question):
    app.configure(providers=providers(server))
    server.respond, judge = respond, {"name": "tone", "kind": "llm", "prompt": "tone"} | question
    await app.apply(prompts=[prompt()], evaluators=[judge], attachments=[judged("trace")])
    await app.send(*(span(n, n, output=str(n)) for n in range(1, 41)))
    await app.wait(11)
    return client_for(app)


async def give_numbers(client, url):
    sample = (await client.get(f"{url}/review?limit=100")).json()
    for each in sample["data"]:
        body = {"run_id": each["run_id"], "score": int(each["parameters"]["output"])}
        (await client.post(f"{url}/labels", json=body)).raise_for_status()
    return sample


def test_the_rank_correlation_shares_places_between_ties():
    found = numeric_agreement_of([(1, 2), (2, 1), (2, 4), (4, 4), (5, 3)])
    assert found.rank_correlation == pytest.approx(3.75 / 9.5)
    assert (found.mean_error, found.bias) == pytest.approx((1.2, 0))
    assert numeric_agreement_of([(1, 2), (3, 2)]).rank_correlation is None


async def test_each_criterion_is_reviewed_corrected_and_aligned_by_itself(
    app, provider_server, tmp_path
):
    client = await set_up(app, provider_server, criteria=CRITERIA)
    assert "tone.manner, tone.depth" in (await client.get(f"{A}/review")).json()["detail"]
    assert (await client.get(f"{A[3:]}/review")).headers["location"].endswith("tone.manner/review")
    sample = await give_numbers(client, f"{A}.depth")
    assert (sample["left"], sample["max"], sample["data"][0]["explanation"]) == (39, 50, "Deep.")
    manner = (await client.get(f"{A}.manner/review")).json()
    assert (manner["left"], manner["data"][0]["label"]) == (40, "polite")
    await client.post(
        f"{A}.manner/labels", json={"run_id": manner["data"][0]["run_id"], "label": "rude"}
    )
    assert (await client.get(f"{A}.manner/agreement")).json()["versions"]["1"]["agreed"] == 0

    report = (await client.get(f"{A}.depth/agreement")).json()
    expected = {"labelled": 39, "rank_correlation": 1, "mean_error": 10, "bias": 10}
    assert report["versions"]["1"] == pytest.approx(expected)
    score = report["corrected"]["score"]
    assert (score["judge"], score["corrected"]["value"]) == pytest.approx((30, 20))

    topology = write_yaml(tmp_path, {"database_url": app.url})
    said = await asyncio.to_thread(
        invoke, "judge", "agreement", "tone.depth", "--topology", topology
    )
    assert "holds for the 39 verdicts of version 1" in said.stdout
    assert "rank correlation 1.00 on 39; mean error 10" in said.stdout

    made = (await client.post(f"{A}.depth/alignments")).json()
    await app.processors.experiments.drain()
    assert '"depth": {"score": ' in provider_server.requests[-1].text
    comparison = (await client.get(f"{A}.depth/agreement")).json()["comparison"]
    assert comparison["versions"]["2"]["mean_error"] == 0
    assert comparison["fixed"] == comparison["held_out"]
    (step,) = (await client.get(f"/v1/experiments/{made['experiment_id']}")).json()["steps"]
    assert step["agreement"] == pytest.approx(comparison["versions"]["2"])
    for page in (f"{A[3:]}.depth/agreement", f"/experiments/{made['experiment_id']}"):
        assert "Rank correlation" in (await client.get(page)).text


async def test_a_number_counts_only_on_the_range_that_it_was_given_on(sqlite_app, provider_server):
    app, client = (
        sqlite_app,
        await set_up(sqlite_app, provider_server, output={"min": 0, "max": 50}),
    )
    run_id = (await give_numbers(client, A))["data"][0]["run_id"]
    for body in ({"score": 51}, {"label": "3"}, {}):
        refused = await client.post(f"{A}/labels", json={"run_id": run_id, **body})
        assert "give a score from 0 to 50" in refused.json()["detail"]
    assert (await client.get(f"{A}/agreement")).json()["labelled"] == 39
    app.now += 1
    await client.patch(A, json={"output": {"min": 0, "max": 100}})
    report = (await client.get(f"{A}/agreement")).json()
    assert (report["labelled"], report["corrected"]) == (0, None)
