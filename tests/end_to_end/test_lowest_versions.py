"""The main job, with each dependency at the lowest version that pyproject.toml allows."""

import itertools
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from uv import find_uv_bin

from tests.harness import until_equal
from tests.judging import judge, judged, prompt
from tests.processes import spanjudge, write_yaml
from tests.producing import produce, settings_for
from tests.traffic import PROJECT, apology, request, span

ROOT = Path(__file__).parents[2]
UV, PYTHON = find_uv_bin(), sys.executable
LOWEST = ["--resolution=lowest-direct", "--only-binary=:all:", "--compile-bytecode"]
LOWEST += ["-r", ROOT / "pyproject.toml"]
CODE = {
    "python": "def evaluate(output): return 2",
    "typescript": "export function evaluate({ output }: { output: string }) { return 3; }",
}


def test_every_dependency_has_a_lower_bound():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [x for name, x in project["optional-dependencies"].items() if name != "dev"]
    required = itertools.chain(project["dependencies"], *extras)
    assert [each for each in required if ">=" not in each] == []


@pytest.fixture
def lowest_versions(tmp_path, monkeypatch):
    """`spanjudge` then runs in an environment of its own, which has no tools for testing."""
    python = tmp_path / "venv/bin/python"
    for command in (
        ["venv", "--no-python-downloads", "--python", PYTHON, tmp_path / "venv"],
        ["pip", "install", "--python", python, *LOWEST],
        ["pip", "install", "--python", python, "--no-deps", "--editable", ROOT],
    ):
        subprocess.run([UV, *command], check=True, timeout=300)
    monkeypatch.setattr(sys, "executable", str(python))


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_spans_from_kafka_are_judged_shown_and_sent_on(
    postgres_url, kafka, create_topic, lowest_versions, serve, provider_server, receiver, tmp_path
):
    for command in ([], ["serve"], ["backfill"]):
        helped = spanjudge(*command, "--help")
        assert (helped.returncode, helped.stderr) == (0, "")

    codes = [{"name": x, "kind": "code", "language": x, "source": CODE[x]} for x in CODE]
    catalog = {
        "prompts": [prompt(model="gpt-6-luna", parameters={"service_tier": "priority"})],
        "evaluators": [judge(), *codes],
        "attachments": [
            apology("span", filter="'sorry' in output"),
            judged(budget={"usd_per_day": 1}),
            *(judged(name=each, evaluator=each) for each in CODE),
        ],
    }
    topic = create_topic()
    server = serve(
        arguments=["--config", write_yaml(tmp_path, catalog)],
        database_url=postgres_url,
        kafka=settings_for(kafka, topic),
        grpc={"port": 0},
        providers={"local": {"kind": "openai", "base_url": provider_server.url}},
        sinks={"out": {"kind": "otlp", "url": receiver.url}},
    ).wait_for_kafka()
    await produce(kafka, topic, request(span(1, 1, output="sorry")))
    assert server.send(request(span(2, 2, output="sorry"))).status_code == 200

    def sent_on():
        requests = (ExportLogsServiceRequest.FromString(each.body) for each in receiver.taken)
        scopes = (x for each in requests for logs in each.resource_logs for x in logs.scope_logs)
        return [record.event_name for each in scopes for record in each.log_records]

    await until_equal(sent_on, ["gen_ai.evaluation.result"] * 8)
    scores = {(each["name"], each["score"]) for each in server.annotations()}
    assert scores == {("sorry", 1), ("tone", 1), ("python", 2), ("typescript", 3)}
    pages = ("", "/traces", "/attachments/tone")
    for path in ("/openapi.json", "/metrics", "/", *(f"/projects/{PROJECT}{x}" for x in pages)):
        assert server.get(path).status_code == 200, path
    assert server.stop() == 0
    assert not re.search("ERROR|Traceback", server.log)

    ending = {"prompts": [prompt(provider="openai", model="gpt-4o-mini")]}
    assert "shut down on" in spanjudge("apply", write_yaml(tmp_path, ending)).stderr


@pytest.mark.timeout(600)
def test_themes_ask_for_their_extra_and_then_work(embedding_model, lowest_versions):
    script = """if True:
        import asyncio
        from spanjudge.config import Topology
        from spanjudge.features.insights.sampling import SampledCase, ScoredSample
        from spanjudge.features.insights.themes import find_themes
        from spanjudge.runtime.context import open_context
        from spanjudge.store.engine.annotations import Annotation
        own = dict(project="p", name="n", target_type="trace", trace_id="00", identifier="")
        own |= dict(annotator_kind="LLM", traffic_time=None)
        texts = ["The tool timed out.", "A tool call timed out.", "The reply is rude."] * 9
        failures = [SampledCase(Annotation(**own, explanation=each), 1) for each in texts]
        async def main():
            async with open_context(Topology(data_dir=".")) as context:
                found = await find_themes(context, ScoredSample(failures, []))
                print(found.note or [each.count for each in found.themes])
        asyncio.run(main())
    """

    def run(*command):
        folder = Path(sys.executable).parents[1]
        return subprocess.check_output(command, cwd=folder, text=True, timeout=300)

    assert "pip install 'spanjudge[insights]'" in run(sys.executable, "-c", script)
    run(UV, "pip", "install", "--python", sys.executable, *LOWEST, "--extra=insights")
    assert run(sys.executable, "-c", script) == "[18, 9]\n"
