"""Pairs two experiments' trials by example, and says how each example and score has changed."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, NamedTuple, get_args

from spanjudge.evals import Direction
from spanjudge.features.charts.intervals import SHARE, Scale
from spanjudge.features.charts.summaries import scale_of
from spanjudge.features.compare.comparison import ComparisonVerdict
from spanjudge.features.compare.differences import Difference
from spanjudge.features.compare.paired import paired_difference, verdicts_of
from spanjudge.features.experiments.recorded_steps import output_of
from spanjudge.features.experiments.specs import StepSpec
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.features import trials
from spanjudge.store.features.trials import ExampleTrials, TrialOutcome

ExampleChange = Literal["regressed", "improved", "changed", "unchanged"]
"""`changed` is for a label, a score with no direction, or a score that only one side has."""
CHANGES: tuple[ExampleChange, ...] = get_args(ExampleChange)
_ENDED = (RunStatus.SUCCEEDED, RunStatus.SKIPPED, RunStatus.FAILED)


@dataclass(frozen=True)
class PairedScore:
    name: str
    direction: Direction | None
    pairs: int
    """The examples that have a number in both experiments. The means are over these."""
    newly_failed: int
    """The examples that have a number only in the baseline, as their task or evaluator failed."""
    baseline_mean: float | None
    mean: float | None
    difference: Difference | None
    verdict: ComparisonVerdict
    counts: dict[ExampleChange, int]


class SharedStep(NamedTuple):
    """A score that both experiments have."""

    before: StepSpec
    after: StepSpec
    direction: Direction | None


class TrialPair(NamedTuple):
    before: ExampleTrials
    after: ExampleTrials
    change: ExampleChange
    task_change: ExampleChange
    changes: dict[str, ExampleChange]

    @property
    def is_edited(self) -> bool:
        return self.before.version_id != self.after.version_id

    @property
    def rank(self) -> tuple[int, bool, int]:
        """Among regressions, a task that newly fails is first, and then those in most scores."""
        alike = sum(each == self.change for each in self.changes.values())
        return CHANGES.index(self.change), self.task_change != "regressed", -alike


class _ScorePairs(NamedTuple):
    """One score on all paired examples."""

    name: str
    direction: Direction | None
    scale: Scale
    numbers: list[tuple[float, float]]
    newly_failed: list[float]
    """The baseline's numbers for the examples that now fail."""
    counts: dict[ExampleChange, int]

    def difference_at_worst(self) -> Difference | None:
        """As if each example that now fails had the worst score that was seen."""
        seen = [*self.newly_failed, *(score for pair in self.numbers for score in pair)]
        worst = min(seen) if self.direction == "maximize" else max(seen)
        failed = [(before, worst) for before in self.newly_failed]
        return paired_difference(self.numbers + failed, self.scale)


def has_result(example: ExampleTrials) -> bool:
    return any(each.status in _ENDED for each in example.steps.values())


def _task_failed(example: ExampleTrials) -> bool:
    task = example.steps.get(trials.TASK)
    return task is not None and task.status == RunStatus.FAILED


def _change(
    before: TrialOutcome | None, after: TrialOutcome | None, direction: Direction | None
) -> ExampleChange | None:
    if not (before and after and before.status in _ENDED and after.status in _ENDED):
        return None
    if before.status != after.status:
        if after.status == RunStatus.FAILED:
            return "regressed"
        is_fixed = (before.status, after.status) == (RunStatus.FAILED, RunStatus.SUCCEEDED)
        return "improved" if is_fixed else "changed"
    if before.score is None or after.score is None or math.isclose(before.score, after.score):
        is_same = before.label == after.label and (before.score is None) == (after.score is None)
        return "unchanged" if is_same else "changed"
    if direction is None:
        return "changed"
    return "improved" if (after.score > before.score) == (direction == "maximize") else "regressed"


def _pair(before: ExampleTrials, after: ExampleTrials, shared: Sequence[SharedStep]) -> TrialPair:
    failures = (_task_failed(before), _task_failed(after))
    task_change: ExampleChange = "unchanged"
    if failures[0] != failures[1]:
        task_change = "regressed" if failures[1] else "improved"
    changes = {}
    for step in shared:
        old, new = before.steps.get(step.before.number), after.steps.get(step.after.number)
        if change := _change(old, new, step.direction):
            # A score that came or went with the task's failure moves as the task does.
            follows_task = task_change != "unchanged" and old and new and old.status != new.status
            changes[step.after.name] = task_change if follows_task else change
    overall = min((task_change, *changes.values()), key=CHANGES.index)
    return TrialPair(before, after, overall, task_change, changes)


def ranked_pairs(
    before: dict[int, ExampleTrials], after: dict[int, ExampleTrials], shared: Sequence[SharedStep]
) -> list[TrialPair]:
    both = ((before[key], after[key]) for key in sorted(before.keys() & after.keys()))
    pairs = (_pair(a, b, shared) for a, b in both if has_result(a) and has_result(b))
    return sorted(pairs, key=lambda each: each.rank)


def count_changes(changes: Iterable[ExampleChange | None]) -> dict[ExampleChange, int]:
    counts = Counter(changes)
    return {each: counts[each] for each in CHANGES}


def paired_scores(
    pairs: Sequence[TrialPair], shared: Sequence[SharedStep]
) -> tuple[list[PairedScore], PairedScore | None]:
    """Returns the scores, and the task's failures if it had any."""
    columns = [_pairs_of_score(step, pairs) for step in shared]
    failures = [(float(_task_failed(x.before)), float(_task_failed(x.after))) for x in pairs]
    if has_failures := any(map(any, failures)):
        counts = count_changes(each.task_change for each in pairs)
        columns.append(_ScorePairs("task failures", "minimize", SHARE, failures, [], counts))
    differences = [paired_difference(each.numbers, each.scale) for each in columns]
    at_worst = [
        each.difference_at_worst() if each.newly_failed else difference
        for each, difference in zip(columns, differences, strict=True)
    ]
    directions = [each.direction for each in columns]
    verdicts, worst_verdicts = (
        verdicts_of(list(zip(each, directions, strict=True))) for each in (differences, at_worst)
    )
    found = []
    for each, difference, verdict, worst in zip(
        columns, differences, verdicts, worst_verdicts, strict=True
    ):
        numbers = each.numbers
        before, after = map(fmean, zip(*numbers, strict=True)) if numbers else (None, None)
        could_hide_a_loss = each.newly_failed and verdict == "better" and worst != "better"
        found.append(
            PairedScore(
                name=each.name,
                direction=each.direction,
                pairs=len(numbers),
                newly_failed=len(each.newly_failed),
                baseline_mean=before,
                mean=after,
                difference=difference,
                verdict="unclear" if could_hide_a_loss else verdict,
                counts=each.counts,
            )
        )
    return found[: len(shared)], found[-1] if has_failures else None


def _pairs_of_score(step: SharedStep, pairs: Sequence[TrialPair]) -> _ScorePairs:
    numbers, newly_failed = [], []
    for each in pairs:
        old, new = (
            each.before.steps.get(step.before.number),
            each.after.steps.get(step.after.number),
        )
        if not (old and new) or old.score is None:
            continue
        if new.score is not None:
            numbers.append((old.score, new.score))
        elif new.status == RunStatus.FAILED or _task_failed(each.after):
            newly_failed.append(old.score)
    scale = scale_of(output_of(step.after).compiled(), is_binary=False)
    counts = count_changes(each.changes.get(step.after.name) for each in pairs)
    return _ScorePairs(step.after.name, step.direction, scale, numbers, newly_failed, counts)
