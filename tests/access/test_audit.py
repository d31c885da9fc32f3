import asyncio
import getpass
import json

from playwright.async_api import expect

from spanjudge.access import audit
from spanjudge.access.attempts import RefusalRecorder
from spanjudge.access.keys import ADMIN_VARIABLE, create_key, prepare_keys, revoke_key
from spanjudge.config import Topology
from spanjudge.features.audit_log.entries import AuditFilter, list_entries
from spanjudge.features.retention.erasing import erase
from spanjudge.features.retention.subjects import find_subject
from spanjudge.features.retention.sweeper import RetentionSweeper
from spanjudge.store.engine import destinations
from tests.browser import in_browser
from tests.clients import client_for
from tests.commands import invoke
from tests.processes import write_yaml
from tests.traffic import apology, span

DAY = 86_400


async def entries(app, **wanted):
    return (await list_entries(app.database, AuditFilter(**wanted), None, 1000))[::-1]


async def record(app, author, action, subject, project=None):
    with audit.default_author(author):
        await app.database.write(lambda tx: audit.record(tx, action, subject, project))


def test_commands_are_recorded_under_the_systems_user():
    invoke("keys", "create", "team", "--role", "read", "--project", "a", "--project", "b")
    invoke("keys", "revoke", "team")
    invoke("keys", "revoke", "team")

    listed = invoke("audit", "--json", "--project", "a", "--since", "1h").stdout.splitlines()

    author = f"{getpass.getuser()} (command)"
    assert [(x["author"], x["action"], x["subject"]) for x in map(json.loads, listed)] == [
        (author, "key.revoke", "team"),
        (author, "key.create", "team"),
    ]
    assert "There are older entries" in invoke("audit", "--limit", "3").stdout
    assert "--since: expected how long ago" in invoke("audit", "--since", "soon").stderr


async def test_commands_that_edit_spend_or_delete_are_recorded_without_traffic(
    sqlite_app, tmp_path
):
    app, secret = sqlite_app, "customer-7"
    await app.send(span(1, 1, output=secret, attributes={"user.id": secret}))
    await app.database.write(lambda tx: destinations.register(tx, "sink", "out"))
    attachment = apology("span", filter=f"user_id == '{secret}'")

    for arguments in [
        ("apply", write_yaml(tmp_path, {"attachments": [attachment]})),
        ("backfill", "sorry", "--since", "2020-01-01", "--yes", "--no-wait"),
        ("erase", "user", secret, "--yes"),
        ("sinks", "forget", "out"),
    ]:
        ran = await asyncio.to_thread(invoke, *arguments, env={"SPANJUDGE_DATABASE_URL": app.url})
        assert ran.returncode == 0, ran.stderr

    found = await entries(app, author=f"{getpass.getuser()} (command)")
    actions = ["attachment.create", "backfill.start", "user.erase", "sink.forget"]
    assert [each.action for each in found] == actions
    assert secret not in str(found)


async def test_the_variables_key_is_recorded_when_it_changes_and_not_at_each_start(app):
    for secret in "aab":
        await prepare_keys(app.database, Topology(admin_key=secret * 32))

    assert [(x.author, x.action, x.subject) for x in await entries(app)] == [
        ("(server)", action, ADMIN_VARIABLE)
        for action in ("key.create", "key.create", "key.revoke")
    ]


async def test_the_route_filters_and_pages(app, client):
    await record(app, "one", "key.create", "1", "shop")
    app.now += DAY
    await record(app, "two", "key.revoke", "2")
    await record(app, "two", "keys.other", "3", "shop")

    async def subjects(**query):
        return [x["subject"] for x in (await client.get("/v1/audit", params=query)).json()["data"]]

    cursor = (await client.get("/v1/audit?limit=2")).json()["next_cursor"]
    assert await subjects(limit=2) + await subjects(cursor=cursor) == ["3", "2", "1"]
    assert await subjects(project="shop") == ["3", "1"]
    assert await subjects(author="two", action="key") == ["2"]
    assert await subjects(action="key.create") == ["1"]
    assert await subjects(action="%") == await subjects(action="\0", author="\0") == []
    assert await subjects(since="2027-01-16T09:00+01:00") == ["3", "2"]
    assert await subjects(since="0001-01-01T00:00+14:00", until="2027-01-16T09:00+01:00") == ["1"]
    assert (await client.get("/v1/audit?autor=two")).status_code == 422


async def test_an_admin_of_some_projects_sees_only_their_entries(app):
    app.configure(public_url="http://127.0.0.1:4318")
    _, admin = await create_key(app.database, "lead", "admin", ["shop"])
    _, reviewer = await create_key(app.database, "both", "review", ["shop", "billing"])
    await create_key(app.database, "wall", "read")
    await revoke_key(app.database, "wall")
    await record(app, "one", "trace.erase", "a trace", "judge:shop:tone")

    async with client_for(app) as client:
        client.headers["authorization"] = admin
        listed = await client.get("/v1/audit")
        assert [x["subject"] for x in listed.json()["data"]] == ["a trace", "both", "lead"]
        assert "billing" not in listed.text + (await client.get("/audit")).text
        for project in ("billing", "nothing"):
            assert (await client.get("/v1/audit", params={"project": project})).status_code == 404
        client.headers["authorization"] = reviewer
        assert {(await client.get(x)).status_code for x in ("/audit", "/v1/audit")} == {403}


async def test_an_erasure_is_recorded_without_its_subject_and_outlives_its_project(app):
    for project in ("shop", "billing"):
        await app.send(span(1, 1, attributes={"user.id": "customer-7"}), project=project)
    await app.send(span(2, 1, session="chat-9"), span(3, 1), project="shop")
    await app.wait(60)

    for kind, name in [("user", "customer-7"), ("session", "chat-9"), ("project", "shop")]:
        await erase(app.context, await find_subject(app.context, kind, name))

    found = await entries(app)
    assert [(x.action, x.subject, x.project, "traces: 1" in x.detail) for x in found] == [
        ("user.erase", "a user", "billing", False),
        ("user.erase", "a user", "shop", False),
        ("session.erase", "a session", "shop", True),
        ("project.erase", "shop", "shop", True),
    ]
    assert "customer-7" not in str(found)
    assert "chat-9" not in str(found)


async def test_strangers_cannot_fill_the_log(sqlite_app):
    sqlite_app.configure(public_url="http://127.0.0.1:4318")
    async with client_for(sqlite_app) as client:
        for guess in range(3):
            await client.post("/login", data={"key": f"guess-{guess}"})
            await client.post("/logout")
    [refusal] = await entries(sqlite_app)
    assert (refusal.author, refusal.action) == ("(not logged in)", "login.refuse")
    assert "guess" not in str(refusal)

    recorder = RefusalRecorder(sqlite_app.database)
    for account in range(100):
        await recorder.record(str(account), "no group has a role")
    assert len(await entries(sqlite_app)) == 1 + 30


async def test_entries_are_kept_for_400_days(app):
    await record(app, "one", "key.create", "old")
    app.now += 2 * DAY
    await record(app, "one", "key.create", "newer")
    app.now += 399 * DAY

    await RetentionSweeper(app.context).step()

    assert [each.subject for each in await entries(app)] == ["newer"]


@in_browser
async def test_the_page_narrows_pages_and_explains_a_mistyped_time(site, page):
    for number in range(3):
        await record(site, "one", "prompt.update", f"<b>{number}</b>", "shop")
    await record(site, "two", "key.create", "wall")
    page.expected_statuses.add(422)

    await page.goto("/audit?limit=2")
    await expect(page.get_by_role("link", name="Audit log")).to_be_hidden()  # There is no login.
    await page.get_by_role("link", name="one", exact=True).click()
    await page.get_by_role("link", name="Older entries").click()
    await expect(page.locator("tbody tr")).to_contain_text(["<b>0</b>"])
    await page.get_by_label("Since").fill("soon")
    await page.keyboard.press("Enter")

    await expect(page.get_by_role("alert")).to_contain_text("expected how long ago")
    await expect(page.get_by_label("Author")).to_have_value("one")
