"""The gate of `experiment run` and `experiment show`."""

import asyncio
import json
from functools import partial

import pytest

from tests.commands import invoke
from tests.fake_provider import completion, error, verdict
from tests.features.experiments.test_experiments import D
from tests.features.experiments.test_uploading import Uploads, result
from tests.judging import judge, prompt, providers
from tests.processes import write_yaml
from tests.traffic import apology, span, trace_id


@pytest.fixture
def command(tmp_path, monkeypatch, provider_server):
    """Runs `spanjudge` on a dataset of eight questions, with the prompt `answer` and a judge."""
    monkeypatch.setattr("spanjudge.cli.experiments._SECONDS_FOR_A_SERVER", 0)
    monkeypatch.setattr("spanjudge.cli.experiments._POLL_SECONDS", 0.05)
    topology = write_yaml(tmp_path, {"providers": providers(provider_server)})
    run = partial(invoke, env={"SPANJUDGE_TOPOLOGY": str(topology)})
    prompts = [prompt(), prompt("{{input}}", name="answer")]
    run("apply", write_yaml(tmp_path, {"prompts": prompts, "evaluators": [judge()]}))
    (file := tmp_path / "cases.csv").write_text("input\n" + "".join(f"Q{n}\n" for n in range(8)))
    run("dataset", "import", "cases", file)
    return run


RUN = ("experiment", "run", "cases", "--prompt=answer", "--evaluator=tone")


def test_a_run_is_held_to_requirements_and_to_either_kind_of_baseline(
    tmp_path, command, provider_server
):
    for mistake in ("--require=tone:rud<=0.1", "--baseline=9", "--baseline=absent.jsonl"):
        assert command(*RUN, mistake).returncode == 2
    assert command(*RUN, "--require=tone>=1", "--no-wait").returncode == 2
    assert provider_server.requests == []

    good = command(*RUN, "--require=tone>=1")
    assert (good.returncode, "tone 1 0.628 to 1 8 0" in " ".join(good.stdout.split())) == (0, True)
    (saved := tmp_path / "b.jsonl").write_text(command("experiment", "show", 1, "--results").stdout)

    provider_server.respond = lambda x: verdict("rude", "Curt.") if x.labels else completion("No")
    bad = command(*RUN, "--baseline=1")
    assert (bad.returncode, '- example 1 "Q0": rude: Curt.' in bad.stdout) == (3, True)
    shown = command("experiment", "show", 2, "--json", "--baseline", saved)
    assert (shown.returncode, json.loads(shown.stdout)["id"]) == (3, 2)
    assert "8 pairs" in shown.stderr
    own = command("experiment", "show", 2, "--baseline=02")
    assert (own.returncode, "cannot be its own baseline" in own.stderr) == (2, True)
    plain = command("experiment", "show", 1)
    assert (plain.returncode, " ".join(plain.stdout.split()).count("tone 1 ")) == (0, 1)


async def test_an_input_from_a_project_with_a_mask_is_not_quoted(app, migrated_url):
    await app.attach(apology("trace", mask={"emails": True}))
    await app.send(span(1, 1))
    uploads = Uploads(app)
    added = {"dataset": D.rpartition("/")[2], "ids": [trace_id(1)]}
    await uploads.call("POST", "/v1/datasets/from_traffic", added)
    await uploads.start(task="agent")
    await uploads.send(result(1, right={"score": 0}))

    line, env = ("experiment", "show", 1), {"SPANJUDGE_DATABASE_URL": migrated_url}
    shown = await asyncio.to_thread(invoke, *line, "--require=right>=1", env=env)

    assert (shown.returncode, "- example 1: 0" in shown.stdout) == (3, True)
    await uploads.start(task="agent")
    await uploads.send({"version_id": 1, "error": "No a@b.example"}, number=2)
    crashed = await asyncio.to_thread(invoke, "experiment", "show", 2, env=env)
    assert ("the task failed" in crashed.stdout, "a@b" in crashed.stdout) == (True, False)


def test_a_gated_run_does_not_wait_for_a_key_to_be_fixed(command, provider_server):
    provider_server.respond = lambda _: error(401)
    ran = command(*RUN, "--require=tone>=0.5")
    assert (ran.returncode, "8 pending" in ran.stdout) == (3, True)


def test_a_gated_run_gives_up_on_a_provider_that_is_down(command, provider_server):
    provider_server.respond = lambda _: error(503)
    ran = command(*RUN, "--require=tone>=0.5", "--give-up-after=1")
    assert (ran.returncode, "gave up after 1 s" in ran.stderr) == (3, True)
    assert "503" in ran.stdout.partition("8 pending: ")[2]


def test_an_unknown_experiment_is_an_error_that_names_the_database(migrated_url):
    shown = invoke("experiment", "show", 2, env={"SPANJUDGE_DATABASE_URL": migrated_url})
    assert shown.returncode == 2
    assert migrated_url.rpartition("/")[2] in shown.stderr.partition("looked in")[2]


async def test_an_uploaded_experiment_is_gated_as_its_page_compares_it(app, migrated_url):
    uploads = await Uploads(app).add(10)
    described = {"right": {"output": {"direction": "maximize"}}}
    right, wrong = {"score": 1, "label": "true"}, {"score": 0, "label": "false"}
    for number, falls in ((1, 0), (2, 7), (3, 0)):
        await uploads.start(name=f"Try {number}", task="agent")
        data = [result(n, right=right if n > falls else wrong) for n in range(1, 11)]
        if number == 3:
            data[-1] = {"version_id": 10, "error": "It crashed."}
        await uploads.send(*data, number=number, scores=described)

    async def command(*words):
        env = {"SPANJUDGE_DATABASE_URL": migrated_url}
        return await asyncio.to_thread(invoke, "experiment", *words, env=env)

    worse = await command("show", 2, "--baseline=1")
    assert (worse.returncode, worse.stdout.startswith("Experiment 2 (Try 2)")) == (3, True)
    [on_page] = (await uploads.call("GET", "/v1/experiments/2/compare?baseline=1"))["scores"]
    row = "{value:.3g} {low:.3g} to {high:.3g} 10 pairs ".format(**on_page["difference"])
    assert row + on_page["verdict"] in " ".join(worse.stdout.split())
    crashed = ("show", 3, "--allow-skipped=output")
    assert (await command(*crashed, "--require=right>=0.9")).returncode == 0
    assert (await command(*crashed, "--require=right>=0.95")).returncode == 3
    for options in ([], ["--require=right>=1"]):
        assert (await command("show", 3, *options)).stdout.count(": It crashed.") == 1
    assert "Try 3" in (await command("list", "cases")).stdout
