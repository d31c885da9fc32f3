import pytest

from spanjudge.features.charts import cases
from tests.clients import kept_client
from tests.traffic import PROJECT, apology, span, trace_id

SERIES = f"/v1/projects/{PROJECT}/series"
DAY = {"since": "2023-11-14T12:00Z", "until": "2023-11-15T12:00Z"}
ODD = 'a\0"b%'


async def scored(app):
    app.configure(projects={PROJECT: {"metadata_keys": ["tier"]}})
    await app.attach(apology("trace"), apology("trace", "trial", shadow=True))
    said = [("sorry", ODD), ("fine", ODD), ("sorry", "gold"), ("fine", "GOLD")]
    spans = (span(n, 1, output=x, metadata={"tier": tier}) for n, (x, tier) in enumerate(said, 1))
    await app.send(*spans)
    await app.wait(11)


async def ask(app, route="", status=200, **query):
    reply = await kept_client(app).get(SERIES + route, params=DAY | query)
    assert reply.status_code == status, reply.text
    return reply.json()


async def test_a_series_is_listed_estimated_and_followed_down_to_its_cases(app):
    await scored(app)
    post = {"trace_id": trace_id(2), "name": "sorry", "result": {"score": 1}}
    await kept_client(app).post("/v1/trace_annotations", json={"data": [post]})
    assert (await ask(app))["data"] == [
        {"name": "sorry", "source": "attachment:sorry", "splits": ["metadata.tier", "service"]},
        {"name": "sorry", "source": "HUMAN", "splits": ["metadata.tier", "service"]},
    ]
    split = {"name": "sorry", "split": "metadata.tier"}
    found = await ask(app, "/estimate", **split)
    half = {"value": 0.5, "low": 0.15, "high": 0.85, "count": 4}
    assert found["overall"]["score"] == pytest.approx(half, abs=0.001)
    assert {tier: x["count"] for tier, x in found["split"].items()} == {
        ODD: 2,
        "gold": 1,
        "GOLD": 1,
    }
    timeline = await ask(app, "/timeline", name="sorry")
    assert timeline["whole"]["points"] == [
        {"start": "2023-11-14T22:00:00Z", "figure": found["overall"]}
    ]

    async def traces(**query):
        return [int(x["trace_id"], 16) for x in (await ask(app, "/cases", **query))["data"]]

    assert await traces(name="sorry") == [3, 1, 4, 2]
    assert await traces(**split, value=ODD, order="lowest") == [2, 1]
    assert await traces(**split, value="gold") == [3]
    assert await traces(name="sorry", label="false", limit=1) == [4]
    assert await traces(name="sorry", source="HUMAN") == [2]
    assert await traces(name="trial") == []


async def test_the_first_few_cases_are_those_that_begin_the_whole_list(app):
    async def traces(**query):
        found = await ask(app, "/cases", name="sorry", **query)
        return [int(x["trace_id"], 16) for x in found["data"]]

    await scored(app)
    assert [await traces(limit=n) for n in (1, 2, 3)] == [[3], [3, 1], [3, 1, 4]]
    assert await traces(limit=2, order="lowest") == [4, 2]

    ratings = [{"trace_id": trace_id(n), "name": "sorry", "result": {"score": n}} for n in (1, 2)]
    await kept_client(app).post("/v1/trace_annotations", json={"data": ratings})
    assert await traces(limit=1, source="HUMAN", order="highest") == [2]


async def test_a_search_for_cases_says_when_it_ended_early(sqlite_app, monkeypatch):
    await scored(sqlite_app)
    monkeypatch.setattr(cases, "SEARCHED", (1, 3))
    found = await ask(sqlite_app, "/cases", name="sorry", label="false")
    assert (len(found["data"]), found["is_cut"]) == (1, True)


async def test_a_time_in_another_zone_finds_the_same_cases(sqlite_app):
    await scored(sqlite_app)
    hour = {"since": "2023-11-15T07:00+09:00", "until": "2023-11-15T08:00+09:00"}
    assert len((await ask(sqlite_app, "/cases", name="sorry", **hour))["data"]) == 4


async def test_a_slip_is_refused_with_its_cause(sqlite_app):
    await scored(sqlite_app)
    assert "sorry" in (await ask(sqlite_app, "/estimate", 404, name="sory"))["detail"]
    assert (
        "needs split" in (await ask(sqlite_app, "/cases", 422, name="sorry", value="x"))["detail"]
    )


async def test_shadow_annotations_are_listed_only_when_asked_for(sqlite_app):
    await scored(sqlite_app)
    address = f"/v1/projects/{PROJECT}/annotations?name=trial"
    replies = [await kept_client(sqlite_app).get(address + more) for more in ("", "&shadow=true")]
    assert [len(each.json()["data"]) for each in replies] == [0, 4]
