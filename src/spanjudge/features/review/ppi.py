"""Prediction-powered inference (PPI++): the mean that people would give, from a few labels.

The labels' mean is moved by how much their verdicts differ from all verdicts, times a factor that
makes the variance least. The method is that of Angelopoulos, Duchi and Zrnic (2023).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from spanjudge.features.charts.intervals import Z_95, Estimate, Scale, estimate_of
from spanjudge.store.engine.rollups import Moments

_IMAGINED_LABELS = 2 * Z_95**2
"""Labels of which the judge tells nothing. A few real ones may show none of its errors."""


class LabelledPair(NamedTuple):
    human: float
    judge: float
    weight: float
    """How much traffic the label stands for."""


@dataclass(frozen=True)
class CorrectedEstimate:
    corrected: Estimate
    """The mean that people would have given."""
    judge: float
    """The judge's own mean on the same traffic."""
    labels_alone: Estimate


def corrected_estimate(
    pairs: Sequence[LabelledPair], judge_mean: float, judged_size: float, scale: Scale
) -> CorrectedEstimate:
    """`pairs` were drawn from verdicts that have that mean and effective size."""
    total, squares = sum(x.weight for x in pairs), sum(x.weight**2 for x in pairs)
    size = total * total / squares
    human = sum(x.weight * x.human for x in pairs) / total
    judge = sum(x.weight * x.judge for x in pairs) / total
    deviations = [(x.weight * (x.human - human), x.weight * (x.judge - judge)) for x in pairs]
    variance = sum(y * y for y, _ in deviations) / squares
    judge_variance = sum(f * f for _, f in deviations) / squares
    covariance = sum(y * f for y, f in deviations) / squares
    varies = len({x.judge for x in pairs}) > 1
    factor = min(max(covariance / judge_variance, 0), 1) if varies else 0

    # The part of the variance that the judge explains is known from all verdicts, not from the few.
    imagined = _IMAGINED_LABELS * (scale.high - scale.low) ** 2 / 4 / size
    explained = factor * (2 * covariance - factor * judge_variance)
    saved = explained and explained / (variance + imagined) * max(1 - size / judged_size, 0)

    def estimate(mean: float, size: float) -> Estimate:
        mean = min(max(mean, scale.low), scale.high)
        # The spread of two values follows from their mean, which the correction has moved.
        spread = (mean - scale.low) * (scale.high - mean) if is_binary else variance
        moments = Moments(size, size, mean * size, mean * size, (mean * mean + spread) * size)
        return estimate_of(moments, scale, len(pairs))

    is_binary = scale.is_choice and {x.human for x in pairs} <= {scale.low, scale.high}
    corrected = estimate(human + factor * (judge_mean - judge), size / (1 - saved))
    return CorrectedEstimate(corrected, judge_mean, estimate(human, size))
