"""Whether a theme is more frequent in the scored traffic than it was in the baseline."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from scipy.special import betainc

from spanjudge.features.insights.sampling import SampledCase, ScoredSample
from spanjudge.features.insights.themes.results import Trend
from spanjudge.features.insights.themes.texts import FailureText

_FALSE_ALARMS = 0.05
"""The most often that any theme is marked when nothing has changed."""
_LEAST_GROWTH = 1.5


class _Rate(NamedTuple):
    """So many independent failures among so many targets are as much evidence as the sample."""

    failures: float
    targets: float


def trends_of(
    sample: ScoredSample,
    groups: Sequence[Sequence[FailureText]],
    baseline: ScoredSample | None,
    past: Sequence[FailureText],
    past_groups: Sequence[Sequence[FailureText]],
) -> list[Trend | None]:
    """`past` is those of the baseline's failures that were grouped."""
    trends: list[Trend | None] = []
    for group, past_group in zip(groups, past_groups, strict=True):
        comparable = [each.case for each in past if each.source == group[0].source]
        if not baseline or not (comparable if baseline.failures else baseline.passes):
            trends.append(None)
            continue
        seen = _weight(comparable) / baseline.failure_weight if comparable else 1
        cases, past_cases = [x.case for x in group], [x.case for x in past_group]
        now = _rate(cases, cases, sample.total_weight)
        before = _rate(past_cases, comparable or baseline.passes, baseline.total_weight * seen)
        is_clear = _chance_of_rise(now, before) < _FALSE_ALARMS / len(groups)
        is_large = now.failures * before.targets >= _LEAST_GROWTH * before.failures * now.targets
        trends.append(("growing" if past_group else "new") if is_clear and is_large else None)
    return trends


def _weight(cases: Sequence[SampledCase]) -> float:
    return sum(each.weight for each in cases)


def _rate(cases: Sequence[SampledCase], others: Sequence[SampledCase], total: float) -> _Rate:
    """Failures of one trace or session count as one. With no `cases`, `others` give the scale."""
    clusters: dict[str | None, float] = defaultdict(float)
    for each in cases or others:
        target = each.annotation.target
        clusters[target.session_id or target.trace_id] += each.weight
    unit = sum(each**2 for each in clusters.values()) / sum(clusters.values())
    return _Rate(_weight(cases) / unit, total / unit)


def _chance_of_rise(now: _Rate, before: _Rate) -> float:
    """The one-sided p-value of the exact test that two Poisson rates are equal."""
    expected = now.targets / (now.targets + before.targets)
    return float(betainc(now.failures, before.failures + 1, expected))
