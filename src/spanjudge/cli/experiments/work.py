"""What do the commands on experiments do?"""

import asyncio
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import typer
from pydantic import TypeAdapter

from spanjudge.catalog import BudgetSpec
from spanjudge.cli.datasets.work import MappingOptions, checked, confirm_removal
from spanjudge.cli.running import FAILED
from spanjudge.cli.terminal import console, print_json, printable, progress_bars, table, warn
from spanjudge.config import Role
from spanjudge.features.experiments import results
from spanjudge.features.experiments.planning import ExperimentPlan, forecast, plan_experiment, start
from spanjudge.features.experiments.results import ExperimentSummary, StepSummary, read_summary
from spanjudge.features.experiments.specs import ExperimentSpec
from spanjudge.store.features import experiments
from spanjudge.store.features.experiments import ExperimentStage
from spanjudge.topologies.roles import Pipeline

_POLL_SECONDS = 0.5
_SECONDS_FOR_A_SERVER = 3
_RESULTS_AT_ONCE = 200


class ExperimentOptions(NamedTuple):
    dry_run: bool
    yes: bool
    wait: bool


def budget(usd: float | None, tokens: int | None) -> dict[str, Any] | None:
    return (
        None if usd is None and tokens is None else {"usd_per_day": usd, "tokens_per_day": tokens}
    )


async def run(
    pipeline: Pipeline,
    dataset: str,
    spec: Mapping[str, Any],
    task: Mapping[str, Any] | None,
    mapping: MappingOptions,
    options: ExperimentOptions,
) -> int:
    task = task and {**task, "input_mapping": mapping.as_fields()}
    plan = await plan_experiment(pipeline, dataset, checked(ExperimentSpec, {**spec, "task": task}))
    return await run_plan(pipeline, plan, options)


async def run_plan(pipeline: Pipeline, plan: ExperimentPlan, options: ExperimentOptions) -> int:
    expected = await forecast(pipeline, plan)
    for warning in expected.warnings:
        warn(warning)
    print(expected.summary)
    asks = expected.calls and not options.yes and sys.stdin.isatty()
    if options.dry_run or (asks and not typer.confirm("Start it?")):
        return 0
    number = await start(pipeline, plan)
    print(f"Started experiment {number}.", flush=True)
    return await _watch(pipeline, number) if options.wait else 0


async def _watch(pipeline: Pipeline, number: int) -> int:
    """If no server takes it up, this process is its runner."""
    told, polls, runner = set(), 0, None
    before = summary = await read_summary(pipeline.database, number)
    try:
        with progress_bars() as bars:
            bar = bars.add_task("Trials", total=summary.trials)
            while summary.status == ExperimentStage.RUNNING and not (runner and runner.done()):
                bars.update(bar, completed=summary.trials - summary.pending)
                if summary.waiting_for and summary.waiting_for not in told:
                    told.add(summary.waiting_for)
                    warn(f"waiting: {summary.waiting_for}")
                polls += 1
                is_late = not runner and polls * _POLL_SECONDS > _SECONDS_FOR_A_SERVER
                if is_late and summary == before and await _may_take_over(pipeline, number):
                    warn("no server has taken it up, so it runs here", "note")
                    runner = asyncio.create_task(pipeline.experimenter.run())
                await asyncio.sleep(_POLL_SECONDS)
                summary = await read_summary(pipeline.database, number)
    finally:
        if runner:
            runner.cancel()
            with suppress(asyncio.CancelledError):
                await runner
    _print(summary)
    has_failed = any(step.counts["failed"] for step in summary.steps)
    return FAILED if has_failed or summary.status != ExperimentStage.DONE else 0


async def _may_take_over(pipeline: Pipeline, number: int) -> bool:
    async with pipeline.database.read() as tx:
        return Role.RUNNER in pipeline.topology.roles and not await experiments.is_leased(
            tx, number
        )


async def list_experiments(pipeline: Pipeline, dataset: str) -> None:
    async with pipeline.database.read() as tx:
        found = await results.summaries_of(tx, dataset)
    rows = [
        (x.id, x.status, f"{x.created_at:%F %T}", "; ".join(map(_headline, x.steps))) for x in found
    ]
    headings = ["id", "status", "started (UTC)", "steps"]
    console().print(table(headings, rows) if rows else "It has no experiments.")


async def show(pipeline: Pipeline, number: int, as_json: bool) -> None:
    summary = await read_summary(pipeline.database, number)
    if as_json:
        return print_json(TypeAdapter(ExperimentSummary).dump_python(summary))
    return _print(summary)


async def print_results(pipeline: Pipeline, number: int) -> None:
    async with pipeline.database.read() as tx:
        experiment, after = await results.experiment_numbered(tx, number), 0
        while found := await results.results_of(tx, experiment, after, _RESULTS_AT_ONCE):
            after = found[-1].example.id
            for each in found:
                print_json(each)


async def cancel(pipeline: Pipeline, number: int) -> None:
    _print(await results.cancel(pipeline, number))


async def remove(pipeline: Pipeline, number: int, yes: bool) -> None:
    summary = await read_summary(pipeline.database, number)
    what = printable(f"experiment {number} on '{summary.dataset}', with its results")
    if confirm_removal(what, yes):
        await results.remove(pipeline.database, number)
        print(f"Removed {what}.")


async def resume(pipeline: Pipeline, number: int, own: dict[str, Any] | None, wait: bool) -> int:
    summary = await results.resume(pipeline, number, checked(BudgetSpec, own) if own else None)
    print(f"Resumed experiment {number}, with {summary.pending:,} trials left.", flush=True)
    return await _watch(pipeline, number) if wait else 0


def _print(summary: ExperimentSummary) -> None:
    cost = "" if summary.usd is None else f" and ${summary.usd:,.4f}"
    print(f"Experiment {summary.id} is {summary.status}, after {summary.tokens:,} tokens{cost}.")
    if summary.waiting_for:
        print(printable(f"Waiting: {summary.waiting_for}"))
    rows = [(_headline(step), *step.counts.values()) for step in summary.steps]
    console().print(table(["step", *summary.steps[0].counts], rows))
    for step in summary.steps:
        for reason, count in step.reasons.items():
            print(printable(f"{step.name}: {count:,} with no result: {reason}"))


def _headline(step: StepSummary) -> str:
    if step.evaluator is None:
        return f"prompt {step.prompt} v{step.prompt_version}"
    said = step.name + ("" if step.mean is None else f" {step.mean:.3g}")
    said += f" +/- {step.standard_error:.2g}" if step.standard_error else ""
    return said + (f", agreement {step.agreement.rate:.0%}" if step.agreement else "")
