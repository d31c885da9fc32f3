"""How a series has changed since the baseline: on the same examples if they can be told."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from spanjudge.evals.score import Direction
from spanjudge.features.compare.comparison import ComparisonVerdict
from spanjudge.features.compare.differences import Difference, difference_of, estimate_means
from spanjudge.features.compare.paired import MIN_PAIRS, paired_difference
from spanjudge.features.gate.results import GatedSeries, GradedTarget, evidence_of

_Values = Sequence[tuple[GradedTarget, float]]
_Key = Literal["input_digest", "origin"]


@dataclass(frozen=True)
class BaselineChange:
    series: GatedSeries
    direction: Direction | None
    before: float
    after: float | None = None
    """Null if nothing was scored. Both means are of what was compared."""
    difference: Difference | None = None
    pairs: int | None = None
    """Null if the comparison is unpaired."""
    assumed_worst: int = 0
    """How many targets with no score were given the worst."""
    left_out: int = 0
    """How many of the baseline's examples were not compared."""
    fallen: Sequence[GradedTarget] = ()
    """The paired results that became worse, the furthest first."""
    verdict: ComparisonVerdict = "unclear"
    sizes: tuple[int, int] = (0, 0)
    """How many traces, sessions or examples have a score in the baseline, and now."""

    @property
    def has_shrunk(self) -> bool:
        return 2 * self.sizes[1] < self.sizes[0]

    @property
    def looks_worse(self) -> bool:
        if self.after is None or self.direction is None:
            return False
        is_lower = self.after < self.before
        return self.after != self.before and is_lower == (self.direction == "maximize")


def change_since(
    series: GatedSeries, before: _Values, direction: Direction | None, unscored: int
) -> BaselineChange:
    """Up to `unscored` examples get the worst score, so that a blank hides no fall."""
    after = series.values(series.results.graded)
    seen = [value for _, value in (*before, *after)]
    sign, bounds = (-1 if direction == "minimize" else 1), series.bounds
    worst = bounds.low if sign > 0 else bounds.high
    if math.isinf(worst):
        worst = min(seen) if sign > 0 else max(seen)
    scale, unscored = series.scale_for([*seen, worst]), unscored if direction else 0

    if (key := _shared_key(before, after)) is None:
        blanks = [(GradedTarget(f"blank {n}", None, None, None), worst) for n in range(unscored)]
        a, b = estimate_means(evidence_of(before), evidence_of([*after, *blanks]), scale)
        difference = difference_of(a, b)
        return BaselineChange(series, direction, a.value, b.value, difference, None, unscored)

    then, now = _means_by(key, before), _means_by(key, after)
    lost = [x for x in then if x not in now and x in series.results.examples]
    assumed = dict.fromkeys(sorted(lost, key=lambda x: -sign * then[x])[:unscored], worst)
    pairs = [(then[x], value) for x, value in (now | assumed).items() if x in then]
    if not after:
        mean, if_worst = fmean(value for _, value in before), paired_difference(pairs, scale)
        return BaselineChange(series, direction, mean, None, if_worst, left_out=len(before))
    falls = [(sign * (value - then.get(_example(key, x), value)), x) for x, value in after]
    return BaselineChange(
        series,
        direction,
        before=fmean(a for a, _ in pairs),
        after=fmean(b for _, b in pairs),
        difference=paired_difference(pairs, scale),
        pairs=len(pairs),
        assumed_worst=len(assumed),
        left_out=len(then) - len(pairs),
        fallen=[x for fall, x in sorted(falls, key=lambda each: each[0]) if fall < 0],
    )


def _shared_key(before: _Values, after: _Values) -> _Key | None:
    """What pairs most of the smaller side, and does not fold many traces into a few pairs."""
    if not after:
        return "input_digest"
    origins = min(len({x.origin for x, _ in side}) for side in (before, after))
    keys: tuple[_Key, ...] = ("input_digest", "origin")
    for key in keys:
        a, b = ({_example(key, x) for x, _ in side} for side in (before, after))
        shared = len(a & b)
        if shared >= min(MIN_PAIRS, origins) and 2 * shared >= min(len(a), len(b)):
            return key
    return None


def _means_by(key: _Key, values: _Values) -> dict[str, float]:
    """Repeats of an input, and the spans of a trace, are one example."""
    groups: dict[str, list[float]] = defaultdict(list)
    for target, value in values:
        groups[_example(key, target)].append(value)
    return {name: fmean(own) for name, own in groups.items()}


def _example(key: _Key, target: GradedTarget) -> str:
    return getattr(target, key) or target.origin
