"""Plans an experiment, forecasts its cost, and starts it."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from spanjudge.catalog import BudgetSpec, CatalogState
from spanjudge.catalog.alignments import aligned_project, alignment_warnings
from spanjudge.catalog.attachments import describe_budget, describe_project_limit
from spanjudge.catalog.editing import read_visible
from spanjudge.catalog.models import BindingSpec
from spanjudge.catalog.state import is_usable_in
from spanjudge.evals import EvaluationError, Spend
from spanjudge.evals.examples import EXPECTED_FIELDS
from spanjudge.evals.json_values import as_text
from spanjudge.evals.judges.chat import Usage
from spanjudge.features.datasets.ownership import owner_of_new
from spanjudge.features.datasets.storage import dataset_named
from spanjudge.features.experiments.bindings import (
    bindings_of,
    evaluator_step,
    mask_of_sources,
    split_by_criterion,
    task_step,
)
from spanjudge.features.experiments.choices import renames_of_evaluator
from spanjudge.features.experiments.results import record_change, require_experiment
from spanjudge.features.experiments.specs import ExperimentSpec, StepSpec
from spanjudge.features.experiments.steps import (
    NO_EXPECTED,
    ExperimentStep,
    budget_of,
    compile_step,
    field_names,
    fields_of_example,
)
from spanjudge.runtime.context import Context
from spanjudge.runtime.errors import InvalidRequestError
from spanjudge.store import Transaction
from spanjudge.store.catalog import EntryKey
from spanjudge.store.features import datasets, estimates, experiments, trials
from spanjudge.store.features.datasets import Dataset, Example
from spanjudge.store.preconditions import UNCONDITIONAL, Precondition, StaleEditError, entity_tag

_EXAMPLES_EXAMINED = 200


@dataclass(frozen=True)
class Forecast:
    examples: int
    calls: int
    """Calls to models."""
    tokens: int
    usd: float | None
    """Null if a model has no known price."""
    usd_at_output_limit: float | None
    """The cost if replies of unknown length were as long as they may be. Null if there are none."""
    summary: str
    """The same in words, with the budget that holds."""
    warnings: list[str]
    etag: str
    """Send it as `If-Match` to start only what was estimated."""


@dataclass(frozen=True)
class ExperimentPlan:
    dataset_id: int
    work: Sequence[tuple[StepSpec, Sequence[int]]]
    """Each step, with the examples that it gets."""
    budget: BudgetSpec | None = None
    attachment_id: int | None = None
    name: str | None = None
    project: str | None = None

    @property
    def has_task(self) -> bool:
        return self.work[0][0].number == trials.TASK

    @property
    def version_ids(self) -> set[int]:
        return {each for _, ids in self.work for each in ids}

    @property
    def outline(self) -> object:
        """Everything that the plan's cost depends on."""
        return [(step.model_dump(mode="json"), ids) for step, ids in self.work]


async def plan_experiment(context: Context, dataset: str, spec: ExperimentSpec) -> ExperimentPlan:
    async with context.database.read() as tx:
        found, state = await dataset_named(tx, dataset), await read_visible(tx)
        bound = {each.name: each for each in await bindings_of(tx, found.id)}
        ids = await datasets.version_ids(tx, found.id)
        mask = await mask_of_sources(tx, found.id, state)
        bindings = [
            bound.get(x) or BindingSpec(name=x, evaluator=x) if isinstance(x, str) else x
            for x in (bound if spec.evaluators is None else spec.evaluators)
        ]
        if twice := [name for name, n in Counter(x.name for x in bindings).items() if n > 1]:
            raise InvalidRequestError(f"two evaluators are named '{twice[0]}'")
        steps = [task_step(spec.task, state)] if spec.task else []
        for binding in bindings:
            first, parts = steps[-1].number + 1 if steps else 1, split_by_criterion(binding, state)
            shared = {"scored_by": first if len(parts) > 1 else None}
            for number, each in enumerate(parts, first):
                renamed = await renames_of_evaluator(
                    tx, each.evaluator, each.output, each.criterion
                )
                steps.append(evaluator_step(each, number, state, renamed).model_copy(update=shared))
    if not steps:
        raise InvalidRequestError("there is nothing to run; name a prompt or an evaluator")
    if not ids:
        raise InvalidRequestError(f"the dataset '{dataset}' has no examples")
    steps = [x.model_copy(update={"mask": x.mask or mask}) if x.prompt else x for x in steps]
    project = project_of_experiment(found, spec.project, _owned_entries(steps, state))
    project = project or aligned_project(state, [(x.prompt, x.prompt_version) for x in steps])
    work = [(step, ids) for step in steps]
    return ExperimentPlan(found.id, work, spec.budget, name=spec.name, project=project)


def _owned_entries(steps: Sequence[StepSpec], state: CatalogState) -> dict[EntryKey, str]:
    """The prompts and evaluators of the steps that are not shared, each with its project."""
    keys = [EntryKey("evaluator", "", each.evaluator) for each in steps if each.evaluator]
    keys += [EntryKey("prompt", "", each.prompt) for each in steps if each.prompt]
    return {key: owner for key in keys if (owner := state.owner(key))}


def project_of_experiment(
    dataset: Dataset, named: str | None, entries: Mapping[EntryKey, str]
) -> str | None:
    """The dataset's owner, or else the project that was named, that of its entries or the caller's.

    So an experiment with a team's own prompt is that team's, whoever starts it.
    """
    if dataset.project and named not in (None, dataset.project):
        raise InvalidRequestError(
            f"the dataset '{dataset.name}' belongs to {dataset.project!r}, "
            f"so an experiment on it cannot belong to {named!r}"
        )
    implied = dataset.project or named or next(iter(entries.values()), None)
    project = owner_of_new("the experiment", implied)
    for key, owner in entries.items():
        if not is_usable_in(project, owner):
            raise InvalidRequestError(
                f"the {key} belongs to {owner!r}, so an experiment of {project!r} cannot use it"
            )
    return project


async def forecast(context: Context, plan: ExperimentPlan, more: Spend | None = None) -> Forecast:
    """Calls no model, and adds `more`. Raises InvalidRequestError for a plan that cannot work."""
    state = await context.editor.state()
    total = longest = more or Spend()
    warnings, budgets = list[str](), dict[str, None]()
    for spec, ids in (each for each in plan.work if each[0].makes_calls):
        step = compile_step(spec, state, context.backends, plan.project)
        async with context.database.read() as tx:
            spread = ids[:: -(-len(ids) // _EXAMPLES_EXAMINED)]
            sample = list((await datasets.examples_by_id(tx, spread)).values())
            reply_tokens = await _reply_tokens_on_traffic(tx, spec, state)
        warnings += alignment_warnings(state, spec.prompt, spec.prompt_version, plan.project)
        warnings += _check_mapping(step, sample, is_all=len(spread) == len(ids))
        if not plan.has_task and _has_no_reference(step, sample):
            warnings.append(f"{spec.name}: with no prompt, the reference is the output itself")
        if not (plan.has_task or spec.scored_by) and (unknown := _unknown_labels(step, sample)):
            warnings.append(f"{spec.name}: it cannot agree with labels that it lacks: {unknown}")
        follows_task = plan.has_task and spec.number != trials.TASK
        calls, unanswered = await asyncio.to_thread(_estimate_calls, step, sample, follows_task)
        if unanswered:
            looked_at = "" if len(spread) == len(ids) else " that were looked at"
            warnings.append(
                f"{spec.name}: it will skip {unanswered} of the {len(sample)} examples{looked_at}, "
                "for lack of an expected answer; edit them, or mark their outputs as right"
            )
        scale = len(ids) / max(len(sample), 1)
        total += _scaled(step, calls, reply_tokens, scale)
        longest += _scaled(step, calls, reply_tokens or step.max_output_tokens, scale)
        if step.llm:
            budgets[describe_budget(budget_of(step.llm, plan.budget))] = None
    count = len(plan.version_ids)
    summary = f"{count:,} example{'s' * (count != 1)}, "
    is_length_unknown = longest.tokens > total.tokens
    if budgets:
        summary += f"about {total.calls:,} calls, {_describe_spend(total)}. "
        if is_length_unknown:
            summary += (
                "That assumes short replies; a model that reasons at length could take "
                f"{_describe_spend(longest)}. "
            )
        whose = "Its budget is" if plan.budget else "Experiments share a budget of"
        summary += f"{whose} {' or '.join(budgets)}; what does not fit waits for the next day."
        if limit := describe_project_limit(context.backends.limits_of(plan.project)):
            summary += f" {limit}"
    else:
        summary += "and no call to a model."
    figures = (total.calls, total.tokens, total.usd, longest.usd if is_length_unknown else None)
    return Forecast(count, *figures, summary, warnings, entity_tag(plan.outline))


def _describe_spend(spend: Spend) -> str:
    if spend.usd is None:
        return f"{spend.tokens:,} tokens of unknown price"
    return f"{spend.tokens:,} tokens and ${spend.usd:,.{2 + 2 * (spend.usd < 1)}f}"


async def _reply_tokens_on_traffic(
    tx: Transaction, spec: StepSpec, state: CatalogState
) -> float | None:
    """The mean length of that judge's replies, if an attachment has used that prompt version."""
    if not (spec.evaluator and spec.prompt):
        return None
    for user in state.users_of(EntryKey("evaluator", "", spec.evaluator)):
        own = state.entries[user].id
        if mean := await estimates.mean_reply_tokens(tx, own, spec.evaluator, spec.prompt_version):
            return mean
    return None


def _check_mapping(step: ExperimentStep, sample: Sequence[Example], *, is_all: bool) -> list[str]:
    name, fields, given = step.spec.name, field_names(sample), step.spec.input_mapping
    bound = {*fields, *given.path_mapping, *given.literal_mapping}
    for parameter in step.mapping.parameters.values():
        if parameter.required and parameter.name not in bound:
            # The mapping's own error gives its hint in YAML, which a command does not take.
            cause = (
                f"nothing gives parameter {parameter.name!r} a value; "
                f"map it to a field, as in {parameter.name}=input, or to a fixed value"
            )
            if is_all:
                raise InvalidRequestError(f"{name}: {cause}")
            return [f"{name}: in the examples that were looked at, {cause}"]
    return [f"{name}: {each}" for each in step.mapping.check_against(fields)]


def _has_no_reference(step: ExperimentStep, sample: Sequence[Example]) -> bool:
    """Whether the step would compare each output with itself, and so always find a match."""
    given = step.spec.input_mapping
    names = step.mapping.parameters.keys() - given.literal_mapping.keys()
    read = {given.path_mapping.get(name, name) for name in names}
    return "output" in read and any(
        _repeats_outputs(field, sample) for field in read.intersection(EXPECTED_FIELDS)
    )


def _repeats_outputs(field: str, sample: Sequence[Example]) -> bool:
    pairs = ((fields_of_example(each)[field], each.output) for each in sample)
    return {answer is output for answer, output in pairs if answer is not None} == {True}


def _unknown_labels(step: ExperimentStep, sample: Sequence[Example]) -> str:
    choices = {each.casefold() for each in step.choices}
    labels = {step.spec.name_now(each.label) for each in sample if each.label and choices}
    return ", ".join(sorted(each for each in labels if each.casefold() not in choices)[:5])


def _estimate_calls(
    step: ExperimentStep, sample: Sequence[Example], follows_task: bool
) -> tuple[list[Spend], int]:
    """Also returns how many examples would be skipped for lack of an expected answer."""
    calls, unanswered = [], 0
    for example in sample:
        stand_in = trials.TaskResult(as_text(example.expected or example.output or example.input))
        try:
            calls.append(step.estimate(step.bind(example, stand_in if follows_task else None)))
        except EvaluationError as error:  # It would be skipped or fail, at no cost.
            unanswered += str(error) == NO_EXPECTED
    return calls, unanswered


def _scaled(
    step: ExperimentStep, calls: Sequence[Spend], reply_tokens: float | None, scale: float
) -> Spend:
    """Scales the sample's calls up to all examples. Without `reply_tokens`, replies are short."""
    if step.llm and reply_tokens:
        calls = [step.llm.spend_of(Usage(x.input_tokens, round(reply_tokens))) for x in calls]
    spend = sum(calls, Spend())
    counts = (round(n * scale) for n in (spend.calls, spend.input_tokens, spend.output_tokens))
    return Spend(next(counts), next(counts), next(counts), spend.usd and spend.usd * scale)


async def lock_unchanged(tx: Transaction, dataset_id: int, version_ids: Iterable[int]) -> None:
    """Raises StaleEditError, since a version that is gone would be left out without a word."""
    await datasets.lock_by_id(tx, dataset_id)
    if gone := set(version_ids) - set(await datasets.version_ids(tx, dataset_id)):
        raise StaleEditError(
            f"no example of the dataset has the version_id {min(gone)}; it may have been edited "
            "or removed since the experiment was prepared, so start it again"
        )


async def start(
    context: Context, plan: ExperimentPlan, expected: Precondition = UNCONDITIONAL
) -> int:
    """Returns the experiment's id. Call `forecast` first, which checks the plan."""
    expected.check("what the estimate covers", plan.outline)

    async def queue(tx: Transaction) -> int:
        await lock_unchanged(tx, plan.dataset_id, plan.version_ids)
        experiment_id = await experiments.create(
            tx,
            name=plan.name,
            project=plan.project,
            dataset_id=plan.dataset_id,
            attachment_id=plan.attachment_id,
            steps=[step.model_dump(mode="json") for step, _ in plan.work],
            budget=plan.budget and plan.budget.model_dump(),
        )
        for step, ids in plan.work:
            awaits_task = plan.has_task and step.number != trials.TASK
            await trials.queue(tx, experiment_id, step.number, ids, awaits_task=awaits_task)
        await record_change(tx, "start", await require_experiment(tx, experiment_id))
        return experiment_id

    return await context.database.write(queue)
