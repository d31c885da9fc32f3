"""What a row of the benchmark reports, and how its runs are combined."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace


class BenchmarkError(Exception):
    """The row has no figure: its answers were wrong, or it could not be run."""


@dataclass(frozen=True)
class Figure:
    measure: str
    value: float
    """What the goal is about: the ratio if there is one. Runs are ordered by it."""
    result: str
    ratio: str = ""
    goal: str = ""
    reached: bool | None = None
    runs: tuple[float, ...] = ()


def plain(measure: str, value: float, unit: str, digits: int = 0) -> Figure:
    return Figure(measure, value, f"{value:,.{digits}f} {unit}")


def against_f(measure: str, speed: float, unit: str, f: float, goal: float | None = None) -> Figure:
    ratio = f"{speed / f:.3g} F (F = {f:,.0f})"
    figure = Figure(measure, speed / f, f"{speed:,.0f} {unit}/CPU-s", ratio)
    return replace(figure, goal=f"{goal:g} F", reached=speed >= goal * f) if goal else figure


def under(measure: str, value: float, limit: float, unit: str, digits: int = 0) -> Figure:
    figure = plain(measure, value, unit, digits)
    return replace(figure, goal=f"< {limit:,g} {unit}", reached=value < limit)


def share(measure: str, result: str, part: float, of: str, goal: float) -> Figure:
    return Figure(measure, part, result, f"{part:.1%} of {of}", f"{goal:.0%}", part >= goal)


def medians(runs: Sequence[Sequence[Figure]]) -> Iterator[Figure]:
    """For each line, the figure of the middle run. The number of runs is odd."""
    for line in zip(*runs, strict=True):
        ordered = sorted(line, key=lambda each: each.value)
        yield replace(ordered[len(line) // 2], runs=tuple(each.value for each in line))


def percentile(values: Sequence[float], percent: int) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[percent - 1]
