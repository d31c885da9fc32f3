"""Both clients against a real server that needs keys."""

import doctest
import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pandas as pd
import pytest
import yaml
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

from spanjudge.client import (
    AuthenticationError,
    Client,
    ConflictError,
    InvalidArgumentError,
    NoCurrentSpanError,
    PermissionDeniedError,
    ResourceNotFoundError,
    SpanjudgeWarning,
    examples,
)
from spanjudge.evals import run_experiment
from tests.traffic import START_NS, apology, span, span_id, trace_id

START = datetime.fromtimestamp(START_NS / 1e9, UTC)


def results(client, project, *keys):
    return [tuple(each[key] for key in keys) for each in client.annotations(project)]


# Keys


def test_each_role_may_do_what_it_should_and_no_more(connect, site, name):
    site.send(span(9001, 1), project=name)
    calls = {
        "annotate": lambda x: x.annotate_trace("a", trace_id=9001, project=name, score=1),
        "read": lambda x: list(x.annotations(name)),
        "download": lambda x: x.traces(name).to_dataframe(),
        "edit": lambda x: x.add_examples(name, [{"input": "hi"}]),
    }

    def allowed(client):
        for verb, call in calls.items():
            try:
                call(client)
                yield verb
            except PermissionDeniedError as error:
                refusals.append(error.detail)

    refusals = []
    assert {role: list(allowed(connect(role))) for role in ("ingest", "read", "admin")} == {
        "ingest": ["annotate"],
        "read": ["read", "download"],
        "admin": list(calls),
    }
    assert all("has the role" in each for each in refusals)


def test_a_wrong_or_missing_key_is_named_as_the_cause_and_never_shown(connect):
    client = connect(api_key="sj_wrong-secret")
    with pytest.raises(AuthenticationError, match="unknown or revoked") as refusal:
        client.datasets()
    with pytest.raises(AuthenticationError, match="SPANJUDGE_API_KEY"):
        connect(api_key="").datasets()

    copy = pickle.loads(pickle.dumps(refusal.value))
    assert (copy.status, str(copy)) == (401, str(refusal.value))
    assert "wrong-secret" not in f"{copy} {copy!r} {vars(copy)} {client!r}"


def test_the_address_and_key_come_from_the_environment(connect, site, monkeypatch):
    monkeypatch.setenv("SPANJUDGE_URL", f"{site.url}/v1/")
    monkeypatch.setenv("SPANJUDGE_API_KEY", f"{site.keys['read']}\n")

    assert len(list(connect(url=None, api_key=None).annotations("shop", limit=1))) == 1


# Feedback


def test_feedback_goes_to_the_current_span_or_its_trace(connect, admin, site, name):
    with TracerProvider().get_tracer("app").start_as_current_span("answer") as current:
        ids = current.get_span_context()
        site.send(span(ids.trace_id, ids.span_id), project=name)
        app = connect("ingest")
        saved = [app.annotate_span("grounded", label=True), app.annotate_trace("stars", score=0)]

    assert results(admin, name, "id", "trace_id", "span_id", "label", "score") == [
        (saved[1], trace_id(ids.trace_id), None, None, 0),
        (saved[0], trace_id(ids.trace_id), span_id(ids.span_id), "true", None),
    ]


def test_feedback_may_come_before_its_span_but_is_dropped_with_an_unsampled_one(admin):
    with TracerProvider().get_tracer("app").start_as_current_span("answer"):
        assert admin.annotate_span("thumbs", label="up").startswith("early-")
    with TracerProvider(ALWAYS_OFF).get_tracer("app").start_as_current_span("answer"):
        assert admin.annotate_span("thumbs", label="up") is None
        assert admin.annotate_trace("thumbs", label="up") is None


def test_a_missing_id_is_never_taken_for_the_current_span(admin):
    with pytest.raises(NoCurrentSpanError):
        admin.annotate_trace("thumbs", label="up")
    with TracerProvider().get_tracer("app").start_as_current_span("another request"):
        with pytest.raises(ValueError, match="trace_id is None"):
            admin.annotate_trace("thumbs", trace_id=None, label="up")
        with pytest.raises(ValueError, match="give a span_id"):
            admin.annotate_span("thumbs", trace_id=trace_id(1), label="up")


def test_feedback_on_a_given_id_replaces_that_of_the_same_person(admin, site, name):
    site.send(span(9002, 7, session=name), project=name)
    for person, label in [("ann", "up"), ("bo", "up"), ("ann", "down")]:
        admin.annotate_session("thumbs", session_id=name, label=label, identifier=person)
    admin.annotate_span("note", span_id=span_id(7), trace_id=9002, project=name, explanation="Hm")

    assert sorted(results(admin, name, "target_type", "identifier", "label")) == [
        ("session", "ann", "down"),
        ("session", "bo", "up"),
        ("span", "", None),
    ]


def test_bad_feedback_gets_the_servers_reason(admin, site, name):
    for project in (name, f"{name}2"):
        site.send(span(9003, 1), project=project)

    with pytest.raises(ConflictError, match="give its project"):
        admin.annotate_trace("thumbs", trace_id=9003, label="up")
    with pytest.raises(InvalidArgumentError, match="needs a label, a score or an explanation"):
        admin.annotate_trace("thumbs", trace_id=9003)
    with pytest.raises(InvalidArgumentError, match="lable"):
        admin.annotate_trace("thumbs", trace_id=9003, score=1, lable="up")


# Reading


def test_annotations_come_page_after_page_and_as_a_dataframe(connect, site):
    annotations = connect("read").annotations("shop", name="sorry")

    listed, frame = list(annotations), annotations.to_dataframe()

    assert len({each["id"] for each in listed}) == site.traces
    assert list(frame["id"]) == [each["id"] for each in listed]
    assert frame.groupby("version")["score"].mean().to_dict() == {"1.9": 0, "1.10": 1}
    assert set(frame["user_id"]) == {"000", "001", "002"}
    assert set(frame["model"]) == {"small"}
    assert set(frame["metadata.plan"]) == {"007"}
    assert (frame["traffic_time"].min() - START).total_seconds() == pytest.approx(1, abs=0.01)
    assert [frame[x].dtype.kind for x in ("score", "stale", "run_id", "created_at")] == list("fbiM")


@pytest.mark.parametrize("kind", ["annotations", "traces", "sessions"])
def test_an_empty_dataframe_has_the_columns_and_dtypes_of_a_full_one(admin, kind):
    full, empty = (getattr(admin, kind)("shop", user=x).to_dataframe() for x in ("001", "nobody"))

    assert (len(full) > 0, len(empty)) == (True, 0)
    assert list(empty.dtypes.items()) == list(full.dtypes.items())


def test_a_dataframe_of_traces_has_each_label_and_score_as_the_export_gives_it(admin, site, name):
    site.send(span(9101, 1), span(9102, 1), span(9103, 1), project=name)
    for trace, kind, score in ((9101, "HUMAN", 1), (9101, "CODE", 2), (9101, "CODE", 3)):
        more = {"annotator_kind": kind, "identifier": str(score), "project": name}
        admin.annotate_trace("stars", trace_id=trace, score=score, **more)
    admin.annotate_trace("tone", trace_id=9102, label="007", annotator_kind="LLM", project=name)
    site.wait_for_annotations(name, 4)
    wanted = [f"{x}.{y}" for x in ("stars", "stars (human)", "tone") for y in ("label", "score")]

    usual, chosen = (admin.traces(name).to_dataframe(each) for each in ((), wanted))

    pd.testing.assert_frame_equal(usual.iloc[:, -6:], chosen)


def test_an_experiment_is_gated_with_a_key_that_may_only_read(connect, site, name):
    def task(letter):
        return {"a": 1, "b": 1}[letter]

    def right(output):
        return bool(output)

    with Client(site.url, site.keys["admin"]) as own:
        own.add_examples(name, [{"input": each} for each in "abc"])
        before = run_experiment(own.dataset(name), lambda letter: 1, [right])
        after = run_experiment(own.dataset(name), task, [right])
    stored = connect("read").experiment(after.id)

    missed, met = stored.gate("right>=0.9"), stored.gate(["right>=0.6"], baseline=before.id)

    assert [(x["passed"], x["exit_status"]) for x in (missed, met)] == [(False, 3), (True, 0)]
    assert [x["result"] for x in met["checks"]] == ["pass", "pass"]
    assert all("KeyError: 'c'" in missed[each] for each in ("text", "markdown", "junit"))
    assert not stored.gate("right>=0.6", min_scored=3)["passed"]
    for options, cause in [
        ({}, "give require"),
        ({"require": "rigt>=1"}, "did you mean 'right'"),
        ({"require": "right>=90"}, "never be met"),
        ({"baseline": after.id}, "its own baseline"),
    ]:
        with pytest.raises(InvalidArgumentError, match=cause):
            stored.gate(**options)


def test_a_dataframe_has_the_columns_that_are_asked_for_and_whole_texts(admin):
    wanted = ["output", "id", "sorry.score", "sorry.label"]
    full, empty = (admin.traces("shop", user=x).to_dataframe(wanted) for x in ("000", "nobody"))

    assert list(full.dtypes.items()) == list(empty.dtypes.items())
    assert list(full.columns) == wanted
    assert (full["id"][0], full["sorry.score"].mean()) == (trace_id(120), 0.5)
    assert full["output"][0] == admin.trace("shop", trace_id(120))["payload"]["output"]
    assert len(full["output"][0]) > 1000
    with pytest.raises(InvalidArgumentError, match="'colour' is unknown"):
        admin.traces("shop").to_dataframe(["colour"])


@pytest.mark.parametrize("limit", [1, 100, 101, 5000])
def test_a_limit_keeps_the_newest(admin, site, limit):
    traces = admin.traces("shop", limit=limit)
    newest = [trace_id(number) for number in range(site.traces, 0, -1)][:limit]

    assert [each["id"] for each in traces] == newest
    assert list(traces.to_dataframe(["id"])["id"]) == newest


def test_a_search_takes_filters_and_names_a_bad_one(admin):
    found = admin.traces("shop", filter="version == '1.10'", user="001", annotation="sorry")

    assert len(list(found)) == 20
    with pytest.raises(InvalidArgumentError, match=r"usr: unknown parameter.*user"):
        list(admin.sessions("shop", usr="001"))
    with pytest.raises(InvalidArgumentError, match="since: expected how long ago"):
        admin.traces("shop", since="yesterday").to_dataframe()


def test_a_range_may_be_given_in_any_way(admin, site):
    middle = START + timedelta(seconds=100.5)
    ago = datetime.now(UTC) - middle

    assert len(list(admin.annotations("shop", since=middle))) == 20
    assert len(list(admin.annotations("shop", until=pd.Timestamp(middle), since="9999d"))) == 100
    assert len(list(admin.annotations("shop", since=ago + timedelta(hours=1)))) == site.traces
    assert len(list(admin.annotations("shop", since="1 hour 30 min"))) == 0


@pytest.mark.parametrize("odd", ["..", "a/traces", "a/sessions/b.csv", "~2F ?#%2F é"])
def test_any_project_and_session_can_be_named(admin, site, odd):
    site.send(span(9004, 1, session=odd), project=odd)
    admin.annotate_session("thumbs", session_id=odd, label="up", project=odd)

    assert admin.session(odd, odd)["id"] == odd
    assert [each["id"] for each in admin.sessions(odd)] == [odd]
    assert list(admin.annotations(odd, session_id=odd).to_dataframe()["project"]) == [odd]


def test_without_pandas_a_dataframe_says_what_to_install(admin, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)

    assert len(list(admin.annotations("shop", limit=2))) == 2
    with pytest.raises(ImportError, match="pip install pandas"):
        admin.annotations("shop").to_dataframe()


def test_two_versions_or_two_ranges_are_compared(admin):
    def sorry(report):
        [series] = (each for each in report["data"] if each["name"] == "sorry")
        return series["a"]["count"], series["b"]["count"], series["verdict"]

    assert sorry(admin.compare("shop", "1.9", "1.10")) == (60, 60, "worse")
    narrowed = admin.compare("shop", "1.9", "1.10", where={"user": "001"}, maximize=["sorry"])
    assert sorry(narrowed) == (20, 20, "better")
    border = START.replace(second=0) + timedelta(minutes=1)
    by_time = admin.compare("shop", (START, border), (border, START + timedelta(1)), by="time")
    assert sorry(by_time)[:2] == (39, 81)
    with pytest.raises(ResourceNotFoundError, match=r"1\.10"):
        admin.compare("shop", "1.9", "1.1")


async def test_the_sync_client_works_under_a_running_loop_and_in_threads(site):
    with Client(site.url, site.keys["read"]) as client, ThreadPoolExecutor(4) as pool:
        annotations = client.annotations("shop")
        assert next(iter(annotations))["name"] == "sorry"
        assert set(pool.map(lambda _: len(list(annotations)), range(4))) == {site.traces}


# Datasets


def test_a_dataset_is_made_read_and_removed(admin, name):
    given = [{"input": f"question {number}"} for number in range(150)]
    assert admin.add_examples(name, iter(given))["added"] == 150
    dataset = admin.dataset(name)
    first, *rest = dataset

    admin.remove_example(name, first["id"])

    assert [each["input"] for each in (first, *rest)] == [each["input"] for each in given]
    assert list(dataset.to_dataframe()["id"]) == [each["id"] for each in rest]
    assert {each["name"]: each["examples"] for each in admin.datasets()}[name] == 149
    with pytest.raises(ResourceNotFoundError):
        admin.delete_dataset(f"{name}/examples/{rest[0]['id']}")
    admin.delete_dataset(name)
    with pytest.raises(ResourceNotFoundError, match=f"no dataset is named '{name}'"):
        list(dataset)


def test_an_edit_changes_only_what_is_given(admin, name):
    admin.add_examples(name, [{"input": "a", "output": "wrong", "expected": None, "label": "bad"}])
    [old] = admin.dataset(name)

    new = admin.edit_example(name, old["id"], expected="right", label=None)

    assert list(admin.dataset(name)) == [new]
    assert [new[x] for x in ("id", "output", "expected", "label", "version")] == [
        *(old["id"], "wrong", "right", None, 2)
    ]


def test_a_dataframe_of_examples_is_added_with_its_gaps_and_times(admin, name):
    frame = pd.DataFrame({"input": ["a", "b"], "turns": [1, None], "at": [START, pd.NaT]})

    admin.add_examples(name, frame)

    assert [each["metadata"] for each in admin.dataset(name)] == [
        {"turns": 1, "at": START.isoformat()},
        {"turns": None, "at": None},
    ]


def test_more_examples_than_fit_in_a_request_are_added(admin, name):
    report = admin.add_examples(name, [{"input": "x" * 500_000}] * 9)

    assert (report["added"], report["dataset"]["examples"]) == (9, 9)


def test_a_failure_in_a_later_batch_says_how_many_were_added(admin, name, monkeypatch):
    monkeypatch.setattr(examples, "BATCH_BYTES", 30)
    with pytest.raises(TypeError, match="set"):
        admin.add_examples(name, [{"input": "a"}] * 4 + [{"input": {1}}])
    with pytest.raises(InvalidArgumentError, match="first 4 examples were added"):
        admin.add_examples(name, [{"input": "a"}] * 4 + [{"nothing": None}])

    assert len(list(admin.dataset(name))) == 4


def test_traffic_is_added_by_id_and_no_ids_add_nothing(admin, name):
    assert admin.add_traffic(name, [], project="shop")["dataset"]["examples"] == 0
    ids = admin.traces("shop", limit=3).to_dataframe()["id"]

    assert admin.add_traffic(name, ids, project="shop")["added"] == 3
    assert admin.add_traffic(name, ids[0])["replaced"] == 1
    assert {each["source"]["trace_id"] for each in admin.dataset(name)} == set(ids)


# The catalog


def test_a_catalog_is_tried_applied_exported_and_pruned(admin, name, tmp_path):
    def changes(report):
        return [(x["action"], x["scope"]) for x in report["changes"] if x["action"] != "unchanged"]

    before, exported = admin.catalog(), tmp_path / "catalog.yaml"
    exported.write_text(admin.export_catalog(), encoding="utf-8")
    more = {"attachments": [apology("trace", project=name)]}

    assert changes(admin.apply_catalog(more, dry_run=True)) == [("create", name)]
    assert admin.catalog() == before
    admin.apply_catalog(more)
    assert name in {x["project"] for x in yaml.safe_load(admin.export_catalog())["attachments"]}
    assert changes(admin.apply_catalog(exported)) == []
    assert changes(admin.apply_catalog(admin.export_catalog(), prune=True)) == []
    assert changes(admin.apply_catalog(before, prune=True, dry_run=True)) == [("remove", name)]
    pruned = admin.apply_catalog({"attachments": []}, prune=True, dry_run=True, project=name)
    assert changes(pruned) == [("remove", name)]
    assert changes(admin.apply_catalog(str(exported), prune=True)) == [("remove", name)]
    assert admin.catalog() == before


def test_a_file_is_read_as_apply_reads_it_and_its_faults_have_lines(admin, tmp_path):
    def try_file(text, encoding="utf-8", **options):
        path.write_text(text, encoding=encoding)
        return admin.apply_catalog(path, dry_run=True, **options)

    path = tmp_path / "prod.yaml"
    attachment = "attachments:\n- {project: no, name: a, target: trace, evaluator: %s}\n"
    mapped = "contains, input_mapping: {path_mapping: {text: output, words: input}}"

    assert try_file(attachment % mapped, "utf-16")["changes"][0]["scope"] == "no"
    with pytest.raises(InvalidArgumentError, match=r"prod\.yaml:2: .*contains"):
        try_file(attachment % "contians")
    with pytest.raises(InvalidArgumentError, match=r"prod\.yaml:2: not valid YAML: a tab"):
        try_file("attachments:\n\t- a")
    with pytest.raises(InvalidArgumentError, match="the catalog is empty"):
        try_file("", prune=True)


# The manual


def test_the_examples_in_the_docs_run(site, provider_server, monkeypatch):
    def turn(number):
        output = "Sorry, I cannot find it." if number > 60 else "It is on its way."
        start = time.time_ns() - (100 - number) * 10**9
        times = {"start_time_unix_nano": start, "end_time_unix_nano": start + 10**6}
        attributes = {"service.version": "1.5.0" if number > 40 else "1.4.0"}
        return span(7000 + number, number, output=output, attributes=attributes, **times)

    apologises = apology("span", "apologises", project="support-bot")
    site.http.post("/v1/catalog", json={"attachments": [apologises]}).raise_for_status()
    site.send(*map(turn, range(1, 81)), project="support-bot")
    site.wait_for_annotations("support-bot", 80)
    monkeypatch.setenv("OPENAI_BASE_URL", provider_server.url)
    monkeypatch.setenv("SPANJUDGE_URL", site.url)
    monkeypatch.setenv("SPANJUDGE_API_KEY", site.keys["admin"])
    monkeypatch.setattr("opentelemetry.trace.get_tracer", TracerProvider().get_tracer)

    for name in ("how-to/pandas-and-sql.md", "reference/python.md"):
        page = Path(__file__).parents[2] / "docs" / name
        failed, attempted = doctest.testfile(str(page), module_relative=False, encoding="utf-8")
        assert (failed, attempted > 0) == (0, True)


@pytest.mark.filterwarnings("error::spanjudge.client.SpanjudgeWarning")
@pytest.mark.parametrize("read", [list, lambda x: x.to_dataframe()], ids=["list", "dataframe"])
def test_a_misspelt_name_finds_nothing_and_says_why(connect, read):
    client = connect("read")
    for found, cause in [
        (client.annotations("shpo"), "no project 'shpo'; it has: .*'shop'"),
        (client.sessions("shpo", filter="'a' in output"), "no project 'shpo'"),
        (client.annotations("shop", name="sory"), "no annotation named 'sory'"),
        (client.traces("shop", annotation="sory"), "no annotation named 'sory'"),
    ]:
        with pytest.warns(SpanjudgeWarning, match=cause):
            assert len(read(found)) == 0
    assert len(read(client.annotations("shop", name="sorry", user="nobody"))) == 0


@pytest.mark.parametrize("blank", ["", " ", []])
def test_a_blank_filter_is_refused_since_it_would_match_all(admin, blank):
    with pytest.raises(ValueError, match=r"user is .*; give a value"):
        admin.traces("shop", user=blank)
    assert len(list(admin.traces("shop", user=None, filter="", limit=2))) == 2


@pytest.mark.parametrize("read", [list, lambda x: x.to_dataframe()], ids=["list", "dataframe"])
def test_what_a_filter_could_not_be_tried_on_is_pointed_out(admin, site, name, read):
    site.send(span(1, 1), *(span(2, n, n - 1) for n in range(1, 301)), project=name)
    too_much_work = "not any(any(any(a.name == 'x' for a in spans) for b in spans) for c in spans)"

    with pytest.warns(SpanjudgeWarning, match="could not be tried on 1 of the traces"):
        assert len(read(admin.traces(name, filter=too_much_work))) == 1
