"""The leased worker, which works through a queue of jobs: runs, or the trials of experiments.

A `LeasedWorker` holds a process's leases. It renews them, and hands them back when it stops. Its
jobs are divided among `Lane`s, which claim them and record their results. Subclasses supply what
to claim, how to evaluate it, and the transaction that records it.
"""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NoReturn, Protocol, Self, TypeVar

from spanjudge.evals import Spend
from spanjudge.runtime.batching import Batcher
from spanjudge.runtime.context import Context
from spanjudge.runtime.loops import Interval, repeat, retry_while_unavailable
from spanjudge.runtime.outcomes import Failed, NotCalledError, Outcome, Postponed
from spanjudge.runtime.retries import CircuitBreaker
from spanjudge.store import DatabaseRefusedError, DatabaseUnavailableError, Transaction
from spanjudge.store.engine.leases import JobQueue, LeasedJob, LeaseKey
from spanjudge.store.engine.spending import RESERVATION_SECONDS

logger = logging.getLogger(__name__)

Job = TypeVar("Job", bound=LeasedJob)
Result = TypeVar("Result", bound="JobResult[Any]")
Claim = Callable[[Transaction], Awaitable[list[Job]]]
Spawn = Callable[[Coroutine[Any, Any, None]], object]

_HAND_BACK_SECONDS = 3


@dataclass(slots=True)
class JobResult(Generic[Job]):
    job: Job
    outcome: Outcome
    spent: Spend | None = None

    def as_failure(self, failure: Failed) -> Self:
        """Keeps the cost, and drops whatever else the evaluator produced."""
        return type(self)(self.job, failure, self.spent)


class Budgets(Protocol):
    """The part of the engine's `BudgetAccounts` that a worker uses."""

    async def renew_reservations(self) -> None: ...
    async def save_spending(self) -> None: ...


class LeasedWorker(ABC, Generic[Job]):
    def __init__(
        self,
        context: Context,
        budgets: Budgets,
        queue: JobQueue,
        wake: asyncio.Event,
        poll: Interval,
    ) -> None:
        """`poll` is how often to look for retries that fall due, and for other processes' work."""
        self.context = context
        self.budgets = budgets
        self.settings = context.topology.runner
        self.wake = wake
        self.is_stopping = False
        self._poll = poll
        self._queue = queue
        self._valid_until: dict[LeaseKey, float] = {}
        """The leases that are held, and the monotonic time until which each surely lasts."""
        self._renewing = asyncio.Lock()

    @abstractmethod
    async def start_jobs(self, spawn: Spawn) -> object:
        """Looks for work and spawns tasks that do it. Called on `wake` and at each poll."""

    async def run(self) -> NoReturn:
        """When it is cancelled, calls in flight may finish, and other leases are handed back."""
        under_way: set[asyncio.Task[None]] = set()
        working = asyncio.create_task(self._work(under_way))
        try:
            await asyncio.shield(working)
        finally:
            self.is_stopping = True
            try:
                if under_way:
                    await asyncio.wait(under_way, timeout=self.settings.stop_grace)
            finally:
                working.cancel()
            await asyncio.gather(working, return_exceptions=True)
            await self._hand_back()

    async def _work(self, under_way: set[asyncio.Task[None]]) -> NoReturn:
        def spawn(work: Coroutine[Any, Any, None]) -> None:
            under_way.add(task := tasks.create_task(_logging_errors(work)))
            task.add_done_callback(under_way.discard)
            task.add_done_callback(lambda _: work.close())  # If cancelled before it began.

        async def start_jobs() -> None:
            if not self.is_stopping:
                await self.start_jobs(spawn)

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(repeat(self.renew_leases, self.settings.lease / 3))
            tasks.create_task(repeat(self.budgets.renew_reservations, RESERVATION_SECONDS / 3))
            await repeat(start_jobs, self._poll, self.wake)

    async def _hand_back(self) -> None:
        """If this fails, the leases simply run out."""
        with suppress(TimeoutError, DatabaseUnavailableError, DatabaseRefusedError):
            async with asyncio.timeout(_HAND_BACK_SECONDS):
                if held := set(self._valid_until):
                    await self.context.database.write(lambda tx: self._queue.hand_back(tx, held))
                await self.budgets.save_spending()

    async def renew_leases(self) -> None:
        if held := set(self._valid_until):
            seconds, asked_at = self.settings.lease, time.monotonic()
            renew = partial(self._queue.renew, held=held, seconds=seconds)
            kept = await self.context.database.write(renew)
            for lost in held - kept:
                self.forget(lost)
            self._valid_until |= dict.fromkeys(kept & self._valid_until.keys(), asked_at + seconds)

    async def confirm(self, job: Job) -> None:
        """Raises NotCalledError if the job's lease is lost, or the worker is stopping."""
        if self._valid_until.get((job.id, job.lease), 0) <= time.monotonic():
            await retry_while_unavailable(self._renew_if_lapsed)
        if (job.id, job.lease) not in self._valid_until:
            raise NotCalledError(Postponed("another runner has taken it", 0))
        if self.is_stopping:
            raise NotCalledError(Postponed("its runner was stopping", 0))

    async def _renew_if_lapsed(self) -> None:
        async with self._renewing:
            if self._valid_until and min(self._valid_until.values()) <= time.monotonic():
                await self.renew_leases()

    def abandoned(self, job: Job) -> Failed | None:
        """The failure of a job whose lease has run out on each of its attempts."""
        most = self.settings.max_attempts
        if job.attempts - job.waits <= most:
            return None
        return Failed("its runners kept stopping", f"no runner finished it in {most} attempts")

    async def claim(self, claim: Claim[Job]) -> dict[LeaseKey, Job]:
        if self.is_stopping:
            return {}
        # Counted from before the transaction, so that it is never later than the lease's end.
        valid_until = time.monotonic() + self.settings.lease
        claimed = {(job.id, job.lease): job for job in await self.context.database.write(claim)}
        self._valid_until |= dict.fromkeys(claimed, valid_until)
        return claimed

    def forget(self, key: LeaseKey) -> None:
        self._valid_until.pop(key, None)


async def _logging_errors(work: Awaitable[None]) -> None:
    try:
        await work
    except* DatabaseRefusedError:
        raise
    except* Exception:
        logger.exception("some runs or trials failed, and will be retried when their leases end")


class Lane(ABC, Generic[Job, Result]):
    """A share of a worker's jobs: the runs of one attachment, or the trials on one provider.

    Each lane has its own circuit breaker and its own batches of results, so none holds up another.
    """

    def __init__(self, worker: LeasedWorker[Job], breaker: CircuitBreaker, linger: float) -> None:
        self.breaker = breaker
        self.unfinished: dict[LeaseKey, Job] = {}
        self._worker = worker
        self._batcher = Batcher(self.record, linger)

    @abstractmethod
    async def write(self, tx: Transaction, results: Sequence[Result]) -> None:
        """The transaction that records results. It must leave out jobs whose lease was lost."""

    async def claim(self, claim: Claim[Job]) -> list[Job]:
        """Runs the transaction `claim`. The leases are then renewed until the jobs are released."""
        claimed = await retry_while_unavailable(partial(self._worker.claim, claim))
        self.unfinished |= claimed
        return list(claimed.values())

    async def finish(self, result: Result) -> None:
        """Records the result of a call, in one batch with others that end about now."""
        self.breaker.note(result.outcome)
        await self._batcher.submit(result)

    async def record(self, results: Sequence[Result]) -> None:
        """Records the results at once. One that cannot be stored fails alone."""
        if not results:
            return
        try:
            await self.commit(results)
            return
        except DatabaseRefusedError:
            raise
        except Exception as error:
            cause = type(error).__name__  # Its message might quote the result.
        if middle := len(results) // 2:
            await self.record(results[:middle])
            await self.record(results[middle:])
            return
        job = results[0].job
        kind = type(job).__name__.lower()
        logger.error("the result of %s %d could not be stored: %s", kind, job.id, cause)
        await self.commit([results[0].as_failure(Failed("its result could not be stored", cause))])

    async def commit(self, results: Sequence[Result]) -> None:
        async def write(tx: Transaction) -> None:
            await self.write(tx, results)
            self.breaker.start_waiting(tx.now)

        await self._worker.budgets.save_spending()
        await retry_while_unavailable(partial(self._worker.context.database.write, write))
        self.release(each.job for each in results)

    def release(self, jobs: Iterable[Job]) -> None:
        """Stops renewing their leases, and frees their room in the lane."""
        for key in [(job.id, job.lease) for job in jobs]:
            self._worker.forget(key)
            self.unfinished.pop(key, None)

    @contextmanager
    def releasing_on_error(self, jobs: Iterable[Job]) -> Iterator[None]:
        """A cancellation is no error: the jobs then stay held, so that they are handed back."""
        try:
            yield
        except Exception:
            self.release(jobs)
            raise
