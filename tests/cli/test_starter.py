import json
import re
from pathlib import Path

import jsonschema_rs
import pytest
import yaml

from spanjudge.cli.schema import MODELS
from spanjudge.config import load_topology
from tests.commands import invoke
from tests.schemas import schema_errors

ROOT = Path(__file__).parents[2]
RECORDING = sorted((ROOT / "tests/corpus/openinference-openai").glob("*.pb"))
ATTACHMENT = "attachments: [{project: p, name: a, evaluator: contains, %s}]"


def evaluate(folder):
    topology = f"--topology={folder / 'topology.yaml'}"
    result = invoke("eval", folder / "catalog.yaml", *RECORDING, topology)
    assert result.returncode == 0, result.stderr
    return sorted(json.loads(line)["name"] for line in result.stdout.splitlines())


def test_the_starter_scores_traces_and_calls_no_model(tmp_path, provider_server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider_server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    assert invoke("init", tmp_path / "new", "--project=fernwick-support").returncode == 0
    assert evaluate(tmp_path / "new") == ["apologises"] * 2
    assert provider_server.requests == []


@pytest.mark.parametrize("kind", MODELS)
def test_the_starter_is_valid_as_it_is_and_with_its_settings_uncommented(tmp_path, kind):
    invoke("init", tmp_path, "--project=shop: café #1")
    text = (tmp_path / f"{kind}.yaml").read_text(encoding="utf-8")
    named = tmp_path / re.search(r"\$schema=(\S+)", text)[1]
    assert named.read_text() == invoke("schema", kind).stdout
    assert jsonschema_rs.meta.is_valid(json.loads(named.read_text()))

    uncommented = re.sub(r"(?m)^( *)# (?!yaml-)(?= *[a-z\"-])", r"\1", text)
    assert "shop: café #1" in str(yaml.safe_load(uncommented))
    for data in map(yaml.safe_load, (text, uncommented)):
        MODELS[kind].model_validate(data)
        assert schema_errors(kind, data) == []


def test_init_overwrites_nothing_and_writes_what_is_missing(tmp_path):
    (tmp_path / "catalog.yaml").write_text("mine")
    assert f"Kept {tmp_path / 'catalog.yaml'}" in invoke("init", tmp_path).stdout
    assert (tmp_path / "catalog.yaml").read_text() == "mine"
    assert load_topology(tmp_path / "topology.yaml", {}).http.port == 4318


def test_init_names_a_folder_that_it_cannot_make(tmp_path):
    (tmp_path / "file").touch()
    result = invoke("init", tmp_path / "file" / "new")
    assert result.returncode == 2
    assert "Not a directory" in result.stderr


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("catalog", "prompts:\nalerts:"),
        ("catalog", ATTACHMENT % "target: Trace, cohort: 2, idle: 5, filter: null"),
        ("catalog", ATTACHMENT % "target: span, mask: true"),
        ("catalog", ATTACHMENT % "target: span, mask: [emails]"),
        ("catalog", ATTACHMENT % "target: span, mask: {patterns: x}"),
        ("catalog", ATTACHMENT % "target: span, trigger: {annotation: b, label: true}"),
        ("catalog", "evaluators: [{name: a, kind: CODE, language: Python, source: x}]"),
        ("topology", "roles: intake, web\nlimits: {request_bytes: 8MiB, payload_bytes: 1000}"),
        ("topology", "kafka: {brokers: 'a:1, b:2', tls: true}\nretention: {spans: forever}"),
    ],
)
def test_the_schemas_accept_the_short_forms_that_the_loaders_do(kind, text):
    MODELS[kind].model_validate(yaml.safe_load(text))
    assert schema_errors(kind, yaml.safe_load(text)) == []


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("catalog", "atachments: []"),
        ("catalog", ATTACHMENT % "target: traces"),
        ("catalog", ATTACHMENT % "target: span, sampling_rate: 25"),
        ("catalog", ATTACHMENT % "filter: x"),
        ("catalog", "evaluators: [{name: a, kind: code}]"),
        ("topology", "http: {prot: 1}"),
        ("topology", "retention: {spans: 30}"),
    ],
)
def test_the_schemas_mark_slips(kind, text):
    assert schema_errors(kind, yaml.safe_load(text))


def test_the_topologies_of_the_repository_fit_the_schema():
    paths = [each for each in (ROOT / "topologies").glob("*.yaml") if each.stem != "collector"]
    assert paths
    for path in paths:
        assert schema_errors("topology", yaml.safe_load(path.read_text())) == [], path


@pytest.mark.parametrize("group", ["", "dataset", "experiment", "judge", "keys", "sinks"])
def test_help_cuts_no_summary_short(group):
    commands = invoke(*group.split(), "--help").stdout.split("Commands:")[1]
    assert "..." not in commands
