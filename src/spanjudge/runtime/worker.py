"""Which runs or trials does this process hold, and is each still its own to pay for?"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable
from contextlib import suppress
from typing import Any, Generic, NoReturn, Protocol, TypeVar

from spanjudge.config import RunnerSettings
from spanjudge.runtime.loops import repeat, retry_while_unavailable
from spanjudge.runtime.outcomes import (
    Failed,
    NotCalledError,
    Outcome,
    Postponed,
    Scored,
    Unavailable,
)
from spanjudge.store import Database, DatabaseRefusedError, DatabaseUnavailableError
from spanjudge.store.engine import leases
from spanjudge.store.engine.leases import Leased, Queue
from spanjudge.store.engine.spending import RESERVATION_SECONDS

Held = TypeVar("Held", bound=Leased)

_LOST = Postponed("another runner has taken it", 0)
_STOPPING = Postponed("its runner was stopping", 0)

_OUTAGES_IN_A_ROW = 5
_LONGEST_WAIT = 30

Spawn = Callable[[Coroutine[Any, Any, None]], object]

_HAND_BACK_SECONDS = 3


class Leases(Generic[Held]):
    """Keyed by run and lease, since a run that was lost may be claimed again."""

    def __init__(self, database: Database, queue: Queue, seconds: float) -> None:
        self._database = database
        self._queue = queue
        self._seconds = seconds
        self._held: dict[tuple[int, str], Held] = {}
        self._sure_until: dict[tuple[int, str], float] = {}
        self._turn_to_renew = asyncio.Lock()
        self.is_stopping = False

    @property
    def held(self) -> Collection[Held]:
        return self._held.values()

    def add(self, claimed: Iterable[Held], asked_at: float) -> None:
        """`asked_at` is the monotonic time before the claim, so the lease is not overrated."""
        for run in claimed:
            self._held[run.id, run.lease] = run
            self._sure_until[run.id, run.lease] = asked_at + self._seconds

    def drop(self, ended: Iterable[Held]) -> None:
        for run in ended:
            self._held.pop((run.id, run.lease), None)
            self._sure_until.pop((run.id, run.lease), None)

    async def renew(self) -> None:
        if held := list(self.held):
            asked_at = time.monotonic()
            kept = await self._database.write(
                lambda tx: leases.renew(tx, self._queue, held, self._seconds)
            )
            self.drop(run for run in held if (run.id, run.lease) not in kept)
            self._sure_until |= dict.fromkeys(kept & self._held.keys(), asked_at + self._seconds)

    async def _renew_if_lapsed(self) -> None:
        async with self._turn_to_renew:
            if self._sure_until and min(self._sure_until.values()) <= time.monotonic():
                await self.renew()

    async def confirm(self, run: Held) -> None:
        """Raises NotCalledError unless a call for this run is still worth making."""
        if self._sure_until.get((run.id, run.lease), 0) <= time.monotonic():
            await retry_while_unavailable(self._renew_if_lapsed)
        if (run.id, run.lease) not in self._held:
            raise NotCalledError(_LOST)
        if self.is_stopping:
            raise NotCalledError(_STOPPING)

    async def hand_back(self) -> None:
        if held := list(self.held):
            await self._database.write(lambda tx: leases.hand_back(tx, self._queue, held))


class CircuitBreaker:
    """Once tripped, it lets one run through after each wait, until one gets an answer."""

    def __init__(self, first_wait: float) -> None:
        self._first_wait = first_wait
        self._outages = 0
        self._wait = 0.0
        self._retry_at: float | None = None
        self._asked_to_wait = 0.0

    @property
    def is_tripped(self) -> bool:
        return self._outages >= _OUTAGES_IN_A_ROW

    def note(self, outcome: Outcome) -> None:
        if isinstance(outcome, Unavailable):
            self._outages += 1
        elif isinstance(outcome, Postponed) and outcome.holds_others:
            self._asked_to_wait = outcome.seconds
        elif isinstance(outcome, Scored | Failed):
            self._outages, self._wait, self._retry_at = 0, 0, None

    def start_waiting(self, now: float) -> None:
        if self._asked_to_wait:
            self._retry_at, self._asked_to_wait = now + self._asked_to_wait, 0
        elif self.is_tripped and (self._retry_at is None or self._retry_at <= now):
            self._wait = min(self._wait * 2 or self._first_wait, _LONGEST_WAIT)
            self._retry_at = now + self._wait

    def lets_through(self, now: float) -> bool:
        return self._retry_at is None or self._retry_at <= now


class Reservations(Protocol):
    async def renew_reservations(self) -> None: ...
    async def save_spending(self) -> None: ...


async def work_until_cancelled(
    start: Callable[[Spawn], Awaitable[object]],
    interval: float | Callable[[], float],
    wake: asyncio.Event,
    leases: Leases[Any],
    budgets: Reservations,
    settings: RunnerSettings,
) -> NoReturn:
    """Repeats `start`. At the end, calls in flight may finish, and other leases are handed back."""
    under_way: set[asyncio.Task[None]] = set()

    async def work() -> NoReturn:
        def spawn(job: Coroutine[Any, Any, None]) -> None:
            under_way.add(task := tasks.create_task(job))
            task.add_done_callback(under_way.discard)

        async def start_work() -> None:
            if not leases.is_stopping:
                await start(spawn)

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(repeat(leases.renew, settings.lease / 3))
            tasks.create_task(repeat(budgets.renew_reservations, RESERVATION_SECONDS / 3))
            await repeat(start_work, interval, wake)

    working = asyncio.create_task(work())
    try:
        await asyncio.shield(working)
    finally:
        leases.is_stopping = True
        try:
            if under_way:
                await asyncio.wait(under_way, timeout=settings.stop_grace)
        finally:
            working.cancel()
        await asyncio.gather(working, return_exceptions=True)
        with suppress(TimeoutError, DatabaseUnavailableError, DatabaseRefusedError):
            async with asyncio.timeout(_HAND_BACK_SECONDS):  # Else the leases just run out.
                await leases.hand_back()
                await budgets.save_spending()
