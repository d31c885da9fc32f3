"""Turns a project's traffic into cards that are drawn as the charts of scores are."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

from spanjudge.evals import Output
from spanjudge.features.charts.intervals import Estimate
from spanjudge.features.charts.series import Chart, ChartSubject
from spanjudge.features.charts.summaries import ScoreSummary
from spanjudge.features.charts.timelines import ChartLine, ChartPoint
from spanjudge.features.traffic_metrics.estimates import exactly
from spanjudge.features.traffic_metrics.figures import TrafficFigures, TrafficLine
from spanjudge.features.traffic_metrics.reports import TrafficCharts
from spanjudge.features.traffic_metrics.units import Unit, amount_text
from spanjudge.store.columns import utc
from spanjudge.store.engine.rollups import OTHER
from spanjudge.store.engine.series import FIELD_OF_DIMENSION, NO_VALUE, USER, Series
from spanjudge.web.charts import ChartCard, ChartMetric, Plot, iso_time
from spanjudge.web.formats import MISSING, percent, plural
from spanjudge.web.urls import page_url


@dataclass(frozen=True, kw_only=True)
class TrafficMetric(ChartMetric):
    output: Output = field(default_factory=Output)
    is_share: bool = False
    heading: str
    unit: Unit
    total: str = ""
    """The name of the figure that is its sum over the range, if there is one."""

    def text(self, value: float | None) -> str:
        return MISSING if value is None else amount_text(value, self.unit)

    def interval(self, summary: ScoreSummary) -> str:
        if (found := summary.score) is None:
            return MISSING
        if found.low == found.high == found.value:
            return "exact"
        if found.low is None or found.high is None:
            return "estimated"
        return f"{self.text(found.low)} to {self.text(found.high)}"

    @staticmethod
    def counts(summary: ScoreSummary, *, is_brief: bool = False) -> str:
        return f"from {plural(summary.count, 'trace')}"


METRICS: Mapping[str, TrafficMetric] = {
    "traces": TrafficMetric(heading="Traces", unit="number"),
    "error_rate": TrafficMetric(
        heading="Traces with errors", unit="share", is_share=True, total="errors"
    ),
    "latency_p50_ms": TrafficMetric(heading="Median latency", unit="ms"),
    "latency_p95_ms": TrafficMetric(heading="95th-percentile latency", unit="ms"),
    "tokens_per_trace": TrafficMetric(heading="Tokens per trace", unit="tokens", total="tokens"),
    "cost_per_trace": TrafficMetric(heading="Cost per trace", unit="usd", total="cost"),
}


class _TrafficPlot(Plot):
    def gridline_text(self, level: float) -> str:
        has_unit = isinstance(self.metric, TrafficMetric) and self.metric.unit in ("ms", "usd")
        return self.metric.text(level) if has_unit and level else super().gridline_text(level)


@dataclass(frozen=True, kw_only=True)
class TrafficCard(ChartCard):
    figures: TrafficFigures

    @property
    def total(self) -> str:
        """The sum over the range in words, or empty if the metric has none."""
        if not self.metric.total:
            return ""
        total: Estimate = getattr(self.figures, self.metric.total)
        text = amount_text(total.value, "usd" if self.metric.unit == "usd" else "number")
        if total.low == total.high:
            return f"{text} in all"
        spread = f" ± {percent((total.high or 0) / total.value - 1)}" if total.value else ""
        return f"about {text}{spread} in all"

    @cached_property
    def metric(self) -> TrafficMetric:
        return METRICS[self.chart.subject.series.name]

    @cached_property
    def plot(self) -> Plot:
        """The axis begins at 0, so that a small change does not look large."""
        lines = [line for line, _ in self.drawn]
        zero = ChartPoint(utc(self.window.since), ScoreSummary(score=Estimate(0, None, None, 0)))
        return _TrafficPlot.fitted(
            self.window, self.metric, [*lines, replace(lines[0], points=[zero])]
        )

    def cases_url(
        self,
        since: float | None = None,
        until: float | None = None,
        value: str | None = None,
        label: str = "",
    ) -> str:
        """Links to the traces of a range, in as much of the slice as a filter can say."""
        series, where = self.chart.subject.series, self.where
        if value and value != OTHER:
            where = where.narrowed(self.dimension, value)
        conditions = ["error_count > 0"] if series.name == "error_rate" else []
        for dimension, values in where.by_dimension().items():
            if dimension in ("version", USER) and NO_VALUE not in values:
                conditions.append(f"{FIELD_OF_DIMENSION[dimension]} in {values!r}")
        return page_url(
            "projects",
            series.project,
            "traces",
            since=iso_time(since or self.window.since),
            until=iso_time(until or self.window.until),
            filter=" and ".join(conditions),
        )

    @property
    def tooltip_data(self) -> dict[str, Any]:
        links = {
            line.value: self.cases_url(value=line.value) for line, _ in self.drawn if line.value
        }
        return super().tooltip_data | {"links": links}


def traffic_charts(project: str, traffic: TrafficCharts | None) -> list[Chart]:
    """A chart for each metric that some trace has."""
    if traffic is None or not traffic.whole.points:
        return []

    def summary(figures: TrafficFigures, name: str) -> ScoreSummary:
        estimate: Estimate | None = getattr(figures, name)
        return ScoreSummary(estimate.count if estimate else 0, score=estimate)

    def line(own: TrafficLine, name: str) -> ChartLine:
        points = {each.start: summary(each.figures, name) for each in own.points}
        if name == "traces" and own.overall.traces.low == own.overall.traces.high:
            # A step with no traffic is a 0 and no gap, so that an outage shows.
            past = (
                utc(at) for at, end in pairwise(traffic.window.edges) if utc(end) <= traffic.read_at
            )
            points = dict.fromkeys(past, ScoreSummary(score=exactly(0, 0))) | points
        overall = summary(own.overall, name)
        steps = [ChartPoint(start, points[start]) for start in sorted(points)]
        return ChartLine(own.value, overall, steps, overall, overall, None, METRICS[name].is_share)

    return [
        Chart(
            ChartSubject(Series(project, name, "traffic"), None, Output()),
            line(traffic.whole, name),
            [line(each, name) for each in traffic.split],
        )
        for name in METRICS
        if getattr(traffic.whole.overall, name)
    ]
