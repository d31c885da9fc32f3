import asyncio
import json
import logging
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from spanjudge.evals import LLM, EvaluationError, OutageError, Provider, SetupError
from tests.fake_provider import error, verdict

INPUT = {"output": "Paris."}


@pytest.fixture
def send(make_judge, make_provider, provider_server):
    async def one_request(kind, **settings):
        await make_judge(provider=make_provider(kind, **settings)).async_evaluate(INPUT)
        return provider_server.requests[-1]

    return one_request


@pytest.mark.parametrize("kind", ["openai", "google", "compatible"])
async def test_a_key_is_sent_as_a_bearer_token(send, kind):
    request = await send(kind, api_key=" key\n", headers={"X-Team": "a"})
    assert (request.path, request.mode) == ("/v1/chat/completions", "schema")
    assert (request.headers["authorization"], request.headers["x-team"]) == ("Bearer key", "a")


@pytest.mark.parametrize(
    ("suffix", "version", "path", "query"),
    [
        ("/", None, "/openai/v1/chat/completions", {}),
        ("/openai/v1/", None, "/openai/v1/chat/completions", {}),
        ("", "2024-10-21", "/openai/deployments/m/chat/completions", {"api-version": "2024-10-21"}),
        (
            "/openai/deployments/m/chat/completions?api-version=2024-10-21",
            None,
            "/openai/deployments/m/chat/completions",
            {"api-version": "2024-10-21"},
        ),
    ],
)
async def test_azure_takes_its_address_in_any_usual_form(
    send, provider_server, suffix, version, path, query
):
    url = provider_server.url.removesuffix("/v1") + suffix
    request = await send("azure", base_url=url, api_key="key", api_version=version)
    assert (request.path, request.query, request.headers["api-key"]) == (path, query, "key")
    assert "authorization" not in request.headers
    assert "max_completion_tokens" in request.body


async def test_the_environments_key_goes_only_to_the_environments_address(
    send, provider_server, monkeypatch
):
    monkeypatch.setenv("OPENAI_BASE_URL", provider_server.url)
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: ambient")
    own = await send("openai", base_url=None, api_key=None)
    assert own.headers["authorization"] == "Bearer ambient"
    assert own.headers["openai-organization"] == "ambient"
    for kind, url in [("openai", provider_server.url + "/other"), ("compatible", None)]:
        other = await send(kind, base_url=url or provider_server.url, api_key=None)
        assert "authorization" not in other.headers
        assert "ambient" not in json.dumps(other.headers)


@pytest.mark.parametrize("kind", ["openai", "anthropic", "google"])
async def test_a_missing_key_is_named_before_anything_is_called(kind):
    with pytest.raises(SetupError, match=r"has no key; set \w+_API_KEY"):
        await Provider(kind, kind).open()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kind": "ollama"}, "must be one of"),
        ({"kind": "compatible"}, "needs a base_url"),
        ({"base_url": "localhost:8000"}, "must look like"),
        ({"base_url": "http://user:SECRET/x@host/v1"}, "percent-encoded"),
        ({"base_url": "http://host/v1?key=SECRET"}, "no query"),
        ({"api_key": "SECRET\nSECRET"}, "does not allow"),
        ({"api_key": "SECRET\udca0"}, "does not allow"),
        ({"headers": {"X-Key": "SECRET…"}}, "does not allow"),
        ({"prices": {"m": (-1, 2)}}, "price"),
        ({"max_concurrency": 0}, "above zero"),
    ],
)
def test_bad_settings_are_refused_without_being_quoted(settings, message):
    with pytest.raises(ValueError, match=message) as caught:
        Provider("p", **settings)
    assert "SECRET" not in f"{caught.value} {caught.value!r}"


@pytest.mark.parametrize("status", [200, 400, 401, 500])
@pytest.mark.parametrize("in_url", [False, True])
async def test_credentials_that_a_server_echoes_show_nowhere(
    make_judge, make_provider, provider_server, tracing, caplog, status, in_url
):
    def echo(request):
        said = f"{request.headers}, token SECRET/2, password SECRET@3"[: None if in_url else -19]
        return verdict("good", said) if status == 200 else error(status, said + " sk-SECRET****1")

    provider_server.respond = echo
    url = provider_server.url.replace("//", "//me:SECRET%403@" if in_url else "//")
    provider = make_provider(base_url=url, api_key="SECRET-1", headers={"X-A": "Token SECRET/2"})
    judge = make_judge(provider=provider)
    with caplog.at_level(logging.DEBUG):
        try:
            shown = [await judge.async_evaluate(INPUT, tracer=tracing.tracer)]
        except EvaluationError as failure:
            shown = [failure.detail, traceback.format_exception(failure, limit=0)]
    shown += [judge, judge.llm, provider, caplog.text, [s.to_json() for s in tracing.spans]]
    sent = provider_server.requests[0].headers["authorization"]
    assert sent == ("Basic bWU6U0VDUkVUQDM=" if in_url else "Bearer SECRET-1")
    assert "[hidden]" in str(shown)
    assert "SECRET" not in str(shown)
    assert sent.split()[1] not in str(shown)


async def test_check_lists_the_models_and_spends_nothing(make_provider, provider_server):
    provider_server.models = ["b", "a"]
    assert await make_provider().check() == ["a", "b"]
    for status in (400, 403, 404, 405, 501):
        provider_server.models = error(status)
        assert await make_provider().check() is None
    provider_server.models = error(401)
    with pytest.raises(SetupError, match="refused the key"):
        await make_provider().check()
    assert not provider_server.requests


async def test_four_calls_are_in_flight_at_first_and_more_once_they_are_answered(
    judge, provider_server
):
    provider_server.hold()
    runs = asyncio.gather(*(judge.async_evaluate(INPUT) for _ in range(40)))
    while provider_server.in_flight < 4:  # noqa: ASYNC110 (the server is in another thread)
        await asyncio.sleep(0.02)
    assert judge.llm.provider.slots.in_flight == 4
    provider_server.release()
    assert len(await runs) == 40
    assert judge.llm.provider.slots.free > 4


async def test_calls_that_are_due_together_start_apart(make_provider):
    slots, due = make_provider().slots, time.monotonic()

    async def start():
        async with slots.acquire():
            return time.monotonic()

    assert max(await asyncio.gather(*(start() for _ in range(100)))) - due > 0.1


async def test_concurrency_halves_once_for_calls_that_fail_together_and_grows_back(
    make_judge, make_provider, provider_server, meter
):
    provider = make_provider(max_concurrency=4)
    judge = make_judge(provider=provider)
    provider_server.hold()
    provider_server.script(*[error(429)] * 5)
    runs = [judge.async_evaluate(INPUT, meter=meter) for _ in range(4)]
    together = asyncio.gather(*runs, return_exceptions=True)
    while provider_server.in_flight < 4:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    provider_server.release()
    await together
    assert provider.slots.free == 2
    with pytest.raises(OutageError):
        await judge.async_evaluate(INPUT, meter=meter)
    assert provider.slots.free == 1
    for _ in range(10):
        await judge.async_evaluate(INPUT, meter=meter)
    assert provider.slots.free == 4


def test_one_provider_serves_several_threads_and_loops_within_its_limit(
    make_judge, provider_server
):
    llm = LLM("compatible", "m", base_url=provider_server.url, max_concurrency=2)
    judge = make_judge(llm=llm)
    provider_server.delay = 0.02

    def score(number):
        return judge.evaluate(INPUT) if number % 3 else asyncio.run(judge.async_evaluate(INPUT))

    with ThreadPoolExecutor(4) as threads:
        assert [each.label for [each] in threads.map(score, range(9))] == ["good"] * 9
    asyncio.run(llm.provider.aclose())
    assert provider_server.most_in_flight <= 2
