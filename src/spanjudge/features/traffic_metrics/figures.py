"""Turns a sample of traffic into figures: over the whole range, by value, and step by step."""

import math
from bisect import bisect_right
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TypeVar

from spanjudge.features.charts.intervals import SHARE, Estimate, Scale, estimate_of
from spanjudge.features.traffic_metrics.estimates import (
    AMOUNT,
    estimate_quantile,
    estimate_total,
    exactly,
    moments_of,
)
from spanjudge.features.traffic_metrics.sampling import Observation, TrafficSample
from spanjudge.store.columns import utc

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True, slots=True)
class TrafficFigures:
    """An interval shows what sampling leaves unknown, so that of an exact figure has no width.

    A figure is null if no trace has it. Its `count` is the number of traces that it stands on.
    """

    traces: Estimate
    errors: Estimate
    """The traces in which some span failed."""
    error_rate: Estimate | None
    latency_p50_ms: Estimate | None
    latency_p95_ms: Estimate | None
    tokens: Estimate | None
    tokens_per_trace: Estimate | None
    """Over the traces that record tokens."""
    cost: Estimate | None
    """In US dollars."""
    cost_per_trace: Estimate | None


@dataclass(frozen=True, slots=True)
class TrafficPoint:
    start: datetime
    figures: TrafficFigures


@dataclass(frozen=True)
class TrafficLine:
    value: str | None
    """The dimension's value, or `(none)` for traces that lack one. Null for all the traffic."""
    overall: TrafficFigures
    points: list[TrafficPoint]
    """Oldest first, without the steps in which no trace began."""


def figures_of(sample: TrafficSample) -> TrafficFigures:
    failures, latencies = sample.observations("error"), sample.observations("latency_ms")
    tokens, costs = sample.observations("tokens"), sample.observations("cost")
    if sample.counts is None:
        traces = estimate_total([each._replace(value=1) for each in failures])
        errors, error_rate = estimate_total(failures), _mean(failures, SHARE)
        if error_rate and not errors.value:  # The sample may have missed a few.
            errors = replace(errors, high=(error_rate.high or 0) * traces.value)
    else:
        count, failed = (sum(x.traces for x in sample.counts), sum(x.errors for x in sample.counts))
        traces, errors = exactly(count, count), exactly(failed, count)
        error_rate = exactly(failed / count, count) if count else None
    return TrafficFigures(
        traces,
        errors,
        error_rate,
        latency_p50_ms=_quantile(latencies, 0.5),
        latency_p95_ms=_quantile(latencies, 0.95),
        tokens=estimate_total(tokens) if tokens else None,
        tokens_per_trace=_mean(tokens, AMOUNT),
        cost=estimate_total(costs) if costs else None,
        cost_per_trace=_mean(costs, AMOUNT),
    )


def split_figures(sample: TrafficSample) -> dict[str, TrafficFigures]:
    """The figures of each value of the sample's split, the commonest first."""
    found = {value: figures_of(own) for value, own in _by_value(sample).items()}
    return dict(sorted(found.items(), key=lambda each: (-each[1].traces.value, each[0])))


def line_of(sample: TrafficSample, edges: Sequence[int], value: str | None = None) -> TrafficLine:
    steps = _partition(sample, lambda _, start: edges[bisect_right(edges, start) - 1])
    points = [TrafficPoint(utc(start), figures_of(steps[start])) for start in sorted(steps)]
    return TrafficLine(value, figures_of(sample), points)


def split_lines(sample: TrafficSample, edges: Sequence[int]) -> list[TrafficLine]:
    """A line for each value of the sample's split, the commonest first."""
    lines = [line_of(own, edges, value) for value, own in _by_value(sample).items()]
    return sorted(lines, key=lambda line: (-line.overall.traces.value, line.value))


def _by_value(sample: TrafficSample) -> dict[str, TrafficSample]:
    return _partition(sample, lambda group, _: group)


def _partition(sample: TrafficSample, key: Callable[[str, int], Key]) -> dict[Key, TrafficSample]:
    """`key` takes a value of the split and a time."""
    parts: dict[Key, TrafficSample] = {}

    def part(group: str, start: int) -> TrafficSample:
        if (own := key(group, start)) not in parts:
            parts[own] = TrafficSample(None if sample.counts is None else [])
        return parts[own]

    for count in sample.counts or ():
        own = part(count.group, count.start)
        own.counts = [*(own.counts or ()), count]
    for each in sample.traces:
        part(each.group, each.outline.start_ns // 10**9).traces.append(each)
    for each in sample.extracted:
        part(each.group, each.outline.start_ns // 10**9).extracted.append(each)
    return parts


def _unread_share(observations: Sequence[Observation]) -> float:
    """The finite population correction, which is 0 if every trace was read."""
    weights = [each.weight for each in observations]
    return 1 - sum(weights) / sum(each * each for each in weights)


def _mean(observations: Sequence[Observation], scale: Scale) -> Estimate | None:
    if not observations:
        return None
    moments, count = moments_of(observations), len(observations)
    if not (unread := _unread_share(observations)):
        return exactly(moments.mean, count)
    return estimate_of(moments, scale, count, unread)


def _quantile(observations: Sequence[Observation], share: float) -> Estimate | None:
    if not observations:
        return None
    found = estimate_quantile(observations, share, _unread_share(observations))
    return replace(found, high=None) if found.high == math.inf else found
