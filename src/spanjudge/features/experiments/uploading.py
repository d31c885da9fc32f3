"""Takes the outputs and scores of an experiment that runs in the user's own process.

Starting it queues a trial for each example, which keeps the example as it was read. Results then
fill those trials in, and release the trials of any evaluators that the server runs.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, FiniteFloat, StringConstraints, model_validator

from spanjudge.catalog import BudgetSpec
from spanjudge.catalog.models import BindingSpec, Name, OutputSpec
from spanjudge.catalog.models.fields import InputMappingSpec
from spanjudge.config import StrictModel
from spanjudge.config.projects import ProjectName
from spanjudge.evals import upload_limits as limits
from spanjudge.evals.examples import RunField
from spanjudge.evals.json_values import as_text, plain_json
from spanjudge.evals.score import MAX_LABEL
from spanjudge.features.datasets.storage import read_dataset
from spanjudge.features.experiments.bindings import list_bindings
from spanjudge.features.experiments.planning import (
    ExperimentPlan,
    forecast,
    lock_unchanged,
    plan_experiment,
    project_of_experiment,
)
from spanjudge.features.experiments.recorded_steps import UPLOADED, steps_of
from spanjudge.features.experiments.results import (
    experiment_to_change,
    record_change,
    require_experiment,
)
from spanjudge.features.experiments.specs import (
    MAX_EVALUATORS,
    ExperimentName,
    ExperimentSpec,
    StepSpec,
)
from spanjudge.runtime.context import Context
from spanjudge.runtime.errors import InvalidRequestError
from spanjudge.store import Transaction
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.features import datasets, experiments, trials
from spanjudge.store.features.experiments import Experiment

_TASK_FAILED = "the task failed"
_EVALUATOR_FAILED = "the evaluator failed"

VersionId = Annotated[int, Field(ge=0, lt=2**63)]
ShortText = Annotated[str, StringConstraints(min_length=1, max_length=limits.MAX_NAME)]
LongText = Annotated[str, StringConstraints(max_length=limits.MAX_TEXT)]
TraceId = Annotated[str, StringConstraints(pattern="^[0-9a-fA-F]{32}$", to_lower=True)]


class UploadSpec(StrictModel):
    version_ids: Annotated[list[VersionId], Field(min_length=1)]
    """The `version_id` of each example to run. The experiment keeps these versions."""
    name: ExperimentName | None = None
    task: ShortText = "task"
    """What makes the outputs, such as a function's name."""
    own_evaluators: Annotated[list[ShortText], Field(max_length=limits.MAX_SCORES)] = []
    """The names of the evaluators whose scores will be uploaded."""
    evaluators: (
        Annotated[list[Name | BindingSpec], Field(max_length=MAX_EVALUATORS)] | bool | None
    ) = None
    """Those that the server runs, or true for the dataset's: the default if you have none."""
    budget: BudgetSpec | None = None
    key: Annotated[str, StringConstraints(pattern=r"^[\w-]{8,100}$")] | None = None
    """Any unique text. A request that repeats it gets the same experiment."""
    project: ProjectName | None = None
    """Whose experiment it is, on a shared dataset. An admin of one project need not say."""


class ScoreSpec(StrictModel):
    """How an uploaded score was made. Comparisons warn if any of it differs."""

    evaluator: ShortText | None = None
    """By default, the score's name."""
    version: Annotated[int, Field(ge=0, lt=2**31)] = 1
    digest: ShortText | None = None
    """Of the evaluator's code or prompt."""
    output: OutputSpec | None = None
    """Its `direction` tells a regression from an improvement."""


class UploadedScore(StrictModel):
    label: Annotated[str, StringConstraints(max_length=MAX_LABEL)] | None = None
    score: Annotated[FiniteFloat, Field(ge=-limits.MAX_SCORE, le=limits.MAX_SCORE)] | None = None
    explanation: LongText | None = None
    error: LongText | None = None

    @model_validator(mode="after")
    def _has_one_outcome(self) -> Self:
        if (self.label is None and self.score is None) == (self.error is None):
            raise ValueError("give a label or a score, or else an error")
        return self


def _storable(most: int, value: Any) -> Any:
    value = plain_json(value)
    limits.check_size(value, most)
    return value


Output = Annotated[Any, AfterValidator(partial(_storable, limits.MAX_OUTPUT_BYTES))]
ObservedFields = Annotated[
    dict[RunField, Any], AfterValidator(partial(_storable, limits.MAX_OBSERVED_BYTES))
]


class UploadedResult(StrictModel):
    version_id: VersionId
    output: Output = None
    """Text, or any JSON."""
    error: LongText | None = None
    """Why the task gave no output."""
    trace_ids: Annotated[list[TraceId], Field(max_length=limits.MAX_TRACES)] = []
    observed: ObservedFields = {}
    """What this run of the task did. The server's evaluators get it in place of the example's."""
    scores: dict[ShortText, UploadedScore] = {}
    """A score that is left out counts as skipped."""


class ResultBatch(StrictModel):
    """With no results, it only says that the experiment is still running."""

    data: Annotated[list[UploadedResult], Field(max_length=limits.MAX_RESULTS)] = []
    scores: dict[ShortText, ScoreSpec] = {}
    """Describes scores by name. The first request that names a score fixes its description."""
    is_last: bool = False
    """Marks the experiment as interrupted at once, if it still lacks results."""


@dataclass(frozen=True)
class UploadReceipt:
    stored: int
    """The other results were stored before, or their examples are not in the experiment."""
    status: str


class _ScoringPlan(ExperimentPlan):
    """Evaluators whose outputs come from a task that is not among the steps."""

    @property
    def has_task(self) -> bool:
        return True


async def start_upload(context: Context, dataset: str, spec: UploadSpec) -> int:
    """Returns the experiment's id."""
    plan = await _server_plan(context, dataset, spec)
    steps = [step for step, _ in plan.work]
    _refuse_taken_names(spec.own_evaluators, steps)
    task = _uploaded_step(trials.TASK, spec.task)

    async def create(tx: Transaction) -> int:
        await datasets.lock_by_id(tx, dataset_id := plan.dataset_id)
        own: dict[str, Any] = {
            "dataset_id": dataset_id,
            "project": plan.project,
            "upload_key": spec.key,
        }
        if spec.key and (repeated := await experiments.newest(tx, 1, **own)):
            return repeated[0].id
        await lock_unchanged(tx, dataset_id, spec.version_ids)
        experiment_id = await experiments.create(
            tx,
            **own,
            name=spec.name,
            steps=[step.model_dump(mode="json") for step in steps],
            uploaded_steps=[task.model_dump(mode="json")],
            upload_deadline=tx.now + limits.SILENCE_SECONDS,
            budget=spec.budget and spec.budget.model_dump(),
        )
        for step in (task, *steps):
            await trials.queue(tx, experiment_id, step.number, spec.version_ids, awaits_task=True)
        await record_change(tx, "start", await require_experiment(tx, experiment_id))
        return experiment_id

    return await context.database.write(create)


async def _server_plan(context: Context, dataset: str, spec: UploadSpec) -> ExperimentPlan:
    """Checks the mappings of the server's evaluators now, before the caller pays for any output."""
    wanted: Sequence[str | BindingSpec] = []
    if isinstance(spec.evaluators, list):
        wanted = spec.evaluators
    elif spec.evaluators or (spec.evaluators is None and not spec.own_evaluators):
        wanted = await list_bindings(context.database, dataset)
    if not wanted:
        found = await read_dataset(context.database, dataset)
        return ExperimentPlan(found.id, [], project=project_of_experiment(found, spec.project, {}))
    chosen = spec.evaluators if isinstance(spec.evaluators, list) else None
    plan = await plan_experiment(
        context, dataset, ExperimentSpec(evaluators=chosen, project=spec.project)
    )
    await forecast(
        context, _ScoringPlan(plan.dataset_id, plan.work, spec.budget, project=plan.project)
    )
    return plan


def _refuse_taken_names(names: Sequence[str], server_steps: Sequence[StepSpec]) -> None:
    taken = {step.name for step in server_steps}
    taken |= {x.name.removesuffix(f".{x.criterion}") for x in server_steps if x.criterion}
    if both := taken.intersection(names):
        raise InvalidRequestError(
            f"the server scores '{min(both)}' in this experiment; give your own another name"
        )


def _uploaded_step(number: int, name: str, score: ScoreSpec | None = None) -> StepSpec:
    return StepSpec(
        number=number,
        name=name,
        input_mapping=InputMappingSpec(),
        evaluator=score and (score.evaluator or name),
        evaluator_version=score.version if score else 0,
        definition={"kind": UPLOADED, "digest": score and score.digest},
        output=score and score.output,
    )


async def upload_results(context: Context, experiment_id: int, batch: ResultBatch) -> UploadReceipt:
    """Only an example's first result is kept, so a request may be repeated."""
    results = {each.version_id: each for each in reversed(batch.data)}
    tasks = await asyncio.to_thread(lambda: {key: _task_columns(results[key]) for key in results})
    scores = {name: ScoreSpec() for each in batch.data for name in each.scores} | batch.scores

    async def store(tx: Transaction) -> UploadReceipt:
        await experiments.lock(tx, experiment_id)
        experiment = await experiment_to_change(tx, experiment_id)
        if experiment.uploaded_steps is None:
            raise InvalidRequestError(
                f"the server runs experiment {experiment_id} itself, so it takes no results"
            )
        if not experiment.awaits_uploads:
            return UploadReceipt(0, experiment.status)
        steps = await _add_scores(tx, experiment, scores)
        awaited = await trials.awaiting_output(tx, experiment_id, results)
        made, scored, released = {}, dict[int, dict[str, Any]](), {}
        for key, ids in awaited.items():
            observed = results[key].observed if experiment.steps else None
            made[ids[trials.TASK]] = tasks[key] | {"observed": observed}
            scored |= {ids[x.number]: _score_columns(results[key], x) for x in steps}
            for step in experiment.steps:
                released[ids[step["number"]]] = _server_columns(results[key], tx.now)
        for updates in (made, scored, released):
            await trials.save(tx, updates)
        deadline = None
        if await trials.awaits_any_output(tx, experiment_id):
            deadline = tx.now + (0 if batch.is_last else limits.SILENCE_SECONDS)
        await experiments.change(tx, experiment_id, upload_deadline=deadline)
        await experiments.finish_if_done(tx, experiment_id)
        return UploadReceipt(len(awaited), (await require_experiment(tx, experiment_id)).status)

    return await context.database.write(store)


async def _add_scores(
    tx: Transaction, experiment: Experiment, scores: dict[str, ScoreSpec]
) -> list[StepSpec]:
    """Adds a step for each new name, and returns the steps of all uploaded scores."""
    task, *steps = (StepSpec(**each) for each in experiment.uploaded_steps or ())
    known = {step.name for step in steps}
    if not (names := [name for name in scores if name not in known]):
        return steps
    _refuse_taken_names(names, [StepSpec(**each) for each in experiment.steps])
    if len(steps) + len(names) > limits.MAX_SCORES:
        raise InvalidRequestError(f"an experiment may have {limits.MAX_SCORES} uploaded scores")
    for number, name in enumerate(names, steps_of(experiment)[-1].number + 1):
        steps.append(_uploaded_step(number, name, scores[name]))
        await trials.add_uploaded_step(tx, experiment.id, number)
    stored = [step.model_dump(mode="json") for step in (task, *steps)]
    await experiments.change(tx, experiment.id, uploaded_steps=stored)
    return steps


def _task_columns(result: UploadedResult) -> dict[str, Any]:
    has_failed, output = result.error is not None, result.output
    return {
        "status": RunStatus.FAILED if has_failed else RunStatus.SUCCEEDED,
        "reason": _TASK_FAILED if has_failed else None,
        "error": result.error,
        "output": None if output is None else as_text(output),
        "is_json": not isinstance(output, str | None),
        "trace_ids": " ".join(dict.fromkeys(result.trace_ids)) or None,
    }


def _score_columns(result: UploadedResult, step: StepSpec) -> dict[str, Any]:
    if (score := result.scores.get(step.name)) is None:
        reason = trials.NOT_APPLIED if result.error is None else trials.NO_TASK_OUTPUT
        empty = dict.fromkeys(UploadedScore.model_fields)
        return empty | {"status": RunStatus.SKIPPED, "reason": reason}
    if score.error is not None:
        return dict(score) | {"status": RunStatus.FAILED, "reason": _EVALUATOR_FAILED}
    return dict(score) | {"status": RunStatus.SUCCEEDED, "reason": None}


def _server_columns(result: UploadedResult, now: float) -> dict[str, Any]:
    """A null output fails the evaluators, as it does in the library, so that no gate misses it."""
    if result.error is None and result.output is not None:
        return {"status": RunStatus.QUEUED, "reason": None, "claimable_at": now}
    status = RunStatus.FAILED if result.error is None else RunStatus.SKIPPED
    return {"status": status, "reason": trials.NO_TASK_OUTPUT, "claimable_at": None}
