import random
from datetime import UTC, datetime
from statistics import fmean

import pytest

from spanjudge.features.charts.intervals import SHARE
from spanjudge.features.review import corrected_scores
from spanjudge.features.review.corrected_scores import DrawnLabel, chances_of_being_drawn
from spanjudge.features.review.ppi import LabelledPair, corrected_estimate
from spanjudge.store.features.review import PooledVerdict
from tests.features.review.test_review import A, add_candidate, agreement, set_up
from tests.traffic import span, trace_id

ESTIMATE = "/v1/projects/shop/series/estimate"
ALWAYS = {"name": "tone", "since": "2000-01-01T00:00:00Z", "until": "2100-01-01T00:00:00Z"}
MIX = ["Gladly.", "Gladly.", "Go away.", "Oh, brilliant."]


def simulate(truth, labels, trials, passes_bad=0.3, fails_good=0.0, verdicts=2000):
    """Returns the share of intervals that cover the truth, and their width over the labels'."""
    rng, covered, widths = random.Random(1), 0, []
    passing = truth * (1 - fails_good) + (1 - truth) * passes_bad
    for _ in range(trials):
        goods = [rng.random() < truth for _ in range(labels)]
        pairs = [
            LabelledPair(x, rng.random() < (1 - fails_good if x else passes_bad), 1) for x in goods
        ]
        rest = verdicts - labels
        others = rng.gauss(rest * passing, (rest * passing * (1 - passing)) ** 0.5)
        judge = (sum(each.judge for each in pairs) + others) / verdicts
        found = corrected_estimate(pairs, judge, verdicts, SHARE)
        covered += found.corrected.low <= truth <= found.corrected.high
        widths.append([each.high - each.low for each in (found.corrected, found.labels_alone)])
    corrected, alone = map(fmean, zip(*widths, strict=True))
    return covered / trials, corrected / alone


@pytest.mark.parametrize("labels", [30, 100])
@pytest.mark.parametrize("truth", [0.5, 0.7, 0.8, 0.9, 0.97])
def test_the_interval_covers_the_truth_and_is_narrower_than_that_of_the_labels(truth, labels):
    coverage, width = simulate(truth, labels, trials=1000)
    assert coverage >= 0.93
    assert width < 0.9


def test_a_judge_that_tells_nothing_leaves_the_labels_as_they_are():
    pairs = [LabelledPair(n % 3 > 0, 1, 1) for n in range(30)]
    found = corrected_estimate(pairs, 0.99, 5000, SHARE)
    assert found.corrected == found.labels_alone


def test_each_chance_is_how_often_that_verdict_is_drawn_over_several_sittings(monkeypatch):
    monkeypatch.setattr(corrected_scores, "POOL_SIZE", 20)
    at, rng = datetime(2027, 1, 1, tzinfo=UTC), random.Random(1)
    verdicts = [PooledVerdict(n, "", "", "", 1, 1, at, at, "") for n in range(1, 61)]
    drawn, expected = [0] * 61, [0.0] * 61
    for _ in range(1000):
        labels = []
        for end in [10] * 5 + [25] * 5 + [60] * 4:
            left = set(range(max(end - 19, 1), end + 1)) - {each.run_id for each in labels}
            labels.append(DrawnLabel(rng.choice(sorted(left)), end, 0, ""))
            drawn[labels[-1].run_id] += 0.001
        for run_id, chance in chances_of_being_drawn(verdicts, labels).items():
            expected[run_id] += chance / 1000
    assert drawn == pytest.approx(expected, abs=0.05)
    assert [expected[n] for n in (1, 30, 50)] == pytest.approx([0.5, 0, 0.2])


def scope(report):
    return tuple(report["corrected"][key] for key in ("prompt_version", "verdicts", "drawn"))


async def review(client, count):
    for each in (await client.get(f"{A}/review", params={"limit": count})).json()["data"]:
        label = "polite" if each["parameters"]["output"] == "Gladly." else "rude"
        body = {"run_id": each["run_id"], "label": label}
        (await client.post(f"{A}/labels", json=body)).raise_for_status()


async def test_a_lenient_judge_is_corrected_by_drawn_labels_alone(app, provider_server):
    client = await set_up(app, provider_server, MIX * 12)
    random.seed(1)
    await review(client, 29)
    assert (await agreement(client))["corrected"] is None
    assert (await client.get(ESTIMATE, params=ALWAYS)).json()["corrected"] is None
    await review(client, 1)
    found = (await agreement(client))["corrected"]
    assert scope({"corrected": found}) == (1, 48, 30)
    score = found["score"]
    assert score["corrected"]["low"] < 0.5 < score["corrected"]["high"] < score["judge"] == 0.75
    assert found["labels"]["polite"] == score
    assert (await client.get(ESTIMATE, params=ALWAYS)).json()["corrected"] == found
    for other in ({"where": "service:shop"}, {"until": "2001-01-01T00:00:00Z"}):
        assert (await client.get(ESTIMATE, params=ALWAYS | other)).json()["corrected"] is None
    assert (
        "Corrected by 30 labels"
        in (
            await client.get("/projects/shop?since=2023-11-14T00:00:00Z&until=2023-11-15T00:00:00Z")
        ).text
    )

    app.now += 1
    wrong = {"name": "tone", "result": {"label": "rude"}, "metadata": {"drawn": True}}
    posted = [wrong | {"trace_id": trace_id(n)} for n in range(1, 49)]
    (await client.post("/v1/trace_annotations", json={"data": posted})).raise_for_status()
    assert (await agreement(client))["corrected"] == found


async def test_it_holds_only_for_the_traffic_and_version_that_were_reviewed(
    sqlite_app, provider_server
):
    app, client = sqlite_app, await set_up(sqlite_app, provider_server, MIX * 10)
    await review(client, 40)
    found = (await agreement(client))["corrected"]
    assert found["score"]["corrected"]["value"] == pytest.approx(0.5)
    await app.send(*(span(n, n, output="Go away.") for n in range(41, 91)))
    await app.wait(11)
    await review(client, 1)  # It cannot stand for fifty verdicts.
    assert scope(await agreement(client)) == (1, 40, 40)

    await client.post("/v1/evaluators/tone/promote", json={"version": await add_candidate(client)})
    await app.send(*(span(n, n, output="Gladly.") for n in range(91, 121)))
    await app.wait(11)
    assert scope(await agreement(client)) == (1, 40, 40)
    await review(client, 100)
    assert scope(await agreement(client)) == (2, 30, 30)


async def test_labels_are_weighted_for_their_sitting_and_sampling_rate(sqlite_app, provider_server):
    app, client = sqlite_app, await set_up(sqlite_app, provider_server, ["Gladly."] * 30)
    await review(client, 30)
    await client.patch(A, json={"sampling_rate": 0.5})
    await app.send(*(span(n, n, output="Oh, brilliant.") for n in range(31, 131)))
    await app.wait(11)
    await review(client, 25)
    found, later = (await agreement(client))["corrected"], len(await app.runs("tone")) - 30
    assert 30 < later < 70
    assert found["score"]["corrected"]["value"] == pytest.approx(30 / (30 + 2 * later))
