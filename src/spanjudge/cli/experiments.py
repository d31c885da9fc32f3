"""Starts an experiment, follows its progress and prints its summary."""

import asyncio
import sys
from contextlib import suppress

import typer

from spanjudge.cli.execution import FAILED
from spanjudge.cli.terminal import console, printable, progress_bars, table, warn
from spanjudge.config import Role
from spanjudge.engine.runner.budgets.reservations import BudgetAccounts
from spanjudge.features.experiments import results
from spanjudge.features.experiments.agreement import NumericAgreement
from spanjudge.features.experiments.planning import ExperimentPlan, Forecast, forecast, start
from spanjudge.features.experiments.results import ExperimentSummary, StepSummary, read_summary
from spanjudge.features.experiments.runner import ExperimentRunner
from spanjudge.runtime.context import Context
from spanjudge.store.features.experiments import ExperimentStage

_POLL_SECONDS = 0.5
_SECONDS_FOR_A_SERVER = 3


async def run_plan(
    context: Context, plan: ExperimentPlan, *, dry_run: bool, yes: bool, wait: bool
) -> int:
    if not confirm_cost(await forecast(context, plan), dry_run=dry_run, yes=yes):
        return 0
    number = await start(context, plan)
    print(f"Started experiment {number}.", flush=True)
    return await watch(context, number) if wait else 0


def confirm_cost(expected: Forecast, *, dry_run: bool, yes: bool) -> bool:
    for warning in expected.warnings:
        warn(warning)
    print(expected.summary, flush=True)
    asks = expected.calls and not yes and sys.stdin.isatty()
    return not dry_run and (not asks or typer.confirm("Start it?"))


async def watch(context: Context, number: int) -> int:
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
    print_summary(summary)
    has_failed = any(step.counts["failed"] for step in summary.steps)
    return FAILED if has_failed or summary.status != ExperimentStage.DONE else 0


async def _may_take_over(context: Context, number: int) -> bool:
    is_runner = Role.RUNNER in context.topology.roles
    return is_runner and not await results.is_leased(context.database, number)


def print_summary(summary: ExperimentSummary) -> None:
    cost = "" if summary.usd is None else f" and ${summary.usd:,.4f}"
    print(f"Experiment {summary.id} is {summary.status}, after {summary.tokens:,} tokens{cost}.")
    if summary.waiting_for:
        print(printable(f"Waiting: {summary.waiting_for}"))
    rows = [(headline(step), *step.counts.values()) for step in summary.steps]
    console().print(table(["step", *summary.steps[0].counts], rows))
    for step in summary.steps:
        for reason, count in step.reasons.items():
            print(printable(f"{step.name}: {count:,} with no result: {reason}"))


def headline(step: StepSummary) -> str:
    if step.evaluator is None:
        return f"prompt {step.prompt} v{step.prompt_version}"
    text = step.name + ("" if step.mean is None else f" {step.mean:.3g}")
    text += f" +/- {step.standard_error:.2g}" if step.standard_error else ""
    if isinstance(found := step.agreement, NumericAgreement):
        ranks = "undefined" if found.rank_correlation is None else f"{found.rank_correlation:.2f}"
        return f"{text}, rank correlation {ranks}, mean error {found.mean_error:.3g}"
    return text + (f", agreement {found.rate:.0%}" if found else "")
