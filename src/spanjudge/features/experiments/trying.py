"""How is one trial attempted, within its budget, and what does the attempt leave behind?"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

from spanjudge.catalog import BudgetSpec
from spanjudge.catalog.budgets import default_budget
from spanjudge.config import RunnerSettings
from spanjudge.engine.runner.budgets.accounts import NO_SPARE, Priority, SpendMeter
from spanjudge.engine.runner.caller import Caller
from spanjudge.evals import LLM, Spend
from spanjudge.features.experiments.steps import ExperimentStep
from spanjudge.runtime.errors import InvalidRequestError
from spanjudge.runtime.outcomes import Failed, Paused, Postponed, Unavailable, outcome_of
from spanjudge.runtime.retries import Setback, after_setback
from spanjudge.store import Transaction
from spanjudge.store.engine import leases, pauses, spending
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.features import experiments, trials
from spanjudge.store.features.datasets import Example
from spanjudge.store.features.experiments import Experiment
from spanjudge.store.features.trials import Trial

_SPENT = "today's budget is spent; it goes on at 00:00 UTC, or when resumed with a larger one"
_RESULTS = ("output", "label", "score", "explanation", "reason", "error", "claimable_at")


class Tried(NamedTuple):
    trial: Trial
    outcome: dict[str, Any] | Setback
    spent: Spend = Spend()


def budget_of(llm: LLM, own: BudgetSpec | None) -> BudgetSpec:
    """Raises InvalidRequestError."""
    if own and own.usd_per_day is not None and llm.price is None:
        raise InvalidRequestError(
            f"the price of the model '{llm.model}' is not known; give it in the topology under "
            f"providers.{llm.provider.name}.prices, or use tokens_per_day"
        )
    return own or default_budget(llm.price is not None)


async def attempt(
    caller: Caller,
    experiment: Experiment,
    step: ExperimentStep,
    trial: Trial,
    example: Example,
    output: str | None,
    confirm: Callable[[], Awaitable[None]],
) -> Tried:
    tab = None
    outcome: Any
    try:
        if step.llm:
            # One account for all, or starting more experiments would multiply the default budget.
            own = BudgetSpec(**experiment.budget) if experiment.budget else None
            account = spending.account_of_experiment(experiment.id) if own else spending.EXPERIMENTS
            budget, priority = budget_of(step.llm, own), Priority.BACKGROUND
            tab = SpendMeter(caller.purse(account), budget, step.llm, priority, before_call=confirm)
        with tab or nullcontext():
            outcome = await step.run(step.bind(example, output), tab)
    except InvalidRequestError as error:
        outcome = Paused(str(error))
    except Exception as error:
        outcome = outcome_of(error)
    return Tried(trial, outcome, tab.spent if tab else Spend())


def abandoned(trial: Trial, settings: RunnerSettings) -> Tried | None:
    if trial.attempts - trial.waits <= settings.max_attempts:
        return None
    error = f"no runner finished it in {settings.max_attempts} attempts"
    return Tried(trial, Failed("its runners kept stopping", error))


async def record(tx: Transaction, results: Sequence[Tried], settings: RunnerSettings) -> float:
    """Gives the time. A runner that has lost a lease writes nothing for that trial."""
    for experiment_id, outcome in sorted(_telling(results).items()):
        match outcome:
            case Paused(reason):
                await experiments.hold(tx, experiment_id, reason, pauses.RETRY_SECONDS)
            case Postponed(reason, seconds) if reason == NO_SPARE:
                await experiments.hold(tx, experiment_id, _SPENT, seconds)
            case Postponed(reason, seconds, holds_others=True):
                await experiments.hold(tx, experiment_id, reason, seconds)
            case Unavailable(_, error):
                await experiments.note_wait(tx, experiment_id, error)
            case _:
                await experiments.note_wait(tx, experiment_id, None)
    held = await leases.lock_held(tx, "trials", [each.trial for each in results])
    own = (each for each in results if (each.trial.id, each.trial.lease) in held)
    await trials.end(tx, [(each.trial, _ending(each, settings, tx.now)) for each in own])
    return tx.now


def _telling(results: Sequence[Tried]) -> dict[int, object]:
    """For each experiment, the outcome that says best whether it can go on."""
    ranked = sorted(
        results,
        key=lambda x: (
            isinstance(x.outcome, Paused | Postponed),
            isinstance(x.outcome, Unavailable),
        ),
    )
    return {each.trial.experiment_id: each.outcome for each in ranked}


def _ending(tried: Tried, settings: RunnerSettings, now: float) -> dict[str, Any]:
    trial, outcome, spent = tried
    is_priced = spent.calls and spent.usd is not None
    so_far = dict.fromkeys(_RESULTS) | {
        "status": RunStatus.SUCCEEDED,
        "attempts": trial.attempts,
        "waits": trial.waits,
        "tokens": trial.tokens + spent.tokens,
        "cost": (trial.cost or 0) + (spent.usd or 0) if is_priced else trial.cost,
    }
    if isinstance(outcome, dict):
        return so_far | outcome
    if isinstance(outcome, Postponed) and outcome.reason == NO_SPARE:
        outcome = Postponed(_SPENT, 0)  # The whole experiment waits, and no trial longer than it.
    return so_far | after_setback(outcome, trial.attempts, trial.waits, settings, now)
