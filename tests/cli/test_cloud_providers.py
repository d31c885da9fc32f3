"""Bedrock, Vertex, Azure and providers with no list of models, in `eval` and `doctor`."""

import re

import pytest

from spanjudge.catalog.backends import Backends
from spanjudge.config import Topology
from tests.commands import invoke
from tests.fake_cloud import aws_error
from tests.fake_provider import Answer, error
from tests.judging import judge, judged, prompt, providers
from tests.processes import write_yaml
from tests.traffic import request, span

MODELS = {
    "bedrock": "eu.anthropic.claude-haiku-4-5-20251001-v1:0",
    "vertex": "gemini-3.5-flash",
    "azure": "gpt-6-luna",
    "anthropic": "claude-haiku-4-5",
}


@pytest.fixture
def catalog_for(tmp_path, monkeypatch):
    def write(providers, models):
        topology = write_yaml(tmp_path, {"providers": providers})
        monkeypatch.setenv("SPANJUDGE_TOPOLOGY", str(topology))
        budget = {"usd_per_day": 1}
        entries = {
            "prompts": [prompt(name=x, provider=x, model=models[x]) for x in models],
            "evaluators": [judge(name=x, prompt=x) for x in models],
            "attachments": [judged(name=x, evaluator=x, budget=budget) for x in models],
        }
        return write_yaml(tmp_path, entries)

    return write


@pytest.fixture
def catalog(catalog_for, cloud):
    settings = {
        "bedrock": {"region": "eu-west-1"},
        "vertex": {"region": "global", "project": "acme"},
        "azure": {"entra_id": True},
        "anthropic": {"api_key": "anthropic-key"},
    }
    return catalog_for({x: settings[x] | {"base_url": cloud.url} for x in settings}, MODELS)


def provider_lines(checked):
    return re.findall(r"^(\w+) +provider (?!openai)(\w+): (.*)", checked.stdout, re.MULTILINE)


def test_eval_judges_with_each_cloud_within_a_budget_in_dollars(catalog, cloud, tmp_path):
    (tmp_path / "spans.pb").write_bytes(request(span(1, 1), span(2, 2)))

    result = invoke("eval", catalog, tmp_path / "spans.pb")

    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count('"label":"polite"') == 8
    assert (len(cloud.requests), len(cloud.tokens)) == (8, 3)


def test_doctor_checks_each_cloud_with_a_request_that_has_no_messages(catalog, cloud):
    assert invoke("apply", catalog).returncode == 0
    usual, denied = cloud.respond, aws_error(403, "AccessDeniedException", "Not authorized.")
    cloud.respond = lambda each: denied if each.path.endswith("/invoke") else usual(each)

    found = {name: mark for mark, name, _ in provider_lines(invoke("doctor"))}

    assert found == dict.fromkeys(MODELS, "ok") | {"bedrock": "FAIL"}
    assert [each.body["messages"] for each in cloud.requests] == [[]] * 4


def test_doctor_tells_a_server_with_no_list_of_models_from_a_wrong_address(
    catalog_for, provider_server
):
    provider_server.models = Answer("Not found", 404)
    catalog = catalog_for(providers(provider_server), {"local": "fake-model"})
    assert invoke("apply", catalog).returncode == 0
    provider_server.script(error(400, "messages is empty"), Answer("Not found", 404))

    right, wrong = invoke("doctor"), invoke("doctor")

    assert right.returncode == 0
    assert provider_lines(right) == [("ok", "local", "it answers; it has no list of models")]
    assert (wrong.returncode, "its base_url is wrong" in wrong.stdout) == (1, True)


def test_a_gateway_that_is_named_after_a_cloud_stays_a_gateway(monkeypatch):
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    gateway = {"base_url": "http://127.0.0.1:4000/v1"}
    made = Backends(Topology(providers={"bedrock": gateway, "vertex": gateway})).providers
    assert (made["bedrock"].kind, made["vertex"].kind) == ("compatible", "compatible")
