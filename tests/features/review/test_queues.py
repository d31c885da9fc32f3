"""Review queues, through the API."""

import asyncio

import pytest

from spanjudge.features.queues import opening
from spanjudge.features.queues.reviewing import LEASE_SECONDS, QueueReview
from spanjudge.features.retention.sweeper import RetentionSweeper
from spanjudge.store.schema.review import queue_items, queues
from tests.clients import client_for
from tests.fake_provider import error
from tests.features.alerts.test_alerts import alert, check, traffic
from tests.features.retention.test_erased_stays_out import erase
from tests.features.review.test_authors import P, charted, with_keys
from tests.features.review.test_review import A, agreement, review_all, set_up
from tests.judging import add_judge
from tests.traffic import PROJECT, apology, span, span_id, trace_id

Q = f"{P}/queues"
TONE = {"search": {"annotation": "tone"}}


class Reviewer:
    def __init__(self, client, queue, name=""):
        self.client, self.path, self.params = client, f"{Q}/{queue['id']}", {"reviewer": name}

    async def send(self, method, path, **more):
        return await self.client.request(method, f"{self.path}/{path}", params=self.params, **more)

    async def claim(self):
        return (await self.send("POST", "claim")).raise_for_status().json()["item"]

    async def label(self, item, label, **more):
        return await self.send("PUT", f"items/{item['id']}/label", json={"label": label}, **more)

    async def label_all(self, label):
        while item := await self.claim():
            (await self.label(item, label)).raise_for_status()


async def opened(client, body):
    reply = await client.post(Q, json=body)
    assert reply.status_code == 200, reply.text
    return reply.json()


async def items(client, queue):
    return (await client.get(f"{Q}/{queue['id']}/items")).json()["data"]


async def stored(app):
    async with app.database.read() as tx:
        return repr([await tx.rows(each.select()) for each in (queues, queue_items)])


async def test_replicas_open_one_queue_and_give_no_item_twice(app):
    await app.send(*(span(n, n) for n in range(1, 9)))
    client = client_for(app)
    search = {"search": {"since": "5000d", "filter": "num_spans == 1"}}
    first, *others = await asyncio.gather(*(opened(client, search) for _ in range(3)))
    app.now += 60
    assert {each["id"] for each in [*others, await opened(client, search)]} == {first["id"]}
    reviews = (QueueReview(app.replica().context, PROJECT, first["id"], str(n)) for n in range(9))
    claims = await asyncio.gather(*(each.claim() for each in reviews))
    given = sorted(each.item.trace_id for each in claims if each.item)
    assert given == [trace_id(n) for n in range(1, 9)]


async def test_leases_skips_and_undo(app, provider_server):
    await set_up(app, provider_server, ["Go away.", "Gladly."])
    *clients, reader = await with_keys(app, one="review", two="review", wall="read")
    queue = await opened(clients[0], TONE)
    one, two = (Reviewer(each, queue) for each in clients)
    assert (await reader.post(f"{one.path}/claim")).status_code == 403
    first = await one.claim()
    assert (first["parameters"], first["label"]) == ({"output": "Gladly."}, "polite")
    assert await one.claim() == first
    second = await two.claim()
    assert "one is reviewing" in (await two.label(first, "rude")).text

    await two.send("POST", f"items/{second['id']}/skip")
    assert await two.claim() is None
    app.now += LEASE_SECONDS + 1
    assert await two.claim() == first
    assert (await one.label(first, "rude")).status_code == 412
    assert (await two.label(first, "so-so")).status_code == 422
    assert (await two.label(first, "rude")).status_code == 200
    assert (await two.label(first, "polite", headers={"If-None-Match": "*"})).status_code == 412
    assert (await one.send("DELETE", f"items/{first['id']}/label")).status_code == 412
    assert await one.claim() == second
    listed = [(x["state"], x["author"], x["skips"]) for x in await items(reader, queue)]
    assert listed == [("labelled", "two", 0), ("claimed", "one", 1)]

    for _ in range(2):
        assert (await two.send("DELETE", f"items/{first['id']}/label")).status_code == 204
    assert (await two.claim(), await app.annotations(annotator_kind="HUMAN")) == (first, [])
    saved = (await two.label(first, "rude")).json()
    await clients[1].delete(f"{P}/annotations/{saved['id']}")
    assert (await items(reader, queue))[0]["state"] == "waiting"
    await clients[0].post(f"{one.path}/close")
    assert (await one.claim(), (await one.label(second, "rude")).status_code) == (None, 412)


async def test_queue_labels_leave_the_draw_and_the_charts_alone(app, provider_server):
    client = await set_up(app, provider_server)
    polite = await opened(client, {"search": {"annotation": "tone", "label": "polite"}})
    await Reviewer(client, polite).label_all("rude")
    report = await agreement(client)
    assert (report["labelled"], report["drawn"], await charted(client)) == (3, 0, [])
    assert (await client.get(f"{A}/review")).json()["left"] == 4

    app.now += 1
    await review_all(client)
    drawn = (await agreement(client, only_drawn=True))["versions"], await charted(client)
    assert (drawn[0]["1"]["labelled"], len(drawn[1])) == (4, 4)
    app.now += 1
    await Reviewer(client, await opened(client, TONE)).label_all("polite")
    assert ((await agreement(client, only_drawn=True))["versions"], await charted(client)) == drawn
    assert (await agreement(client))["versions"]["1"]["matrix"]["polite"] == {
        "polite": 3,
        "rude": 1,
    }


async def test_a_finished_queue_is_followed_by_the_rest_of_its_search(sqlite_app):
    await sqlite_app.send(*(span(n, n, session=f"chat/{n}") for n in range(1, 4)))
    client = client_for(sqlite_app)
    body = {"search": {"target": "session"}, "name": "solved", "labels": " yes,no, ", "limit": 2}
    first = await opened(client, body)
    assert (first["choices"], first["items"], first["is_cut"]) == (["yes", "no"], 2, True)
    assert "my order" in (await Reviewer(client, first).claim())["parameters"]["conversation"]
    await Reviewer(client, first).label_all("yes")
    second = await opened(client, body)
    assert (second["items"], second["is_cut"]) == (1, False)
    await Reviewer(client, second).label_all("no")
    assert (await opened(client, body))["id"] == second["id"]
    said = {x.session_id: x.label for x in await sqlite_app.annotations(name="solved")}
    assert said == {"chat/1": "no", "chat/2": "yes", "chat/3": "yes"}


async def test_a_reviewer_sees_the_tool_results_on_which_an_answer_rests(sqlite_app):
    lookup = span(1, 2, 1, kind="TOOL", output="18 March", attributes={"tool.name": "lookup"})
    await sqlite_app.send(span(1, 1, output="It comes on 19 April."), lookup)
    client = client_for(sqlite_app)
    shown = (await Reviewer(client, await opened(client, {"search": {}})).claim())["parameters"]
    assert list(shown) == ["input", "tool_calls", "output"]
    assert shown["tool_calls"][0]["result"] == "18 March"


async def test_a_finished_queue_makes_room_for_a_new_one(sqlite_app, monkeypatch):
    monkeypatch.setattr(opening, "MAX_OPEN_QUEUES", 2)
    await sqlite_app.send(span(1, 1))
    client = client_for(sqlite_app)
    first, _ = [await opened(client, {"search": {}, "name": each}) for each in "ab"]
    assert "close one first" in (await client.post(Q, json={"search": {}})).text
    await Reviewer(client, first).label_all("good")
    await opened(client, {"search": {}})
    assert [each["is_open"] for each in (await client.get(Q)).json()["data"]] == [True, True, False]


@pytest.mark.parametrize("annotate", ["span", "trace", "session"])
async def test_the_items_are_the_spans_whose_verdicts_match(sqlite_app, annotate):
    await sqlite_app.attach(apology("span", annotate=annotate))
    await sqlite_app.send(span(1, 1, session="s"), span(1, 2, 1, output="So sorry", session="s"))
    await sqlite_app.wait(11)
    client = client_for(sqlite_app)
    search = {"annotation": "sorry", "min_score": 1, "target": annotate.replace("span", "trace")}
    queue = await opened(client, {"search": search})
    assert (queue["items"], queue["choices"]) == (1, ["true", "false"])
    item = await Reviewer(client, queue).claim()
    shown = (item["span_id"], item["label"], item["parameters"]["output"])
    assert shown == (span_id(2), "true", "So sorry")


async def test_a_theme_is_known_by_most_of_its_members(sqlite_app, provider_server):
    async def theme(members, path=Q):
        return await client.post(path, json={"theme": {"annotation_ids": members}})

    client = await set_up(sqlite_app, provider_server)
    ids = [each.id for each in await sqlite_app.annotations()]
    found = [(await theme(each)).json()["id"] for each in (ids[:3], ids[1:], ids[3:])]
    assert found == [1, 1, 2]
    assert (await theme(ids, "/v1/projects/other/queues")).status_code == 404
    assert (await client.get("/v1/projects/other/queues/1/items")).status_code == 404


async def test_a_firing_gives_its_worst_cases_first(sqlite_app):
    app, client = sqlite_app, client_for(sqlite_app)
    await app.apply(attachments=[apology("span")], alerts=[alert("below", threshold=0.5)])
    assert (await client.post(Q, json={"alert": {"name": "watch"}})).status_code == 404
    app.now += 3600
    bad = await traffic(app, bad=40, good=2)
    assert (await check(app)).firing
    queue = await opened(client, {"alert": {"name": "watch"}})
    (firing,) = (await client.get(f"{P}/alert-history")).json()["data"]
    assert await opened(client, {"alert": {"name": "watch", "since": firing["since"]}}) == queue
    listed = {each["trace_id"] for each in await items(client, queue)}
    assert listed == set(map(trace_id, bad))
    assert (queue["name"], (await Reviewer(client, queue).claim())["score"]) == ("sorry", 0)


@pytest.mark.parametrize(
    "watched",
    [alert("failing", "tone"), alert("above", "traffic.traces", threshold=5)],
    ids=["failing", "traffic"],
)
async def test_an_alert_on_no_scores_asks_for_a_named_label(sqlite_app, provider_server, watched):
    await add_judge(sqlite_app, provider_server)
    provider_server.respond = lambda _: error(400, "No.")
    await sqlite_app.apply(alerts=[watched])
    await traffic(sqlite_app, bad=40)
    assert (await check(sqlite_app)).firing
    queue = await opened(client_for(sqlite_app), {"alert": {"name": "watch"}})
    assert (queue["name"], queue["items"]) == ("human_review", 40)


async def test_bad_requests_name_their_cause(sqlite_app, provider_server):
    client = await set_up(sqlite_app, provider_server, ["Gladly."])
    for body, cause in [
        ({}, "one of search, theme and alert"),
        ({"search": {"filter": "input =="}}, "filter:"),
        ({"search": {"lable": "x"}}, "lable"),
        ({"search": {"user": "nobody"}}, "nothing with"),
        ({"search": {}, "labels": ["a", "A"]}, "must differ"),
        ({"search": {}, "limit": 1001}, "limit"),
        (TONE | {"labels": ["a", "b"]}, "are polite, rude"),
    ]:
        reply = await client.post(Q, json=body)
        assert (reply.status_code, cause in reply.text) == (422, True), reply.text


async def test_erasing_and_retention_leave_nothing_in_queues(app):
    def turn(number, user):
        return span(number, number, session=f"chat-{user}", attributes={"user.id": user})

    await app.send(turn(1, "u-erased"), turn(2, "u-kept"))
    client = client_for(app)
    for search in (
        {"user": "u-erased"},
        {"target": "session", "filter": "'my order' in conversation"},
        {"filter": "user_id != 'u-erased'"},
        {"user": "u-kept"},
    ):
        await Reviewer(client, await opened(client, {"search": search})).label_all("good")
    assert (await erase(app, "user", "u-erased"))["queue items"] == 2
    left = await stored(app)
    assert not any(each in left for each in ("u-erased", trace_id(1), "my order"))
    listed = [(x["items"], x["detail"]) for x in (await client.get(Q)).json()["data"]]
    assert listed == [(1, "user: u-kept"), (1, None), (1, None)]
    app.now += app.topology.retention.spans + 1
    await RetentionSweeper(app.context).step()
    assert await stored(app) == "[[], []]"


@pytest.mark.parametrize(("kind", "name"), [("session", "chat"), ("project", PROJECT)])
async def test_a_queue_goes_with_its_session_or_project(sqlite_app, kind, name):
    await sqlite_app.send(span(1, 1, session="chat"))
    client = client_for(sqlite_app)
    for target in ("trace", "session"):
        await Reviewer(client, await opened(client, {"search": {"target": target}})).claim()
    await erase(sqlite_app, kind, name)
    assert await stored(sqlite_app) == "[[], []]"
