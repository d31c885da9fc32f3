"""Decides whether results pass the gate."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from spanjudge.features.compare.comparison import MIN_EXPECTED_SCORES
from spanjudge.features.compare.paired import verdicts_of
from spanjudge.features.gate.baselines import Baseline
from spanjudge.features.gate.changes import BaselineChange, change_since
from spanjudge.features.gate.requirements import Requirement, RequirementOutcome, check_requirement
from spanjudge.features.gate.results import GatedSeries, GradedTarget, ScoreResults, series_to_show
from spanjudge.runtime.errors import InvalidRequestError

_NO_DIRECTION = (
    "no score has a direction, so none could be worse than the baseline; give an output a "
    "direction, or add a requirement such as --require 'NAME>=0.5'"
)


@dataclass(frozen=True)
class GateRules:
    requirements: Sequence[Requirement] = ()
    baseline: Baseline | None = None
    allowed_skips: Sequence[str] = ()
    """A skipped target counts against no rule if its reason has one of these texts."""
    min_scored: int = 1
    """The fewest scores that can meet a requirement."""

    @classmethod
    def parse(
        cls,
        require: Sequence[str],
        baseline: Baseline | None,
        allow_skipped: Sequence[str],
        min_scored: int | None,
    ) -> Self:
        """Raises InvalidRequestError."""
        requirements = [Requirement.parse(each) for each in dict.fromkeys(require)]
        if not all(each.strip() for each in allow_skipped):
            raise InvalidRequestError("--allow-skipped needs some words of a skip's reason")
        if min_scored and not requirements:
            raise InvalidRequestError("--min-scored needs a --require, whose scores it counts")
        return cls(requirements, baseline, allow_skipped, min_scored or 1)

    def __bool__(self) -> bool:
        return bool(self.requirements or self.baseline)

    def check_names(self, scores: Sequence[ScoreResults]) -> None:
        """It needs no results, so call it before paying for any. Raises InvalidRequestError."""
        named = _named(scores)
        for requirement in self.requirements:
            requirement.series_among(named)
        if self.baseline and not any(each.name in self.baseline.scores for each in scores):
            theirs = ", ".join(list(self.baseline.scores)[:10]) or "none"
            raise InvalidRequestError(
                f"--baseline {self.baseline.title} has none of these scores; it has: {theirs}"
            )


@dataclass(frozen=True)
class GateDecision:
    rules: GateRules
    series: list[GatedSeries]
    outcomes: list[RequirementOutcome]
    changes: list[BaselineChange]
    faults: Sequence[str]
    """Why the gate cannot decide, as when the command that made its input failed."""
    has_failed_runs: bool
    """Leaves out those that a requirement has counted as the worst score."""

    def fails(self, change: BaselineChange) -> bool:
        return change.verdict == "worse" or self.has_too_few(change)

    def has_too_few(self, change: BaselineChange) -> bool:
        """As in `compare`, a rare score may dwindle by chance, but not a common one, or all."""
        have_all_shrunk = all(each.has_shrunk for each in self.changes)
        was_common = max(change.sizes[0], change.left_out) >= MIN_EXPECTED_SCORES
        return change.has_shrunk and (have_all_shrunk or was_common)

    @property
    def is_missed(self) -> bool:
        return not all(x.is_met for x in self.outcomes) or any(map(self.fails, self.changes))

    @property
    def exit_status(self) -> int:
        if self.faults:
            return 1
        return 3 if self.is_missed else int(self.has_failed_runs)


def decide(rules: GateRules, scores: Sequence[ScoreResults], faults: Sequence[str]) -> GateDecision:
    if baseline := rules.baseline:
        scores = [x.with_new_skips(_earlier(baseline, x, scores)) for x in scores]
    named = _named(scores)
    outcomes = [
        check_requirement(requirement, series, rules.allowed_skips, rules.min_scored)
        for requirement in rules.requirements
        for series in requirement.series_among(named)
    ]
    shown = [series for whole in named for series in series_to_show(whole)]
    shown = list(dict.fromkeys([*shown, *(each.series for each in outcomes)]))
    changes = _changes(rules, shown, outcomes)
    if rules.baseline and not changes:
        faults = [*faults, f"no score could be compared with the baseline {rules.baseline.title}"]
    elif changes and not outcomes and all(x.after is not None and not x.direction for x in changes):
        faults = [*faults, _NO_DIRECTION]
    counted = {(x.series.results.project, x.series.results.evaluated_by) for x in outcomes}
    has_failed = any(x.has_failures and (x.project, x.evaluated_by) not in counted for x in scores)
    return GateDecision(rules, shown, outcomes, changes, faults, has_failed)


def _named(scores: Sequence[ScoreResults]) -> list[GatedSeries]:
    uses = Counter(each.name for each in scores)
    return [GatedSeries(f"{x.project}/" * (uses[x.name] > 1) + x.name, x) for x in scores]


def _earlier(
    baseline: Baseline, results: ScoreResults, scores: Sequence[ScoreResults]
) -> list[GradedTarget]:
    is_unique = all(each is results for each in scores if each.name == results.name)
    return baseline.graded_for(results, is_name_unique=is_unique)


def _changes(
    rules: GateRules, shown: Sequence[GatedSeries], outcomes: Sequence[RequirementOutcome]
) -> list[BaselineChange]:
    if rules.baseline is None:
        return []
    changes, scores = [], [each.results for each in shown]
    for series in shown:
        results = series.results
        if before := series.values(_earlier(rules.baseline, results, scores)):
            direction = results.output.direction if series.label is None else None
            required = {each.requirement.direction for each in outcomes if each.series == series}
            if direction is None and len(required) == 1:
                direction = required.pop()
            unscored = results.counted_as_worst(rules.allowed_skips).total()
            change = change_since(series, before, direction, unscored)
            sides = (before, series.values(results.graded))
            then, now = (len({target.origin for target, _ in side}) for side in sides)
            changes.append(replace(change, sizes=(then, now)))
    verdicts = verdicts_of([(each.difference, each.direction) for each in changes])
    return [replace(x, verdict=verdict) for x, verdict in zip(changes, verdicts, strict=True)]
