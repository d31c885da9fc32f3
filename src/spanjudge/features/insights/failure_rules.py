"""Decides which results of a series count as failures, and says how it decided."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from spanjudge.config import did_you_mean
from spanjudge.evals import Output
from spanjudge.features.charts import cases
from spanjudge.features.charts.series import ChartSubject, SeriesQuery
from spanjudge.features.charts.summaries import read_summaries
from spanjudge.runtime.errors import InvalidRequestError
from spanjudge.store import Transaction
from spanjudge.store.features import insights
from spanjudge.store.features.insights import Extent, Outcome, Population

BadSide = Literal["low", "high"]

_SCORES_READ = 500
_FEW_SCORES = 11
_RARE = 0.05
_WORST_SHARE = 0.2


class FailureRule(NamedTuple):
    failure: Outcome
    success: Outcome
    text: str

    @classmethod
    def of_labels(cls, labels: Sequence[str], reason: str) -> "FailureRule":
        failure = Outcome(labels=tuple(labels))
        text = f"A failure has the label {' or '.join(map(repr, labels))}{reason}."
        return cls(failure, failure._replace(has_label=False), text)

    def reversed(self) -> "FailureRule":
        text = self.text.replace("has the label", "has any label but", 1)
        return FailureRule(self.success, self.failure, text)


async def find_rule(
    tx: Transaction,
    subject: ChartSubject,
    population: Population,
    sizes: dict[str, Extent],
    label: str,
    bad: BadSide | None,
) -> FailureRule:
    """By default the bad side is the one that a chart's cases list first."""
    series, output = subject.series, subject.output
    query = SeriesQuery(name=series.name, since=population.since, until=population.until)
    if label:
        summary = (await read_summaries(tx, series, output, *query.seconds())).get("")
        rule = _rule_of_label(label, output, list(summary.labels) if summary else [])
        return rule.reversed() if bad == "low" else rule
    order, reason = await cases.worst_end(tx, subject, query)
    if ranked := await cases.ranked_labels(tx, subject, *query.seconds(), order):
        return _rule_of_ranked_labels(ranked, output)
    scores = [each.score for each in output.choices if each.score is not None]
    if not scores and output.threshold is None:
        if await cases.is_pass_or_fail(tx, series, *query.seconds()) and (output.max or 1) == 1:
            scores = [0, 1]
        else:
            drawn, _ = await insights.draw(tx, population, sizes, Outcome(), _SCORES_READ)
            scores = [each.score for each in drawn if each.score is not None]
    if bad:
        return rule_of_scores(output, scores, is_low_bad=bad == "low")
    return rule_of_scores(output, scores, is_low_bad=order == "lowest", reason=reason)


def _rule_of_label(label: str, output: Output, seen: Sequence[str]) -> FailureRule:
    choices = [each.label for each in output.choices]
    same = [
        each for each in dict.fromkeys([*choices, *seen]) if each.casefold() == label.casefold()
    ]
    if choices and not same:
        raise InvalidRequestError(f"there is no label {label!r}; {did_you_mean(label, choices)}")
    others = f"; the labels that were seen are {', '.join(map(repr, seen))}"
    return FailureRule.of_labels(same or [label], others if seen and not same else "")


def _rule_of_ranked_labels(ranked: Sequence[str], output: Output) -> FailureRule:
    known = dict.fromkeys([*ranked, *(each.label for each in output.choices)])
    if bad := [each for each in known if cases.sentiment(each) < 0]:
        return FailureRule.of_labels(bad, ", by what the word means")
    if good := [each for each in known if cases.sentiment(each) > 0]:
        return FailureRule.of_labels(good, ", by what the word means").reversed()
    return FailureRule.of_labels(ranked[:1], ", since the rarest is taken to be the bad one")


def rule_of_scores(
    output: Output, scores: Sequence[float], *, is_low_bad: bool, reason: str = ""
) -> FailureRule:
    """`scores` are the choices' scores, or else a sample. A score at the limit passes."""
    limit, what = _limit_of(output, scores, is_low_bad)
    side = "below" if is_low_bad else "above"
    text = f"A failure is a score {side} {limit:g}, {what}. {reason}".rstrip()
    if is_low_bad:
        failure = Outcome(max_score=math.nextafter(limit, -math.inf))
        return FailureRule(failure, Outcome(min_score=limit), text)
    failure = Outcome(min_score=math.nextafter(limit, math.inf))
    return FailureRule(failure, Outcome(max_score=limit), text)


def _limit_of(output: Output, scores: Sequence[float], is_low_bad: bool) -> tuple[float, str]:
    if output.threshold is not None:
        return output.threshold, "the threshold"
    worst_first = sorted(scores or [0, 1], reverse=not is_low_bad)
    low, high, distinct = min(worst_first), max(worst_first), len(set(worst_first))
    is_coarse = bool(output.choices) or distinct <= _FEW_SCORES
    if output.min is not None and output.max is not None:
        middle = (output.min + output.max) / 2
    else:
        middle = 0.5 if low >= 0 and high <= 1 else math.nan
    beyond = sum(x < middle if is_low_bad else x > middle for x in worst_first) / len(worst_first)
    if distinct == 1 or (0 < beyond < 1 if is_coarse else _RARE <= beyond <= 1 - _RARE):
        return low if math.isnan(middle) else middle, "the middle of the scale"
    if is_coarse:
        return (low + high) / 2, "midway between the worst and the best"
    limit = worst_first[int(len(worst_first) * _WORST_SHARE)]
    if limit == worst_first[0]:  # Many have the worst score, and none is beyond it.
        limit = next(each for each in worst_first if each != limit)
    return limit, "which marks off about the worst fifth"
