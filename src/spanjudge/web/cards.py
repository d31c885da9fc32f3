"""What does the card of one chart show?"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from spanjudge.engine.annotations.rollups import OTHER
from spanjudge.features.charts.figures import ChartLine, Figure
from spanjudge.features.charts.overview import Chart
from spanjudge.features.charts.versions import VersionChange
from spanjudge.features.charts.windows import Window
from spanjudge.store.columns import utc
from spanjudge.store.engine.series import METADATA, NO_VALUE
from spanjudge.web.plots import Plot
from spanjudge.web.readings import Measure, scored
from spanjudge.web.urls import page_url

COLOURS = 6


def colours_of(charts: Sequence[Chart]) -> dict[str, str]:
    """The commonest values of a split are drawn, each in one colour on all charts."""
    counts: Counter[str] = Counter()
    for chart in charts:
        counts.update({line.value or "": line.overall.count for line in chart.split})
    del counts[NO_VALUE]  # It is always drawn, and in grey.
    drawn = sorted(value for value, _ in counts.most_common(COLOURS))
    return {NO_VALUE: "no-value"} | {value: f"series-{n}" for n, value in enumerate(drawn, 1)}


def iso(seconds: float) -> str:
    return utc(seconds).strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass(frozen=True)
class Card:
    chart: Chart
    window: Window
    facet: str = ""
    colours: Mapping[str, str] | None = None
    versions: Sequence[VersionChange] = ()

    @property
    def id(self) -> str:
        return f"chart-{self.chart.of.series.key:x}"

    @property
    def overall(self) -> Figure:
        return self.chart.whole.overall if self.chart.whole else Figure()

    @cached_property
    def measure(self) -> Measure:
        return Measure.of(self.chart.whole, self.chart.of.output)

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
        return sorted(self.chart.split, key=lambda line: (line.value == NO_VALUE, line.value))

    def name_of(self, value: str | None) -> str | None:
        return f"no {self.facet.removeprefix(METADATA)}" if value == NO_VALUE else value

    @cached_property
    def plot(self) -> Plot:
        return Plot.fitted(self.window, self.measure, [line for line, _ in self.drawn])

    @cached_property
    def labels(self) -> dict[str, str]:
        """With their colours. None where the line says the same, or where values are compared."""
        if self.measure.is_truth or (self.by_value and self.measure.label is None):
            return {}
        chosen = [each.label for each in self.chart.of.output.choices]
        labels = [
            x for x in dict.fromkeys([*chosen, *self.overall.labels]) if x in self.overall.labels
        ]
        tones = {label: self.measure.label_tone(label) for label in labels}
        # Beside good and bad, the colours that look least like them.
        numbers = (6, 1, 4, 2, 5, 3) if any(tones.values()) else range(1, COLOURS + 1)
        plain = (label for label in labels if not tones[label])
        return tones | {x: f"series-{numbers[n % COLOURS]}" for n, x in enumerate(plain)}

    def cases_url(
        self,
        since: float | None = None,
        until: float | None = None,
        value: str | None = None,
        label: str = "",
    ) -> str:
        """By default, behind the whole window."""
        series = self.chart.of.series
        since, until = since or self.window.since, until or self.window.until
        query = {"name": series.name, "source": series.source}
        query |= {
            "since": iso(since),
            "until": iso(until),
            "label": "" if label == OTHER else label,
        }
        if value and value != OTHER:
            query |= {"split": self.facet, "value": value}
        return page_url("projects", series.project, "cases", **query)

    @property
    def for_script(self) -> dict[str, Any]:
        """What `charts.js` shows under the cursor, by the start of each step."""
        steps: dict[int, list[dict[str, Any]]] = {}
        for line, colour in self.drawn:
            for point in line.points:
                figure, found = point.figure, self.measure.read(point.figure)
                said = f"{self.measure.interval(figure)} · " if found else ""
                shares = (
                    f"{x} {Measure.share(figure.labels[x].value)}"
                    for x in self.labels
                    if x in figure.labels
                )
                steps.setdefault(int(point.start.timestamp()), []).append(
                    {
                        "name": self.name_of(line.value),
                        "filter": None if line.value == OTHER else line.value,
                        "colour": colour or self.measure.tone(figure),
                        "y": self.plot.y(found.value) if found else 100,
                        "value": self.measure.value(figure),
                        "detail": said + scored(figure),
                        "shares": "" if line.value else " · ".join(shares),
                    }
                )
        versions = [(each.at.timestamp(), each.what) for each in self.versions]
        return {
            "since": self.window.since,
            "until": self.window.until,
            "edges": self.window.edges,
            "steps": steps,
            "versions": versions,
            "split": self.facet,
            "cases": self.cases_url(),
        }
