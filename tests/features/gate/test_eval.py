"""The gate of `eval`, on files."""

import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.commands import invoke
from tests.fake_provider import completion, error
from tests.judging import by_tone, judge, judged, prompt, providers
from tests.processes import write_yaml
from tests.traffic import apology, request, span, trace_id


@pytest.fixture
def traces(tmp_path):
    def write(outputs, first_id=1):
        asked = ({"input.value": f"Question {n}"} for n in range(len(outputs)))
        spans = (
            span(first_id + n, 1, output=output, attributes=said, session=f"{first_id}-{n}")
            for n, (output, said) in enumerate(zip(outputs, asked, strict=True))
        )
        (path := tmp_path / f"{first_id}.pb").write_bytes(request(*spans))
        return path

    return write


@pytest.fixture
def catalog(tmp_path):
    return write_yaml(tmp_path, {"attachments": [apology("trace", sampling_rate=0.1)]})


@pytest.fixture
def judging(tmp_path, provider_server):
    provider_server.respond = by_tone
    topology = write_yaml(tmp_path, {"providers": providers(provider_server)})

    def run(*arguments, evaluator=None, **attachment):
        entries = {"prompts": [prompt()], "evaluators": [evaluator or judge()]}
        catalog = write_yaml(tmp_path, entries | {"attachments": [judged("trace", **attachment)]})
        return invoke("eval", catalog, "--topology", topology, *arguments)

    return run


def test_a_miss_is_status_3_and_is_in_every_report(tmp_path, catalog, traces):
    file, junit, summary = traces(["Sorry"] * 15 + ["fine"] * 9), tmp_path / "a/j", tmp_path / "s"
    summary.write_text("An earlier command's\n")
    options = ["--require=sorry<=0.1", "--require=sorry:false>=0.3", "--junit", junit]

    result = invoke(
        *("eval", catalog, file, *options, "--markdown", summary),
        env={"GITHUB_STEP_SUMMARY": str(summary)},
    )

    assert result.returncode == 3
    assert len([json.loads(line) for line in result.stdout.splitlines()]) == 24
    assert "sorry 0.625 0.426 to 0.789 24 0" in " ".join(result.stderr.split())
    assert (
        f"FAIL  sorry<=0.1: 0.625 on average over 24 scores\n      - trace {trace_id(1)}: true"
        in result.stderr
    )
    cases = ElementTree.parse(junit).iter("testcase")
    assert [(x.get("name"), x[0].tag) for x in cases] == [
        ("sorry<=0.1", "failure"),
        ("sorry:false>=0.3", "system-out"),
    ]
    assert summary.read_text().startswith("An earlier command's\n### spanjudge: The gate failed")


def test_only_the_rates_that_a_requirement_depends_on_are_raised(tmp_path, traces):
    trigger = {"annotation": "first", "label": "true"}
    entries = [apology("trace", name, sampling_rate=0.1) for name in ("first", "other")]
    entries.append(apology("trace", trigger=trigger, sampling_rate=0.1))
    line = ("eval", write_yaml(tmp_path, {"attachments": entries}), traces(["Sorry"] * 40))

    def counts(*more):
        printed = invoke(*line, "--require=sorry>=1", *more).stdout
        return [printed.count(f'"name":"{name}"') for name in ("first", "sorry", "other")]

    [sampled, *_] = kept = counts("--sample")
    assert 0 < sampled < 10
    assert (kept, counts()) == ([sampled] * 3, [40, 40, sampled])


@pytest.mark.parametrize(
    "selection",
    [
        {"trigger": {"annotation": "second", "label": "false"}},
        {"filter": "annotations['first'].label == 'false'"},
    ],
    ids=["trigger", "filter"],
)
def test_what_was_left_out_for_lack_of_another_score_could_hide_a_miss(tmp_path, traces, selection):
    second = apology("trace", "second", trigger={"annotation": "first", "label": "false"})
    entries = [apology("trace", "first"), second, apology("trace", **selection)]
    line = ("eval", write_yaml(tmp_path, {"attachments": entries}), "--require=sorry<=0.1")
    blanks = traces(["fine"] * 2 + [None] * 6)

    result = invoke(*line, blanks)

    assert (result.returncode, "6 skipped: it depends on first" in result.stderr) == (3, True)
    assert invoke(*line, blanks, "--allow-skipped=output").returncode == 0
    assert invoke(*line, traces(["fine"] * 2 + ["Sorry"] * 6)).returncode == 0


def test_a_label_that_a_yes_or_no_check_never_gives_meets_nothing(catalog, traces):
    result = invoke("eval", catalog, traces(["Sorry"]), "--require=sorry:yes<=0")
    assert (result.returncode, "only the labels true and false" in result.stderr) == (3, True)


def test_a_shadow_that_has_no_say_is_not_paid_for_in_full(tmp_path, traces):
    entries = [apology("trace", output={"direction": "minimize"})]
    entries.append(apology("trace", "trial", shadow=True, sampling_rate=0.1))
    line = ("eval", write_yaml(tmp_path, {"attachments": entries}), traces(["fine"] * 40))
    (baseline := tmp_path / "b.jsonl").write_text(sampled := invoke(*line).stdout)

    result = invoke(*line, "--baseline", baseline)

    assert (result.returncode, result.stdout.count("trial")) == (0, sampled.count("trial"))


def test_a_shadow_has_a_say_only_if_it_is_named_and_datasets_have_none(tmp_path, traces):
    entries = [apology("trace"), apology("trace", "trial", shadow=True)]
    datasets = [{"name": "cases", "evaluators": [{"name": "x", "evaluator": "on_the_server"}]}]
    catalog = write_yaml(tmp_path, {"attachments": entries, "datasets": datasets})
    line = ("eval", catalog, traces(["Sorry"]), "--markdown", summary := tmp_path / "s.md")

    assert (invoke(*line).returncode, "trial" in summary.read_text()) == (0, False)
    assert invoke(*line, "--require=trial<=0").returncode == 3


def test_blank_answers_cannot_pass_and_nor_can_no_answers(tmp_path, catalog, traces):
    line = ("eval", catalog, "--require=sorry<=0.1")
    blanks = traces(["fine"] * 4 + [None] * 20)

    result = invoke(*line, blanks)

    assert result.returncode == 3
    assert (
        "0 on average over 4 scores, but 0.833 if the 20 with no score had the worst"
        in result.stderr
    )
    assert invoke(*line, blanks, "--allow-skipped=output").returncode == 0
    assert invoke(*line, traces([None]), "--allow-skipped=output").returncode == 3
    assert invoke(*line, traces(["Sorry"]), tmp_path / "absent").returncode == 1


def test_mistakes_are_found_before_any_call(tmp_path, judging, traces, provider_server):
    file = traces(["fine"])
    (other := tmp_path / "other.jsonl").write_text(
        '{"example": {"id": 1, "input": ""}, "evaluators": {"x": {"score": 1, "label": null}}}'
    )
    for options, cause in [
        (["--require=tnoe>=0.9"], "did you mean 'tone'"),
        (["--require=tone:rud<=0.1"], "did you mean 'rude'"),
        (["--baseline", other], "has none of these scores; it has: x"),
        (["--baseline", other, "--junit", other], "would overwrite it"),
        (["--junit", file], "would overwrite it"),
        (["--markdown", tmp_path], "cannot write a report"),
    ]:
        result = judging(file, *options)
        assert (result.returncode, result.stdout, cause in result.stderr) == (2, "", True), cause
    assert provider_server.requests == []


def test_a_failed_run_matters_only_if_it_could_hide_a_miss(judging, traces, provider_server):
    provider_server.respond = lambda x: completion("?") if "odd" in x.text else by_tone(x)
    file = traces(["fine"] * 9 + ["odd"])
    options = ([], ["--require=tone>=0.9"], ["--require=tone>=0.95"])
    assert [judging(file, *each).returncode for each in options] == [1, 0, 3]


def test_a_failed_run_blocks_what_it_triggers(tmp_path, traces, provider_server):
    provider_server.respond = lambda x: completion("?") if "odd" in x.text else by_tone(x)
    triggered = apology("trace", trigger={"annotation": "tone", "label": "polite"})
    entries = {"prompts": [prompt()], "evaluators": [judge()]}
    catalog = write_yaml(tmp_path, entries | {"attachments": [judged("trace"), triggered]})
    topology = write_yaml(tmp_path, {"providers": providers(provider_server)})
    line = ("eval", catalog, traces(["fine"] * 9 + ["odd"]), "--topology", topology)

    assert invoke(*line, "--require=tone>=0.9").returncode == 0
    result = invoke(*line, "--require=tone>=0.9", "--require=sorry<=0", "--allow-skipped=tone")
    assert (result.returncode, "1 blocked: it depends on tone" in result.stderr) == (3, True)


def test_a_spent_budget_and_a_wrong_key_are_misses(judging, traces, provider_server):
    line = (traces(["fine"] * 10), "--require=tone>=0.9")

    spent = judging(*line, budget={"calls_per_day": 4})
    provider_server.respond = lambda _: error(401)
    paused = judging(*line)

    assert (spent.returncode, paused.returncode) == (3, 3)
    assert "1 on average over 4 scores, but 0.4 if the 6 with no score" in spent.stderr
    assert "nothing was scored\n      - 10 pending: " in paused.stderr


def test_a_judge_that_is_down_is_named_and_given_up_on(tmp_path, judging, traces, provider_server):
    provider_server.respond = lambda _: error(503)
    options = ["--require=tone>=0.9", "--give-up-after=1", "--junit", junit := tmp_path / "j.xml"]

    result = judging(traces(["fine"] * 4), *options)

    assert result.returncode == 3
    assert re.search(r"waiting: tone: .*503.*\n(.*\n)*error: gave up after 1 s", result.stderr)
    assert re.search("4 pending: .*503", junit.read_text())


def test_no_skip_of_what_the_baseline_scored_can_be_allowed(tmp_path, catalog, traces):
    line = ("eval", catalog, "--require=sorry<=0.1", "--allow-skipped=output")
    as_ever = ["fine"] * 20 + [None] * 4
    (baseline := tmp_path / "b.jsonl").write_text(invoke(*line, traces(as_ever)).stdout)
    line += ("--baseline", baseline)

    result = invoke(*line, traces([None] * 3 + as_ever[3:], first_id=100))

    assert (result.returncode, "- 3 newly skipped: " in result.stderr) == (3, True)
    assert invoke(*line, traces(as_ever, first_id=100)).returncode == 0


def test_a_requirement_may_need_a_least_count(catalog, traces):
    line = ("eval", catalog, traces(["fine"] * 3))
    few = invoke(*line, "--require=sorry<=0", "--min-scored=4")
    assert (
        few.returncode,
        "0 on average over 3 scores; it needs at least 4 scores" in few.stderr,
    ) == (3, True)
    assert invoke(*line, "--require=sorry<=0", "--min-scored=3").returncode == 0
    assert invoke(*line, "--min-scored=3").returncode == 2


def test_a_criterion_that_fails_alone_counts_once(judging, traces, provider_server):
    criteria = {x: {"description": "?", "choices": {"yes": 1, "no": 0}} for x in "abc"}
    good = {x: {"explanation": "", "label": "yes"} for x in "abc"}
    provider_server.respond = lambda x: completion(
        json.dumps(good | {"a": {"label": "?"}} if "odd" in x.text else good)
    )
    line, evaluator = [traces(["fine"] * 3 + ["odd"])], judge(output=None, criteria=criteria)

    result = judging(*line, "--require=tone.a>=0.8", "--require=tone.b>=1", evaluator=evaluator)

    assert "FAIL  tone.a>=0.8: 1 on average over 3 scores, but 0.75 if the 1 with" in result.stderr
    assert "PASS  tone.b>=1: 1 on average over 4 scores" in result.stderr
    whole = judging(*line, "--require=tone>=1", evaluator=evaluator)
    assert "name one of: tone.a, tone.b, tone.c" in whole.stderr


@pytest.mark.parametrize(
    "level", [{"target": "span", "annotate": "session"}, {"target": "session"}], ids=str
)
def test_a_run_with_new_ids_is_paired_with_the_baseline(tmp_path, traces, level):
    entry = apology("trace", output={"direction": "minimize"}) | level
    catalog, baseline = write_yaml(tmp_path, {"attachments": [entry]}), tmp_path / "b.jsonl"
    baseline.write_text(invoke("eval", catalog, traces(["fine"] * 24)).stdout)

    def compared(*bad):
        file = traces([*bad, *["fine"] * (24 - len(bad))], first_id=100)
        result = invoke("eval", catalog, file, "--baseline", baseline)
        assert "24 pairs" in result.stderr
        return result.returncode

    assert (compared("Sorry"), compared(*["Sorry"] * 4, *[None] * 4)) == (0, 3)


def test_results_with_no_digests_are_paired_by_id_or_not_at_all(tmp_path, traces):
    catalog = write_yaml(tmp_path, {"attachments": [apology("trace")]})
    printed = invoke("eval", catalog, same := traces(["fine"] * 8)).stdout
    (baseline := tmp_path / "b.jsonl").write_text(printed.replace("input_digest", "unknown"))
    line = ("eval", catalog, "--baseline", baseline)

    assert "8 pairs" in invoke(*line, same).stderr
    assert "Compared unpaired" in invoke(*line, traces(["fine"] * 8, first_id=100)).stderr


def test_a_fall_that_chance_may_explain_passes_and_suggests_a_requirement(tmp_path, traces):
    attachment = apology("trace", output={"direction": "minimize"})
    catalog = write_yaml(tmp_path, {"attachments": [attachment]})
    (baseline := tmp_path / "b").write_text(invoke("eval", catalog, traces(["fine"] * 3)).stdout)

    for last, is_suggested in (("fine", False), ("Sorry", True)):
        result = invoke("eval", catalog, "--baseline", baseline, traces(["fine", "fine", last]))
        assert (result.returncode, "add a --require" in result.stderr) == (0, is_suggested)


def test_what_a_shell_does_to_stdout_cannot_pass_the_gate(tmp_path, catalog, traces):
    line = [sys.executable, "-m", "spanjudge", "eval", catalog, traces(["Sorry"])]
    with (same := tmp_path / "b.jsonl").open("w") as stdout:
        result = subprocess.run([*line, "--baseline", same], stdout=stdout, stderr=subprocess.PIPE)
    assert (result.returncode, b"also where this command's output" in result.stderr) == (2, True)

    for stderr in (None, subprocess.STDOUT):
        gate = [*line, "--require=sorry<=0"]
        with subprocess.Popen(gate, stdout=subprocess.PIPE, stderr=stderr) as piped:
            piped.stdout.close()
        assert piped.returncode in (1, 120)  # Python's own, if it cannot flush stderr at exit.
