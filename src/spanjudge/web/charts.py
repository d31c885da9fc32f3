"""Turns a chart into what its card shows: the text of its values, its SVG shapes and its links."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from spanjudge.evals import Output
from spanjudge.features.charts.intervals import Estimate
from spanjudge.features.charts.releases import Release
from spanjudge.features.charts.series import Chart, VersionChange
from spanjudge.features.charts.summaries import ScoreSummary
from spanjudge.features.charts.timelines import (
    ChartLine,
    ChartPoint,
    Window,
    charted_label,
    round_times,
)
from spanjudge.features.slices import ALL_TRAFFIC, Slice
from spanjudge.store.columns import utc
from spanjudge.store.engine.rollups import DAY, MINUTE, OTHER
from spanjudge.store.engine.series import METADATA_PREFIX, NO_VALUE
from spanjudge.web.formats import MISSING, number, percent
from spanjudge.web.urls import page_url

_COLOURS = 6
_TICKS = tuple(MINUTE * each for each in (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440))
_MAX_TICKS = 7
_UNITS = ((1e9, "G"), (1e6, "M"), (1e3, "k"))

_Segment = list[tuple[float, Estimate]]


class Trend(NamedTuple):
    is_up: bool
    tone: str
    text: str


@dataclass(frozen=True)
class ChartMetric:
    """What a chart draws: the mean score or, where there are only labels, the share of one."""

    output: Output
    label: str | None = None
    is_share: bool = True
    is_boolean: bool = False

    @classmethod
    def of(cls, line: ChartLine | None, output: Output) -> "ChartMetric":
        labels = line.overall.labels if line else {}
        if line is None or (label := charted_label(line.overall, output)) is None:
            is_share = line is None or line.is_share
            is_boolean = is_share and bool(labels) and labels.keys() <= {"true", "false"}
            return cls(output, None, is_share, is_boolean)
        return cls(Output(), label)

    @property
    def title(self) -> str:
        label = "true" if self.is_boolean else self.label
        if label is not None:
            return f"Share \u201c{label}\u201d"
        if self.is_share or self.output.middle is None:
            return "Mean score"
        return f"Mean score ({number(self.output.min)} to {number(self.output.max)})"

    def estimate(self, summary: ScoreSummary) -> Estimate | None:
        return summary.of(self.label)

    def text(self, value: float | None) -> str:
        return self.share(value) if self.is_share and value is not None else number(value)

    @staticmethod
    def share(value: float) -> str:
        """Rounds to a tenth of a per cent, or finer where that would read as none or all."""
        return f"{round(value * 100, 3 if min(value, 1 - value) < 0.001 else 1):g}%"

    def value(self, summary: ScoreSummary) -> str:
        return self.text(found.value) if (found := self.estimate(summary)) else MISSING

    def interval(self, summary: ScoreSummary) -> str:
        if (found := self.estimate(summary)) is None:
            return MISSING
        if found.low is None:
            return "no spread yet"
        return f"{self.text(found.low)} to {self.text(found.high)}"

    def tone(self, summary: ScoreSummary) -> str:
        found, (threshold, sign) = self.estimate(summary), (self.output.threshold, self._direction)
        if found is None or threshold is None or not sign:
            return ""
        return "good" if (found.value - threshold) * sign >= 0 else "bad"

    def trend(self, line: ChartLine) -> Trend | None:
        before, after = self.estimate(line.earlier), self.estimate(line.lately)
        if line.changed_at is None or before is None or after is None:
            return None
        is_up = after.value > before.value
        tone = "" if not self._direction else "good" if is_up == (self._direction > 0) else "bad"
        text = f"{self.text(after.value)} lately, from {self.text(before.value)}"
        return Trend(is_up, tone, text)

    def label_tone(self, label: str) -> str:
        scores = {x.label: x.score for x in self.output.choices if x.score is not None}
        if label not in scores or not self._direction or len(set(scores.values())) < 2:
            return ""
        ranked = sorted(scores.values(), key=lambda score: score * self._direction)
        tone = {ranked[0]: "bad", ranked[-1]: "good"}.get(scores[label], "")
        return tone if ranked.count(scores[label]) == 1 else ""

    @staticmethod
    def counts(summary: ScoreSummary, *, is_brief: bool = False) -> str:
        """Names the failures beside the scores, so that a good mean never hides them."""
        scored, failed = summary.count, summary.failed
        if not failed:
            return f"{scored:,} scored"
        text = f"{scored:,} of {scored + failed:,} scored, {failed:,} failed"
        cause = "" if is_brief else " by a content filter"
        return f"{text} ({summary.blocked:,} blocked{cause})" if summary.blocked else text

    @property
    def _direction(self) -> int:
        return {"maximize": 1, "minimize": -1, None: 0}[self.output.direction]


class LinePaths(NamedTuple):
    """The SVG paths of one line."""

    line: str
    band: str
    dots: str


@dataclass(frozen=True)
class Plot:
    """Places the parts of a chart, in per cent of its width and height so that it scales."""

    window: Window
    metric: ChartMetric
    gridlines: list[float]
    """The values that have a grid line, from the bottom to the top."""

    @classmethod
    def fitted(cls, window: Window, metric: ChartMetric, lines: Sequence[ChartLine]) -> "Plot":
        """Fits the y axis. The widest intervals are cut off, so that they flatten no line."""
        estimates = (metric.estimate(point.figure) for line in lines for point in line.points)
        found = list(filter(None, estimates))
        values = [each.value for each in found]
        values += [] if metric.output.threshold is None else [metric.output.threshold]
        least, most = min(values, default=0), max(values, default=1)
        for ends in ([x.low for x in found], [x.high for x in found]):
            known = sorted(each for each in ends if each is not None)
            values += known[len(known) // 5 : len(known) - len(known) // 5]
        if metric.is_share:
            return cls(window, metric, _gridlines(0, min(max([*values, 0.04]), 1)))
        if least == most and metric.output.middle is not None:  # A flat line shows its whole scale.
            values += [metric.output.min or 0, metric.output.max or 0]
        room = most - least or math.inf  # Intervals may add the lines' own height on each side.
        low = max(min(values, default=least), least - room)
        return cls(window, metric, _gridlines(low, min(max(values, default=most), most + room)))

    def x(self, seconds: float) -> float:
        window = self.window
        return round(100 * (seconds - window.since) / (window.until - window.since), 2)

    def y(self, value: float) -> float:
        low, high = self.gridlines[0], self.gridlines[-1]
        return round(min(max(100 * (high - value) / (high - low), 0), 100), 2)

    def gridline_text(self, level: float) -> str:
        """A label that fits the margin, with the digits that tell two grid lines apart."""
        if self.metric.is_share:
            return percent(level)
        largest = max(map(abs, self.gridlines))
        size, unit = next((each for each in _UNITS if largest >= each[0]), (1, ""))
        return f"{level / size:.6g}{unit if level else ''}"

    @property
    def step_width(self) -> float:
        return self.x(self.window.since + self.window.step)

    def middle(self, point: ChartPoint) -> float:
        start = point.start.timestamp()
        return self.x((start + self.window.end_of(start)) / 2)

    @property
    def tick_seconds(self) -> int:
        least = max((self.window.until - self.window.since) / _MAX_TICKS, self.window.step)
        return next((each for each in _TICKS if each >= least), math.ceil(least / DAY) * DAY)

    @property
    def ticks(self) -> list[int]:
        window = self.window
        around = round_times(window.since, window.until, self.tick_seconds, window.zone)
        times = [each for each in around if window.since <= each <= window.until]
        return [each for each in times if self.x(each) < 97 or len(times) < 3]

    def tick_text(self, at: int) -> str:
        local = datetime.fromtimestamp(at, self.window.zone)
        return local.strftime("%b %d" if self.tick_seconds >= DAY else "%H:%M")

    def paths(self, line: ChartLine) -> LinePaths:
        """A step with no score is a gap, and a point between gaps is a dot."""
        strokes, bands, dots = [], [], []
        segments = list(self._segments(line))
        for segment in segments:
            places = [f"{x},{self.y(found.value)}" for x, found in segment]
            strokes.append("M" + "L".join(places))
            if len(segment) == 1 or segment is segments[-1]:
                dots.append(f"M{places[-1]}h0")
            if len(segment) == 1:
                (x, found), half = segment[0], self.step_width / 3
                segment = [(round(x - half, 2), found), (round(x + half, 2), found)]
            top = [f"{x},{self.y(e.value if e.high is None else e.high)}" for x, e in segment]
            bottom = [f"{x},{self.y(e.value if e.low is None else e.low)}" for x, e in segment]
            bands.append("M" + "L".join(top + bottom[::-1]) + "Z")
        return LinePaths("".join(strokes), "".join(bands), "".join(dots))

    def _segments(self, line: ChartLine) -> Iterator[_Segment]:
        segment: _Segment = []
        for point in line.points:
            if found := self.metric.estimate(point.figure):
                if segment and self.middle(point) - segment[-1][0] > 1.5 * self.step_width:
                    yield segment
                    segment = []
                segment.append((self.middle(point), found))
        if segment:
            yield segment

    def shares(self, line: ChartLine, labels: Collection[str]) -> dict[str, str]:
        """For each label, the path of its part of the stacked bars."""
        paths = dict.fromkeys(labels, "")
        for point in line.points:
            width = round((self.middle(point) - self.x(point.start.timestamp())) * 2 * 0.84, 2)
            top, left = 100.0, self.middle(point) - width / 2
            for label in labels:
                if (share := point.figure.labels.get(label)) and share.count:
                    top -= (height := 100 * share.value)
                    paths[label] += f"M{left:.2f},{top:.1f}h{width}v{height:.1f}h-{width}Z"
        return paths


def _gridlines(low: float, high: float) -> list[float]:
    """Returns round numbers that enclose the range in about four steps."""
    if high - low <= 1e-9 * max(abs(high), 1e-90):
        room = abs(high) / 10 or 1
        low, high = low - room, high + room
    size = 10 ** math.floor(math.log10((high - low) / 4))
    step = next(size * each for each in (1, 2, 2.5, 5, 10) if size * each * 4.001 >= high - low)
    first, last = math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6)
    return [step * each for each in range(first, last + 1)]


@dataclass(frozen=True)
class ChartCard:
    chart: Chart
    window: Window
    dimension: str = ""
    colours: Mapping[str, str] | None = None
    versions: Sequence[VersionChange] = ()
    where: Slice = ALL_TRAFFIC
    releases: Sequence[Release] = ()

    @property
    def id(self) -> str:
        return f"chart-{self.chart.subject.series.key:x}"

    @property
    def overall(self) -> ScoreSummary:
        return self.chart.whole.overall if self.chart.whole else ScoreSummary()

    @cached_property
    def metric(self) -> ChartMetric:
        return ChartMetric.of(self.chart.whole, self.chart.subject.output)

    @cached_property
    def drawn(self) -> list[tuple[ChartLine, str]]:
        """Each line with its colour, which is empty for the whole series."""
        colours = self.colours or {}
        split = [(x, colours[x.value]) for x in self.by_value if x.value and x.value in colours]
        return split or ([(self.chart.whole, "")] if self.chart.whole else [])

    @property
    def by_value(self) -> list[ChartLine]:
        """Empty if no score has a value, since the whole line then says the same."""
        if all(line.value == NO_VALUE for line in self.chart.split):
            return []
        # The lines that are drawn come first, by name. The others stay commonest first.
        drawn = [line for line in self.chart.split if line.value in (self.colours or {})]
        drawn.sort(key=lambda line: (line.value == NO_VALUE, line.value))
        return drawn + [line for line in self.chart.split if line.value not in (self.colours or {})]

    def name_of(self, value: str | None) -> str | None:
        return f"no {self.dimension.removeprefix(METADATA_PREFIX)}" if value == NO_VALUE else value

    @cached_property
    def plot(self) -> Plot:
        return Plot.fitted(self.window, self.metric, [line for line, _ in self.drawn])

    @cached_property
    def labels(self) -> dict[str, str]:
        """The labels and their colours. Empty if the line says the same, or the chart is split."""
        if self.metric.is_boolean or (self.by_value and self.metric.label is None):
            return {}
        known = self.overall.labels
        chosen = [each.label for each in self.chart.subject.output.choices]
        labels = [each for each in dict.fromkeys([*chosen, *known]) if each in known]
        tones = {label: self.metric.label_tone(label) for label in labels}
        # Beside good and bad, use the colours that look least like them.
        numbers = (6, 1, 4, 2, 5, 3) if any(tones.values()) else range(1, _COLOURS + 1)
        plain = (label for label in labels if not tones[label])
        return tones | {x: f"series-{numbers[n % _COLOURS]}" for n, x in enumerate(plain)}

    def cases_url(
        self,
        since: float | None = None,
        until: float | None = None,
        value: str | None = None,
        label: str = "",
    ) -> str:
        """Links to the cases of a range, by default the whole window."""
        query = {"label": "" if label == OTHER else label}
        if value and value != OTHER:
            query |= {"split": self.dimension, "value": value}
        return self._url("cases", since, until, **query)

    @property
    def why_url(self) -> str:
        """After a change that was not for the better, the time since is set against that before."""
        line = self.chart.whole
        trend = line and self.metric.trend(line)
        if not (line and line.changed_at and trend) or trend.tone == "good":
            return self._url("why")
        baseline_since = iso_time(self.window.since)
        return self._url("why", line.changed_at.timestamp(), baseline_since=baseline_since)

    def _url(
        self, page: str, since: float | None = None, until: float | None = None, **more: str
    ) -> str:
        project, name, source = self.chart.subject.series
        times = {"since": since or self.window.since, "until": until or self.window.until}
        query = {key: iso_time(at) for key, at in times.items()} | more
        where = self.where.parameters()
        return page_url("projects", project, page, name=name, source=source, **query, where=where)

    @property
    def tooltip_data(self) -> dict[str, Any]:
        """What `charts.js` shows under the cursor, by the start of each step."""
        steps: dict[int, list[dict[str, Any]]] = {}
        for line, colour in self.drawn:
            for point in line.points:
                row = self._tooltip_row(line, colour, point.figure)
                steps.setdefault(int(point.start.timestamp()), []).append(row)
        marks = [(x.at.timestamp(), f"Version {x.version} began") for x in self.releases]
        marks += [(x.at.timestamp(), f"Changed to {x.what}") for x in self.versions]
        return {
            "since": self.window.since,
            "until": self.window.until,
            "edges": self.window.edges,
            "steps": steps,
            "marks": marks,
            "split": self.dimension,
            "cases": self.cases_url(),
        }

    def _tooltip_row(self, line: ChartLine, colour: str, summary: ScoreSummary) -> dict[str, Any]:
        metric, found = self.metric, self.metric.estimate(summary)
        labels = [each for each in self.labels if each in summary.labels]
        shares = (f"{each} {metric.share(summary.labels[each].value)}" for each in labels)
        return {
            "name": self.name_of(line.value),
            "filter": None if line.value == OTHER else line.value,
            "colour": colour or metric.tone(summary),
            "y": self.plot.y(found.value) if found else 100,
            "value": metric.value(summary),
            "detail": (f"{metric.interval(summary)} · " if found else "") + metric.counts(summary),
            "shares": "" if line.value else " · ".join(shares),
        }


def colours_of(charts: Iterable[Chart]) -> dict[str, str]:
    """The commonest values of a split are drawn, each in one colour on all charts."""
    counts: Counter[str] = Counter()
    for chart in charts:
        counts.update({line.value or "": line.overall.count for line in chart.split})
    del counts[NO_VALUE]  # It is always drawn, and in grey.
    drawn = sorted(value for value, _ in counts.most_common(_COLOURS))
    return {NO_VALUE: "no-value"} | {value: f"series-{n}" for n, value in enumerate(drawn, 1)}


def iso_time(seconds: float) -> str:
    return utc(seconds).strftime("%Y-%m-%dT%H:%M:%SZ")
