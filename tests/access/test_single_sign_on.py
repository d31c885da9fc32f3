import asyncio
import base64
import hashlib
import json
import subprocess
import sys
import time

import httpx
import pytest
import pytest_asyncio
from playwright.async_api import expect

from spanjudge.access import Permission, openid, people
from spanjudge.access.attempts import LoginAttempt
from spanjudge.access.keyring import Keyring
from spanjudge.access.keys import create_key, prepare_keys
from spanjudge.config import ConfigError, Topology, load_topology
from spanjudge.config.login import LoginSettings
from spanjudge.features.audit_log.entries import AuditFilter, list_entries
from tests.access.provider import GROUPS, running_provider
from tests.browser import in_browser
from tests.clients import client_for
from tests.commands import invoke

pytestmark = pytest.mark.filterwarnings("ignore::authlib.deprecate.AuthlibDeprecationWarning")

DISCOVERY = "/.well-known/openid-configuration"
SETTINGS = {"issuer": "https://id.example", "client_id": "spanjudge", "groups": GROUPS}


@pytest.fixture(autouse=True)
def no_stale_logins(monkeypatch):
    monkeypatch.setattr("spanjudge.access.keyring.FRESH_SECONDS", 0)
    monkeypatch.setattr("spanjudge.access.keyring._SECONDS_BETWEEN_READS", 0)


@pytest.fixture(scope="module")
def shared_provider():
    with running_provider() as provider:
        provider.add("admin", ["platform", "other"])
        provider.add("lead", ["support", "labellers"])
        provider.add("guest", ["visitors"])
        yield provider


@pytest.fixture
def provider(shared_provider):
    shared_provider.reset()
    return shared_provider


@pytest_asyncio.fixture(loop_scope="session")
async def tab(site, browser, provider):
    site.configure(login=provider.settings())
    context = await browser.new_context(base_url=site.address)
    # The provider's page asks a CDN for its stylesheet.
    own = (f"{site.address}/", f"{provider.issuer}/")
    await context.route(lambda url: not url.startswith(own), lambda route: route.abort())
    yield await context.new_page()
    await context.close()


@pytest.fixture
async def visitor(sqlite_app, provider):
    sqlite_app.configure(login=provider.settings())
    async with client_for(sqlite_app) as client:
        yield client


async def go_to_provider(tab, address="/"):
    await tab.goto(address)
    await tab.get_by_role("link", name="Log in with single sign-on").click()
    await expect(tab.get_by_placeholder("sub")).to_be_visible()


async def authorize(tab, subject):
    await tab.get_by_placeholder("sub").fill(subject)
    await tab.get_by_role("button", name="Authorize", exact=True).click()


async def expect_refusal(tab, cause):
    await expect(tab.get_by_role("alert")).to_contain_text(cause)
    assert (await tab.request.get("/v1/projects")).status == 401


async def log_in(client, provider, subject):
    started = await client.get("/login/start")
    if started.status_code != 303:
        return started
    return await client.get(provider.authorize(started.headers["location"], subject))


async def caller_of(app, client):
    keyring = Keyring(app.database, app.topology.login)
    return await keyring.caller_of_login(client.cookies.get("spanjudge_login", ""))


async def audited(app):
    entries = await list_entries(app.database, AuditFilter(action="login"), None, 1000)
    return [(each.author, each.action) for each in reversed(entries)]


@in_browser
async def test_two_tabs_log_in_and_each_returns_to_its_page(site, tab):
    other = await tab.context.new_page()
    await go_to_provider(tab, "/audit?author=a%26b")
    await go_to_provider(other, "/prompts")
    site.configure(login=site.topology.login)  # A restart, or another replica.

    await authorize(tab, "admin")
    await expect(tab).to_have_url(f"{site.address}/audit?author=a%26b")
    await authorize(other, "admin")

    await expect(other).to_have_url(f"{site.address}/prompts")
    await expect(other.get_by_role("banner")).to_contain_text("admin@example.com")
    assert "spanjudge_login" not in await tab.evaluate("document.cookie")
    assert not [x for x in await tab.context.cookies() if "attempt" in x["name"]]


@in_browser
async def test_a_wrong_state_gives_no_login(tab, provider):
    await go_to_provider(tab)
    await tab.goto(str(httpx.URL(tab.url).copy_set_param("state", "0" * 32)))
    await authorize(tab, "admin")

    await expect_refusal(tab, "begun in another browser")
    assert "/oauth2/token" not in provider.forms


@in_browser
async def test_an_expired_token_gives_no_login(tab, provider):
    provider.reissue(iat=int(time.time()) - 900, exp=int(time.time()) - 600)
    await go_to_provider(tab)
    await authorize(tab, "admin")

    await expect_refusal(tab, "ID token has expired")


@in_browser
async def test_an_unmapped_group_gives_no_login_and_another_account_can_be_tried(
    site, tab, provider
):
    await go_to_provider(tab, "/prompts")
    await authorize(tab, "guest")

    await expect_refusal(tab, "guest@example.com is in no group that has a role here")
    await expect(tab.get_by_role("alert")).to_contain_text("visitors")
    await tab.get_by_role("link", name="Use another account").click()
    await authorize(tab, "lead")
    await expect(tab).to_have_url(f"{site.address}/prompts")
    assert provider.forms["/oauth2/authorize"]["prompt"] == "login"
    assert await audited(site) == [
        ("(not logged in)", "login.refuse"),
        ("lead@example.com", "login.start"),
    ]


@in_browser
async def test_after_a_refusal_at_the_provider_a_key_still_logs_in(site, tab):
    _, secret = await create_key(site.database, "wall", "read")
    await go_to_provider(tab)
    await tab.get_by_role("button", name="Deny").click()
    await expect_refusal(tab, "The provider refused the login")

    await tab.get_by_label("Key").fill(secret)
    await tab.keyboard.press("Enter")

    await expect(tab.get_by_role("banner")).to_contain_text("wall")
    await expect(tab.get_by_role("link", name="Audit log")).to_be_hidden()


@in_browser
async def test_logging_out_ends_the_login_everywhere_and_a_replay_does_not_renew_it(site, tab):
    await go_to_provider(tab)
    attempt = await tab.context.cookies()
    async with tab.expect_request("**/login/callback?*") as callback:
        await authorize(tab, "admin")
    await expect(tab.get_by_role("banner")).to_contain_text("admin@example.com")
    [token] = [x["value"] for x in await tab.context.cookies() if x["name"] == "spanjudge_login"]
    replica = Keyring(site.database, site.topology.login)
    assert await replica.caller_of_login(token)

    await tab.get_by_role("button", name="Log out").click()

    await expect(tab.get_by_text("You are logged out")).to_be_visible()
    assert await replica.caller_of_login(token) is None
    assert (await audited(site))[-1] == ("admin@example.com", "login.end")
    await tab.goto((await callback.value).url)
    await expect_refusal(tab, "already over")
    await tab.context.add_cookies(attempt)
    await tab.goto((await callback.value).url)
    await expect_refusal(tab, "invalid_grant")


async def test_the_code_is_exchanged_with_the_verifier_of_its_challenge(visitor, provider):
    await log_in(visitor, provider, "admin")

    asked, verifier = (
        provider.forms["/oauth2/authorize"],
        provider.forms["/oauth2/token"]["code_verifier"],
    )
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=")
    assert (asked["code_challenge"], asked["code_challenge_method"]) == (challenge.decode(), "S256")
    assert asked["scope"] == "openid profile email"
    assert verifier not in str(asked)


async def test_an_id_token_that_is_not_for_this_login_is_refused(visitor, provider):
    for fault in [
        {"nonce": "another"},
        {"nonce": None},
        {"aud": "another"},
        {"iss": "https://id.example"},
        {"exp": None},
        {"publish": False},
    ]:
        provider.reset()
        provider.reissue(**fault)

        refused = await log_in(visitor, provider, "admin")

        assert (refused.status_code, list(visitor.cookies)) == (403, []), fault
        assert "ID token is not valid" in refused.text


async def test_the_reason_for_a_refusal_is_shown_only_with_the_right_state(visitor):
    started = await visitor.get("/login/start")
    state = httpx.URL(started.headers["location"]).params["state"]
    refusal = {"error": "access_denied", "error_description": "<b>Not assigned"}

    forged = await visitor.get("/login/callback", params=refusal)
    real = await visitor.get("/login/callback", params=refusal | {"state": state})

    assert "Not assigned" not in forged.text
    assert "refused the login (&lt;b&gt;Not assigned)" in real.text


async def test_an_unsigned_id_token_is_refused(visitor, provider):
    def unsigned(answer):
        header = base64.urlsafe_b64encode(b'{"alg": "none"}').decode()
        return answer | {"id_token": f"{header}.{answer['id_token'].split('.')[1]}."}

    provider.answers["/oauth2/token"] = unsigned
    provider.answers[DISCOVERY] = lambda x: x | {"id_token_signing_alg_values_supported": ["none"]}

    assert (await log_in(visitor, provider, "admin")).status_code == 403


async def test_a_provider_that_is_down_or_wrong_is_explained_and_new_keys_just_work(
    sqlite_app, visitor, provider
):
    _, secret = await create_key(sqlite_app.database, "wall", "read")
    provider.is_down = True
    down = await log_in(visitor, provider, "admin")
    assert (down.status_code, "does not answer" in down.text) == (502, True)
    assert (await visitor.get("/v1/projects", headers={"authorization": secret})).is_success

    provider.reset()
    for change, cause in [
        ({"issuer": f"{provider.issuer}/other"}, "login.issuer"),
        ({"authorization_endpoint": "http://id.example/authorize"}, "is not HTTPS"),
    ]:
        provider.answers[DISCOVERY] = lambda answer, change=change: answer | change
        assert cause in (await visitor.get("/login/start")).text

    provider.reset()
    assert (await log_in(visitor, provider, "admin")).status_code == 303
    provider.answers[DISCOVERY] = lambda answer: answer | {"issuer": f"{provider.issuer}/"}
    provider.reissue(iss=f"{provider.issuer}/")
    assert (await log_in(visitor, provider, "admin")).status_code == 303


async def test_groups_come_from_userinfo_if_it_is_of_the_same_person(sqlite_app, visitor, provider):
    provider.reissue(groups=None)
    await log_in(visitor, provider, "admin")
    assert (await caller_of(sqlite_app, visitor)).may(Permission.EDIT, None)

    provider.answers["/userinfo"] = lambda answer: answer | {"sub": "lead"}
    assert (await log_in(visitor, provider, "admin")).status_code == 403


async def test_too_many_groups_for_the_token_is_explained(visitor, provider):
    provider.reissue(groups=None, _claim_names={"groups": "src1"})

    assert "more groups than the provider" in (await log_in(visitor, provider, "admin")).text


@pytest.mark.parametrize(
    ("claim", "claims", "groups"),
    [
        ("realm_access.roles", {"realm_access": {"roles": ["staff"]}}, ["staff"]),
        ("https://example.com/groups", {"https://example.com/groups": ["staff"]}, ["staff"]),
        ("hd", {"hd": "staff"}, ["staff"]),
        ("email", {"email": "staff"}, ["staff"]),
        ("email", {"email": "staff", "email_verified": False}, []),
        ("groups", {}, []),
    ],
)
async def test_any_claim_can_hold_the_groups(provider, claim, claims, groups):
    settings, attempt = LoginSettings(**provider.settings(groups_claim=claim)), LoginAttempt()
    provider.add("someone", **claims)
    callback = "http://127.0.0.1/login/callback"

    url = await openid.authorization_url(settings, attempt, callback, ask_again=False)
    code = httpx.URL(provider.authorize(url, "someone")).params["code"]

    assert (await openid.identify(settings, attempt, callback, code)).groups == groups


async def test_abandoned_attempts_and_long_addresses_do_not_outgrow_a_header(visitor, provider):
    for length in [10] * 5 + [1500] * 4 + [6000]:
        started = await visitor.get("/login/start", params={"next": f"/audit?a={'b' * length}"})

    assert sum(len(x.name + x.value) for x in visitor.cookies.jar) <= 3500
    back = await visitor.get(provider.authorize(started.headers["location"], "admin"))
    assert back.headers["location"] == "/audit"


async def test_roles_are_the_union_and_follow_the_topology_until_the_login_ends(app, provider):
    app.configure(login=provider.settings())
    async with client_for(app) as client:
        await log_in(client, provider, "lead")
    caller = await caller_of(app, client)

    assert caller.id == f"person:{provider.issuer}#lead"
    assert caller.projects(Permission.EDIT) == {"support"}
    assert caller.projects(Permission.REVIEW) == {"support", "shop"}
    assert not caller.sees("billing")
    app.configure(login=provider.settings(groups={"labellers": GROUPS["platform"]}))
    assert (await caller_of(app, client)).sees_all
    for login in (None, SETTINGS, provider.settings(groups={"platform": GROUPS["platform"]})):
        app.configure(login=login)
        assert await caller_of(app, client) is None
    app.configure(login=provider.settings())
    app.now += 8 * 3600 - 1
    assert await caller_of(app, client) == caller
    app.now += 1
    assert await caller_of(app, client) is None


async def test_no_name_passes_for_that_of_a_key_or_another_person(app):
    settings = LoginSettings(**SETTINGS)

    async def name_of(subject, label, is_verified=True):
        person = people.Identity(settings.issuer, subject, label, is_verified, ["platform"])
        token = await people.log_in(app.database, settings, person)
        return (await Keyring(app.database, settings).caller_of_login(token)).name

    await create_key(app.database, "Bot@example.com", "read")
    unverified = await name_of("1", "lead@example.com", is_verified=False)
    assert await name_of("2", "Lead@example.com") == "lead@example.com"
    assert await name_of("2", "lead@example.com") == "lead@example.com"
    others = [
        unverified,
        await name_of("3", "lead@example.com"),
        await name_of("4", "le\u0430d@example.com"),
        await name_of("5", "bot@example.com"),
        await name_of("6", f"{unverified}\u202e", is_verified=False),
    ]
    assert len(set(others)) == len(others)
    assert all(each.count("#") == 1 and each.isprintable() for each in others)
    with pytest.raises(ConfigError, match="a person who has logged in is named"):
        await create_key(app.database, "LEAD@example.com", "read")


async def test_the_operator_ends_one_persons_logins(sqlite_app, visitor, provider):
    def command(*arguments):
        env = {"SPANJUDGE_DATABASE_URL": sqlite_app.url}
        return asyncio.to_thread(invoke, "logins", *arguments, env=env)

    sqlite_app.now = time.time()
    for subject in ("admin", "lead", "lead"):
        await log_in(visitor, provider, subject)
    assert "labellers, support" in (await command("list")).stdout
    assert "did you mean 'lead@example.com'" in (await command("revoke", "led@example.com")).stderr

    assert "ended: 2" in (await command("revoke", "Lead@example.com")).stdout

    assert (await visitor.get("/v1/projects")).status_code == 401
    listed = json.loads((await command("list", "--json")).stdout)
    assert [(x["name"], x["logins"]) for x in listed] == [("admin@example.com", 1)]


async def test_login_is_on_even_on_loopback_and_needs_no_key_to_start(sqlite_app, visitor):
    await prepare_keys(sqlite_app.database, Topology(login=SETTINGS, http={"host": "0.0.0.0"}))

    assert (await visitor.get("/v1/projects")).status_code == 401
    assert (await visitor.post("/v1/traces")).status_code == 401


def test_authlib_is_not_imported_at_start_up():
    code = "import sys, spanjudge.cli.serve, spanjudge.web.app; sys.exit('authlib' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        *(
            ({"groups": {"staff": {"role": "admin", **projects}}}, "or `projects: all`")
            for projects in [{}, *({"projects": x} for x in (None, [], "", "shop", ["all"]))]
        ),
        ({"groups": {"staff": "admin"}}, "needs a role and its projects"),
        ({"groups": {"staff": {"role": "ingest", "projects": "all"}}}, "'review' or 'admin'"),
        ({"groups": {"staff": {"role": "read", "projects": ["old"]}}}, "is an alias; write 'shop'"),
        ({"groups": {}}, "login.groups"),
        ({"issuer": "http://id.example"}, "only for loopback"),
        ({"issuer": "http://localhost.example"}, "only for loopback"),
        ({"lifetime": 8}, "give a unit"),
    ],
)
def test_unsafe_or_mistaken_settings_are_refused(tmp_path, change, cause):
    topology = {"login": SETTINGS | change, "project_aliases": {"old": "shop"}}
    (path := tmp_path / "topology.yaml").write_text(json.dumps(topology))

    with pytest.raises(ConfigError, match=cause):
        load_topology(path, {})


def test_the_secret_can_come_from_the_environment(tmp_path):
    login = SETTINGS | {"issuer": f"https://id.example{DISCOVERY}"}
    (path := tmp_path / "topology.yaml").write_text(json.dumps({"login": login}))

    loaded = load_topology(path, {"SPANJUDGE_LOGIN_CLIENT_SECRET": "secret"}).login

    assert loaded.client_secret.get_secret_value() == "secret"
    assert loaded.issuer == "https://id.example"
