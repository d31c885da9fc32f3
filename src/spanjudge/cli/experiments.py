"""Starts an experiment, follows its progress, prints its summary and holds it to the gate."""

import asyncio
import re
import sys
from contextlib import suppress

import typer

from spanjudge.cli.execution import FAILED
from spanjudge.cli.gate import GateOptions
from spanjudge.cli.terminal import console, print_lines, printable, progress_bars, table, warn
from spanjudge.config import Role
from spanjudge.engine.runner.budgets.reservations import BudgetAccounts
from spanjudge.features.experiments import results
from spanjudge.features.experiments.agreement import NumericAgreement
from spanjudge.features.experiments.planning import ExperimentPlan, Forecast, forecast, start
from spanjudge.features.experiments.results import ExperimentSummary, StepSummary, read_summary
from spanjudge.features.experiments.runner import ExperimentRunner
from spanjudge.features.gate.decision import GateRules
from spanjudge.features.gate.of_experiments import (
    baseline_of_experiment,
    failed_examples,
    is_on_hold,
    scores_of_experiment,
)
from spanjudge.features.gate.stalls import holdup_of_experiment
from spanjudge.runtime.context import Context
from spanjudge.store.features.experiments import ExperimentStage

_POLL_SECONDS = 0.5
_SECONDS_FOR_A_SERVER = 3
_ERRORS_SHOWN = 3


async def run_plan(context: Context, plan: ExperimentPlan, *, dry_run: bool, yes: bool) -> int:
    number = await start_if_confirmed(context, plan, dry_run=dry_run, yes=yes)
    return 0 if number is None else await watch(context, number)


async def start_if_confirmed(
    context: Context, plan: ExperimentPlan, *, dry_run: bool, yes: bool
) -> int | None:
    if not confirm_cost(await forecast(context, plan), dry_run=dry_run, yes=yes):
        return None
    number = await start(context, plan)
    print(f"Started experiment {number}.", flush=True)
    return number


async def rules_of(
    context: Context, gate: GateOptions, dataset: str, gated_id: int | None = None
) -> GateRules:
    """A baseline that is all digits is an experiment's number."""
    if not re.fullmatch("[0-9]{1,18}", gate.baseline or ""):
        return gate.rules()
    return gate.rules(
        await baseline_of_experiment(context, int(gate.baseline or 0), dataset, gated_id)
    )


async def apply_gate(
    context: Context, number: int, gate: GateOptions, rules: GateRules, *, stderr: bool = False
) -> int:
    scores = await scores_of_experiment(context, number)
    rules.check_names(scores)
    status = gate.conclude(rules, scores, stderr=stderr)
    if status or rules.requirements:
        return status
    return _status_of(await read_summary(context.database, number))


def confirm_cost(expected: Forecast, *, dry_run: bool, yes: bool) -> bool:
    for warning in expected.warnings:
        warn(warning)
    print(expected.summary, flush=True)
    asks = expected.calls and not yes and sys.stdin.isatty()
    return not dry_run and (not asks or typer.confirm("Start it?"))


async def watch(context: Context, number: int) -> int:
    print_summary(summary := await follow(context, number, GateOptions()))
    await print_errors(context, summary)
    return _status_of(summary)


def _status_of(summary: ExperimentSummary) -> int:
    has_failed = any(step.counts["failed"] for step in summary.steps)
    return FAILED if has_failed or summary.status != ExperimentStage.DONE else 0


async def follow(context: Context, number: int, gate: GateOptions) -> ExperimentSummary:
    """Shows the progress. If no server starts on the experiment, this process runs it."""
    stalls, polls, runner = gate.stall_reporter(), 0, None
    before = summary = await read_summary(context.database, number)
    try:
        with progress_bars() as bars:
            bar = bars.add_task("Trials", total=summary.trials)
            while summary.status == ExperimentStage.RUNNING and not (runner and runner.done()):
                bars.update(bar, completed=(finished := summary.trials - summary.pending))
                if gate.is_used and summary.waiting_for and await is_on_hold(context, number):
                    break
                holdup = await holdup_of_experiment(context, number, summary.waiting_for)
                if not stalls.keeps_waiting(finished, holdup):
                    break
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
    return await read_summary(context.database, number)


async def _may_take_over(context: Context, number: int) -> bool:
    is_runner = Role.RUNNER in context.topology.roles
    return is_runner and not await results.is_leased(context.database, number)


def print_summary(summary: ExperimentSummary, *, with_means: bool = True) -> None:
    """Leave the means out where the gate's table follows, which has them with their intervals."""
    cost = "" if summary.usd is None else f" and ${summary.usd:,.4f}"
    title = f"Experiment {summary.id}" + (f" ({printable(summary.name)})" if summary.name else "")
    print(f"{title} is {summary.status}, after {summary.tokens:,} tokens{cost}.")
    if summary.waiting_for:
        print(printable(f"Waiting: {summary.waiting_for}"))
    rows = [(headline(x, with_mean=with_means), *x.counts.values()) for x in summary.steps]
    console().print(table(["step", *summary.steps[0].counts], rows))
    for step in summary.steps:
        for reason, count in step.reasons.items():
            print(printable(f"{step.name}: {count:,} with no result: {reason}"))


async def print_errors(context: Context, summary: ExperimentSummary) -> None:
    """A gate names them under its checks instead."""
    if any(step.counts["failed"] for step in summary.steps):
        print_lines(await failed_examples(context, summary.id, _ERRORS_SHOWN))


def headline(step: StepSummary, *, with_mean: bool = True) -> str:
    if step.evaluator is None and step.is_uploaded:
        return f"task {step.name}"
    if step.evaluator is None:
        return f"prompt {step.prompt} v{step.prompt_version}"
    text = step.name
    if with_mean and step.mean is not None:
        text += f" {step.mean:.3g}"
        text += f" +/- {step.standard_error:.2g}" if step.standard_error else ""
    if isinstance(found := step.agreement, NumericAgreement):
        ranks = "undefined" if found.rank_correlation is None else f"{found.rank_correlation:.2f}"
        return f"{text}, rank correlation {ranks}, mean error {found.mean_error:.3g}"
    return text + (f", agreement {found.rate:.0%}" if found else "")
