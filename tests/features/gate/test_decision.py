import itertools
import json
import random
from collections import Counter
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from spanjudge.evals import Output
from spanjudge.evals.output import choices_of
from spanjudge.features.gate.baselines import baseline_of, read_baseline
from spanjudge.features.gate.decision import GateRules, decide
from spanjudge.features.gate.formats import junit_of, markdown_of
from spanjudge.features.gate.report import report_of
from spanjudge.features.gate.requirements import Requirement
from spanjudge.features.gate.results import (
    GradedTarget,
    NoScore,
    ScoreResults,
    UngradedTarget,
    digest_of,
)
from spanjudge.runtime.errors import InvalidRequestError

UNIT = Output(min=0, max=1, direction="maximize")
TONES = Output(choices_of(["polite", "rude", "a: b"]))
RUNS = itertools.count()


def results(values, output=UNIT, *, name="x", failed=0, skipped=0, inputs=None, **more):
    """A run with new trace ids. A value is a score, a label, or None for no result."""
    run, inputs = next(RUNS), [str(x) for x in inputs or range(len(values))]
    graded = [
        GradedTarget(f"{run}-{n}", said, *((None, x) if isinstance(x, str) else (x, None)))
        for n, (said, x) in enumerate(zip(inputs, values, strict=True))
        if x is not None
    ]
    unscored = Counter({NoScore("failed", "no"): failed, NoScore("skipped", "No context"): skipped})
    return ScoreResults(
        name, name, output, graded=graded, unscored=unscored, examples=set(inputs), **more
    )


def decided(scores, *requirements, before=None, allowed=()):
    baseline = before and baseline_of("earlier", [before])
    rules = GateRules(list(map(Requirement.parse, requirements)), baseline, allowed)
    scores = scores if isinstance(scores, list) else [scores]
    return decide(rules, scores, [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x", "put it in quotes"),
        ("x>0.9", "write 'NAME>=0.9'"),
        ("x=>0.9", "write 'NAME>=0.9'"),
        ("x>=90%", "0.9 for 90%"),
        ("x>=0,9", "one number"),
        ("x>=nan", "one number"),
        ("xx>=0.9", "did you mean 'x'"),
        ("x>=0.9,tone:rude<=0.1", "no score is named"),
        ("tone:rudd<=0.1", "did you mean 'rude'"),
        ("tone>=0.9", "has labels and no scores"),
        ("tone:rude<=5", "could never fail"),
        ("x>=90", "could never be met, since x is 0 to 1; for 90%, write 0.9"),
        ("tone:rude<=-1", "could never be met"),
        ("x:good>=0.5", "leave the label out"),
    ],
)
def test_a_bad_requirement_is_refused_with_no_results_yet(text, cause):
    scores = [results([], is_judge=True), results([], TONES, name="tone", is_judge=True)]
    with pytest.raises(InvalidRequestError, match=cause):
        GateRules([Requirement.parse(text)]).check_names(scores)


def test_a_label_may_be_in_any_case_and_have_colons():
    tones = results(["polite", "rude", "a: b", "a: b"], TONES)
    found = decided(tones, " x:RUDE <= .25 ", "x:a: b<=0.25")
    assert [(x.mean, x.is_met) for x in found.outcomes] == [(0.25, True), (0.5, False)]


def test_a_label_that_code_never_gave_is_pointed_out():
    report = report_of(decided(results(["fine"], Output()), "x:bda<=0.1"))
    assert "check its spelling: fine" in report.notes[0]


def test_a_name_is_required_in_each_project_unless_one_is_named():
    scores = [results([1], project="staging"), results([], project="live")]
    assert [x.is_met for x in decided(scores, "x>=1").outcomes] == [True, False]
    assert not decided(scores, "staging/x>=1").is_missed


def test_a_requirement_is_met_just_if_no_scores_for_the_missing_could_break_it():
    rng, stars = random.Random(0), Output(min=1, max=5)
    for _ in range(300):
        values = [rng.randint(1, 5) for _ in range(rng.randint(1, 6))]
        failed, skipped, bound = rng.randint(0, 2), rng.randint(0, 1), rng.randint(2, 10) / 2
        filled = itertools.product(range(1, 6), repeat=failed + skipped)
        means = [(sum(values) + sum(more)) / (len(values) + len(more)) for more in filled]
        scores = results(values, stars, failed=failed, skipped=skipped)

        at_least, at_most = decided(scores, f"x>={bound}", f"x<={bound}").outcomes

        assert (at_least.is_met, at_most.is_met) == (min(means) >= bound, max(means) <= bound)


def test_rounding_neither_fails_a_requirement_nor_hides_a_miss():
    assert not decided(results([0.1, 0.2, 0.3] * 9), "x<=0.2", "x>=0.2").is_missed
    assert (
        report_of(decided(results([0.8999]), "x>=0.9")).checks[0].summary
        == "0.8999 on average over 1 score"
    )


def test_with_no_bound_on_the_score_one_failure_could_hide_a_miss():
    [check] = report_of(decided(results([0, 1] * 50, Output(min=0), failed=1), "x<=3")).checks
    assert (check.result, "no min and max" in check.summary) == ("fail", True)


def test_only_skips_can_be_allowed():
    assert decided(results([1], skipped=1), "x>=1", allowed=["output"]).is_missed
    assert not decided(results([1], skipped=1), "x>=1", allowed=["CONTEXT"]).is_missed
    assert decided(results([1], failed=1), "x>=1", allowed=["no"]).is_missed


def test_pairing_finds_a_fall_that_the_spread_between_examples_hides():
    before = [n / 30 for n in range(3, 27)]
    after = [x - 0.05 for x in before]

    [paired] = decided(results(after[::-1], inputs=range(24)[::-1]), before=results(before)).changes
    [unpaired] = decided(results(after, inputs=range(50, 74)), before=results(before)).changes

    assert (paired.pairs, paired.verdict) == (24, "worse")
    assert (unpaired.pairs, unpaired.verdict) == (None, "unclear")
    assert paired.difference.value == pytest.approx(unpaired.difference.value)


def test_one_input_that_is_tried_many_times_is_not_one_pair():
    same = ["hello"] * 40
    [change] = decided(
        results([0] * 40, inputs=same), before=results([1] * 40, inputs=same)
    ).changes
    assert (change.pairs, change.verdict) == (None, "worse")


def test_examples_that_lost_their_score_count_as_worst_but_removed_ones_do_not():
    before = results([1] * 24 + [None] * 8)
    blank = decided(results([1] * 16 + [None] * 16, skipped=16), before=before)
    as_ever = decided(results([1] * 24 + [None] * 8, skipped=8), before=before)
    fewer = results([1] * 16 + [None] * 8, skipped=8, inputs=[*range(16), *range(24, 32)])

    assert (blank.is_missed, blank.changes[0].assumed_worst) == (True, 8)
    assert not as_ever.is_missed
    assert not decided(fewer, before=before).is_missed
    assert decided(results([]), before=results([1])).is_missed


@pytest.mark.parametrize(("count", "is_missed"), [(1, False), (9, True)])
def test_all_blank_answers_are_no_better_than_all_wrong_ones(count, is_missed):
    other = results([1] * 9, name="y")
    rules = GateRules([], baseline_of("earlier", [results([1] * count), other]))
    for now in (results([0] * count), results([None] * count, skipped=count)):
        assert decide(rules, [now, other], []).is_missed == is_missed


def test_under_half_of_the_baselines_results_fail_unless_the_score_was_rare():
    def is_missed(then, now):
        other = results([1] * 24, name="y")
        rules = GateRules([], baseline_of("earlier", [results([1] * then), other]))
        return decide(rules, [results([1] * now), other], []).is_missed

    assert [is_missed(24, 12), is_missed(24, 11), is_missed(8, 1)] == [False, True, False]
    [check] = report_of(decided(results([1]), before=results([1] * 8))).checks
    assert (check.result, check.summary) == ("fail", "only 1 scored, where the baseline has 8")
    assert "run once with no baseline" in check.details[0]


def test_only_a_skip_that_is_not_about_the_answer_is_offered_to_be_allowed():
    def is_offered(reason, has_answer=True):
        scores, why = results([1]), NoScore("skipped", reason)
        scores.unscored[why] = 1
        scores.ungraded.append(UngradedTarget("1", None, why, has_answer=has_answer))
        return "--allow-skipped" in markdown_of(report_of(decided(scores, "x>=1")))

    assert is_offered("parameter 'context' is empty")
    assert not is_offered("parameter 'reply' is empty", has_answer=False)
    assert not is_offered("parameter 'output' is empty")
    assert not is_offered("the prompt gave no output")


def test_a_score_with_no_direction_takes_that_of_its_requirement():
    before, after = (results([x] * 10, Output(min=0, max=1)) for x in (1, 0.5))
    assert "no score has a direction" in decided(after, before=before).faults[0]
    other = results([1] * 10, name="y")
    mixed = decide(GateRules([], baseline_of("earlier", [before, other])), [after, other], [])
    assert "passed, but a score with no direction has changed" in report_of(mixed).conclusion
    assert decided(after, "x>=0.1", before=before).changes[0].verdict == "worse"


def test_the_digest_of_an_input_is_that_of_saved_baselines():
    assert digest_of("Where is my order?") == "770594eb001e4048"
    assert digest_of({"a": 1, "b": 2}) == digest_of({"b": 2, "a": 1})


def saved(count=3):
    line = {"project": "p", "name": "x", "session_id": None, "score": 1, "label": "caf\u00e9\u2028"}
    lines = (line | {"trace_id": str(n), "input_digest": str(n)} for n in range(count))
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in lines)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_baseline_may_be_saved_on_windows(tmp_path, encoding):
    (path := tmp_path / "b.jsonl").write_text(saved() + "\n", encoding, newline="\r\n")
    assert read_baseline(path).scores["x"]["p"] == [
        GradedTarget(n, n, 1, "caf\u00e9\u2028") for n in "012"
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no results"),
        (saved()[:-20], "line 3 is cut off"),
        ("24 passed\n" + saved(), "line 1 is no result"),
        ('{"resourceSpans": []}', "line 1 is no result"),
        ("[" * 100_000, "line 1 is no result"),
        (saved().replace('"score": 1', '"score": NaN'), "line 1 is no result"),
    ],
    ids=range(6),
)
def test_a_damaged_baseline_is_refused(tmp_path, text, cause):
    (path := tmp_path / "b.jsonl").write_text(text, "utf-8")
    with pytest.raises(InvalidRequestError, match=cause):
        read_baseline(path)


def test_text_from_spans_stays_text_in_both_reports():
    rng = random.Random(0)
    pieces = ["`", "```", "|", "\\", "\n\n", "<img src=x>", "[a](b)", "\0", "]]>", "\ud800", " "]
    for _ in range(200):
        text = "x" + "".join(rng.choices(pieces, k=6)) + "x"
        graded = [GradedTarget("1", None, None, text, text, text)]
        scores = ScoreResults("x", "x", graded=graded, unscored=Counter([NoScore("failed", text)]))
        report = report_of(decided(scores, f"x:{text}<=0.1", "x:other<=0.9"))

        tokens = MarkdownIt().enable("table").parse(markdown_of(report))
        inline = {child.type for each in tokens for child in each.children or ()}
        assert inline <= {"text", "code_inline", "strong_open", "strong_close"}
        assert Counter(x.type for x in tokens)["td_open"] == 10
        assert not any(x.type == "html_block" for x in tokens)
        suite = ElementTree.fromstring(junit_of(report)).find("testsuite")
        assert (suite.get("tests"), len(suite.findall("testcase/failure"))) == ("2", 1)
