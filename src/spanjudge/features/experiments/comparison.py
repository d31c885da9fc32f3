"""Compares two experiments on one dataset, example by example."""

import asyncio
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Annotated, Literal, NamedTuple, get_args

from pydantic import Field

from spanjudge.config import StrictModel, did_you_mean
from spanjudge.evals import Direction
from spanjudge.features.charts.intervals import SHARE, Scale
from spanjudge.features.charts.summaries import scale_of
from spanjudge.features.compare.comparison import ComparisonVerdict
from spanjudge.features.compare.differences import Difference
from spanjudge.features.compare.paired import paired_difference, verdicts_of
from spanjudge.features.experiments.recorded_steps import is_uploaded, output_of, steps_of
from spanjudge.features.experiments.results import (
    ExampleResults,
    ExperimentSummary,
    experiments_on,
    require_baseline,
    require_experiment,
    results_on,
    summary_of,
)
from spanjudge.features.experiments.specs import StepSpec
from spanjudge.runtime.errors import InvalidRequestError, NotFoundError
from spanjudge.store import Database, Transaction
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.features import trials
from spanjudge.store.features.experiments import Experiment, ExperimentStage
from spanjudge.store.features.trials import ExampleTrials, TrialOutcome

ExampleChange = Literal["regressed", "improved", "changed", "unchanged"]
"""`changed` is for a label, a score with no direction, or a score that only one side has."""
CHANGES: tuple[ExampleChange, ...] = get_args(ExampleChange)

_ENDED = (RunStatus.SUCCEEDED, RunStatus.SKIPPED, RunStatus.FAILED)


class ExperimentComparisonQuery(StrictModel):
    baseline: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    """By default, the newest finished experiment before this one, or else the one just before."""
    maximize: list[str] = []
    """With `minimize`, the scores whose direction is to be set or replaced."""
    minimize: list[str] = []
    change: ExampleChange | None = None
    """Lists only these examples."""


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


@dataclass(frozen=True)
class PairedExample:
    change: ExampleChange
    """The first of regressed, improved and changed that its task or any score is."""
    task_change: ExampleChange
    changes: dict[str, ExampleChange]
    """By score. One that is still pending is left out."""
    is_edited: bool
    """Whether the experiments used different versions of it."""
    baseline: ExampleResults
    experiment: ExampleResults


@dataclass(frozen=True)
class ExperimentComparison:
    experiment: ExperimentSummary
    baseline: ExperimentSummary
    scores: list[PairedScore]
    task_failures: PairedScore | None
    """The share of examples on which the task failed. Null if it never did."""
    counts: dict[ExampleChange, int]
    """Of the examples that have a result in both."""
    edited: int
    unpaired: int
    """The examples that have a result in only one."""
    warnings: list[str]
    data: list[PairedExample] = field(default_factory=list)
    next_cursor: str | None = None


class _SharedStep(NamedTuple):
    """A score that both experiments have."""

    before: StepSpec
    after: StepSpec
    direction: Direction | None


class _Pair(NamedTuple):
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


class _Column(NamedTuple):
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


async def compare_experiments(
    database: Database,
    experiment_id: int,
    query: ExperimentComparisonQuery,
    offset: int,
    limit: int,
) -> ExperimentComparison:
    """Lists `limit` examples from `offset`, with regressions first."""
    async with database.read() as tx:
        experiment = await require_experiment(tx, experiment_id)
        baseline = await _baseline_of(tx, experiment, query.baseline)
        shared = _shared_steps(baseline, experiment, query)
        before = await trials.by_example(tx, baseline.id)
        after = await trials.by_example(tx, experiment.id)
        pairs = await asyncio.to_thread(_ranked_pairs, before, after, shared)
        scores, task_failures = await asyncio.to_thread(_paired_scores, pairs, shared)
        listed = [each for each in pairs if query.change in (None, each.change)]
        edited = sum(each.is_edited for each in pairs)
        with_result = {key for own in (before, after) for key in own if _has_result(own[key])}
        return ExperimentComparison(
            await summary_of(tx, experiment),
            await summary_of(tx, baseline),
            scores,
            task_failures,
            _count(each.change for each in pairs),
            edited,
            len(with_result) - len(pairs),
            [*_failure_warnings(scores), *_warnings(baseline, experiment, shared, edited)],
            await _with_results(tx, baseline, experiment, listed[offset : offset + limit]),
            str(offset + limit) if offset + limit < len(listed) else None,
        )


async def read_baselines(database: Database, experiment_id: int) -> tuple[list[Experiment], int]:
    """Returns other experiments on its dataset, newest first, and the default's id or else 0."""
    async with database.read() as tx:
        experiment = await require_experiment(tx, experiment_id)
        earlier = await _earlier(tx, experiment)
        newest = await experiments_on(tx, experiment.dataset_id)
    later = [each for each in newest if each.id > experiment_id]
    return later + earlier, _default_baseline(experiment, earlier).id if earlier else 0


async def _earlier(tx: Transaction, experiment: Experiment) -> list[Experiment]:
    return await experiments_on(tx, experiment.dataset_id, before_id=experiment.id)


def _default_baseline(experiment: Experiment, earlier: Sequence[Experiment]) -> Experiment:
    """The newest that is done. On a shared dataset, those of the same project come first."""
    own = [each for each in earlier if each.project == experiment.project] or earlier
    return next((each for each in own if each.status == ExperimentStage.DONE), own[0])


async def _baseline_of(tx: Transaction, experiment: Experiment, wanted: int | None) -> Experiment:
    if wanted is None:
        if earlier := await _earlier(tx, experiment):
            return _default_baseline(experiment, earlier)
        raise NotFoundError(
            f"experiment {experiment.id} is the first on its dataset, so name a baseline"
        )
    baseline = await require_baseline(tx, wanted, experiment.id)
    if baseline.dataset_id != experiment.dataset_id:
        raise InvalidRequestError(
            f"experiment {wanted} is on the dataset '{baseline.dataset}', and experiment "
            f"{experiment.id} on '{experiment.dataset}', so they share no examples"
        )
    return baseline


def _scores_of(experiment: Experiment) -> dict[str, StepSpec]:
    return {step.name: step for step in steps_of(experiment) if step.number != trials.TASK}


def _shared_steps(
    baseline: Experiment, experiment: Experiment, query: ExperimentComparisonQuery
) -> list[_SharedStep]:
    before, after = _scores_of(baseline), _scores_of(experiment)
    names = [name for name in after if name in before]
    given: dict[str, Direction] = dict.fromkeys(query.maximize, "maximize")
    for name in (*query.maximize, *query.minimize):
        if name not in names:
            hint = did_you_mean(name, names) if names else "they share none"
            raise InvalidRequestError(f"the experiments share no score named '{name}'; {hint}")
    if both := given.keys() & query.minimize:
        raise InvalidRequestError(f"'{min(both)}' cannot be both maximized and minimized")
    given |= dict.fromkeys(query.minimize, "minimize")
    return [
        _SharedStep(
            before[x],
            after[x],
            given.get(x) or output_of(after[x]).direction or output_of(before[x]).direction,
        )
        for x in names
    ]


def _has_result(example: ExampleTrials) -> bool:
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


def _pair(before: ExampleTrials, after: ExampleTrials, shared: Sequence[_SharedStep]) -> _Pair:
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
    return _Pair(before, after, overall, task_change, changes)


def _ranked_pairs(
    before: dict[int, ExampleTrials], after: dict[int, ExampleTrials], shared: Sequence[_SharedStep]
) -> list[_Pair]:
    both = ((before[key], after[key]) for key in sorted(before.keys() & after.keys()))
    pairs = (_pair(a, b, shared) for a, b in both if _has_result(a) and _has_result(b))
    return sorted(pairs, key=lambda each: each.rank)


def _count(changes: Iterable[ExampleChange | None]) -> dict[ExampleChange, int]:
    counts = Counter(changes)
    return {each: counts[each] for each in CHANGES}


def _paired_scores(
    pairs: Sequence[_Pair], shared: Sequence[_SharedStep]
) -> tuple[list[PairedScore], PairedScore | None]:
    """Returns the scores, and the task's failures if it had any."""
    columns = [_column_of(step, pairs) for step in shared]
    failures = [(float(_task_failed(x.before)), float(_task_failed(x.after))) for x in pairs]
    if has_failures := any(map(any, failures)):
        counts = _count(each.task_change for each in pairs)
        columns.append(_Column("task failures", "minimize", SHARE, failures, [], counts))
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


def _column_of(step: _SharedStep, pairs: Sequence[_Pair]) -> _Column:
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
    counts = _count(each.changes.get(step.after.name) for each in pairs)
    return _Column(step.after.name, step.direction, scale, numbers, newly_failed, counts)


async def _with_results(
    tx: Transaction, baseline: Experiment, experiment: Experiment, pairs: Sequence[_Pair]
) -> list[PairedExample]:
    earlier = await results_on(tx, baseline, [each.before.version_id for each in pairs])
    later = await results_on(tx, experiment, [each.after.version_id for each in pairs])
    before, after = ({x.example.version_id: x for x in own} for own in (earlier, later))
    return [
        PairedExample(x.change, x.task_change, x.changes, x.is_edited, old, new)
        for x in pairs
        if (old := before.get(x.before.version_id)) and (new := after.get(x.after.version_id))
    ]


def _failure_warnings(scores: Sequence[PairedScore]) -> Iterator[str]:
    names: dict[int, list[str]] = {}
    for each in (x for x in scores if x.newly_failed):
        names.setdefault(each.newly_failed, []).append(each.name)
    for count, alike in names.items():
        subject = "1 example" if count == 1 else f"{count:,} examples"
        yield (
            f"The means of {', '.join(alike)} leave out {subject} on which the task or the "
            "evaluator newly fails."
        )


def _warnings(
    baseline: Experiment, experiment: Experiment, shared: Sequence[_SharedStep], edited: int
) -> list[str]:
    warnings, names = [], {step.after.name for step in shared}
    for each in (experiment, baseline):
        if each.status != ExperimentStage.DONE:
            warnings.append(f"Experiment {each.id} is {each.status}, so it may lack results.")
        if only := [name for name in _scores_of(each) if name not in names]:
            warnings.append(f"Only experiment {each.id} has {', '.join(only)}.")
    for step in shared:
        if cause := _difference_in_method(step.before, step.after):
            warnings.append(f"The scores of {step.after.name} may not be comparable: {cause}.")
    if edited:
        subject = "1 example was" if edited == 1 else f"{edited:,} examples were"
        warnings.append(f"{subject} edited between the two, so scores may differ for that reason.")
    return warnings


def _difference_in_method(before: StepSpec, after: StepSpec) -> str | None:
    if is_uploaded(before) != is_uploaded(after):
        return "the server scored one experiment, and your own code the other"
    for what, old, new in (
        ("evaluator", before.evaluator, after.evaluator),
        ("evaluator's version", before.evaluator_version, after.evaluator_version),
        ("prompt's version", before.prompt_version, after.prompt_version),
    ):
        if old != new:
            return f"its {what} was {old} in the baseline, and is {new}"
    if is_uploaded(after) and before.definition != after.definition:
        return "its evaluator's code, prompt or model has changed"
    for what in ("input_mapping", "output", "mask", "criterion"):
        if getattr(before, what) != getattr(after, what):
            return f"its {what.replace('_', ' ')} has changed"
    return None
