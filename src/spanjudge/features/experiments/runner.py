"""The experiment runner works through trials, and leaves most of each provider to live traffic."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from spanjudge.catalog import BudgetSpec, CatalogState
from spanjudge.engine.runner.budgets.admission import (
    NO_SPARE,
    NO_SPARE_IN_PROJECT,
    CallTerms,
    Priority,
)
from spanjudge.engine.runner.budgets.reservations import BudgetAccounts, SpendMeter, call_metered
from spanjudge.evals import LLM, Scores, Spend
from spanjudge.features.experiments.specs import StepSpec
from spanjudge.features.experiments.steps import ExperimentStep, budget_of, compile_step
from spanjudge.runtime.context import Context
from spanjudge.runtime.errors import InvalidRequestError
from spanjudge.runtime.loops import retry_while_unavailable
from spanjudge.runtime.outcomes import (
    Generated,
    NoResult,
    Outcome,
    Paused,
    Postponed,
    Scored,
    Skipped,
    Unavailable,
    outcome_of,
)
from spanjudge.runtime.retries import CircuitBreaker, retry_or_end
from spanjudge.runtime.worker import JobResult, Lane, LeasedWorker, Spawn
from spanjudge.store import Transaction
from spanjudge.store.engine import pauses
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.features import account_names, datasets, experiments, trials
from spanjudge.store.features.datasets import Example
from spanjudge.store.features.experiments import Experiment
from spanjudge.store.features.trials import TaskResult, Trial

_POLL_SECONDS = 2
_SLOT_SHARE_DIVISOR = 4
_CODE_TRIALS_AT_ONCE = 16
_LINGER_SECONDS = 0.02

_SPENT = "today's budget is spent; it goes on at 00:00 UTC, or when resumed with a larger one"
_KEPT_FOR_LIVE = (
    "the project's daily limit is spent, or the rest is kept for live traffic. It looks again "
    "every 5 minutes, and the operator can raise the limit"
)
_BUDGET_WAITS = {NO_SPARE: _SPENT, NO_SPARE_IN_PROJECT: _KEPT_FOR_LIVE}
_RESULT_COLUMNS = ("output", "label", "score", "explanation", "reason", "error", "claimable_at")


class ExperimentRunner(LeasedWorker[Trial]):
    budgets: BudgetAccounts

    def __init__(self, context: Context, budgets: BudgetAccounts) -> None:
        super().__init__(context, budgets, trials.QUEUE, asyncio.Event(), _POLL_SECONDS)
        self._steps: dict[int, list[ExperimentStep]] = {}
        self._examples: object = {}
        self._lanes: dict[str, TrialLane] = {}

    async def drain(self) -> None:
        """Runs all trials that can be claimed now, and returns."""
        while True:
            async with asyncio.TaskGroup() as calls:
                if not await self.start_jobs(calls.create_task):
                    return

    async def start_jobs(self, spawn: Spawn) -> bool:
        """Returns True if it started any trial."""
        async with self.context.database.read() as tx:
            due = await experiments.due(tx)
            state = (await self.context.catalog.current(tx)).state if due else CatalogState()
        if due and state.examples != self._examples:  # An aligned prompt may have lost one.
            self._steps, self._examples = {}, state.examples
        self._steps = {x.id: self._steps[x.id] for x in due if x.id in self._steps}
        started = False
        for experiment in due:
            for step in await self._steps_of(experiment, state):
                provider = step.llm.provider.name if step.llm else ""
                if provider not in self._lanes:
                    self._lanes[provider] = TrialLane(self)
                started |= await self._lanes[provider].start(experiment, step, tx.now, spawn)
            under_way = (x for lane in self._lanes.values() for x in lane.unfinished.values())
            if all(each.experiment_id != experiment.id for each in under_way):
                finish = partial(experiments.finish_if_done, experiment_id=experiment.id)
                await self.context.database.write(finish)
        return started

    async def _steps_of(self, experiment: Experiment, state: CatalogState) -> list[ExperimentStep]:
        """The last step comes first, so that examples finish one by one and not all at the end."""

        def compile_all() -> list[ExperimentStep]:
            specs = (StepSpec(**each) for each in experiment.steps)
            backends, project = self.context.backends, experiment.project
            steps = [compile_step(x, state, backends, project) for x in specs if x.makes_calls]
            _ = [step.llm.price for step in steps if step.llm]  # The price list is slow to read.
            return steps[::-1]

        try:
            if experiment.id not in self._steps:
                self._steps[experiment.id] = await asyncio.to_thread(compile_all)
        except InvalidRequestError as error:
            wait = (experiment.id, str(error), pauses.RETRY_SECONDS)
            await self.context.database.write(lambda tx: experiments.hold(tx, *wait))
        return self._steps.get(experiment.id, [])


class TrialLane(Lane[Trial, JobResult[Trial]]):
    """Runs the trials of all experiments that call one provider, or that call none."""

    def __init__(self, runner: ExperimentRunner) -> None:
        super().__init__(runner, CircuitBreaker(runner.settings.first_retry), _LINGER_SECONDS)
        self._runner = runner

    async def start(
        self, experiment: Experiment, step: ExperimentStep, now: float, spawn: Spawn
    ) -> bool:
        """Claims as many of the step's trials as there is room for. Returns True if it got any."""
        if not (room := self._room(experiment, step.llm, now)):
            return False
        wanted = (experiment.id, step.spec.number, room, self._runner.settings.lease)
        if not (claimed := await self.claim(lambda tx: trials.claim(tx, *wanted))):
            return False

        async def read_inputs() -> tuple[Mapping[int, Example], Mapping[int, TaskResult]]:
            async with self._runner.context.database.read() as tx:
                examples = await datasets.examples_by_id(tx, (x.example_id for x in claimed))
                return examples, await trials.task_results(tx, claimed)

        with self.releasing_on_error(claimed):
            examples, tasks = await retry_while_unavailable(read_inputs)
        for trial in claimed:
            if example := examples.get(trial.example_id):
                spawn(self._run(experiment, step, trial, example, tasks.get(trial.example_id)))
            else:
                self.release([trial])  # Its example was deleted, and the trial with it.
        return True

    def _room(self, experiment: Experiment, llm: LLM | None, now: float) -> int:
        """Experiments share a quarter of a provider's slots, and get none while others queue."""
        most, busy = _CODE_TRIALS_AT_ONCE, len(self.unfinished)
        if llm:
            slots, share = llm.provider.slots, llm.provider.max_concurrency // _SLOT_SHARE_DIVISOR
            most = min(max(share, 1), slots.limit, busy + slots.free)
        if self.breaker.is_tripped or (llm and experiment.waiting_for):
            most = min(most, self.breaker.lets_through(now))
        return max(most - busy, 0)

    async def _run(
        self,
        experiment: Experiment,
        step: ExperimentStep,
        trial: Trial,
        example: Example,
        task: TaskResult | None,
    ) -> None:
        with self.releasing_on_error([trial]):
            if failure := self._runner.abandoned(trial):
                await self.record([JobResult(trial, failure)])
                return
            try:
                meter = self._meter(experiment, step.llm, trial) if step.llm else None
            except InvalidRequestError as error:
                await self.finish(JobResult(trial, Paused(str(error))))
                return
            attempt = await call_metered(step.run(example, task, meter), meter)
            await self.finish(JobResult(trial, attempt.outcome, attempt.spent))

    def _meter(self, experiment: Experiment, llm: LLM, trial: Trial) -> SpendMeter:
        own = BudgetSpec(**experiment.budget) if experiment.budget else None
        # The others share an account, or starting more of them would multiply the default budget.
        shared = account_names.account_of_experiments(experiment.project)
        name = account_names.account_of_experiment(experiment.id) if own else shared
        terms = CallTerms(budget_of(llm, own), llm, Priority.BACKGROUND)
        confirm = partial(self._runner.confirm, trial)
        limits = self._runner.context.backends.limits_of(experiment.project)
        return SpendMeter(self._runner.budgets.account(name, limits), terms, confirm)

    async def write(self, tx: Transaction, results: Sequence[JobResult[Trial]]) -> None:
        worst = {x.job.experiment_id: x.outcome for x in sorted(results, key=_severity)}
        for experiment_id in sorted(worst):
            await _note_progress(tx, experiment_id, worst[experiment_id])
        held = await trials.QUEUE.lock_held(tx, {(x.job.id, x.job.lease) for x in results})
        specs = {
            key: [StepSpec(**step) for step in experiment.steps]
            for key in worst
            for experiment in await experiments.newest(tx, id=key)
        }
        ended, shared = [], []
        for result in (each for each in results if (each.job.id, each.job.lease) in held):
            trial = result.job
            for spec in specs[trial.experiment_id]:
                if trial.step not in (spec.number, spec.scored_by):
                    continue
                own = replace(result, outcome=_outcome_for(spec.criterion, result.outcome))
                columns = self._columns(own, tx.now)
                if spec.number == trial.step:
                    ended.append((trial, columns))
                elif columns["status"] is not RunStatus.QUEUED:
                    shared.append((trial, spec.number, columns | {"tokens": 0, "cost": None}))
        await trials.end(tx, ended)
        await trials.end_criteria(tx, shared)

    def _columns(self, result: JobResult[Trial], now: float) -> dict[str, Any]:
        trial, outcome, spent = result.job, result.outcome, result.spent or Spend()
        is_priced = spent.calls and spent.usd is not None
        columns = dict.fromkeys(_RESULT_COLUMNS) | {
            "status": RunStatus.SUCCEEDED,
            "attempts": trial.attempts,
            "waits": trial.waits,
            "tokens": trial.tokens + spent.tokens,
            "cost": (trial.cost or 0) + (spent.usd or 0) if is_priced else trial.cost,
        }
        if isinstance(outcome, Postponed) and outcome.reason in _BUDGET_WAITS:
            # The whole experiment waits, so the trial need not.
            outcome = Postponed(_BUDGET_WAITS[outcome.reason], 0)
        if isinstance(outcome, Generated):
            columns["output"] = outcome.output
        elif isinstance(outcome, Scored):
            columns |= {x: getattr(outcome.scores[0], x) for x in ("label", "score", "explanation")}
        elif isinstance(outcome, NoResult):
            columns |= retry_or_end(trial, outcome, self._runner.settings, now)
        return columns

    def release(self, jobs: Iterable[Trial]) -> None:
        super().release(jobs)
        self._runner.wake.set()


def _outcome_for(criterion: str | None, outcome: Outcome) -> Outcome:
    """What a call of an evaluator gave for one of its criteria."""
    if criterion is None or not isinstance(outcome, Scored):
        return outcome
    scores = outcome.scores
    if criterion in scores.failures:
        return outcome_of(scores.failures[criterion])
    if criterion in scores.skipped:
        return Skipped(scores.skipped[criterion])
    return Scored(Scores(each for each in scores if each.name == criterion))


def _severity(result: JobResult[Trial]) -> tuple[bool, bool]:
    """Of an experiment's outcomes in one batch, the most severe decides whether it goes on."""
    return isinstance(result.outcome, Paused | Postponed), isinstance(result.outcome, Unavailable)


async def _note_progress(tx: Transaction, experiment_id: int, outcome: Outcome) -> None:
    match outcome:
        case Paused(reason):
            await experiments.hold(tx, experiment_id, reason, pauses.RETRY_SECONDS)
        case Postponed(reason, seconds) if reason in _BUDGET_WAITS:
            await experiments.hold(tx, experiment_id, _BUDGET_WAITS[reason], seconds)
        case Postponed(reason, seconds, holds_others=True):
            await experiments.hold(tx, experiment_id, reason, seconds)
        case Unavailable(_, error):
            await experiments.note_wait(tx, experiment_id, error)
        case _:
            await experiments.note_wait(tx, experiment_id, None)
