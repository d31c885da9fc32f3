"""Where does each part of a chart go? In per cent of its width and height, so that it scales."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from spanjudge.features.charts.figures import ChartLine, Point
from spanjudge.features.charts.intervals import Estimate
from spanjudge.features.charts.windows import Window, round_times
from spanjudge.store.engine.rollups import DAY, MINUTE
from spanjudge.web.formats import percent
from spanjudge.web.readings import Measure

_TICKS = tuple(MINUTE * each for each in (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440))
_MOST_TICKS = 7
_UNITS = ((1e9, "G"), (1e6, "M"), (1e3, "k"))

Run = list[tuple[float, Estimate]]


class Shapes(NamedTuple):
    """SVG paths."""

    line: str
    band: str
    dots: str


@dataclass(frozen=True)
class Plot:
    window: Window
    measure: Measure
    levels: list[float]
    """The values that have a grid line, from the bottom to the top."""

    @classmethod
    def fitted(cls, window: Window, measure: Measure, lines: Sequence[ChartLine]) -> "Plot":
        """The wide interval of a point with few scores is cut off, and flattens no line."""
        found = [x for line in lines for point in line.points if (x := measure.read(point.figure))]
        values = [each.value for each in found]
        values += [] if measure.output.threshold is None else [measure.output.threshold]
        for ends in ([x.low for x in found], [x.high for x in found]):
            known = sorted(each for each in ends if each is not None)
            values += known[len(known) // 5 : len(known) - len(known) // 5]
        if measure.is_share:
            return cls(window, measure, _levels(0, min(max([*values, 0.04]), 1)))
        return cls(window, measure, _levels(min(values, default=0), max(values, default=1)))

    def x(self, seconds: float) -> float:
        window = self.window
        return round(100 * (seconds - window.since) / (window.until - window.since), 2)

    def y(self, value: float) -> float:
        low, high = self.levels[0], self.levels[-1]
        return round(min(max(100 * (high - value) / (high - low), 0), 100), 2)

    def level_text(self, level: float) -> str:
        """Short enough for the margin, and with the digits that tell two levels apart."""
        if self.measure.is_share:
            return percent(level)
        largest = max(map(abs, self.levels))
        size, unit = next((each for each in _UNITS if largest >= each[0]), (1, ""))
        return f"{level / size:.6g}{unit if level else ''}"

    @property
    def step_width(self) -> float:
        return self.x(self.window.since + self.window.step)

    def middle(self, point: Point) -> float:
        start = point.start.timestamp()
        return self.x((start + self.window.end_of(start)) / 2)

    @property
    def tick_seconds(self) -> int:
        least = max((self.window.until - self.window.since) / _MOST_TICKS, self.window.step)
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

    def shapes(self, line: ChartLine) -> Shapes:
        """A step with no score is a gap, and a point between gaps is a dot."""
        strokes, bands, dots = [], [], []
        runs = list(self._runs(line))
        for run in runs:
            places = [f"{x},{self.y(found.value)}" for x, found in run]
            strokes.append("M" + "L".join(places))
            if len(run) == 1 or run is runs[-1]:
                dots.append(f"M{places[-1]}h0")
            if len(run) == 1:
                (x, found), half = run[0], self.step_width / 3
                run = [(round(x - half, 2), found), (round(x + half, 2), found)]
            top = [f"{x},{self.y(e.value if e.high is None else e.high)}" for x, e in run]
            bottom = [f"{x},{self.y(e.value if e.low is None else e.low)}" for x, e in run]
            bands.append("M" + "L".join(top + bottom[::-1]) + "Z")
        return Shapes("".join(strokes), "".join(bands), "".join(dots))

    def _runs(self, line: ChartLine) -> Iterator[Run]:
        run: Run = []
        for point in line.points:
            if found := self.measure.read(point.figure):
                if run and self.middle(point) - run[-1][0] > 1.5 * self.step_width:
                    yield run
                    run = []
                run.append((self.middle(point), found))
        if run:
            yield run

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


def _levels(low: float, high: float) -> list[float]:
    """Round numbers that take in both, about four steps apart."""
    if high - low <= 1e-9 * max(abs(high), 1e-90):
        room = abs(high) / 10 or 1
        low, high = low - room, high + room
    size = 10 ** math.floor(math.log10((high - low) / 4))
    step = next(size * each for each in (1, 2, 2.5, 5, 10) if size * each * 4.001 >= high - low)
    first, last = math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6)
    return [step * each for each in range(first, last + 1)]
