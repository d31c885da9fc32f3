"""The difference between two sets of scores on the same examples.

`docs/explanation/statistics.md` explains the method.
"""

import math
import statistics
from collections.abc import Sequence

from spanjudge.evals.score import Direction
from spanjudge.features.charts.intervals import SHARE, Scale, estimate_of
from spanjudge.features.compare.comparison import ComparisonVerdict, verdict_by_direction
from spanjudge.features.compare.differences import Difference, significant_by_holm
from spanjudge.store.engine.rollups import Moments

_UNBOUNDED = Scale()
MIN_PAIRS = 6
"""Fewer pairs say nothing of how large a change can be, so only the scale bounds it."""


def paired_difference(
    pairs: Sequence[tuple[float, float]], scale: Scale = _UNBOUNDED
) -> Difference | None:
    """The mean of candidate minus baseline, over pairs of (baseline, candidate). None if no pairs.

    As in a chart's interval, about two imagined changes are added in each direction. They are as
    large as those seen make likely or, while few pairs differ, a large part of the scale.
    Scores with no known scale that are all 0 or 1 are taken to be a pass rate.
    """
    if not pairs:
        return None
    scores = [score for pair in pairs for score in pair]
    if scale == _UNBOUNDED and set(scores) <= {0, 1}:
        scale = SHARE
    changes = [0 if math.isclose(a, b) else b - a for a, b in pairs]
    count, total = len(changes), math.fsum(changes)
    seen = max(scores) - min(scores)
    reach = max(scale.high - scale.low, seen)
    if count >= MIN_PAIRS:
        extent = reach if math.isfinite(reach) else seen
        likely = abs(total) / count + 2.5 * statistics.stdev(changes)
        unseen = extent / (1 + sum(map(bool, changes)))
        reach = min(reach, max(*map(abs, changes), likely, unseen))
    if not 0 < reach < math.inf:
        return Difference(total / count, None, None)
    moments = Moments(count, count, total, total, math.fsum(x * x for x in changes))
    found = estimate_of(moments, Scale(-reach, reach, is_choice=True), count)
    return Difference(found.value, found.low, found.high)


def verdicts_of(
    scores: Sequence[tuple[Difference | None, Direction | None]],
) -> list[ComparisonVerdict]:
    """The verdict on each of several scores, which allows for their number as `compare` does."""
    significant = significant_by_holm([difference for difference, _ in scores])
    return [
        verdict_by_direction(difference, direction) if difference and is_significant else "unclear"
        for (difference, direction), is_significant in zip(scores, significant, strict=True)
    ]
