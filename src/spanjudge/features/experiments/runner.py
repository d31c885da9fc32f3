"""How does the runner work through experiments, and still leave the way free for live traffic?"""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple, NoReturn

from spanjudge.catalog import BudgetSpec, CatalogState
from spanjudge.catalog.budgets import default_budget
from spanjudge.config import RunnerSettings
from spanjudge.engine.runner.budgets.accounts import NO_SPARE, BudgetAccounts, Priority, SpendMeter
from spanjudge.evals import LLM, Spend
from spanjudge.features.experiments.specs import StepSpec
from spanjudge.features.experiments.steps import ExperimentStep, compile_step
from spanjudge.runtime.batching import Batcher
from spanjudge.runtime.context import Context
from spanjudge.runtime.errors import InvalidRequestError
from spanjudge.runtime.loops import retry_while_unavailable
from spanjudge.runtime.outcomes import (
    Failed,
    Paused,
    Postponed,
    Setback,
    Unavailable,
    after_setback,
    outcome_of,
)
from spanjudge.runtime.worker import CircuitBreaker, Leases, Spawn, work_until_cancelled
from spanjudge.store import DatabaseRefusedError, Transaction
from spanjudge.store.engine import leases, pauses, spending
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.features import datasets, experiments, trials
from spanjudge.store.features.datasets import Example
from spanjudge.store.features.experiments import Experiment
from spanjudge.store.features.trials import Trial

logger = logging.getLogger(__name__)

_POLL_SECONDS = 2
"""For experiments that other processes start, and for retries that fall due."""
_PART_OF_SLOTS = 4
_CODE_AT_ONCE = 16
_LINGER_SECONDS = 0.02

_SPENT = "today's budget is spent; it goes on at 00:00 UTC, or when resumed with a larger one"
_RESULTS = ("output", "label", "score", "explanation", "reason", "error", "claimable_at")


class Tried(NamedTuple):
    trial: Trial
    outcome: dict[str, Any] | Setback
    spent: Spend = Spend()


class ExperimentRunner:
    def __init__(self, context: Context, budgets: BudgetAccounts) -> None:
        database, settings = context.database, context.topology.runner
        self._database = database
        self._catalog = context.catalog
        self._backends = context.backends
        self._settings = settings
        self._budgets = budgets
        self._steps: dict[int, list[ExperimentStep]] = {}
        self._leases = Leases[Trial](database, "trials", settings.lease)
        self._busy = Counter[str]()
        self._breakers = defaultdict[str, CircuitBreaker](
            partial(CircuitBreaker, settings.first_retry)
        )
        self._recorder = Batcher(self._record, _LINGER_SECONDS)
        self.wake = context.scheduler.trials_queued

    async def run(self) -> NoReturn:
        place = (self._leases, self._budgets, self._settings)
        await work_until_cancelled(self._start_trials, _POLL_SECONDS, self.wake, *place)

    async def drain(self) -> None:
        """Tries all that can be claimed now, and returns."""
        while True:
            async with asyncio.TaskGroup() as calls:
                if not await self._start_trials(calls.create_task):
                    return

    async def renew_leases(self) -> None:
        await self._leases.renew()

    async def _start_trials(self, spawn: Spawn) -> int:
        async with self._database.read() as tx:
            due = await experiments.due(tx)
            state = (await self._catalog.current(tx)).state if due else CatalogState()
        self._steps = {x.id: self._steps[x.id] for x in due if x.id in self._steps}
        started = 0
        for experiment in due:
            for step in await self._steps_of(experiment, state):
                if room := self._room(experiment, step, tx.now):
                    started += await self._start(experiment, step, room, spawn)
            if all(each.experiment_id != experiment.id for each in self._leases.held):
                finish = partial(experiments.finish_if_done, experiment_id=experiment.id)
                await self._database.write(finish)
        return started

    async def _steps_of(self, experiment: Experiment, state: CatalogState) -> list[ExperimentStep]:
        """The last first, so that examples are finished as it goes, and not all at the end."""

        def compile_all() -> list[ExperimentStep]:
            steps = [compile_step(StepSpec(**x), state, self._backends) for x in experiment.steps]
            _ = [step.llm.price for step in steps if step.llm]  # The price list is slow to read.
            return steps[::-1]

        try:
            if experiment.id not in self._steps:
                self._steps[experiment.id] = await asyncio.to_thread(compile_all)
        except InvalidRequestError as error:
            wait = (experiment.id, str(error), pauses.RETRY_SECONDS)
            await self._database.write(lambda tx: experiments.hold(tx, *wait))
        return self._steps.get(experiment.id, [])

    def _room(self, experiment: Experiment, step: ExperimentStep, now: float) -> int:
        """A quarter of a provider's slots for all experiments, and none while others queue."""
        pool = _pool_of(step)
        breaker, most = self._breakers[pool], _CODE_AT_ONCE
        if step.llm:
            slots, share = step.llm.provider.slots, step.llm.provider.max_concurrency
            most = min(max(share // _PART_OF_SLOTS, 1), slots.limit, self._busy[pool] + slots.free)
        if breaker.is_tripped or (step.llm and experiment.waiting_for):
            most = min(most, breaker.lets_through(now))
        return max(most - self._busy[pool], 0)

    async def _start(
        self, experiment: Experiment, step: ExperimentStep, room: int, spawn: Spawn
    ) -> int:
        wanted = (experiment.id, step.spec.number, room, self._settings.lease)
        asked_at = time.monotonic()
        claimed = await self._database.write(lambda tx: trials.claim(tx, *wanted))
        if not claimed:
            return 0
        async with self._database.read() as tx:
            examples = await datasets.examples_by_id(tx, (each.example_id for each in claimed))
            outputs = await trials.task_outputs(tx, claimed)

        async def finish(trial: Trial) -> None:
            example, output = examples[trial.example_id], outputs.get(trial.example_id)
            confirm = partial(self._leases.confirm, trial)
            try:
                tried = abandoned(trial, self._settings) or await attempt(
                    self._budgets, experiment, step, trial, example, output, confirm
                )
                await self._recorder.submit((_pool_of(step), tried))
            except DatabaseRefusedError:
                raise
            except Exception:
                logger.exception("a trial failed, and will be tried again when its lease ends")
            self._leases.drop([trial])  # But when cancelled, it stays held to be handed back.
            self._busy[_pool_of(step)] -= 1
            self.wake.set()

        for trial in (each for each in claimed if each.example_id in examples):
            self._leases.add([trial], asked_at)
            self._busy[_pool_of(step)] += 1
            spawn(finish(trial))
        return len(claimed)

    async def _record(self, results: Sequence[tuple[str, Tried]]) -> None:
        await self._budgets.save_spending()
        work = partial(record, results=[tried for _, tried in results], settings=self._settings)
        now = await retry_while_unavailable(partial(self._database.write, work))
        for pool, tried in results:
            if isinstance(tried.outcome, Unavailable):
                self._breakers[pool].note(tried.outcome)
                self._breakers[pool].start_waiting(now)
            elif isinstance(tried.outcome, dict):
                self._breakers.pop(pool, None)


def _pool_of(step: ExperimentStep) -> str:
    """What the step's calls compete for."""
    return step.llm.provider.name if step.llm else ""


def budget_of(llm: LLM, own: BudgetSpec | None) -> BudgetSpec:
    """Raises InvalidRequestError."""
    if own and own.usd_per_day is not None and llm.price is None:
        raise InvalidRequestError(
            f"the price of the model '{llm.model}' is not known; give it in the topology under "
            f"providers.{llm.provider.name}.prices, or use tokens_per_day"
        )
    return own or default_budget(llm.price is not None)


async def attempt(
    budgets: BudgetAccounts,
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
            tab = SpendMeter(
                budgets.account(account), budget, step.llm, priority, before_call=confirm
            )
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
