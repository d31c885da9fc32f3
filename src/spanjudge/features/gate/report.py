"""Puts a gate's decision into words once, for the terminal, Markdown and JUnit alike."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from spanjudge.evals.json_values import as_text
from spanjudge.features.gate.changes import BaselineChange
from spanjudge.features.gate.decision import GateDecision
from spanjudge.features.gate.requirements import RequirementOutcome
from spanjudge.features.gate.results import GatedSeries, GradedTarget, NoScore, UngradedTarget
from spanjudge.features.traffic_metrics.units import amount_text

SCORE_HEADINGS = ("score", "mean", "95% interval", "scored", "not scored")
CHANGE_HEADINGS = ("score", "baseline", "now", "difference", "95% interval", "on", "verdict")

_EXAMPLES_SHOWN = 5
_REASONS_SHOWN = 5
_UNGRADED_SHOWN = 3
_EXCERPT = 200
_INPUT_EXCERPT = 80
_ABOUT_THE_ANSWER = re.compile(r"'output\b|no output")
_HOW_TO_ALLOW = "If these skips are expected, give words of their reason to --allow-skipped."
_HOW_TO_RENEW = (
    "If tests were removed on purpose, run once with no baseline, and keep that run as the new one."
)


@dataclass(frozen=True)
class GateCheck:
    name: str
    result: Literal["pass", "fail", "error"]
    summary: str
    details: Sequence[str] = ()


@dataclass(frozen=True)
class GateReport:
    """Its texts may come from spans, so each format must keep them as text."""

    scores: list[tuple[str | int, ...]]
    changes: list[tuple[str, ...]]
    checks: list[GateCheck]
    notes: list[str]
    conclusion: str


def report_of(decision: GateDecision) -> GateReport:
    checks = [GateCheck("input", "error", each) for each in decision.faults]
    checks += (_requirement_check(each, decision) for each in decision.outcomes)
    checks += (_baseline_check(each, decision) for each in decision.changes)
    if decision.has_failed_runs:
        details = [
            f"{each.name}: {line}"
            for each in decision.series
            if each.results.has_failures
            for line in _reasons(each, allowed_skips=[""])
        ]
        checks.append(GateCheck("runs", "error", "some runs failed or did not finish", details))
    if failed := sum(each.result != "pass" for each in checks):
        conclusion = f"The gate failed, on {failed} of {_count(len(checks), 'check')}."
    elif any(each.verdict == "changed" for each in decision.changes):
        conclusion = "The gate passed, but a score with no direction has changed."
    else:
        conclusion = "The gate passed." if checks else "Nothing was required of these scores."
    scores, changes = map(_score_row, decision.series), map(_change_row, decision.changes)
    return GateReport(list(scores), list(changes), checks, list(_notes(decision)), conclusion)


def _score_row(series: GatedSeries) -> tuple[str | int, ...]:
    results = series.results
    values = series.values(results.graded)
    unscored = (+results.unscored).total() + len(results.graded) - len(values)
    if (found := series.estimate(values)) is None:
        return series.name, "none", "", 0, unscored
    interval = _interval(found.low, found.high)
    return series.name, _number(found.value), interval, found.count, unscored


def _change_row(change: BaselineChange) -> tuple[str, ...]:
    name, before, found = change.series.name, _number(change.before), change.difference
    if change.after is None or found is None:
        return name, before, "none", "", "", "", change.verdict
    difference = (_number(found.value, signed=True), _interval(found.low, found.high, signed=True))
    on = "all, unpaired" if change.pairs is None else _count(change.pairs, "pair")
    return name, before, _number(change.after), *difference, on, change.verdict


def _requirement_check(outcome: RequirementOutcome, decision: GateDecision) -> GateCheck:
    requirement, series, mean = outcome.requirement, outcome.series, outcome.mean
    name = f"{series.name}{requirement.operator}{requirement.bound:.15g}"
    details = _reasons(series, decision.rules.allowed_skips)
    if mean is None or outcome.worst_case is None:
        lacks = "has no label" if series.label else "has no number"
        cause = f"each result {lacks}" if series.results.graded else "nothing was scored"
        if series.has_impossible_label:
            cause = f"{series.results.name} has only the labels true and false"
        return GateCheck(name, "fail", cause, details)
    scores = _count(outcome.scored, "score")
    summary = f"{_exactly_enough(mean, requirement.bound)} on average over {scores}"
    if outcome.unscored and requirement.holds_for(mean):
        unscored = f"the {outcome.unscored:,} with no score"
        if math.isinf(outcome.worst_case):
            summary += f", but {unscored} could hide a miss, since the output has no min and max"
        else:
            worst = _exactly_enough(outcome.worst_case, requirement.bound)
            summary += f", {'and' if outcome.is_met else 'but'} {worst} if {unscored} had the worst"
        if not outcome.is_within_bound:
            details = _reasons(series, decision.rules.allowed_skips, with_advice=True)
    if outcome.scored < outcome.min_scored:
        summary += f"; it needs at least {outcome.min_scored:,} scores"
    if outcome.is_met:
        return GateCheck(name, "pass", summary)
    missed = [x for x in series.values(series.results.graded) if not requirement.holds_for(x[1])]
    missed.sort(key=lambda each: -abs(each[1] - requirement.bound))
    return GateCheck(name, "fail", summary, [*details, *_examples([x for x, _ in missed])])


def _baseline_check(change: BaselineChange, decision: GateDecision) -> GateCheck:
    name, is_failed = f"{change.series.name} against the baseline", decision.fails(change)
    if change.after is None:
        summary = f"nothing was scored, where the baseline has {change.left_out:,}"
    elif decision.has_too_few(change) and change.verdict != "worse":
        summary = "only {1:,} scored, where the baseline has {0:,}".format(*change.sizes)
    else:
        summary = f"{change.verdict}, from {_number(change.before)} to {_number(change.after)}"
        if change.assumed_worst:
            summary += f", if the {change.assumed_worst:,} with no score had the worst"
    if not is_failed:
        return GateCheck(name, "pass", summary)
    reasons = _reasons(change.series, decision.rules.allowed_skips)
    then, now = change.sizes
    have_vanished = 2 * (now + change.series.results.unscored.total()) < then
    advice = [_HOW_TO_RENEW] if have_vanished else []
    return GateCheck(name, "fail", summary, [*reasons, *advice, *_examples(change.fallen)])


def _reasons(
    series: GatedSeries, allowed_skips: Sequence[str], *, with_advice: bool = False
) -> list[str]:
    lines = []
    for why, count in series.results.counted_as_worst(allowed_skips).most_common(_REASONS_SHOWN):
        lines.append(f"{count:,} {why.state}: {excerpt(why.reason)}")
        own = [each for each in series.results.ungraded if each.why == why]
        own.sort(key=lambda each: not each.error)
        named = (x.title + (f": {excerpt(x.error)}" if x.error else "") for x in own)
        lines += [f"  {each}" for each in dict.fromkeys(named)][:_UNGRADED_SHOWN]
        if with_advice and _may_be_expected(why, own):
            lines.append(f"  {_HOW_TO_ALLOW}")
    return lines


def _may_be_expected(why: NoScore, targets: Iterable[UngradedTarget]) -> bool:
    """Allowing the skip of a missing or blank answer would hide a crash."""
    is_about_answer = _ABOUT_THE_ANSWER.search(why.reason)
    return why.state == "skipped" and not is_about_answer and all(x.has_answer for x in targets)


def _examples(graded: Sequence[GradedTarget]) -> Iterator[str]:
    for each in graded[:_EXAMPLES_SHOWN]:
        result = each.label or _number(each.score or 0)
        yield f"{each.title}: {result}" + (f": {excerpt(x)}" if (x := each.explanation) else "")
    if (more := len(graded) - _EXAMPLES_SHOWN) > 0:
        yield f"and {more:,} more"


def _notes(decision: GateDecision) -> Iterator[str]:
    for series in dict.fromkeys(each.series for each in decision.outcomes):
        results = series.results
        labels = {each.casefold() for each in results.labels}
        are_free = labels and not (results.output.choices or results.are_booleans)
        if series.label and are_free and series.label.casefold() not in labels:
            seen = ", ".join(results.labels[:_REASONS_SHOWN])
            yield f"{series.name}: no result has that label, so check its spelling: {seen}"
    if not (baseline := decision.rules.baseline):
        return
    changes = decision.changes
    compared = {each.series for each in changes}
    now = {each.results.name for each in decision.series}
    for text, names in {
        "Compared unpaired, since the runs share too few different inputs": _names(
            x for x in changes if x.after is not None and x.pairs is None
        ),
        "Chance may explain the change for the worse; for a firm bound, add a --require": _names(
            x for x in changes if x.verdict == "unclear" and x.looks_worse
        ),
        "These cannot be worse until their output or a --require gives them a direction": _names(
            x for x in changes if not x.direction
        ),
        "Some of the baseline's examples have no score now, and were left out": [
            f"{x.left_out:,} of {x.series.name}" for x in changes if x.pairs and x.left_out
        ],
        "Not in the baseline": [x.name for x in decision.series if x not in compared],
        "Only in the baseline": [name for name in baseline.scores if name not in now],
    }.items():
        if names:
            yield f"{text}: {excerpt(', '.join(names))}"


def _names(changes: Iterable[BaselineChange]) -> list[str]:
    return [each.series.name for each in changes]


def quoted_input(value: object) -> str:
    return f'"{excerpt(as_text(value), _INPUT_EXCERPT)}"'


def excerpt(text: str, length: int = _EXCERPT) -> str:
    line = " ".join(text[: 10 * length].split())
    return line if len(line) <= length else f"{line[: length - 3]}..."


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _number(value: float, *, signed: bool = False) -> str:
    return "+" * (signed and value > 0) + amount_text(value, "number")


def _exactly_enough(value: float, bound: float) -> str:
    """With more digits if it would be rounded onto the bound, or past it."""
    rounded = float((text := _number(value)).replace(",", ""))
    return text if (rounded - bound) * (value - bound) > 0 else f"{value:.10g}"


def _interval(low: float | None, high: float | None, *, signed: bool = False) -> str:
    if low is None or high is None:
        return "too few to tell"
    return f"{_number(low, signed=signed)} to {_number(high, signed=signed)}"
