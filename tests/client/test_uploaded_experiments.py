"""`run_experiment` on a stored dataset, against a real server."""

import asyncio
import dataclasses
import signal
import subprocess
import sys
import threading
from datetime import date
from pathlib import Path

import pydantic
import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from spanjudge.client import AsyncClient, Client, ConnectionFailedError, PermissionDeniedError
from spanjudge.client.experiments import StoredExperiment
from spanjudge.evals import (
    BUILT_INS,
    LLM,
    Criterion,
    Provider,
    Score,
    UploadError,
    async_run_experiment,
    create_classifier,
    evaluator,
    run_experiment,
    tracing,
    uploads,
)
from spanjudge.evals.blocking import run_blocking
from tests.client.conftest import wait_until

CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Peru": "Lima"}
SAME = {"evaluator": "exact_match", "input_mapping": {"path_mapping": {"actual": "output"}}}


@evaluator(direction="maximize")
def right(output, expected):
    return output == expected


def capital(country):
    return CAPITALS[country]


@pytest.fixture
def client(site, monkeypatch):
    monkeypatch.setattr(uploads, "_SEND_SECONDS", 0.02)
    with Client(site.url, site.keys["admin"]) as opened:
        yield opened


@pytest.fixture
def dataset(client, name):
    client.add_examples(name, [{"input": x, "expected": y} for x, y in CAPITALS.items()])
    return client.dataset(name)


@pytest.fixture
def read(site):
    return lambda result, path="": site.http.get(f"/v1/experiments/{result.id}{path}").json()


def counts(summary):
    return {x["name"]: {k: n for k, n in x["counts"].items() if n} for x in summary["steps"]}


def test_a_team_uploads_and_gates_with_a_key_for_only_its_project(site, client, dataset, name):
    foreign = run_experiment(dataset, capital, [right], project="shop")
    client.add_examples(f"{name}-own", [], project="shop")
    with Client(site.url, site.keys["team"]) as team:
        result = run_experiment(team.dataset(name), capital, [right])
        assert team.experiment(result.id).gate("right>=1")["passed"]
        assert [x["id"] for x in team.dataset(name).experiments()] == [result.id]
        assert f"{name}-own" not in [each["name"] for each in team.datasets()]
    owners = [(x["id"], x["project"]) for x in dataset.experiments()]
    assert owners == [(result.id, "bank"), (foreign.id, "shop")]


def test_two_runs_are_uploaded_listed_and_compared(site, client, dataset):
    def broken(country):
        return {"France": "Paris", "Japan": "Kyoto"}[country]

    before = run_experiment(dataset, capital, [right], name="main")
    after = run_experiment(dataset, broken, [right], name="fix")
    local = run_experiment(dataset, capital, [right], upload=False)

    assert (after.url, after.upload_error) == (f"{site.url}/experiments/{after.id}", None)
    assert (local.id, local.url, local.means) == (None, None, before.means)
    assert [(x["name"], x["status"]) for x in dataset.experiments()] == [
        ("fix", "done"),
        ("main", "done"),
    ]
    assert [x["id"] for x in dataset.experiments("main")] == [before.id]
    stored = client.experiment(after.id)
    assert [x["task"]["error"] for x in stored.results()] == [None, None, "KeyError: 'Peru'"]
    report = stored.compare()
    assert [(x["baseline"]["example"]["input"], x["change"]) for x in report["data"]] == [
        ("Peru", "regressed"),
        ("Japan", "regressed"),
        ("France", "unchanged"),
    ]
    [warning] = report["warnings"]
    assert "leave out 1 example" in warning
    assert stored.compare(before.id, minimize=["right"])["counts"]["improved"] == 1


def test_the_example_in_the_docs_runs(site, client, name, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/how-to/experiments.md").read_text()
    source = page.split("```python")[1].split("```")[0].replace("refunds", name)
    client.add_examples(name, [{"input": "Can I return it?", "expected": "Yes, within 30 days."}])
    monkeypatch.setenv("SPANJUDGE_URL", site.url)
    monkeypatch.setenv("SPANJUDGE_API_KEY", site.keys["admin"])
    exec(source, names := {})
    assert (names["result"].means, names["result"].upload_error) == ({"correct": 1}, None)


def test_an_edited_evaluator_is_noticed(client, dataset):
    def lenient(output, expected):
        return output.lower() == expected.lower()

    same = BUILT_INS["exact_match"].bind(actual="output")
    run_experiment(dataset, capital, {"right": right, "same": same})
    after = run_experiment(dataset, capital, [evaluator(name="right")(lenient)])
    assert client.experiment(after.id).compare()["warnings"] == [
        f"Only experiment {after.id - 1} has same.",
        "The scores of right may not be comparable: "
        "its evaluator's code, prompt or model has changed.",
    ]


def test_a_judge_and_criteria_bring_their_directions(client, dataset, provider_server):
    llm = LLM(Provider("ours", base_url=provider_server.url, api_key="unused"), "small")

    @evaluator(criteria={"short": Criterion(direction="minimize"), "absent": Criterion()})
    def form(output):
        return {"short": len(output)}

    def run(prompt):
        judge = create_classifier(
            "tone", prompt, llm, {"polite": 1, "rude": 0}, direction="maximize"
        )
        return client.experiment(run_experiment(dataset, capital, [judge, form]).id)

    first, same, edited = map(run, ("Is {{output}} polite?",) * 2 + ("Is {{output}} kind?",))
    run_blocking(llm.provider.aclose())

    steps = {
        x["name"]: (x["direction"], x["counts"]["failed"]) for x in first.summary()["steps"][1:]
    }
    assert steps == {
        "tone": ("maximize", 0),
        "form.short": ("minimize", 0),
        "form.absent": (None, 3),
    }
    assert same.compare()["warnings"] == []
    [warning] = edited.compare()["warnings"]
    assert warning.startswith("The scores of tone may not be comparable")


async def test_the_datasets_evaluators_score_it_only_if_you_give_none(site, dataset):
    async def task(country):
        return None if country == "Peru" else capital(country)

    site.http.put(f"/v1/datasets/{dataset.name}/evaluators/same", json=SAME).raise_for_status()
    async with AsyncClient(site.url, site.keys["admin"]) as client:
        stored = client.dataset(dataset.name)
        bound = await async_run_experiment(stored, task)
        own = await async_run_experiment(stored, task, [right])
        both = await async_run_experiment(stored, task, [right], dataset_evaluators=True)

    assert [list(x.means) for x in (bound, own, both)] == [["same"], ["right"], ["right", "same"]]
    assert bound.results[0].scores["same"] == Score("same", "true", 1, direction="maximize")
    assert str(bound.results[2].failures["same"]) == "the task gave no output"


def test_what_cannot_work_is_refused_before_the_task_runs(site, dataset):
    calls = []
    with Client(site.url, site.keys["read"]) as reader, pytest.raises(PermissionDeniedError):
        run_experiment(reader.dataset(dataset.name), lambda country: calls.append(country))
    with pytest.raises(ValueError, match="only an experiment on client"):
        run_experiment(list(dataset), capital, upload=True)
    with pytest.raises(TypeError, match="'uplaod'"):
        run_experiment(dataset, capital, uplaod=False)
    assert (calls, list(dataset.experiments())) == ([], [])


def test_any_output_is_stored_as_json_or_says_why_not(client, name, read):
    @dataclasses.dataclass
    class Order:
        day: date

    class Reply(pydantic.BaseModel):
        tags: set[str]

    circular = []
    circular.append(circular)
    kept = [
        ({"n": 10**30, 1: (float("nan"), "\ud83d\0")}, {"n": 10**30, "1": ["NaN", "\ufffd\0"]}),
        ([Order(date(2026, 1, 2)), Reply(tags={"a"})], [{"day": "2026-01-02"}, {"tags": ["a"]}]),
        (threading, str(threading)),
        *[("é" * 2**19,) * 2] * 5,
    ]
    outputs = [*(output for output, _ in kept), circular, "x" * (2**20 + 1)]
    client.add_examples(name, [{"input": n} for n in range(len(outputs))])

    result = run_experiment(client.dataset(name), lambda index: outputs[index])

    *fine, deep, large = (each["task"] for each in read(result, "/results")["data"])
    assert [each["output"] for each in fine] == [stored for _, stored in kept]
    assert "levels deep" in deep["error"]
    assert "1,048,577 bytes" in large["error"]
    assert (result.upload_error, result.results[-1].output) == (None, outputs[-1])


def test_a_failure_counts_for_each_score_of_its_evaluator(dataset, read):
    def shape(output):
        if output == "Paris":
            raise RuntimeError
        threading.Event().wait(0.1)  # The failure is ready to go before the names are known.
        return [Score("long", score=len(output)), Score("kind", "city", explanation="x" * 20_000)]

    result = run_experiment(dataset, capital, {"shape": shape, "never": lambda x: None})

    assert counts(read(result)) == {
        "capital": {"succeeded": 3},
        "shape.long": {"succeeded": 2, "failed": 1},
        "shape.kind": {"succeeded": 2, "failed": 1},
        "never": {"skipped": 3},
    }


@pytest.mark.parametrize("is_async", [False, True])
def test_each_result_links_the_trace_that_its_task_made(
    site, client, dataset, read, monkeypatch, is_async
):
    provider = TracerProvider(shutdown_on_exit=False)  # Not the global one, as in the docs.
    headers = {"Authorization": f"Bearer {site.keys['ingest']}"}
    exporter = OTLPSpanExporter(f"{site.url}/v1/traces", headers=headers)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("app")
    monkeypatch.setattr(tracing.trace, "get_tracer", lambda _: tracer)

    def agent(country):
        with tracer.start_as_current_span("agent", attributes={"input.value": country}):
            tracer.start_span("lookup").end()
            return capital(country)

    async def async_agent(country):
        await asyncio.sleep(0)
        return agent(country)

    with tracer.start_as_current_span("the whole script"):
        result = run_experiment(dataset, async_agent if is_async else agent, [right])

    for row, own in zip(read(result, "/results")["data"], result.results, strict=True):
        [link] = row["traces"]
        trace = client.trace(link["project"], link["trace_id"])["payload"]
        assert (trace["input"], trace["num_spans"]) == (row["example"]["input"], 2)
        assert (trace["root"]["parent_id"], own.trace_ids) == (None, [link["trace_id"]])
    untraced = run_experiment(dataset, capital, [right])
    assert [row["traces"] for row in read(untraced, "/results")["data"]] == [[], [], []]


def test_an_example_that_changes_meanwhile_stays_as_it_was_read(site, client, dataset, read):
    ids = {each["input"]: each["id"] for each in dataset}

    def meddle(country):
        if country == "France":
            path = f"/v1/datasets/{dataset.name}/examples/{ids['Japan']}"
            site.http.patch(path, json={"expected": "Kyoto"}).raise_for_status()
            client.remove_example(dataset.name, ids["Peru"])
        return capital(country)

    result = run_experiment(dataset, meddle, [right], concurrency=1)
    rows = read(result, "/results")["data"]
    assert [row["example"]["expected"] for row in rows] == list(CAPITALS.values())


def test_a_failed_upload_keeps_the_results_and_can_be_finished(dataset, read, monkeypatch, caplog):
    upload = StoredExperiment.upload

    def lose_the_answer(self, batch):
        upload(self, batch | {"data": batch["data"][:1], "is_last": False})
        raise ConnectionFailedError("cut off")

    with monkeypatch.context() as patch:
        patch.setattr(StoredExperiment, "upload", lose_the_answer)
        result = run_experiment(dataset, capital, [right])
        with pytest.raises(ConnectionFailedError):
            result.finish_upload()
    assert (result.means, read(result)["status"]) == ({"right": 1}, "running")
    assert "cut off" in caplog.text
    assert "cut off" in repr(result)

    result.finish_upload()
    assert (result.upload_error, counts(read(result))["right"]) == (None, {"succeeded": 3})


def test_scores_that_are_late_are_fetched_whole_or_not_at_all(site, dataset, monkeypatch):
    site.http.put(f"/v1/datasets/{dataset.name}/evaluators/same", json=SAME).raise_for_status()
    stalled = {"status": "running", "pending": 2, "waiting_for": "today's budget is spent"}
    with monkeypatch.context() as patch:
        patch.setattr(StoredExperiment, "summary", lambda _: stalled)
        result = run_experiment(dataset, capital, score_timeout=0)
    assert (result.means, "budget is spent" in str(result.upload_error)) == ({}, True)
    wait_until(lambda: next(iter(dataset.experiments()))["status"] == "done")
    result.finish_upload()
    assert result.means == {"same": 1}


def test_cancelling_on_the_server_stops_the_script(site, client, name):
    client.add_examples(name, [{"input": n} for n in range(1000)])
    dataset = client.dataset(name)

    def task():
        [experiment] = dataset.experiments()
        site.http.post(f"/v1/experiments/{experiment['id']}/cancel")

    with pytest.raises(UploadError, match="cancelled"):
        run_experiment(dataset, task)
    [experiment] = dataset.experiments()
    assert experiment["status"] == "cancelled"
    assert 0 < experiment["pending"] < 1000


SCRIPT = """
import os, signal, sys, time
from spanjudge.client import Client
from spanjudge.evals import run_experiment

def task(input):
    if input == "Peru":
        %s
    return input

run_experiment(Client(*sys.argv[1:3]).dataset(sys.argv[3]), task, concurrency=1)
"""


@pytest.mark.parametrize(
    ("stop", "status"),
    [("sys.exit(7)", 7), ("os.kill(os.getpid(), signal.SIGINT); time.sleep(1)", -signal.SIGINT)],
)
def test_a_script_that_stops_halfway_leaves_what_it_made(site, dataset, stop, status):
    command = [sys.executable, "-c", SCRIPT % stop, site.url, site.keys["admin"], dataset.name]
    assert subprocess.run(command, capture_output=True, timeout=60).returncode == status
    [experiment] = dataset.experiments()
    assert experiment["status"] == "interrupted"
    assert counts(experiment) == {"task": {"succeeded": 2, "pending": 1}}


def test_a_task_sees_the_expected_answer_only_if_it_names_it(client, name):
    client.add_examples(name, [{"input": "France", "expected": "Paris", "label": "good"}])

    def shown(example):
        return example

    def told(expected, human_label):
        return expected, human_label

    [hidden], [asked] = (run_experiment(client.dataset(name), x).results for x in (shown, told))

    assert (hidden.output["input"], asked.output) == ("France", ("Paris", "good"))
    assert "Paris" not in str(hidden.output)
    assert "good" not in str(hidden.output)
