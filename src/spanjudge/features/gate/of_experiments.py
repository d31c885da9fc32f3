"""Gives the gate the results of an experiment."""

from collections.abc import Iterable
from contextlib import aclosing

from spanjudge.catalog.state import CatalogState
from spanjudge.evals.function import FunctionEvaluator
from spanjudge.features.experiments.bindings import mask_of_sources
from spanjudge.features.experiments.recorded_steps import is_uploaded, output_of, steps_of
from spanjudge.features.experiments.results import (
    ExampleResults,
    TrialResult,
    all_results,
    require_baseline,
    require_experiment,
)
from spanjudge.features.experiments.specs import StepSpec
from spanjudge.features.gate.baselines import Baseline, baseline_of
from spanjudge.features.gate.report import excerpt, quoted_input
from spanjudge.features.gate.results import (
    GradedTarget,
    NoScore,
    ScoreResults,
    UngradedTarget,
    digest_of,
    is_blank,
)
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.features import gate, trials
from spanjudge.store.features.experiments import Experiment


def scores_of_steps(context: Context, steps: Iterable[StepSpec]) -> list[ScoreResults]:
    """The scores that these steps will give, with no results yet."""
    scores = []
    for step in (each for each in steps if each.evaluator):
        output, kind = output_of(step).compiled(), (step.definition or {}).get("kind")
        built_in = context.backends.built_ins.get(step.evaluator or "")
        is_own = kind in ("llm", "code") or is_uploaded(step)
        if not is_own and isinstance(built_in, FunctionEvaluator) and built_in.result_range:
            output = built_in.result_range.complete(output)
        binding = step.name.removesuffix(f".{step.criterion}") if step.criterion else step.name
        scores.append(ScoreResults(step.name, binding, output, is_judge=kind == "llm"))
    return scores


async def scores_of_experiment(context: Context, number: int) -> list[ScoreResults]:
    """Raises NotFoundError."""
    async with context.database.read() as tx:
        experiment = await require_experiment(tx, number)
        is_masked = await _is_masked(tx, experiment)
    scores = scores_of_steps(context, steps_of(experiment))
    async with aclosing(all_results(context.database, number)) as found:
        async for each in found:
            origin, digest = f"example {each.example.id}", digest_of(each.example.input)
            title = origin if is_masked else f"{origin} {quoted_input(each.example.input)}"
            for results in (x for x in scores if x.name in each.evaluators):
                trial = each.evaluators[results.name]
                results.examples.update((origin, digest or origin))
                if trial.status == RunStatus.SUCCEEDED:
                    verdict = (trial.score, trial.label, title, trial.explanation)
                    results.graded.append(GradedTarget(origin, digest, *verdict))
                    continue
                results.unscored[why := _why_unscored(each, trial, experiment.waiting_for)] += 1
                if why.state != "pending":
                    error = None if is_masked else _error_of(each.task, trial)
                    has_answer = not is_blank((each.task or each.example).output)
                    results.ungraded.append(
                        UngradedTarget(origin, digest, why, title, error, has_answer)
                    )
    return scores


async def failed_examples(context: Context, number: int, limit: int) -> list[str]:
    """A line for each of the first examples on which a step failed, with its input and error."""
    async with context.database.read() as tx:
        if await _is_masked(tx, await require_experiment(tx, number)):
            return []
    lines: list[str] = []
    async with aclosing(all_results(context.database, number)) as found:
        async for each in found:
            if error := _error_of(each.task, *each.evaluators.values()):
                said = quoted_input(each.example.input)
                lines.append(f"example {each.example.id} {said}: {excerpt(error)}")
            if len(lines) == limit:
                break
    return lines


async def _is_masked(tx: Transaction, experiment: Experiment) -> bool:
    source_mask = await mask_of_sources(tx, experiment.dataset_id, await CatalogState.read(tx))
    return bool(source_mask) or any(each.mask for each in steps_of(experiment))


async def baseline_of_experiment(
    context: Context, number: int, dataset: str, gated_id: int | None
) -> Baseline:
    """On the same dataset its examples are paired by id, as on the page that compares two."""
    async with context.database.read() as tx:
        is_on_same_dataset = (await require_baseline(tx, number, gated_id)).dataset == dataset
    scores = await scores_of_experiment(context, number)
    for each in scores if is_on_same_dataset else ():
        each.graded = [graded._replace(input_digest=None) for graded in each.graded]
    return baseline_of(str(number), scores)


def _error_of(*own: TrialResult | None) -> str | None:
    return next((x.error for x in own if x and x.status == RunStatus.FAILED), None)


def _why_unscored(results: ExampleResults, trial: TrialResult, waiting_for: str | None) -> NoScore:
    if results.task and results.task.status == RunStatus.FAILED:  # Its evaluators are skipped.
        return NoScore("failed", results.task.reason or trials.NO_OUTPUT)
    if trial.status == RunStatus.FAILED:
        return NoScore("failed", trial.reason or "")
    if trial.status == RunStatus.SKIPPED:
        return NoScore("skipped", trial.reason or "")
    return NoScore("pending", waiting_for or "the experiment has not finished")


async def is_on_hold(context: Context, number: int) -> bool:
    """Whether it waits for budget or for a fix, and no call is under way."""
    async with context.database.read() as tx:
        return await gate.is_held(tx, number) and not await trials.is_leased(tx, number)
