import asyncio
import base64
import hmac
from itertools import count

import pytest

from spanjudge.catalog import Catalog, InvalidCatalogError
from spanjudge.features.backfill.backfill import start_backfill
from spanjudge.features.feedback.posting import Feedback, post_feedback
from spanjudge.features.status.status import read_status
from spanjudge.store.catalog import EntryKey
from tests.clients import client_for
from tests.fake_provider import error
from tests.judging import add_judge, by_tone, judged
from tests.sending import deliver
from tests.traffic import PROJECT, apology, span, trace_id

NUMBERS = count(1)


def alert(when, watch="sorry", **more):
    return {"project": PROJECT, "name": "watch", "watch": watch, "when": when} | more


async def traffic(app, good=0, bad=0, *, ago=0, one_trace=False):
    """A good span scores 1. Gives the numbers of the traces."""
    start, only = int((app.now - ago) * 1e9), next(NUMBERS)
    numbered = [(next(NUMBERS), output) for output in ["sorry"] * good + ["fine"] * bad]
    await app.send(
        *(
            span(only if one_trace else n, n, output=output, start_time_unix_nano=start)
            for n, output in numbered
        )
    )
    await app.settle()
    return [n for n, _ in numbered]


async def check(app, seconds=60):
    await app.wait(seconds)
    await app.processors.alerts.step()
    return (await read_status(app.context)).alerts[0]


async def test_a_drop_fires_once_and_resolves_once_across_replicas(
    app, open_destinations, receiver
):
    hooks = {"pager": {"url": receiver.url, "secret": "s3cret"}}
    sending = await open_destinations(app, webhooks=hooks, public_url="https://judge.example")
    await app.apply(attachments=[apology("span")], alerts=[alert("drops")])
    replicas = [app.replica() for _ in range(3)]
    await traffic(app, 360, 40, ago=3 * 86_400)
    for good, bad in [(45, 5), (140, 60), (35, 15), (300, 0), (45, 5)]:
        await traffic(app, good, bad)
        app.now += 60
        await asyncio.gather(*(each.alerts.step() for each in replicas))
        app.now += 60
    await deliver(sending)

    fired, resolved = (each.json() for each in receiver.taken)
    assert (fired["state"], resolved["state"]) == ("firing", "resolved")
    assert "The mean of 'sorry' is 0.7 (95% interval 0.633 to 0.759)" in fired["summary"]
    assert "down from 0.9" in fired["summary"]
    assert fired["link"] == resolved["link"]
    assert fired["link"].startswith("https://judge.example/alerts/1?since=18000")
    _, headers, body = receiver.taken[0]
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    digest = base64.b64encode(hmac.digest(b"s3cret", signed, "sha256")).decode()
    assert headers["webhook-signature"] == f"v1,{digest}"


@pytest.mark.parametrize(
    ("spec", "sent", "fires"),
    [
        (alert("below", threshold=0.8), {"good": 50, "bad": 50}, True),
        (alert("below", threshold=0.8), {"good": 70, "bad": 30}, False),
        (alert("below", threshold=0.8), {"bad": 20}, False),
        (alert("below", threshold=0.8), {"bad": 100, "one_trace": True}, False),
        (alert("below", threshold=0.8, window="1h"), {"bad": 100, "ago": 7200}, False),
        (alert("above", threshold=0.1, label=False), {"good": 50, "bad": 50}, True),
        (alert("drops"), {"bad": 100}, False),
    ],
)
async def test_it_takes_enough_recent_traces_well_past_the_line(sqlite_app, spec, sent, fires):
    await sqlite_app.apply(attachments=[apology("span")], alerts=[spec])
    await traffic(sqlite_app, **sent)

    assert (await check(sqlite_app)).firing is fires


@pytest.mark.parametrize(("minutes", "fires"), [(3, True), (300, False)], ids=["busy", "slow"])
async def test_only_busy_traffic_is_checked_more_than_once_a_minute(sqlite_app, minutes, fires):
    app = sqlite_app
    await app.apply(attachments=[apology("span")], alerts=[alert("below", threshold=0.9)])
    await traffic(app, good=400, ago=minutes * 60)
    await check(app, 1)
    await traffic(app, bad=50)

    assert (await check(app, 15)).firing is fires
    assert (await check(app, 45)).firing


async def test_the_link_leads_to_the_worst_cases_or_to_the_attachment(sqlite_app):
    app, failing = sqlite_app, alert("failing", name="watch runs")
    await app.apply(attachments=[apology("span")], alerts=[alert("below", threshold=0.9), failing])
    numbers = await traffic(app, good=55, bad=45)
    await check(app)

    async with client_for(app) as client:
        cases, runs, gone = [
            await client.get(f"/alerts/{n}", follow_redirects=True) for n in (1, 2, 3)
        ]
    assert all(trace_id(n) in cases.text for n in numbers[55:])
    assert (runs.url.path, runs.status_code) == ("/projects/shop/attachments/sorry", 200)
    assert gone.status_code == 404


async def test_the_link_leads_to_what_an_app_posted_and_to_one_score_of_several(sqlite_app):
    app, part = sqlite_app, alert("drops", "sorry.part", name="watch part")
    await app.apply(attachments=[apology("span")], alerts=[alert("drops", "checked"), part])
    (number,) = await traffic(app, good=1)
    said = {"trace_id": trace_id(number), "name": "checked", "annotator_kind": "CODE"}

    async with client_for(app) as client:
        await client.post("/v1/trace_annotations", json={"data": [said | {"result": {"score": 0}}]})
        posted, of_part = [await client.get(f"/alerts/{n}", follow_redirects=True) for n in (1, 2)]
    assert trace_id(number) in posted.text
    assert (of_part.status_code, of_part.url.params["source"]) == (200, "attachment:sorry")


async def test_the_share_of_a_feedback_label_can_be_watched(sqlite_app):
    app = sqlite_app
    await app.apply(alerts=[alert("rises", "thumbs", label="down")])
    for ago, labels in [(7200, ["up"] * 95 + ["down"] * 5), (0, ["up", "Down"] * 30)]:
        numbers = await traffic(app, len(labels), ago=ago)
        said = {"name": "thumbs", "identifier": "", "annotator_kind": "HUMAN"}
        posted = zip(numbers, labels, strict=True)
        await post_feedback(
            app.context,
            [Feedback("trace", trace_id(n), said | {"label": label}) for n, label in posted],
        )

    assert "The share of 'down' in 'thumbs' is 0.5" in (found := await check(app)).summary
    assert found.firing


async def test_a_backfill_raises_no_alert_and_live_traffic_still_does(sqlite_app):
    app = sqlite_app
    await traffic(app, bad=60, ago=600)
    await app.apply(attachments=[apology("span")], alerts=[alert("below", threshold=0.8)])
    await start_backfill(app.context, PROJECT, "sorry", 0, 2**62)
    await app.finish_backfills()
    assert (await app.funnel())["succeeded"] == 60
    status = await check(app)
    assert (status.firing, "After a backfill" in status.summary) == (False, True)

    await traffic(app, bad=60)
    assert (await check(app)).firing


async def test_no_data_waits_a_whole_window_and_resolves_with_the_next_score(sqlite_app):
    app = sqlite_app
    await app.apply(attachments=[apology("span")], alerts=[alert("no_data", window="10m")])

    assert [(await check(app, 300)).firing for _ in range(2)] == [False, True]
    await traffic(app, good=1)
    assert not (await check(app)).firing


async def test_failures_fire_and_a_stray_one_does_not(app, provider_server):
    await add_judge(app, provider_server)
    await app.apply(alerts=[alert("failing", "tone", window="5m")])
    provider_server.respond = lambda _: error(400, "bad request")
    await traffic(app, 1)
    assert not (await check(app)).firing

    await traffic(app, 4)
    assert "5 of the last 5 runs of 'tone' failed" in (found := await check(app)).summary
    assert found.firing
    assert (await check(app, 600)).firing

    provider_server.respond = by_tone
    await traffic(app, 3)
    assert not (await check(app)).firing


async def test_a_pause_fires_until_it_is_mended(judging_app, provider_server):
    app = judging_app
    await app.apply(alerts=[alert("paused", "tone")])
    provider_server.respond = lambda _: error(401, "wrong key")
    await traffic(app, 1)
    assert (await check(app)).firing

    provider_server.respond = by_tone
    assert not (await check(app)).firing


async def test_a_spent_budget_fires_until_it_is_raised_or_the_day_ends(sqlite_app, provider_server):
    app = sqlite_app
    await add_judge(app, provider_server, judged(budget={"calls_per_day": 1}))
    await app.apply(alerts=[alert("over_budget", "tone")])
    await traffic(app, 3)
    assert (await check(app)).firing
    await app.attach(judged(budget={"calls_per_day": 3}))
    assert not (await check(app)).firing

    await traffic(app, 5)
    assert (await check(app)).firing
    assert not (await check(app, 86_400)).firing


async def test_an_edit_is_judged_afresh_and_removal_resolves(
    sqlite_app, open_destinations, receiver
):
    app = sqlite_app
    hooks = {name: {"url": f"{receiver.url}/{name}"} for name in ("ours", "theirs")}
    app.configure(webhooks=hooks)
    sending = await open_destinations(app, webhooks=hooks)
    await app.attach(apology("span"))
    await traffic(app, 50, 50)
    for threshold in (0.9, 0.8, 0.4, 0.9):
        await app.apply(alerts=[alert("below", threshold=threshold, notify="ours")])
        await check(app, 1)
    await app.context.editor.remove(EntryKey("alert", PROJECT, "watch"))
    await app.processors.alerts.step()
    await deliver(sending)

    told = [(each.path, each.json()["state"]) for each in receiver.taken]
    assert told == [("/ours", "firing"), ("/ours", "resolved")] * 2


async def test_with_tls_the_link_is_https(sqlite_app, open_destinations, receiver):
    topology = {"webhooks": {"ours": {"url": receiver.url}}, "http": {"tls": {"cert_file": "a"}}}
    sending = await open_destinations(sqlite_app, **topology)
    await sqlite_app.apply(alerts=[alert("no_data", "quiet")])
    await check(sqlite_app, 3600)
    await deliver(sending)

    assert [each.json()["link"] for each in receiver.taken] == ["https://localhost:4318/alerts/1"]


async def test_in_slack_a_name_stays_text(sqlite_app, open_destinations, receiver, monkeypatch):
    app, name = sqlite_app, "<!channel> *now* <http:evil|&>"
    sending = await open_destinations(
        app, webhooks={"chat": {"url_env": "CHAT_URL", "format": "slack"}}
    )
    await app.apply(alerts=[alert("no_data", name, name=name)])
    await check(app, 3600)
    await deliver(sending)
    assert "CHAT_URL is not set" in (await read_status(app.context)).hints[-1]

    monkeypatch.setenv("CHAT_URL", receiver.url)
    app.now += 30
    await deliver(sending)

    (message,) = (each.json() for each in receiver.taken)
    said, link = (block["text"] for block in message["blocks"])
    assert (said["type"], name in said["text"]) == ("plain_text", True)
    assert "&lt;!channel&gt;" in message["text"]
    assert "<" not in message["text"]
    assert link["text"] == "<http://localhost:4318/alerts/1|See the cases>"


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (alert("below"), "needs a threshold"),
        (alert("paused", "tone", threshold=1), "threshold is for below, above, failing"),
        (alert("failing", "tone", threshold=25), "write 25% as 0.25"),
        (alert("paused", "tonne"), "no attachment 'tonne'; did you mean 'tone'"),
        (alert("over_budget"), "only an LLM judge has a budget"),
        (alert("below", "tone", threshold=80), "outside the scores"),
        (alert("rises", "tone", label="rud"), "did you mean 'rude'"),
        (alert("no_data", notify="pager"), "no webhook named 'pager'"),
    ],
)
async def test_an_alert_that_could_never_work_is_refused(judging_app, spec, cause):
    with pytest.raises((InvalidCatalogError, ValueError), match=cause):
        await judging_app.apply(attachments=[apology("span")], alerts=[spec])


async def test_alerts_are_edited_and_exported_as_other_entries_are(sqlite_app):
    await sqlite_app.attach(apology("span"))
    path = "/v1/projects/shop/alerts"
    async with client_for(sqlite_app) as client:
        await client.put(f"{path}/watch", json={"watch": "sorry", "when": "failing"})
        patched = (await client.patch(f"{path}/watch", json={"window": "90m"})).json()
        assert (patched["version"], patched["window"]) == (2, "90m")
        assert (await client.get(path)).json()["data"] == [patched]
        exported = Catalog(**(await client.get("/v1/catalog")).json())
        assert exported.alerts == Catalog(alerts=[alert("failing", window=5400)]).alerts

        refusal = await client.delete("/v1/projects/shop/attachments/sorry")
        assert "alert 'shop/watch' would stop working" in refusal.json()["detail"]
        await client.delete(f"{path}/watch")
        assert (await client.get(f"{path}/watch")).status_code == 404
        assert len((await client.get(f"{path}/watch/versions")).json()["data"]) == 3
