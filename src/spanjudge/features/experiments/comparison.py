"""Reads two experiments on one dataset, and reports how they differ."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from spanjudge.config import StrictModel, did_you_mean
from spanjudge.evals import Direction
from spanjudge.features.experiments.pairing import (
    ExampleChange,
    PairedScore,
    SharedStep,
    TrialPair,
    count_changes,
    has_result,
    paired_scores,
    ranked_pairs,
)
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
from spanjudge.store.features import trials
from spanjudge.store.features.experiments import Experiment, ExperimentStage


class ExperimentComparisonQuery(StrictModel):
    baseline: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    """By default, the newest finished experiment before this one, or else the one just before."""
    maximize: list[str] = []
    """With `minimize`, the scores whose direction is to be set or replaced."""
    minimize: list[str] = []
    change: ExampleChange | None = None
    """Lists only these examples."""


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
        pairs = await asyncio.to_thread(ranked_pairs, before, after, shared)
        scores, task_failures = await asyncio.to_thread(paired_scores, pairs, shared)
        listed = [each for each in pairs if query.change in (None, each.change)]
        edited = sum(each.is_edited for each in pairs)
        with_result = {key for own in (before, after) for key in own if has_result(own[key])}
        return ExperimentComparison(
            await summary_of(tx, experiment),
            await summary_of(tx, baseline),
            scores,
            task_failures,
            count_changes(each.change for each in pairs),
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
) -> list[SharedStep]:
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
        SharedStep(
            before[x],
            after[x],
            given.get(x) or output_of(after[x]).direction or output_of(before[x]).direction,
        )
        for x in names
    ]


async def _with_results(
    tx: Transaction, baseline: Experiment, experiment: Experiment, pairs: Sequence[TrialPair]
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
    baseline: Experiment, experiment: Experiment, shared: Sequence[SharedStep], edited: int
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
