"""What Disable skipped is offered again on Enable, and judged only when that is taken up."""

import pytest

from spanjudge.features.status.status import read_status
from tests.clients import client_for
from tests.traffic import PROJECT, apology, span

RESUME = f"/v1/projects/{PROJECT}/attachments/sorry/resume"


async def offered(app):
    return (await read_status(app.context)).attachments[0].skipped_while_disabled


@pytest.mark.parametrize("target", ["span", "trace", "session"])
async def test_queued_runs_and_waiting_targets_are_offered_and_judged_on_request(app, target):
    settings = {"idle": "5s", "filter": "root.name != 'x'" if target == "span" else ""}
    client, text = client_for(app), {"text": "turns[0].output"} if target == "session" else {}
    await app.attach(apology(target, **settings, **text))
    await app.send(span(1, 1, session="a"))
    await app.wait(5, judge=False)
    await app.send(span(2, 2, session="b"))
    await app.attach(apology(target, enabled=False, **settings, **text))
    await app.wait(5)
    assert (len(await app.runs()), (await app.funnel())["skipped"]) == (1, 2)
    assert (await client.post(RESUME)).status_code == 409

    await app.attach(apology(target, **settings, **text))
    await app.wait(60)
    assert (await offered(app), app.contains.calls) == (2, [])
    assert any("skipped 2 waiting" in x for x in (await read_status(app.context)).hints)

    answers = [(await client.post(RESUME)).json() for _ in range(2)]
    await app.wait(1)
    assert answers == [{"queued": 2}, {"queued": 0}]
    assert await app.funnel() == {"seen": 2, "succeeded": 2}
    assert await offered(app) == 0


async def test_what_a_change_of_target_skipped_is_not_offered(sqlite_app):
    await sqlite_app.attach(apology("trace"))
    await sqlite_app.send(span(1, 1))
    await sqlite_app.attach(apology("span"))
    await sqlite_app.wait(60)

    assert ((await sqlite_app.funnel())["skipped"], await offered(sqlite_app)) == (1, 0)
