"""How do queued runs get judged, with no attachment waiting on another?

Each attachment with work gets a lane. Lanes take turns at the database and at the threads, one
batch at a time.
"""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import NoReturn

from spanjudge.catalog import Attachment, LiveCatalog
from spanjudge.config import Topology
from spanjudge.engine.annotations.verdicts import SampleInfo
from spanjudge.engine.intake.intake import Intake
from spanjudge.engine.runner.budgets import catch_up
from spanjudge.engine.runner.budgets.accounts import BudgetAccounts
from spanjudge.engine.runner.budgets.catch_up import CatchUp
from spanjudge.engine.runner.evaluation import Attempt, Call, Caller, call_in_place, prepare
from spanjudge.engine.runner.judge_traces import JudgeTraces
from spanjudge.engine.runner.recording import (
    BACKFILL_CANCELLED,
    RunResult,
    count_results,
    record,
    write_isolating,
)
from spanjudge.engine.targets.decisions import INACTIVE_REASON
from spanjudge.engine.targets.fragments import LocatedTarget, locate_fragments
from spanjudge.engine.targets.payloads import PayloadReaderCache
from spanjudge.evals import LLM
from spanjudge.runtime.batching import Batcher, in_slices
from spanjudge.runtime.context import Context
from spanjudge.runtime.loops import retry_while_unavailable, wait_for
from spanjudge.runtime.outcomes import Failed, NotCalledError, Paused, Scored, Skipped
from spanjudge.runtime.worker import CircuitBreaker, Leases, Spawn, work_until_cancelled
from spanjudge.store import Database, DatabaseRefusedError, Transaction
from spanjudge.store.engine import annotations, pauses, runs
from spanjudge.store.engine.annotations import Verdict
from spanjudge.store.engine.runs import Run

logger = logging.getLogger(__name__)

_GATHER_SECONDS = 0.3

POLL_SECONDS = 0.5
"""For runs queued by other processes. Those queued by this one wake the runner at once."""
_RUNS_PER_CLAIM = 200
_GROUPS_IN_MEMORY = 2
_BYTES_IN_FLIGHT = 64 * 2**20
_LINGER_SECONDS = 0.08


class Runner:
    def __init__(self, context: Context, budgets: BudgetAccounts, intake: Intake) -> None:
        database, catalog, topology = context.database, context.catalog, context.topology
        caller, traces = Caller(catalog, budgets), JudgeTraces(intake, topology.judge_traces)
        self._scheduler = context.scheduler
        self._database = database
        self._settings = topology.runner
        self._leases = Leases[Run](database, "runs", self._settings.lease)
        self._place = Workplace(database, catalog, topology, caller, traces, self._leases)
        self._lanes: dict[int, Lane] = {}
        self._breakers: dict[int, CircuitBreaker] = defaultdict(
            partial(CircuitBreaker, self._settings.first_retry)
        )
        self.wake = context.scheduler.runs_queued
        self._catch_up_at = 0.0
        self.catch_up = CatchUp(database, catalog, self.wake.set)

    async def run(self, *, catches_up: bool = True) -> NoReturn:
        """Without `catches_up`, stepping `catch_up` is left to the caller."""
        self._catch_up_at = 0 if catches_up else math.inf
        # A restart is how a new key arrives.
        await retry_while_unavailable(partial(self._database.write, pauses.retry_all_now))
        place = (self._leases, self._place.caller.budgets, self._settings)
        interval = partial(self._scheduler.interval, POLL_SECONDS)
        await work_until_cancelled(self._start_work, interval, self.wake, *place)

    async def _start_work(self, spawn: Spawn) -> None:
        await self._open_lanes(spawn)
        if time.monotonic() >= self._catch_up_at:
            self._catch_up_at = time.monotonic() + catch_up.INTERVAL_SECONDS
            await self.catch_up.step()

    async def _open_lanes(self, spawn: Spawn) -> None:
        for key in await self._attachments_with_work():
            self._scheduler.note_work()
            if key in self._lanes:
                self._lanes[key].queued.set()
            else:
                self._lanes[key] = self._lane(key)
                spawn(self._run_lane(key))

    async def drain(self) -> None:
        """Judges all that can be claimed now, and returns."""
        while (keys := await self._attachments_with_work()) or await self.catch_up.step():
            await asyncio.gather(*(self._lane(key).run() for key in keys))

    async def aclose(self) -> None:
        await self._place.traces.aclose()

    async def renew_leases(self) -> None:
        await self._leases.renew()

    def _lane(self, attachment_id: int) -> "Lane":
        return Lane(attachment_id, self._place, self._breakers[attachment_id])

    async def _attachments_with_work(self) -> list[int]:
        async with self._database.read() as tx:
            keys = await runs.attachments_with_work(tx)
            paused = await pauses.read(tx) if keys else {}
            return [
                key
                for key in keys
                if self._breakers[key].lets_through(tx.now)
                and (key not in paused or paused[key].retry_at <= tx.now)
            ]

    async def _run_lane(self, attachment_id: int) -> None:
        try:
            await self._lanes[attachment_id].run(_GATHER_SECONDS)
            self.wake.set()  # For a run that was queued as the lane was closing.
        except* DatabaseRefusedError:
            raise
        except* Exception:
            logger.exception("a batch of runs failed, and will be tried again when its leases end")
        finally:
            del self._lanes[attachment_id]


@dataclass
class Workplace:
    """What the lanes of a process share."""

    database: Database
    catalog: LiveCatalog
    topology: Topology
    caller: Caller
    traces: JudgeTraces
    leases: Leases[Run]
    recent: PayloadReaderCache = field(default_factory=PayloadReaderCache)
    threads: ThreadPoolExecutor = field(
        default_factory=lambda: ThreadPoolExecutor(_GROUPS_IN_MEMORY, "runner")
    )
    room_to_read: asyncio.Semaphore = field(
        default_factory=lambda: asyncio.Semaphore(_GROUPS_IN_MEMORY)
    )


class Lane:
    def __init__(self, attachment_id: int, place: Workplace, breaker: CircuitBreaker) -> None:
        self._attachment_id = attachment_id
        self._place = place
        self._breaker = breaker
        self._attachment: Attachment | None = None
        self._held: dict[int, Run] = {}
        self._bytes_in_flight = 0
        self._is_paused = False
        self._recorder = Batcher(self._record, _LINGER_SECONDS)
        self._freed = asyncio.Event()
        self.queued = asyncio.Event()

    async def run(self, gather_seconds: float = 0) -> None:
        """Until there is nothing to claim and nothing under way.

        After a short batch it lets runs gather, since two commits cost as much as many runs.
        """
        try:
            async with asyncio.TaskGroup() as calls:
                while True:
                    await self._wait_for_room()
                    self.queued.clear()
                    room = min(self._window - len(self._held), _RUNS_PER_CLAIM)
                    if claimed := await retry_while_unavailable(self._claim):
                        await self._start(claimed, calls)
                    elif not self._held:
                        return
                    if not claimed:
                        await wait_for(self.queued, POLL_SECONDS)
                    elif len(claimed) < room:
                        await asyncio.sleep(gather_seconds)
        except Exception:  # But when cancelled, they stay held so that they are handed back.
            self._release(list(self._held.values()))
            raise

    @property
    def _window(self) -> int:
        """How many runs to hold. For a judge, the calls in flight and those that come next."""
        if self._breaker.is_tripped or self._is_paused:
            return 1
        judge = self._attachment and self._attachment.judge
        if judge and isinstance(judge.llm, LLM):
            return judge.llm.provider.slots.limit * 2 + 3
        return _RUNS_PER_CLAIM

    async def _wait_for_room(self) -> None:
        while len(self._held) > self._window * 9 // 10:
            self._freed.clear()
            await self._freed.wait()

    async def _claim(self) -> list[Run]:
        async def claim(tx: Transaction) -> list[Run]:
            key = self._attachment_id
            self._attachment = (await self._place.catalog.current(tx)).by_id.get(key)
            is_active = self._attachment is not None and self._attachment.spec.enabled
            self._is_paused = key in await pauses.read(tx)
            if not is_active:
                await pauses.resume(tx, key)
                self._is_paused = False
            elif not self._breaker.lets_through(tx.now) or (
                self._is_paused and not await pauses.take_retry(tx, key)
            ):
                return []
            room = min(self._window - len(self._held), _RUNS_PER_CLAIM)
            last, held = settings.max_attempts, list(self._held.values())
            is_paid = is_active and bool(self._attachment and self._attachment.judge)
            return await runs.claim(
                tx, key, max(room, 0), settings.lease, last, held, one_per_target=is_paid
            )

        leases, settings = self._place.leases, self._place.topology.runner
        if leases.is_stopping:
            return []
        asked_at = time.monotonic()
        claimed = await self._place.database.write(claim)
        leases.add(claimed, asked_at)
        self._held |= {run.id: run for run in claimed}
        return claimed

    async def _start(self, claimed: Sequence[Run], calls: asyncio.TaskGroup) -> None:
        attachment, most = self._attachment, self._place.topology.runner.max_attempts
        to_judge, ended = [], []
        for run in claimed:
            if attachment is None or not attachment.takes(run.target.type):
                ended.append(RunResult(run, None, Attempt(Skipped(INACTIVE_REASON))))
            elif run.attempts - run.waits > most:
                error = f"no runner finished it in {most} attempts"
                failed = Failed("its runners kept stopping", error)
                ended.append(RunResult(run, attachment, Attempt(failed)))
            else:
                to_judge.append(run)
        await self._record(ended)
        if attachment and to_judge:
            for group in await retry_while_unavailable(partial(self._locate, to_judge)):
                await self._start_group(
                    attachment, [to_judge[x.index] for x in group], group, calls
                )

    async def _locate(self, claimed: Sequence[Run]) -> list[list[LocatedTarget]]:
        async with self._place.database.read() as tx:
            return await locate_fragments(
                tx, [run.target for run in claimed], self._place.topology.limits
            )

    async def _start_group(
        self,
        attachment: Attachment,
        claimed: Sequence[Run],
        group: Sequence[LocatedTarget],
        calls: asyncio.TaskGroup,
    ) -> None:
        while self._bytes_in_flight > _BYTES_IN_FLIGHT:
            self._freed.clear()
            await self._freed.wait()
        async with self._place.room_to_read:
            steps = await retry_while_unavailable(
                partial(self._prepare, attachment, claimed, group)
            )
        ended = []
        for run, located, step in zip(claimed, group, steps, strict=True):
            if isinstance(step, Call):
                self._bytes_in_flight += located.size
                calls.create_task(self._finish(run, step, located.size))
            else:
                ended.append(RunResult(run, attachment, step))
        await self._record(ended)

    async def _prepare(
        self, attachment: Attachment, claimed: Sequence[Run], group: Sequence[LocatedTarget]
    ) -> list[Call | Attempt]:
        place = self._place
        async with place.database.read() as tx:
            contents = await place.recent.read(tx, group, place.topology)
            keys = (run.verdict_key for run in claimed)
            current = await annotations.current_verdicts(tx, attachment.annotates, keys)
        declared = place.topology.of_project(attachment.spec.project).metadata_keys

        if attachment.judge:
            await asyncio.get_running_loop().run_in_executor(place.threads, attachment.warm_up)

        def first_step(pair: tuple[Run, LocatedTarget]) -> Call | Attempt:
            run, located = pair
            draw = SampleInfo(run.id, run.sampling_rate, run.queued_at)
            step = prepare(attachment, located, contents, draw, declared)
            if isinstance(step, Call):
                return _without_waiting(run, step, current.get(run.verdict_key))
            return Attempt(step)

        pairs = list(zip(claimed, group, strict=True))
        return await in_slices(first_step, pairs, lambda x: x[1].is_large, place.threads)

    async def _finish(self, run: Run, call: Call, size: int) -> None:
        attempt = await self._place.caller.call(call, run, confirm=partial(self._confirm, run))
        self._bytes_in_flight -= size
        self._breaker.note(attempt.outcome)
        await self._recorder.submit(RunResult(run, call.attachment, attempt))

    async def _confirm(self, run: Run) -> None:
        """Raises NotCalledError unless a call for this run is still wanted."""

        async def is_cancelled() -> bool:
            async with self._place.database.read() as tx:
                return bool(await runs.cancelled_backfills(tx, [run.backfill_id]))

        if not self._place.catalog.latest.active(run.attachment_id, run.target.type):
            raise NotCalledError(Skipped(INACTIVE_REASON))
        if run.backfill_id and await retry_while_unavailable(is_cancelled):
            raise NotCalledError(Skipped(BACKFILL_CANCELLED))
        await self._place.leases.confirm(run)

    async def _record(self, results: Sequence[RunResult]) -> None:
        if results:
            await write_isolating(self._write, results)

    async def _write(self, results: Sequence[RunResult]) -> None:
        place = self._place
        await place.caller.budgets.save_spending()
        if spans := [span for each in results for span in each.attempt.spans]:
            await retry_while_unavailable(partial(place.traces.store, spans))
        outcomes = (each.attempt.outcome for each in results)
        pause = next((each for each in outcomes if isinstance(each, Paused)), None)

        async def write(tx: Transaction) -> None:
            await record(tx, results, place.topology.runner, place.catalog.latest)
            self._breaker.start_waiting(tx.now)
            if self._is_paused and not pause:
                await pauses.resume(tx, self._attachment_id)

        await retry_while_unavailable(partial(place.database.write, write))
        count_results(results)
        if pause and self._attachment and not self._is_paused:
            spec, reason = self._attachment.spec, pause.for_the_log or pause.reason
            about = {"project": spec.project, "attachment": spec.name}
            logger.warning("%s/%s is paused: %s", spec.project, spec.name, reason, extra=about)
        self._is_paused = self._is_paused and pause is not None
        self._release([each.run for each in results])

    def _release(self, ended: Sequence[Run]) -> None:
        self._place.leases.drop(ended)
        for run in ended:
            self._held.pop(run.id, None)
        self._freed.set()
        if not self._held:
            self.queued.set()


def _without_waiting(run: Run, call: Call, current: Verdict | None) -> Call | Attempt:
    """No evaluator is called if the target's current verdict came from the same input."""
    if current is not None and current.fingerprint == call.blank.fingerprint:
        # Only a backfill draws anew. A late span leaves the verdict with the weight that it had.
        verdict = call.blank.renewed(current, keep_rate=not run.backfill_id)
        return Attempt(Scored(verdict, reused=True))
    return call_in_place(call) if call.attachment.runs_in_place else call
