import asyncio
import logging
import sys
import traceback

import pytest

from spanjudge.evals import LLM, EvaluationError, OutageError, Provider, SetupError
from spanjudge.evals.errors import BLOCKED
from spanjudge.evals.judges.chat import Usage
from spanjudge.evals.judges.truncation import TooLongError
from tests.fake_cloud import LIFETIME, aws_error, google_error, message
from tests.fake_provider import Answer, error

INPUT = {"output": "Paris."}
SETTINGS = {
    "bedrock": {"region": "eu-west-1"},
    "vertex": {"region": "europe-west1", "project": "acme"},
    "azure": {"entra_id": True},
}
PROFILE = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/a1b2"
HAIKU = "eu.anthropic.claude-haiku-4-5-20251001-v1:0"
VERTEX = "/v1/projects/acme/locations/europe-west1"

STS_IS_DOWN = Answer(
    "<ErrorResponse><Error><Code>ServiceUnavailable</Code></Error></ErrorResponse>", 503
)

each_cloud = pytest.mark.parametrize("kind", SETTINGS)


@pytest.fixture
def judge_at(make_judge, make_provider, cloud):
    def make(kind, model="claude-haiku-4-5", **settings):
        settings = {"base_url": cloud.url, "api_key": None, **SETTINGS[kind], **settings}
        return make_judge(llm=LLM(make_provider(kind, **settings), model))

    return make


async def labels(judge, count=1):
    results = await asyncio.gather(*(judge.async_evaluate(INPUT) for _ in range(count)))
    return [score.label for [score] in results]


async def until(condition):
    while not condition():  # noqa: ASYNC110 (the server is in another thread)
        await asyncio.sleep(0.01)


@pytest.mark.parametrize(
    ("kind", "model", "path", "fields"),
    [
        ("bedrock", HAIKU, f"/model/{HAIKU}/invoke", {"anthropic_version": "bedrock-2023-05-31"}),
        ("bedrock", PROFILE, f"/model/{PROFILE}/invoke", {"max_tokens": 4096}),
        (
            "bedrock",
            "openai.gpt-oss-20b-1:0",
            "/openai/v1/chat/completions",
            {"model": "openai.gpt-oss-20b-1:0", "max_completion_tokens": 4096},
        ),
        (
            "vertex",
            "claude-haiku-4-5@20251001",
            f"{VERTEX}/publishers/anthropic/models/claude-haiku-4-5@20251001:rawPredict",
            {"anthropic_version": "vertex-2023-10-16"},
        ),
        (
            "vertex",
            "gemini-2.5-flash",
            f"{VERTEX}/endpoints/openapi/chat/completions",
            {"model": "google/gemini-2.5-flash"},
        ),
        ("azure", "judge", "/openai/v1/chat/completions", {"model": "judge"}),
        ("azure", "claude-haiku-4-5", "/anthropic/v1/messages", {"model": "claude-haiku-4-5"}),
    ],
)
async def test_each_model_is_called_where_its_cloud_serves_it(
    judge_at, cloud, kind, model, path, fields
):
    assert await labels(judge_at(kind, model)) == ["good"]
    [request], [token] = cloud.requests, cloud.tokens
    assert request.path == path
    assert fields.items() <= request.body.items()
    if kind == "bedrock":
        assert "/eu-west-1/bedrock/aws4_request" in request.headers["authorization"]
        assert request.headers["x-amz-security-token"] == token
    else:
        assert request.headers["authorization"] == f"Bearer {token}"


@pytest.mark.parametrize(
    ("version", "resource"),
    [(None, "https://ai.azure.com"), ("2024-10-21", "https://cognitiveservices.azure.com")],
)
async def test_entra_id_asks_for_the_scope_of_the_api_and_ignores_a_key_in_the_environment(
    judge_at, cloud, monkeypatch, version, resource
):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", cloud.url)
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "ambient")
    await labels(judge_at("azure", "judge", api_version=version))
    assert cloud.token_requests[0]["resource"] == resource
    assert "api-key" not in cloud.requests[0].headers


@each_cloud
async def test_calls_share_one_token_and_go_on_while_it_is_refreshed(judge_at, cloud, kind):
    judge = judge_at(kind)
    assert await labels(judge, 20) == ["good"] * 20
    assert len(cloud.token_requests) == 1

    cloud.hold()
    cloud.ahead = LIFETIME * 0.6
    assert await labels(judge, 20) == ["good"] * 20
    await until(lambda: len(cloud.token_requests) == 2)

    cloud.ahead = LIFETIME + 1
    waiting = [asyncio.create_task(labels(judge)) for _ in range(10)]
    await asyncio.sleep(0.05)
    waiting.pop(0).cancel()
    cloud.release()
    assert await asyncio.gather(*waiting) == [["good"]] * 9
    assert (len(cloud.token_requests), cloud.refused) == (2, 0)


@each_cloud
async def test_a_revoked_token_is_replaced_once_for_all_calls(judge_at, cloud, kind):
    judge = judge_at(kind)
    await labels(judge)
    for tokens in (2, 3):
        cloud.revoke_all()
        assert await labels(judge, 8) == ["good"] * 8
        assert len(cloud.token_requests) == tokens


async def test_an_identity_without_rights_pauses_and_asks_for_no_stream_of_tokens(judge_at, cloud):
    cloud.respond = error(401, "Principal does not have access to API/Operation.")
    judge = judge_at("azure")
    for _ in range(5):
        with pytest.raises(SetupError, match="refused the key"):
            await labels(judge)
    assert len(cloud.token_requests) == 2


@pytest.mark.parametrize(
    ("kind", "answer", "failure", "words"),
    [
        ("bedrock", STS_IS_DOWN, OutageError, "source of its credentials"),
        ("vertex", Answer({"error": "invalid_grant SECRET"}, 400), SetupError, "invalid_grant"),
        ("azure", Answer({"message": "SECRET"}, 400), SetupError, "ClientAuthenticationError"),
    ],
)
async def test_a_failure_to_get_a_token_costs_nothing_is_shared_and_passes(
    judge_at, cloud, meter, kind, answer, failure, words
):
    cloud.token_answer, judge = answer, judge_at(kind)
    for _ in range(5):
        with pytest.raises(failure, match=words) as caught:
            await judge.async_evaluate(INPUT, meter=meter)
    assert "SECRET" not in str([traceback.format_exception(caught.value), vars(caught.value)])
    assert (len(cloud.token_requests), meter.reserved) == (1, [])
    cloud.token_answer, cloud.ahead = None, 10
    assert await labels(judge) == ["good"]


async def test_a_token_server_that_hangs_is_an_outage(judge_at, cloud, meter):
    cloud.hold()
    with pytest.raises(OutageError, match="got no credentials in"):
        await judge_at("vertex", timeout=0.1).async_evaluate(INPUT, meter=meter)
    cloud.release()
    await until(lambda: cloud.tokens)


async def test_a_token_that_still_holds_outlasts_a_failed_refresh(judge_at, cloud):
    judge = judge_at("bedrock")
    await labels(judge)
    cloud.token_answer, cloud.ahead = STS_IS_DOWN, LIFETIME * 0.6
    await labels(judge)
    await until(lambda: len(cloud.token_requests) == 2)
    assert await labels(judge, 5) == ["good"] * 5


@pytest.mark.parametrize(
    ("kind", "variable"),
    [("bedrock", "AWS_WEB_IDENTITY_TOKEN_FILE"), ("vertex", "GOOGLE_APPLICATION_CREDENTIALS")],
)
async def test_a_machine_without_credentials_is_told_so(judge_at, monkeypatch, kind, variable):
    monkeypatch.delenv(variable)
    with pytest.raises(SetupError, match="found no working credentials"):
        await labels(judge_at(kind))


async def test_keys_that_are_rotated_in_a_profile_are_read_again(judge_at, cloud, tmp_path):
    def write(token):
        cloud.tokens[token] = cloud.now() + LIFETIME
        keys = f"aws_access_key_id=A\naws_secret_access_key=SECRET-key\naws_session_token={token}"
        (tmp_path / "aws-credentials").write_text(f"[team]\n{keys}")

    judge = judge_at("bedrock", profile="team")
    for token in ("first", "second"):
        cloud.revoke_all()
        write(token)
        await labels(judge)
        assert cloud.requests[-1].headers["x-amz-security-token"] == token


@pytest.mark.parametrize(
    ("kind", "module"),
    [("bedrock", "botocore.auth"), ("vertex", "google.auth"), ("azure", "azure.identity")],
)
async def test_a_missing_extra_is_named(judge_at, monkeypatch, kind, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SetupError, match=rf"pip install 'spanjudge\[{kind}\]'"):
        await labels(judge_at(kind))


async def test_a_bedrock_key_needs_no_extra_and_an_unset_one_has_no_stand_in(
    judge_at, cloud, monkeypatch
):
    monkeypatch.setitem(sys.modules, "botocore.auth", None)
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", cloud.url)
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "ambient")
    await labels(judge_at("bedrock", base_url=None))
    assert cloud.requests[0].headers["authorization"] == "Bearer ambient"
    with pytest.raises(SetupError, match="has no key"):
        await labels(judge_at("bedrock", api_key=""))


@each_cloud
async def test_no_token_shows_in_a_log_an_error_a_score_or_a_trace(
    judge_at, cloud, tracing, caplog, kind
):
    def echo(request):
        return f'{{"label": "good", "explanation": "{request.headers}"}}'

    cloud.script(lambda x: message(echo(x)), lambda x: error(403, echo(x)))
    judge = judge_at(kind)
    with caplog.at_level(logging.DEBUG):
        shown = [await judge.async_evaluate(INPUT, tracer=tracing.tracer)]
        with pytest.raises(SetupError) as caught:
            await judge.async_evaluate(INPUT, tracer=tracing.tracer)
    shown += [caught.value.detail, traceback.format_exception(caught.value, limit=0)]
    assert all("[hidden]" in str(each) for each in shown[:2])
    shown += [caplog.text, [each.to_json() for each in tracing.spans]]
    assert "SECRET" not in str(shown)


@pytest.mark.parametrize(
    ("answer", "failure", "words"),
    [
        (
            aws_error(429, "ThrottlingException", "Too many tokens, please wait."),
            OutageError,
            "rate",
        ),
        (aws_error(429, "ThrottlingException", "Too many tokens per day."), SetupError, "quota"),
        (aws_error(400, "ServiceQuotaExceededException", "Over quota."), OutageError, "rate"),
        (aws_error(424, "ModelErrorException", "Try again."), OutageError, "unavailable"),
        (aws_error(403, "AccessDeniedException", "Not authorized."), SetupError, "its rights"),
        (
            aws_error(404, "", "Model use case details have not been submitted"),
            SetupError,
            "access",
        ),
        (aws_error(400, "", "The provided model identifier is invalid."), SetupError, "no model"),
        (aws_error(400, "", "ID x with on-demand throughput is not on."), SetupError, "put global"),
        (aws_error(400, "", "Input is too long for requested model."), TooLongError, "too long"),
        (google_error(429, "RESOURCE_EXHAUSTED", "Quota exceeded."), OutageError, "rate"),
        (google_error(400, "FAILED_PRECONDITION", "Not servable here."), SetupError, "region"),
        (google_error(404, "NOT_FOUND", "Publisher Model was not found."), SetupError, "no model"),
    ],
)
async def test_the_clouds_errors_are_sorted(judge_at, cloud, answer, failure, words):
    cloud.script(answer)
    provider = judge_at("bedrock", api_key="bedrock-key").llm.provider
    body = {"model": HAIKU, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 9}
    with pytest.raises(EvaluationError, match=words) as caught:
        await provider.chat(body, {})
    assert type(caught.value) is failure


async def test_an_organization_that_denies_claude_schemas_on_vertex_gets_tool_calls(
    judge_at, cloud
):
    denied = "Organization Policy constraint constraints/vertexai.allowedPartnerModelFeatures"
    cloud.script(google_error(400, "FAILED_PRECONDITION", denied))
    judge = judge_at("vertex")
    assert await labels(judge) + await labels(judge) == ["good", "good"]
    assert ["tools" in each.body for each in cloud.requests] == [False, True, True]


async def test_a_guardrail_that_intervenes_blocks_the_run(judge_at, cloud):
    cloud.script(message("good", **{"amazon-bedrock-guardrailAction": "INTERVENED"}))
    with pytest.raises(EvaluationError) as caught:
        await labels(judge_at("bedrock", api_key="bedrock-key"))
    assert caught.value.reason == BLOCKED


@pytest.mark.parametrize(
    ("kind", "region", "model", "dollars"),
    [
        ("bedrock", "eu-west-1", HAIKU, 1.1),
        ("bedrock", "eu-west-1", HAIKU.replace("eu.", "global."), 1),
        ("bedrock", "eu-west-1", f"arn:aws:bedrock:eu-west-1:1:inference-profile/{HAIKU}", 1.1),
        ("bedrock", "eu-west-1", PROFILE, None),
        ("vertex", "global", "claude-haiku-4-5@20251001", 1),
        ("vertex", "eu", "claude-haiku-4-5@20251001", 1.1),
        ("vertex", "us-east5", "claude-sonnet-5", 2.2),
        ("vertex", "us-east5", "claude-sonnet-4@20250514", 3),
        ("vertex", "us-east5", "claude-opus-4-1@20250805", 15),
        ("vertex", "us-east5", "google/gemini-2.5-flash", 0.3),
        ("vertex", "us", "gemini-3.5-flash", 1.65),
    ],
)
def test_a_model_is_priced_for_its_cloud_and_region(kind, region, model, dollars):
    llm = LLM(kind, model, **SETTINGS[kind] | {"region": region})
    assert (llm.price and llm.price.input * 1e6) == pytest.approx(dollars)
    spent = llm.spend_of(Usage(1000, 0)).usd
    assert (spent and spent * 1000) == pytest.approx(dollars)


@pytest.mark.parametrize(
    ("kind", "region", "url"),
    [
        ("bedrock", "eu-west-1", "https://bedrock-runtime.eu-west-1.amazonaws.com"),
        ("vertex", "global", "https://aiplatform.googleapis.com/v1"),
        ("vertex", "eu", "https://aiplatform.eu.rep.googleapis.com/v1"),
        ("vertex", "us-east5", "https://us-east5-aiplatform.googleapis.com/v1"),
    ],
)
def test_the_address_follows_the_region_in_the_environment(monkeypatch, kind, region, url):
    monkeypatch.setenv("AWS_REGION" if kind == "bedrock" else "GOOGLE_CLOUD_LOCATION", region)
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "acme")
    assert Provider(kind, kind).base_url == url


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"kind": "bedrock"}, "needs a region; give it one, or set AWS_REGION"),
        ({"kind": "bedrock", "region": "example.com/"}, "not the id of a region"),
        ({"kind": "bedrock", "region": "us-east-1", "profile": "a", "api_key": "b"}, "not both"),
        ({"kind": "vertex", "region": "global"}, "needs a project"),
        ({"kind": "openai", "entra_id": True}, "takes no entra_id"),
    ],
)
def test_cloud_settings_that_cannot_work_are_refused(settings, words):
    with pytest.raises(ValueError, match=words):
        Provider("p", **settings)
