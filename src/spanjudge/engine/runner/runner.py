"""The runner claims queued runs, has their targets evaluated, and has the results recorded.

Each attachment with work gets a lane, so that a slow evaluator holds up no other. Lanes take turns
at the database and at the threads. `runtime/worker.py` renews their leases, and hands each batch of
results to `RunLane.write`.
"""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NoReturn

from spanjudge.catalog import Attachment
from spanjudge.engine.annotations.verdicts import SampleInfo
from spanjudge.engine.evaluation.binding import PreparedCall, prepare
from spanjudge.engine.intake.intake import Intake
from spanjudge.engine.runner import recording
from spanjudge.engine.runner.budgets import catch_up
from spanjudge.engine.runner.budgets.reservations import BudgetAccounts
from spanjudge.engine.runner.evaluation import evaluate, evaluate_in_place
from spanjudge.engine.runner.judge_traces import JudgeTraces, tracer_for
from spanjudge.engine.runner.recording import BACKFILL_CANCELLED, RunResult
from spanjudge.engine.targets.decisions import INACTIVE_REASON
from spanjudge.engine.targets.fragments import LocatedTarget, locate_fragments
from spanjudge.engine.targets.loading import (
    UNREADABLE_REASON,
    LoadedTarget,
    TraceCache,
    load_readable,
)
from spanjudge.engine.targets.selection import TargetAnnotations
from spanjudge.evals import LLM
from spanjudge.runtime.batching import SLICE_SECONDS, in_slices
from spanjudge.runtime.context import Context
from spanjudge.runtime.loops import retry_while_unavailable, wait_for
from spanjudge.runtime.outcomes import NotCalledError, Paused, Postponed, Skipped
from spanjudge.runtime.retries import CircuitBreaker
from spanjudge.runtime.worker import Lane, LeasedWorker, Spawn
from spanjudge.store import Transaction
from spanjudge.store.engine import annotations, pauses, runs
from spanjudge.store.engine.runs import Run

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.5
"""For retries that fall due, and for runs whose notification went elsewhere or was lost."""

_RUNS_PER_CLAIM = 200
_GROUPS_IN_MEMORY = 2
_BYTES_IN_FLIGHT = 64 * 2**20
_GATHER_SECONDS = 0.3
_LINGER_SECONDS = 0.08
_JUDGE_SLICE_SECONDS = 0.002
"""While the loop prepares calls, the slots of those that have ended stay empty."""


class Runner(LeasedWorker[Run]):
    budgets: BudgetAccounts

    def __init__(self, context: Context, budgets: BudgetAccounts, intake: Intake) -> None:
        poll = partial(context.scheduler.poll_interval, POLL_SECONDS)
        super().__init__(context, budgets, runs.QUEUE, context.scheduler.runs_queued, poll)
        new_breaker = partial(CircuitBreaker, self.settings.first_retry)
        self.breakers = defaultdict[int, CircuitBreaker](new_breaker)
        self.judge_traces = JudgeTraces(intake, context.topology.judge_traces)
        self.trace_cache = TraceCache()
        self.threads = ThreadPoolExecutor(_GROUPS_IN_MEMORY, "runner")
        self.read_slots = asyncio.Semaphore(_GROUPS_IN_MEMORY)
        self._lanes: dict[int, RunLane] = {}
        self._catch_up_at = 0.0

    async def run(self, *, catches_up: bool = True) -> NoReturn:
        """Without `catches_up`, calling `restore_paced_runs` is left to the caller."""
        self._catch_up_at = 0 if catches_up else math.inf
        # A restart may have brought a new API key, so paused attachments are tried at once.
        await retry_while_unavailable(partial(self.context.database.write, pauses.retry_all_now))
        await super().run()

    async def drain(self) -> None:
        """Judges all runs that can be claimed now, and returns."""
        restore = partial(catch_up.restore_paced_runs, self.context)
        while (keys := await self._attachments_with_work()) or await restore():
            await asyncio.gather(*(RunLane(self, key).run() for key in keys))

    async def aclose(self) -> None:
        await self.judge_traces.aclose()

    async def start_jobs(self, spawn: Spawn) -> None:
        for key in await self._attachments_with_work():
            self.context.scheduler.mark_busy()
            if key in self._lanes:
                self._lanes[key].wake.set()
            else:
                self._lanes[key] = RunLane(self, key)
                spawn(self._run_lane(key))
        if time.monotonic() >= self._catch_up_at:
            self._catch_up_at = time.monotonic() + catch_up.INTERVAL_SECONDS
            await catch_up.restore_paced_runs(self.context)

    async def _attachments_with_work(self) -> list[int]:
        async with self.context.database.read() as tx:
            keys = await runs.attachments_with_work(tx)
            paused = await pauses.read(tx) if keys else {}
            return [
                key
                for key in keys
                if self.breakers[key].lets_through(tx.now)
                and (key not in paused or paused[key].retry_at <= tx.now)
            ]

    async def _run_lane(self, attachment_id: int) -> None:
        try:
            await self._lanes[attachment_id].run(_GATHER_SECONDS)
            self.wake.set()  # For a run that was queued as the lane was closing.
        finally:
            del self._lanes[attachment_id]


class RunLane(Lane[Run, RunResult]):
    """Works through the runs of one attachment."""

    def __init__(self, runner: Runner, attachment_id: int) -> None:
        super().__init__(runner, runner.breakers[attachment_id], _LINGER_SECONDS)
        self.wake = asyncio.Event()
        self._runner = runner
        self._context = runner.context
        self._attachment_id = attachment_id
        self._attachment: Attachment | None = None
        self._is_paused = False
        self._bytes_in_flight = 0
        self._released = asyncio.Event()

    async def run(self, gather_seconds: float = 0) -> None:
        """Returns when there is nothing to claim and nothing under way.

        After a short batch it waits for more runs, so that they share the cost of the commits.
        """
        with self.releasing_on_error(self.unfinished.values()):
            async with asyncio.TaskGroup() as calls:
                while True:
                    while len(self.unfinished) > self._capacity * 9 // 10:
                        await self._wait_for_release()
                    self.wake.clear()
                    room = self._room
                    if claimed := await self.claim(self._claim):
                        await self._start(claimed, calls)
                        if len(claimed) < room:
                            await asyncio.sleep(gather_seconds)
                    elif self.unfinished:
                        await wait_for(self.wake, POLL_SECONDS)
                    else:
                        return

    @property
    def _capacity(self) -> int:
        """How many runs to hold. For a judge, the calls in flight and those that come next."""
        if self.breaker.is_tripped or self._is_paused:
            return 1
        judge = self._attachment and self._attachment.judge
        if judge and isinstance(judge.llm, LLM):
            slots = judge.llm.provider.slots
            return slots.limit + slots.upcoming_calls + 3
        return _RUNS_PER_CLAIM

    @property
    def _room(self) -> int:
        return max(min(self._capacity - len(self.unfinished), _RUNS_PER_CLAIM), 0)

    async def _wait_for_release(self) -> None:
        self._released.clear()
        await self._released.wait()

    async def _claim(self, tx: Transaction) -> list[Run]:
        key, settings = self._attachment_id, self._runner.settings
        attachment = self._attachment = (await self._context.catalog.current(tx)).by_id.get(key)
        is_active = attachment is not None and attachment.spec.enabled
        self._is_paused = key in await pauses.read(tx)
        if not is_active:
            await pauses.resume(tx, key)
            self._is_paused = False
        elif not self.breaker.lets_through(tx.now) or (
            self._is_paused and not await pauses.take_retry(tx, key)
        ):
            return []
        is_paid = is_active and bool(attachment and attachment.judge)
        held = list(self.unfinished.values())
        return await runs.claim(
            tx, key, self._room, settings.lease, settings.max_attempts, held, one_per_target=is_paid
        )

    async def _start(self, claimed: Sequence[Run], calls: asyncio.TaskGroup) -> None:
        attachment, to_judge, ended = self._attachment, [], []
        for run in claimed:
            if attachment is None or not attachment.is_enabled_for(run.target.type):
                ended.append(RunResult(run, Skipped(INACTIVE_REASON)))
            elif failure := self._runner.abandoned(run):
                ended.append(RunResult(run, failure, attachment=attachment))
            else:
                to_judge.append(run)
        await self.record(ended)
        if attachment and to_judge:
            for group in await retry_while_unavailable(partial(self._locate, to_judge)):
                await self._start_group(attachment, to_judge, group, calls)

    async def _locate(self, claimed: Sequence[Run]) -> list[list[LocatedTarget]]:
        """Groups the runs' targets, so that each group's spans fit in memory."""
        async with self._context.database.read() as tx:
            targets = [run.target for run in claimed]
            return await locate_fragments(tx, targets, self._context.topology.limits)

    async def _start_group(
        self,
        attachment: Attachment,
        claimed: Sequence[Run],
        group: Sequence[LocatedTarget],
        calls: asyncio.TaskGroup,
    ) -> None:
        while self._bytes_in_flight > _BYTES_IN_FLIGHT:
            await self._wait_for_release()
        async with self._runner.read_slots:
            prepare_group = partial(self._prepare, attachment, claimed, group)
            steps = await retry_while_unavailable(prepare_group)
        for located, step in zip(group, steps, strict=True):
            if isinstance(step, PreparedCall):
                self._bytes_in_flight += located.size
                calls.create_task(self._call(claimed[located.index], step, located.size))
        await self.record([step for step in steps if isinstance(step, RunResult)])

    async def _prepare(
        self, attachment: Attachment, claimed: Sequence[Run], group: Sequence[LocatedTarget]
    ) -> list[PreparedCall | RunResult]:
        """Returns each run's result if that takes no waiting, and otherwise the call to make."""
        topology, threads = self._context.topology, self._runner.threads
        async with self._context.database.read() as tx:
            load = self._runner.trace_cache.load_group
            loaded, unreadable = await load_readable(tx, group, topology, load)
            keys = (claimed[located.index].verdict_key for located in group)
            verdicts = await annotations.current_verdicts(tx, attachment.annotation_level, keys)
            passed = await TargetAnnotations.read_passed(tx, attachment, [x.target for x in group])
        dimension_keys = topology.of_project(attachment.spec.project).metadata_keys
        if attachment.judge:
            await asyncio.get_running_loop().run_in_executor(threads, attachment.warm_up)

        def prepare_one(target: LoadedTarget) -> PreparedCall | RunResult:
            run = claimed[target.index]
            sample = SampleInfo(run.id, run.sampling_rate, run.queued_at)
            call = prepare(attachment, target, passed.on(run.target), sample, dimension_keys)
            if not isinstance(call, PreparedCall):
                return RunResult(run, call, attachment=attachment)
            current = verdicts.get(run.verdict_key)
            if current is not None and recording.can_reuse(run, call, current):
                return recording.reuse(run, call, current)
            if attachment.runs_in_place:
                return recording.annotate(run, call, evaluate_in_place(attachment, call.arguments))
            return call

        seconds = _JUDGE_SLICE_SECONDS if attachment.judge else SLICE_SECONDS
        prepared = await in_slices(prepare_one, loaded, lambda x: x.is_large, threads, seconds)
        steps = dict(zip((each.index for each in loaded), prepared, strict=True))
        for index, error in unreadable.items():
            outcome = Postponed(UNREADABLE_REASON, error.retry_after)
            steps[index] = RunResult(claimed[index], outcome, attachment=attachment)
        return [steps[located.index] for located in group]

    async def _call(self, run: Run, call: PreparedCall, size: int) -> None:
        attachment, budgets = call.attachment, self._runner.budgets
        tracer, confirm = tracer_for(attachment, call.template.key), partial(self._confirm, run)
        catalog = self._context.catalog.latest
        attempt = await evaluate(
            attachment, call.arguments, budgets, catalog, run, tracer=tracer, confirm=confirm
        )
        self._bytes_in_flight -= size
        await self.finish(recording.annotate(run, call, attempt, tracer.spans if tracer else ()))

    async def _confirm(self, run: Run) -> None:
        """Raises NotCalledError unless a call for this run is still wanted."""

        async def is_cancelled() -> bool:
            async with self._context.database.read() as tx:
                return bool(await runs.cancelled_backfills(tx, [run.backfill_id]))

        if not self._context.catalog.latest.active(run.attachment_id, run.target.type):
            raise NotCalledError(Skipped(INACTIVE_REASON))
        if run.backfill_id and await retry_while_unavailable(is_cancelled):
            raise NotCalledError(Skipped(BACKFILL_CANCELLED))
        await self._runner.confirm(run)

    async def write(self, tx: Transaction, results: Sequence[RunResult]) -> None:
        await recording.record(tx, results, self._runner.settings, self._context.catalog.latest)
        if self._is_paused and not _first_pause(results):
            await pauses.resume(tx, self._attachment_id)

    async def commit(self, results: Sequence[RunResult]) -> None:
        """Stores the judge's traces first, so that no annotation names a trace that is missing."""
        if spans := [span for each in results for span in each.spans]:
            await retry_while_unavailable(partial(self._runner.judge_traces.store, spans))
        was_paused = self._is_paused  # A claim may read the new pause before the commit returns.
        await super().commit(results)
        recording.update_metrics(results)
        pause = _first_pause(results)
        if pause and self._attachment and not was_paused:
            spec, reason = self._attachment.spec, pause.loggable_reason or pause.reason
            about = {"project": spec.project, "attachment": spec.name}
            logger.warning("%s/%s is paused: %s", spec.project, spec.name, reason, extra=about)
        self._is_paused = self._is_paused and pause is not None

    def release(self, jobs: Iterable[Run]) -> None:
        super().release(jobs)
        self._released.set()
        if not self.unfinished:
            self.wake.set()


def _first_pause(results: Sequence[RunResult]) -> Paused | None:
    return next((each.outcome for each in results if isinstance(each.outcome, Paused)), None)
