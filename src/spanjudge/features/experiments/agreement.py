"""Statistics of the agreement between a judge's labels and a person's."""

import math
import statistics
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from spanjudge.features.charts.intervals import Z_95


@dataclass(frozen=True)
class Agreement:
    labelled: int
    agreed: int
    rate: float
    interval: tuple[float, float]
    """Wilson's 95% interval for the rate."""
    kappa: float | None
    """Cohen's kappa: 0 is chance and 1 is perfect. Null if both only ever gave one label."""
    matrix: dict[str, dict[str, int]]
    """Counts by the person's label, and then by the judge's."""


@dataclass(frozen=True)
class NumericAgreement:
    labelled: int
    rank_correlation: float | None
    """Spearman's: 1 is the same order. Null if either side only ever gave one number."""
    mean_error: float
    """The mean distance between the judge's number and the person's."""
    bias: float
    """How much higher the judge's numbers are on average."""


def number_in(label: str | None) -> float | None:
    """A dataset holds a person's number as the text of a label."""
    try:
        number = float(label or "")
    except ValueError:
        return None
    return number if abs(number) < 1e300 else None


def numeric_agreement_of(pairs: Sequence[tuple[float, float]]) -> NumericAgreement:
    """`pairs` has the person's number with the judge's, and is not empty."""
    human, judge = zip(*pairs, strict=True)
    varies = min(len(set(human)), len(set(judge))) > 1
    return NumericAgreement(
        len(pairs),
        statistics.correlation(_ranks(human), _ranks(judge)) if varies else None,
        sum(abs(b - a) / len(pairs) for a, b in pairs),
        sum((b - a) / len(pairs) for a, b in pairs),
    )


def _ranks(values: Sequence[float]) -> list[float]:
    """Equal values share the mean of their places."""
    ordered = sorted(values)
    return [(bisect_left(ordered, x) + bisect_right(ordered, x)) / 2 for x in values]


def agreement_of(pairs: Mapping[tuple[str, str], int], choices: Sequence[str] = ()) -> Agreement:
    """`pairs` counts the person's label with the judge's, and is not empty. Case plays no part."""
    spelling: dict[str, str] = {}
    for label in (*choices, *sorted(x for _, x in pairs), *sorted(x for x, _ in pairs)):
        spelling.setdefault(label.casefold(), label)
    matrix = {label: dict.fromkeys(spelling.values(), 0) for label in spelling.values()}
    for (human, judge), count in pairs.items():
        matrix[spelling[human.casefold()]][spelling[judge.casefold()]] += count
    total, agreed = sum(pairs.values()), sum(matrix[label][label] for label in matrix)
    by_chance = sum(
        sum(matrix[label].values()) * sum(row[label] for row in matrix.values()) for label in matrix
    )
    above_chance = total * total - by_chance
    kappa = (agreed * total - by_chance) / above_chance if above_chance else None
    return Agreement(total, agreed, agreed / total, _wilson(agreed, total), kappa, matrix)


def _wilson(agreed: int, total: int) -> tuple[float, float]:
    middle, padded = agreed + Z_95**2 / 2, total + Z_95**2
    margin = Z_95 * math.sqrt(agreed * (total - agreed) / total + Z_95**2 / 4)
    return max((middle - margin) / padded, 0), min((middle + margin) / padded, 1)


def chance_of_split(fixed: int, broken: int) -> float:
    """How often equally good versions would differ so one-sidedly: McNemar's exact test."""
    changed = fixed + broken
    ways = term = 1
    for count in range(min(fixed, broken)):
        term = term * (changed - count) // (count + 1)
        ways += term
    return min(2 * ways / (1 << changed), 1.0)
