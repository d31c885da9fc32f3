"""What does a chart measure, how does a figure of it read, and is that good news or bad?"""

from dataclasses import dataclass
from typing import NamedTuple

from spanjudge.evals import Output
from spanjudge.features.charts.figures import ChartLine, Figure, charted_label
from spanjudge.features.charts.intervals import Estimate
from spanjudge.web.formats import MISSING, number


class Trend(NamedTuple):
    is_up: bool
    tone: str
    text: str


@dataclass(frozen=True)
class Measure:
    """The mean score; or where there are only labels, the share of one."""

    output: Output
    label: str | None = None
    is_share: bool = True
    is_truth: bool = False

    @classmethod
    def of(cls, line: ChartLine | None, output: Output) -> "Measure":
        labels = line.overall.labels if line else {}
        if line is None or (label := charted_label(line.overall, output)) is None:
            is_share = line is None or line.is_share
            is_truth = is_share and bool(labels) and labels.keys() <= {"true", "false"}
            return cls(output, None, is_share, is_truth)
        return cls(Output(), label)

    @property
    def title(self) -> str:
        label = "true" if self.is_truth else self.label
        return "Mean score" if label is None else f"Share \u201c{label}\u201d"

    def read(self, figure: Figure) -> Estimate | None:
        return figure.of(self.label)

    def text(self, value: float | None) -> str:
        return self.share(value) if self.is_share and value is not None else number(value)

    @staticmethod
    def share(value: float) -> str:
        """To a tenth, or finer where that would read as none or all."""
        return f"{round(value * 100, 3 if min(value, 1 - value) < 0.001 else 1):g}%"

    def value(self, figure: Figure) -> str:
        return self.text(found.value) if (found := self.read(figure)) else MISSING

    def interval(self, figure: Figure) -> str:
        if (found := self.read(figure)) is None:
            return MISSING
        if found.low is None:
            return "no spread yet"
        return f"{self.text(found.low)} to {self.text(found.high)}"

    def tone(self, figure: Figure) -> str:
        found, (threshold, sign) = self.read(figure), (self.output.threshold, self._better)
        if found is None or threshold is None or not sign:
            return ""
        return "good" if (found.value - threshold) * sign >= 0 else "bad"

    def trend(self, line: ChartLine) -> Trend | None:
        before, after = self.read(line.earlier), self.read(line.lately)
        if line.changed_at is None or before is None or after is None:
            return None
        is_up = after.value > before.value
        tone = "" if not self._better else "good" if is_up == (self._better > 0) else "bad"
        return Trend(
            is_up, tone, f"{self.text(after.value)} lately, from {self.text(before.value)}"
        )

    def label_tone(self, label: str) -> str:
        scores = {x.label: x.score for x in self.output.choices if x.score is not None}
        if label not in scores or not self._better or len(set(scores.values())) < 2:
            return ""
        ranked = sorted(scores.values(), key=lambda score: score * self._better)
        tone = {ranked[0]: "bad", ranked[-1]: "good"}.get(scores[label], "")
        return tone if ranked.count(scores[label]) == 1 else ""

    @property
    def _better(self) -> int:
        return {"maximize": 1, "minimize": -1, None: 0}[self.output.direction]


def scored(figure: Figure, *, is_brief: bool = False) -> str:
    """So that failures never hide behind a good mean."""
    if not figure.failed:
        return f"{figure.count:,} scored"
    said = f"{figure.count:,} of {figure.count + figure.failed:,} scored, {figure.failed:,} failed"
    cause = "" if is_brief else " by a content filter"
    return f"{said} ({figure.blocked:,} blocked{cause})" if figure.blocked else said
