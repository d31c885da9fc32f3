"""Reads a requirement such as `faithful>=0.9`, and says whether a score's results meet it."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from spanjudge.config import did_you_mean
from spanjudge.evals.score import Direction
from spanjudge.features.gate.results import GatedSeries
from spanjudge.runtime.errors import InvalidRequestError

_FORM = re.compile(r"(.+)([<>]=)(.*)", re.DOTALL)
_EXAMPLES = "write 'NAME>=0.9', 'NAME<=0.1' or 'NAME:LABEL<=0.05'"


@dataclass(frozen=True)
class Requirement:
    subject: str
    operator: str
    bound: float

    @classmethod
    def parse(cls, text: str) -> "Requirement":
        """Raises InvalidRequestError."""
        if not (match := _FORM.fullmatch(text.strip())):
            if not any(sign in text for sign in "<>="):
                raise InvalidRequestError(
                    f"--require '{text}' has no bound; put it in quotes, as in '{text}>=0.9'. "
                    "Without them, a shell takes >=0.9 for a file named =0.9 to write to"
                )
            raise InvalidRequestError(f"--require '{text}' cannot be read; {_EXAMPLES}")
        try:
            bound = float(match[3])
        except ValueError:
            bound = math.nan
        if not math.isfinite(bound):
            advice = "end it with one number, such as 0.9 for 90%, and repeat --require for more"
            raise InvalidRequestError(f"--require '{text}' cannot be read; {advice}")
        return cls(match[1].strip(), match[2], bound)

    def __str__(self) -> str:
        return f"{self.subject}{self.operator}{self.bound:.15g}"

    @property
    def direction(self) -> Direction:
        return "maximize" if self.operator == ">=" else "minimize"

    def holds_for(self, value: float) -> bool:
        is_beyond = value > self.bound if self.operator == ">=" else value < self.bound
        return is_beyond or math.isclose(value, self.bound, rel_tol=1e-12)

    def series_among(self, scores: Sequence[GatedSeries]) -> list[GatedSeries]:
        """What it is about, in each project that has such a score. Raises InvalidRequestError."""
        by_name: dict[str, list[GatedSeries]] = {}
        for each in scores:
            own = each.results
            for name in {own.name, f"{own.project}/{own.name}" if own.project else own.name}:
                by_name.setdefault(name, []).append(each)
        # A name and a label may both have colons, so the longest name that fits is taken.
        fitting = (x for x in by_name if f"{self.subject}:".startswith(f"{x}:"))
        if (name := max(fitting, key=len, default="")) not in by_name:
            raise self._error(_unknown_name(self.subject.partition(":")[0], scores))
        label = None if name == self.subject else self.subject[len(name) + 1 :].strip()
        return [self._checked(each, label) for each in by_name[name]]

    def _checked(self, whole: GatedSeries, label: str | None) -> GatedSeries:
        results, name = whole.results, whole.name
        choices = {each.label.casefold(): each for each in results.output.choices}
        if label is None:
            first = next(iter(choices.values()), None)
            if results.is_judge and first and first.score is None:
                example = f"'{name}:{first.label}{self.operator}{self.bound:g}'"
                raise self._error(f"{name} has labels and no scores; name one, as in {example}")
            series = whole
        elif choice := choices.get(label.casefold()):
            series = GatedSeries(f"{name}:{choice.label}", results, choice.label)
        elif choices or results.is_judge or not label:
            known = [each.label for each in choices.values()]
            hint = did_you_mean(label, known) if known else "leave the label out"
            raise self._error(f"{name} has no label '{label}'; {hint}")
        else:
            series = GatedSeries(f"{name}:{label}", results, label)
        low, high, _ = series.bounds
        since = f"since {series.name} is {low:g} to {high:g}"
        if (low, high) == (0, 1) and 1 < self.bound <= 100:
            since += f"; for {self.bound:g}%, write {self.bound / 100:g}"
        if self.bound < low if self.operator == ">=" else self.bound > high:
            raise self._error(f"it could never fail, {since}")
        if not (self.holds_for(low) or self.holds_for(high)):
            raise self._error(f"it could never be met, {since}")
        return series

    def _error(self, cause: str) -> InvalidRequestError:
        return InvalidRequestError(f"--require '{self}': {cause}")


def _unknown_name(name: str, scores: Sequence[GatedSeries]) -> str:
    if criteria := [each.name for each in scores if each.results.evaluated_by == name]:
        return f"'{name}' has criteria, so name one of: {', '.join(criteria)}"
    hint = did_you_mean(name, [each.name for each in scores]) if scores else "there are none"
    return f"no score is named '{name}'; {hint}"


@dataclass(frozen=True)
class RequirementOutcome:
    requirement: Requirement
    series: GatedSeries
    mean: float | None
    """Null if nothing was scored."""
    worst_case: float | None
    """The mean if each unscored target had the worst score. Infinite if there is no worst."""
    scored: int
    unscored: int
    min_scored: int

    @property
    def is_met(self) -> bool:
        return self.is_within_bound and self.scored >= self.min_scored

    @property
    def is_within_bound(self) -> bool:
        return self.worst_case is not None and self.requirement.holds_for(self.worst_case)


def check_requirement(
    requirement: Requirement, series: GatedSeries, allowed_skips: Sequence[str], min_scored: int
) -> RequirementOutcome:
    graded = series.results.graded
    values = [value for _, value in series.values(graded)]
    # Code may give a label and no score, or the reverse, and that could hide a miss as well.
    unscored = series.results.counted_as_worst(allowed_skips).total() + len(graded) - len(values)
    if not values or series.has_impossible_label:
        return RequirementOutcome(requirement, series, None, None, 0, unscored, min_scored)
    total, bounds = math.fsum(values), series.bounds
    worst = bounds.low if requirement.direction == "maximize" else bounds.high
    worst_case = (total + (worst * unscored if unscored else 0)) / (len(values) + unscored)
    mean = total / len(values)
    return RequirementOutcome(
        requirement, series, mean, worst_case, len(values), unscored, min_scored
    )
