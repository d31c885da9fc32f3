import asyncio

import pytest

from spanjudge.features.alerts import checker, drivers
from spanjudge.features.alerts.status import list_firings
from tests.features.alerts.test_alerts import alert, check
from tests.features.insights.test_why import send, turn
from tests.sending import deliver
from tests.traffic import PROJECT, apology


async def apologies_rise(app, version="1.4", **attributes):
    await app.apply(attachments=[apology("span")], alerts=[alert("rises")])
    for ago in (7200, 0):
        usual = (turn(app, n % 20 == 0, ago, **{"user.id": f"u{n % 47}"}) for n in range(100))
        await send(app, list(usual))
    await send(app, [turn(app, n % 10 > 0, 0, **attributes) for n in range(60)], version)
    return await check(app)


async def test_the_webhook_the_status_and_the_history_name_the_release(
    sqlite_app, open_destinations, receiver
):
    sending = await open_destinations(sqlite_app, webhooks={"pager": {"url": receiver.url}})
    status = await apologies_rise(sqlite_app, "1.5")
    await deliver(sending)
    (firing,) = await list_firings(sqlite_app.database, PROJECT, 10, None)
    assert "up from 0.05. Where version is 1.5, 90% fail, against 5% elsewhere." in status.summary
    assert receiver.taken[0].json()["summary"] == firing.summary == status.summary
    assert (await check(sqlite_app)).summary == status.summary


async def test_a_users_id_is_not_stored_with_the_alert(sqlite_app):
    status = await apologies_rise(sqlite_app, **{"user.id": "lovelace"})
    assert "Where user has one particular value, 90% fail" in status.summary
    assert "lovelace" not in status.summary


@pytest.mark.parametrize("fault", [lambda *_: 1 / 0, lambda *_: asyncio.Event().wait()])
async def test_it_fires_without_a_driver_if_the_search_fails_or_hangs(
    sqlite_app, monkeypatch, fault
):
    monkeypatch.setattr(drivers, "strongest_driver", fault)
    monkeypatch.setattr(checker, "SEARCH_SECONDS", 0.1)
    status = await apologies_rise(sqlite_app, "1.5")
    assert status.firing
    assert status.summary.endswith("up from 0.05.")
