"""Puts the figures of a comparison into words, for the page and the command alike."""

from collections.abc import Mapping

from spanjudge.features.charts.intervals import Estimate
from spanjudge.features.compare.comparison import ComparedSeries, Comparison
from spanjudge.features.compare.query import TIME
from spanjudge.features.traffic_metrics.units import Unit, amount_text


def side_text(estimate: Estimate | None, unit: Unit) -> str:
    return amount_text(estimate.value, unit) if estimate else "no data"


def difference_text(series: ComparedSeries) -> str:
    if series.difference is None:
        return ""
    return _signed(series.difference.value, series.unit) + " points" * (series.unit == "share")


def interval_text(series: ComparedSeries) -> str:
    if series.difference is None:
        return ""
    ends = (series.difference.low, series.difference.high)
    low, high = (None if end is None else _signed(end, series.unit) for end in ends)
    if low and high:
        return f"{low} to {high}"
    return f"at least {low}" if low else f"at most {high}" if high else "too few to tell"


def conclusion(comparison: Comparison, titles: Mapping[str, str] = {}) -> str:
    """`titles` replace the names of traffic metrics."""
    a, b = ("A", "B") if comparison.by == TIME else (comparison.a.value, comparison.b.value)
    if comparison.worse:
        names = (titles[name].lower() if name in titles else name for name in comparison.worse)
        return f"{b} is worse than {a} in {', '.join(names)}."
    if comparison.unjudged:
        return f"It is not known whether {b} is worse: {'; '.join(comparison.unjudged)}."
    return f"Nothing shows that {b} is worse than {a}."


def _signed(value: float, unit: Unit) -> str:
    """A difference of shares is in percentage points, and so has no per cent sign."""
    return "+" * (value > 0) + amount_text(value, unit).removesuffix("%")
