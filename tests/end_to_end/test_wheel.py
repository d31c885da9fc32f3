"""The built wheel, in an empty folder. Its dependencies are this environment's."""

import json
import re
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

from tests.processes import spanjudge, write_yaml

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
RECORDING = sorted((ROOT / "tests/corpus/openinference-openai").glob("*.pb"))
PROJECT = "fernwick-support"
EVALUATORS = [
    {"name": "judge", "template": "answer_relevance", "model": "gpt-6-luna"},
    {"name": "python", "kind": "code", "source": "def evaluate(output): return 2"},
    {
        "name": "typescript",
        "kind": "code",
        "language": "typescript",
        "source": "export function evaluate({ output }: { output: string }) { return 3; }",
    },
]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True, timeout=120)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


@pytest.fixture(autouse=True)
def outside_the_checkout(unpacked, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(unpacked))
    monkeypatch.chdir(tmp_path)


def test_the_command_and_its_migrations_come_from_the_wheel(unpacked):
    # An audit hook sees each file that is opened, whether code or data.
    script = """if True:
        import sys
        from importlib.metadata import distribution
        sys.addaudithook(lambda event, args: event == "open" and print(args[0], file=sys.stderr))
        distribution("spanjudge").entry_points["spanjudge"].load()()
    """
    command = [sys.executable, "-c", script, "status"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)

    assert str(unpacked / "spanjudge/migrations/versions") in result.stderr
    assert not re.findall(f"{re.escape(str(ROOT))}/(?:src|migrations)/.*", result.stderr)


def test_the_wheel_has_every_file_of_the_package(unpacked):
    files = [x for x in (ROOT / "src/spanjudge").rglob("*.*") if x.suffix != ".pyc"]
    assert [x for x in files if not (unpacked / x.relative_to(ROOT / "src")).exists()] == []


def test_the_demo_scores_its_traffic():
    result = spanjudge("demo", "--port=0", "--seconds=5", "--no-browser")
    assert (result.returncode, result.stderr) == (0, "")
    assert "apologises" in result.stdout


def test_eval_runs_a_template_and_both_sandboxes(tmp_path, provider_server):
    attachments = [
        {"project": PROJECT, "name": each["name"], "evaluator": each["name"], "target": "trace"}
        for each in EVALUATORS
    ]
    catalog = write_yaml(tmp_path, {"evaluators": EVALUATORS, "attachments": attachments})
    provider = {"OPENAI_BASE_URL": provider_server.url, "OPENAI_API_KEY": "sk-test"}

    result = spanjudge("eval", catalog, *RECORDING, env=provider)

    assert result.returncode == 0, result.stderr
    scores = {(x["name"], x["score"]) for x in map(json.loads, result.stdout.splitlines())}
    assert scores == {("judge", 1), ("python", 2), ("typescript", 3)}


def test_the_starter_is_served_with_pages_and_static_files(serve):
    assert spanjudge("init", f"--project={PROJECT}").returncode == 0
    server = serve(arguments=["--config=catalog.yaml", "--topology=topology.yaml"])
    for path in RECORDING:
        assert server.send(path.read_bytes()).status_code == 200

    deadline = time.monotonic() + 90
    while len(server.annotations(PROJECT)) < 2:
        assert time.monotonic() < deadline, "the traces were not scored"
        time.sleep(0.5)

    for path in ("/", f"/projects/{PROJECT}", f"/projects/{PROJECT}/traces", "/builder"):
        page = server.get(path)
        assert page.status_code == 200, path
        files = re.findall(r'"(/static/[^"]+)"', page.text)
        assert {server.get(each).status_code for each in files} == {200}, path
    assert server.stop() == 0
