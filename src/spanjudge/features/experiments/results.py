"""Reads the results of experiments, and renames, cancels, resumes or removes one."""

import math
from collections import Counter
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from spanjudge.access import audit, current_caller
from spanjudge.catalog import BudgetSpec, CatalogState
from spanjudge.catalog.models import BindingSpec
from spanjudge.engine.runner.budgets.admission import OVER_BUDGET
from spanjudge.evals import Direction
from spanjudge.features.datasets.ownership import visible_names
from spanjudge.features.datasets.storage import dataset_named
from spanjudge.features.experiments.agreement import (
    Agreement,
    NumericAgreement,
    agreement_of,
    number_in,
    numeric_agreement_of,
)
from spanjudge.features.experiments.bindings import bindings_of
from spanjudge.features.experiments.recorded_steps import is_uploaded, output_of, steps_of
from spanjudge.features.experiments.specs import StepSpec
from spanjudge.runtime.context import Context
from spanjudge.runtime.errors import InvalidRequestError, NotFoundError
from spanjudge.store import Database, Transaction
from spanjudge.store.engine import traffic
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.engine.traffic import TraceRow
from spanjudge.store.features import datasets, experiments, trials
from spanjudge.store.features.datasets import Dataset, Example
from spanjudge.store.features.experiments import Experiment, ExperimentStage
from spanjudge.store.features.trials import TrialGroup

LISTED = 20
_RESULTS_AT_ONCE = 200


@dataclass(frozen=True)
class StepSummary:
    name: str
    prompt: str | None
    prompt_version: int | None
    evaluator: str | None
    """Null for the task."""
    counts: dict[str, int]
    """The numbers of trials that are pending, succeeded, skipped and failed."""
    reasons: dict[str, int]
    labels: dict[str, int]
    mean: float | None
    standard_error: float | None
    agreement: Agreement | NumericAgreement | None
    """Agreement with the examples' own labels, if the step judged their stored outputs."""
    direction: Direction | None = None
    is_uploaded: bool = False
    """Whether it ran in the user's own process."""


@dataclass(frozen=True)
class ExperimentSummary:
    id: int
    dataset: str
    status: str
    waiting_for: str | None
    created_at: datetime
    budget: BudgetSpec | None
    trials: int
    pending: int
    tokens: int
    usd: float | None
    steps: list[StepSummary]
    name: str | None = None
    is_uploaded: bool = False
    """Whether its outputs come from the user's own code."""
    project: str | None = None
    """The project that it belongs to. Null if it is shared."""


@dataclass(frozen=True)
class TraceLink:
    trace_id: str
    project: str | None
    """Null if the trace is not stored: it has not arrived, or has expired or been erased."""


@dataclass(frozen=True)
class TrialResult:
    status: str
    output: Any
    label: str | None
    score: float | None
    explanation: str | None
    reason: str | None
    error: str | None


@dataclass(frozen=True)
class ExampleResults:
    example: Example
    task: TrialResult | None
    evaluators: dict[str, TrialResult]
    traces: list[TraceLink] = field(default_factory=list)
    """Those that an uploaded task made."""


class DatasetOverview(NamedTuple):
    dataset: Dataset
    examples: list[Example]
    bindings: list[BindingSpec]
    experiments: list[ExperimentSummary]
    state: CatalogState


async def require_experiment(tx: Transaction, experiment_id: int) -> Experiment:
    """It exists for a caller who sees both its project and its dataset."""
    for found in await experiments.newest(tx, id=experiment_id):
        if current_caller().may_read(found.project) and await visible_names(tx, found.dataset):
            return found
    raise NotFoundError(f"there is no experiment {experiment_id}")


async def require_baseline(
    tx: Transaction, baseline_id: int, compared_id: int | None
) -> Experiment:
    if baseline_id == compared_id:
        raise InvalidRequestError(f"experiment {baseline_id} cannot be its own baseline")
    return await require_experiment(tx, baseline_id)


async def experiment_to_change(tx: Transaction, experiment_id: int) -> Experiment:
    experiment = await require_experiment(tx, experiment_id)
    current_caller().require_edit(f"experiment {experiment_id}", experiment.project)
    return experiment


async def experiments_on(
    tx: Transaction, dataset_id: int, limit: int = 100, before_id: int | None = None, **wanted: Any
) -> list[Experiment]:
    """Those that exist for the caller, newest first, on a dataset that the caller sees."""
    projects = set(filter(current_caller().may_read, await experiments.projects_on(tx, dataset_id)))
    return await experiments.newest(tx, limit, before_id, projects, dataset_id=dataset_id, **wanted)


async def record_change(tx: Transaction, verb: str, experiment: Experiment) -> None:
    subject, detail = str(experiment.id), f"on the dataset '{experiment.dataset}'"
    await audit.record(tx, f"experiment.{verb}", subject, experiment.project, detail)


async def read_summary(database: Database, experiment_id: int) -> ExperimentSummary:
    async with database.read() as tx:
        return await summary_of(tx, await require_experiment(tx, experiment_id))


async def read_summaries(
    database: Database,
    dataset: str,
    limit: int = LISTED,
    before_id: int | None = None,
    name: str | None = None,
) -> list[ExperimentSummary]:
    async with database.read() as tx:
        return await summaries_of(tx, dataset, limit, before_id, name)


async def read_dataset_overview(
    context: Context, name: str, after_id: int, limit: int
) -> DatasetOverview:
    async with context.database.read() as tx:
        dataset = await dataset_named(tx, name)
        return DatasetOverview(
            dataset,
            await datasets.examples_of(tx, dataset.id, after_id, limit),
            await bindings_of(tx, dataset.id),
            await summaries_of(tx, name),
            (await context.catalog.current(tx)).state.visible_to(current_caller()),
        )


async def is_leased(database: Database, experiment_id: int) -> bool:
    async with database.read() as tx:
        return await trials.is_leased(tx, experiment_id)


async def summaries_of(
    tx: Transaction,
    dataset: str,
    limit: int = LISTED,
    before_id: int | None = None,
    name: str | None = None,
) -> list[ExperimentSummary]:
    """Newest first."""
    dataset_id = (await dataset_named(tx, dataset)).id
    found = await experiments_on(tx, dataset_id, limit, before_id, **{"name": name} if name else {})
    return [await summary_of(tx, each) for each in found]


async def summary_of(tx: Transaction, experiment: Experiment) -> ExperimentSummary:
    groups = await trials.groups(tx, experiment.id)
    specs = steps_of(experiment)
    has_task = specs[0].number == trials.TASK
    numbers: dict[int, list[tuple[float, float]]] = {}
    if not has_task and any(x.scores and not x.label and x.human_label for x in groups):
        compared = {each.number for each in specs if not each.scored_by}
        for step, label, score in await trials.numbers_with_labels(tx, experiment.id):
            if (number := number_in(label)) is not None and step in compared:
                numbers.setdefault(step, []).append((number, score))
    steps = [
        _step(x, [g for g in groups if g.step == x.number], has_task, numbers.get(x.number, []))
        for x in specs
    ]
    costs = [group.cost for group in groups if group.cost is not None]
    return ExperimentSummary(
        experiment.id,
        experiment.dataset,
        experiment.status,
        experiment.waiting_for,
        experiment.created_at,
        BudgetSpec(**experiment.budget) if experiment.budget else None,
        sum(group.trials for group in groups),
        sum(step.counts["pending"] for step in steps),
        int(sum(group.tokens for group in groups)),
        sum(costs) if costs else None,
        steps,
        experiment.name,
        experiment.uploaded_steps is not None,
        experiment.project,
    )


def _step(
    spec: StepSpec,
    groups: Sequence[TrialGroup],
    has_task: bool,
    numbers: Sequence[tuple[float, float]],
) -> StepSummary:
    counts = dict.fromkeys(("pending", "succeeded", "skipped", "failed"), 0)
    reasons, labels, pairs = Counter[str](), Counter[str](), Counter[tuple[str, str]]()
    for group in groups:
        counts[group.status if group.status in counts else "pending"] += group.trials
        if group.reason and group.status in (RunStatus.SKIPPED, RunStatus.FAILED):
            reasons[group.reason] += group.trials
        if group.label is not None:
            labels[group.label] += group.trials
            if group.human_label is not None and not (has_task or spec.scored_by):
                pairs[spec.name_now(group.human_label), group.label] += group.trials
    return StepSummary(
        *(spec.name, spec.prompt, spec.prompt_version, spec.evaluator),
        *(counts, dict(reasons.most_common()), dict(labels.most_common())),
        *_mean_and_error(groups),
        agreement_of(pairs) if pairs else numeric_agreement_of(numbers) if numbers else None,
        output_of(spec).direction,
        is_uploaded(spec),
    )


def _mean_and_error(groups: Sequence[TrialGroup]) -> tuple[float | None, float | None]:
    if not (count := sum(group.scores for group in groups)):
        return None, None
    mean = sum(group.total or 0 for group in groups) / count
    spread = sum(group.squares or 0 for group in groups) / count - mean * mean
    return mean, math.sqrt(max(spread, 0) / (count - 1)) if count > 1 else None


async def read_results(
    database: Database, experiment_id: int, after_id: int, limit: int
) -> list[ExampleResults]:
    async with database.read() as tx:
        return await results_of(tx, await require_experiment(tx, experiment_id), after_id, limit)


async def read_summary_and_results(
    database: Database, experiment_id: int, after_id: int, limit: int
) -> tuple[ExperimentSummary, list[ExampleResults]]:
    async with database.read() as tx:
        experiment = await require_experiment(tx, experiment_id)
        summary = await summary_of(tx, experiment)
        return summary, await results_of(tx, experiment, after_id, limit)


async def all_results(database: Database, experiment_id: int) -> AsyncGenerator[ExampleResults]:
    async with database.read() as tx:
        experiment, after_id = await require_experiment(tx, experiment_id), 0
        while found := await results_of(tx, experiment, after_id, _RESULTS_AT_ONCE):
            after_id = found[-1].example.version_id
            for each in found:
                yield each


async def results_of(
    tx: Transaction, experiment: Experiment, after_id: int, limit: int
) -> list[ExampleResults]:
    ids = await trials.version_ids(tx, experiment.id, after_id, limit)
    return await results_on(tx, experiment, ids)


async def results_on(
    tx: Transaction, experiment: Experiment, ids: Sequence[int]
) -> list[ExampleResults]:
    """The results of the examples that have these ids, in that order."""
    examples = await datasets.examples_by_id(tx, ids)
    names = {step.number: step.name for step in steps_of(experiment)}
    by_example: dict[int, dict[int, TrialResult]] = {each: {} for each in ids}
    trace_ids: dict[int, list[str]] = {}
    for row in await trials.on_examples(tx, experiment.id, ids):
        values = (row.label, row.score, row.explanation, row.reason, row.error)
        by_example[row.example_id][row.step] = TrialResult(
            row.status, trials.output_in(row), *values
        )
        if row.trace_ids:
            trace_ids[row.example_id] = row.trace_ids.split()
    projects = await _projects_of(tx, [each for own in trace_ids.values() for each in own])
    return [
        ExampleResults(
            examples[key],
            own.pop(trials.TASK, None),
            {names[n]: own[n] for n in own if n in names},
            [TraceLink(each, projects.get(each)) for each in trace_ids.get(key, ())],
        )
        for key, own in by_example.items()
        if key in examples
    ]


async def _projects_of(tx: Transaction, trace_ids: Sequence[str]) -> dict[str, str]:
    """The project of each stored trace. Of a trace in several, the one where it began.

    Anyone can upload any id, so a trace that the caller may not read counts as not stored.
    """
    rows = await traffic.find(tx, TraceRow, *map(bytes.fromhex, trace_ids))
    rows = [x for x in rows if current_caller().may_read(x.project)]
    stored = sorted((x for x in rows if x.span_ids), key=lambda x: x.has_parentless_span)
    return {row.trace_id.hex(): row.project for row in stored}


async def rename(database: Database, experiment_id: int, name: str | None) -> ExperimentSummary:
    async def save(tx: Transaction) -> None:
        await record_change(tx, "rename", await experiment_to_change(tx, experiment_id))
        await experiments.change(tx, experiment_id, name=name)

    await database.write(save)
    return await read_summary(database, experiment_id)


async def cancel(context: Context, experiment_id: int) -> ExperimentSummary:
    """Calls that are under way still finish, and their results are kept."""

    async def stop(tx: Transaction) -> None:
        experiment = await experiment_to_change(tx, experiment_id)
        if experiment.status in (ExperimentStage.RUNNING, ExperimentStage.INTERRUPTED):
            await experiments.stop(tx, experiment_id, ExperimentStage.CANCELLED)
            await record_change(tx, "cancel", experiment)

    await context.database.write(stop)
    return await read_summary(context.database, experiment_id)


async def remove(database: Database, experiment_id: int) -> None:
    """Deletes the experiment, its results, and the removed examples that only it still used."""

    async def delete(tx: Transaction) -> None:
        experiment = await experiment_to_change(tx, experiment_id)
        await datasets.lock_by_id(tx, experiment.dataset_id)  # An edit also asks what is in use.
        if not await experiments.remove(tx, experiment_id):
            raise InvalidRequestError(f"experiment {experiment_id} is running; cancel it first")
        await datasets.delete_unused_examples(tx, experiment.dataset_id)
        await record_change(tx, "delete", experiment)

    await database.write(delete)


async def resume(
    context: Context, experiment_id: int, budget: BudgetSpec | None
) -> ExperimentSummary:
    """Goes on with what is left, and tries again what failed. Nothing that succeeded is redone."""

    async def requeue(tx: Transaction) -> None:
        experiment = await experiment_to_change(tx, experiment_id)
        if experiment.awaits_uploads:
            raise InvalidRequestError(
                f"experiment {experiment_id} lacks outputs that only your own code can make, "
                "so the server cannot resume it"
            )
        steps = [StepSpec(**each) for each in experiment.steps]
        own = budget.model_dump() if budget else experiment.budget
        await experiments.resume(tx, experiment_id, own)
        await record_change(tx, "resume", experiment)
        await trials.requeue(tx, experiment_id, [x.number for x in steps], OVER_BUDGET)
        for step in steps:
            if step.scored_by and not step.makes_calls:
                await trials.requeue_caller(tx, experiment_id, step.number, step.scored_by)
        if not steps:
            await experiments.finish_if_done(tx, experiment_id)

    await context.database.write(requeue)
    return await read_summary(context.database, experiment_id)
