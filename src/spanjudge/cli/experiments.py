"""The `experiment` commands, which start experiments, follow them and print their results."""

import asyncio
import sys
from collections.abc import Mapping
from contextlib import aclosing, suppress
from typing import Any, NamedTuple

import typer
from pydantic import TypeAdapter

from spanjudge.catalog import BudgetSpec
from spanjudge.cli.datasets import MappingOptions, confirm_removal, validate_fields
from spanjudge.cli.execution import FAILED
from spanjudge.cli.terminal import console, print_json, printable, progress_bars, table, warn
from spanjudge.config import Role
from spanjudge.engine.runner.budgets.reservations import BudgetAccounts
from spanjudge.features.experiments import results
from spanjudge.features.experiments.planning import ExperimentPlan, forecast, plan_experiment, start
from spanjudge.features.experiments.results import ExperimentSummary, StepSummary, read_summary
from spanjudge.features.experiments.runner import ExperimentRunner
from spanjudge.features.experiments.specs import ExperimentSpec
from spanjudge.runtime.context import Context
from spanjudge.store.features.experiments import ExperimentStage

_POLL_SECONDS = 0.5
_SECONDS_FOR_A_SERVER = 3


class ExperimentOptions(NamedTuple):
    dry_run: bool
    yes: bool
    wait: bool


def budget(usd: float | None, tokens: int | None) -> dict[str, Any] | None:
    return (
        None if usd is None and tokens is None else {"usd_per_day": usd, "tokens_per_day": tokens}
    )


async def run(
    context: Context,
    dataset: str,
    spec: Mapping[str, Any],
    task: Mapping[str, Any] | None,
    mapping: MappingOptions,
    options: ExperimentOptions,
) -> int:
    task = task and {**task, "input_mapping": mapping.as_fields()}
    plan = await plan_experiment(
        context, dataset, validate_fields(ExperimentSpec, {**spec, "task": task})
    )
    return await run_plan(context, plan, options)


async def run_plan(context: Context, plan: ExperimentPlan, options: ExperimentOptions) -> int:
    expected = await forecast(context, plan)
    for warning in expected.warnings:
        warn(warning)
    print(expected.summary)
    asks = expected.calls and not options.yes and sys.stdin.isatty()
    if options.dry_run or (asks and not typer.confirm("Start it?")):
        return 0
    number = await start(context, plan)
    print(f"Started experiment {number}.", flush=True)
    return await _watch(context, number) if options.wait else 0


async def _watch(context: Context, number: int) -> int:
    """Shows the progress. If no server starts on the experiment, this process runs it."""
    warned, polls, runner = set(), 0, None
    before = summary = await read_summary(context.database, number)
    try:
        with progress_bars() as bars:
            bar = bars.add_task("Trials", total=summary.trials)
            while summary.status == ExperimentStage.RUNNING and not (runner and runner.done()):
                bars.update(bar, completed=summary.trials - summary.pending)
                if summary.waiting_for and summary.waiting_for not in warned:
                    warned.add(summary.waiting_for)
                    warn(f"waiting: {summary.waiting_for}")
                polls += 1
                is_late = not runner and polls * _POLL_SECONDS > _SECONDS_FOR_A_SERVER
                if is_late and summary == before and await _may_take_over(context, number):
                    warn("no server has taken it up, so it runs here", "note")
                    budgets = BudgetAccounts(context.database)
                    runner = asyncio.create_task(ExperimentRunner(context, budgets).run())
                await asyncio.sleep(_POLL_SECONDS)
                summary = await read_summary(context.database, number)
    finally:
        if runner:
            runner.cancel()
            with suppress(asyncio.CancelledError):
                await runner
    _print(summary)
    has_failed = any(step.counts["failed"] for step in summary.steps)
    return FAILED if has_failed or summary.status != ExperimentStage.DONE else 0


async def _may_take_over(context: Context, number: int) -> bool:
    is_runner = Role.RUNNER in context.topology.roles
    return is_runner and not await results.is_leased(context.database, number)


async def list_experiments(context: Context, dataset: str) -> None:
    found = await results.read_summaries(context.database, dataset)
    rows = [
        (x.id, x.status, f"{x.created_at:%F %T}", "; ".join(map(_headline, x.steps))) for x in found
    ]
    headings = ["id", "status", "started (UTC)", "steps"]
    console().print(table(headings, rows) if rows else "It has no experiments.")


async def show(context: Context, number: int, as_json: bool) -> None:
    summary = await read_summary(context.database, number)
    if as_json:
        return print_json(TypeAdapter(ExperimentSummary).dump_python(summary))
    return _print(summary)


async def print_results(context: Context, number: int) -> None:
    async with aclosing(results.all_results(context.database, number)) as found:
        async for each in found:
            print_json(each)


async def cancel(context: Context, number: int) -> None:
    _print(await results.cancel(context, number))


async def remove(context: Context, number: int, yes: bool) -> None:
    summary = await read_summary(context.database, number)
    what = printable(f"experiment {number} on '{summary.dataset}', with its results")
    if confirm_removal(what, yes):
        await results.remove(context.database, number)
        print(f"Removed {what}.")


async def resume(context: Context, number: int, own: dict[str, Any] | None, wait: bool) -> int:
    summary = await results.resume(
        context, number, validate_fields(BudgetSpec, own) if own else None
    )
    print(f"Resumed experiment {number}, with {summary.pending:,} trials left.", flush=True)
    return await _watch(context, number) if wait else 0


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
    text = step.name + ("" if step.mean is None else f" {step.mean:.3g}")
    text += f" +/- {step.standard_error:.2g}" if step.standard_error else ""
    return text + (f", agreement {step.agreement.rate:.0%}" if step.agreement else "")
