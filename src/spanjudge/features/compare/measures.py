"""Estimates each score and each traffic metric on both sides of a comparison."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from spanjudge.evals.score import Direction
from spanjudge.features.charts.intervals import SHARE, Estimate, Scale, estimate_of
from spanjudge.features.charts.series import ChartSubject
from spanjudge.features.charts.summaries import group_by, scale_of, total_of
from spanjudge.features.compare.differences import MeanEvidence, estimate_means, session_effect
from spanjudge.features.traffic_metrics.estimates import AMOUNT, estimate_quantile, moments_of
from spanjudge.features.traffic_metrics.sampling import Measure, Observation, TrafficSample
from spanjudge.features.traffic_metrics.units import UNITS, Unit
from spanjudge.store.engine.rollups import Moments, Sums
from spanjudge.store.engine.series import Series
from spanjudge.store.features.rollup_totals import AggregatedRow
from spanjudge.store.features.traffic_metrics import TraceScores

SeriesKind = Literal["score", "failures", "traffic"]

_QUANTILE_Z = 2.4
"""Wider than 95%. Latencies have gaps, as before a timeout, which a wider interval may jump."""


class Measured(NamedTuple):
    name: str
    source: str
    unit: Unit
    direction: Direction | None
    a: Estimate | None
    b: Estimate | None
    kind: SeriesKind = "score"
    label: str | None = None


@dataclass
class SideData:
    """All that was read for one side."""

    traffic: TrafficSample
    sums: Mapping[Series, Sequence[AggregatedRow]]
    sessions: Mapping[str, bytes | None]
    """By the id of each trace in a sample, its session."""
    scores: Sequence[TraceScores]
    """The scores of those traces. They show how alike the turns of a session fare."""
    sampled_share: float

    def by_label(self, series: Series) -> dict[str, Sums]:
        """The empty label has the sums of all the annotations."""
        rows = group_by(self.sums[series], "label")
        return {"": Sums()} | {label: total_of(own) for label, own in rows.items()}

    def evidence(self, series: Series, label: str) -> MeanEvidence | None:
        """For the share of a label or, with the empty label, for the mean score."""
        sums = self.by_label(series)
        total = sums[""]
        moments = sums.get(label, Sums()).share_of(total) if label else total.moments()
        count = total.total if label else total.scored
        if min(count, moments.w, moments.ww, total.all_ww) <= 0:
            return None
        overlap = max(total.reach / total.all_ww, 1)
        return MeanEvidence(moments, count, overlap * self._session_effect(series, label))

    def failure_evidence(self, series: Series) -> MeanEvidence | None:
        """For the share of runs that failed. Failures are taken to cluster as fully as they can."""
        total = self.by_label(series)[""]
        if (count := total.total + total.failed) <= 0:
            return None
        per_trace = total.total * total.all_ww / total.all_w**2 if total.total > 0 else 1
        effect = max(per_trace, 1) * self._session_effect(series, None)
        return _counted(total.failed, count, effect)

    @cached_property
    def _scores_by_series(self) -> dict[tuple[str, str], list[TraceScores]]:
        found = defaultdict(list)
        for each in self.scores:
            found[each.name, each.posted_by].append(each)
        return found

    def _session_effect(self, series: Series, label: str | None) -> float:
        """With None for a label, it is the most that the effect could be."""
        sums: dict[str, list[float]] = defaultdict(lambda: [0, 0])
        posted_by = "" if series.attachment else series.source
        for each in self._scores_by_series[series.name, posted_by]:
            own = sums[each.trace_id]
            if label == "":
                own[:] = own[0] + (each.score_sum or 0), own[1] + each.scored
            else:
                own[:] = own[0] + each.total * (each.label == label), own[1] + each.total
        traces = [Observation(y / w, w, self.sessions[x]) for x, (y, w) in sums.items() if w]
        return session_effect(traces, self.sampled_share)


def measure_series(subject: ChartSubject, a: SideData, b: SideData) -> Iterator[Measured]:
    """Yields the mean score or, if there is none, the share of each label."""
    series, output = subject.series, subject.output
    sums = [a.by_label(series), b.by_label(series)]
    if any(each[""].scored > 0 for each in sums):
        scale = scale_of(output, is_binary=not any(each[""].graded for each in sums))
        means = _means(a.evidence(series, ""), b.evidence(series, ""), scale)
        unit: Unit = "share" if scale == SHARE else "number"
        yield Measured(series.name, series.source, unit, output.direction, *means)
        return
    for label in sorted({*sums[0], *sums[1]} - {""}):
        shares = _means(a.evidence(series, label), b.evidence(series, label), SHARE)
        yield Measured(f"{series.name}:{label}", series.source, "share", None, *shares, label=label)


def measure_failures(series: Series, a: SideData, b: SideData) -> Iterator[Measured]:
    """Yields the share of runs that failed, if any did, since those could hide a fall."""
    if any(side.by_label(series)[""].failed > 0 for side in (a, b)):
        shares = _means(a.failure_evidence(series), b.failure_evidence(series), SHARE)
        name = f"{series.attachment} (failed runs)"
        yield Measured(name, series.source, "share", "minimize", *shares, kind="failures")


def measure_traffic(a: TrafficSample, b: TrafficSample) -> Iterator[Measured]:
    """Yields rates and figures for each trace. Totals say only which side had more traffic."""

    def means(measure: Measure) -> tuple[Estimate | None, Estimate | None]:
        first, second = (_mean_evidence(x.observations(measure)) for x in (a, b))
        return _means(first, second, AMOUNT)

    def quantiles(share: float) -> tuple[Estimate | None, Estimate | None]:
        first, second = (_quantile(x.observations("latency_ms"), share) for x in (a, b))
        return first, second

    found = {
        "error_rate": _means(_error_evidence(a), _error_evidence(b), SHARE),
        "latency_p50_ms": quantiles(0.5),
        "latency_p95_ms": quantiles(0.95),
        "tokens_per_trace": means("tokens"),
        "cost_per_trace": means("cost"),
    }
    for name, sides in found.items():
        direction: Direction | None = None if name == "tokens_per_trace" else "minimize"
        if any(sides):
            yield Measured(name, "traffic", UNITS[name], direction, *sides, kind="traffic")


def _means(
    a: MeanEvidence | None, b: MeanEvidence | None, scale: Scale
) -> tuple[Estimate | None, Estimate | None]:
    if a and b:
        return estimate_means(a, b, scale)

    def alone(own: MeanEvidence | None) -> Estimate | None:
        return estimate_of(own.moments, scale, own.count, own.design_effect) if own else None

    return alone(a), alone(b)


def _counted(hits: int, count: int, design_effect: float) -> MeanEvidence:
    return MeanEvidence(Moments(count, count, hits, hits, hits), count, design_effect)


def _mean_evidence(traces: Sequence[Observation]) -> MeanEvidence | None:
    return MeanEvidence(moments_of(traces), len(traces), session_effect(traces)) if traces else None


def _error_evidence(sample: TrafficSample) -> MeanEvidence | None:
    """Errors are rare, so the exact counts are used where there are any."""
    traces = sample.observations("error")
    if not (sample.counts and traces):
        return _mean_evidence(traces)
    errors, count = sum(x.errors for x in sample.counts), sum(x.traces for x in sample.counts)
    return _counted(errors, count, session_effect(traces, 1 / traces[0].weight))


def _quantile(traces: Sequence[Observation], share: float) -> Estimate | None:
    if not traces:
        return None
    line = estimate_quantile(traces, share, design_effect=0).value
    effect = session_effect([each._replace(value=each.value > line) for each in traces])
    found = estimate_quantile(traces, share, effect, _QUANTILE_Z)
    return replace(found, high=None) if found.high == math.inf else found
