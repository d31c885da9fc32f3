"""The adaptive limit on a provider's concurrent calls. It grows while latency holds steady."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager
from statistics import fmean

from spanjudge.evals.errors import OutageError

FIRST_LIMIT = 4

# Calls that start together also end together, and then each slot stays empty until the loop has
# dealt with them all. So starts are spaced out by about the CPU time of one call.
_SECONDS_APART = 0.001
_SHORTEST_WAIT = 0.004  # A shorter wait would cost more, in turns of the loop, than it saves.
_QUICK_SECONDS = 1
_WIDEST_HEADROOM = 48
_TOLERATED_SLOWDOWN = 1.5
_UNCHANGED_LATENCY_RATIO = 0.85
_MAX_ROUNDS_HELD_BACK = 256


class ConcurrencyLimit:
    """A limit that is adjusted once for each round of calls, by their mean latency.

    A server that is given more calls than it can serve queues them, so its latency rises in step
    with the limit, and it shows that before any call times out.
    """

    def __init__(self, maximum: int, timeout: float) -> None:
        self.value = min(FIRST_LIMIT, maximum)
        self.round = 0
        """Only calls that started in this round say anything about the present limit."""
        self._maximum = maximum
        self._timeout = timeout
        self._latencies: list[float] = []
        self._was_reached = False
        self._base_latency = self._last_latency = timeout
        self._was_lowered = False
        self._fast_growth_until = maximum
        self._is_risky_step = False
        self._rounds_held_back, self._rounds_between_risks = 0, 1

    @property
    def upcoming_calls(self) -> int:
        """How many calls may start soon: the next round, or two rounds if they are quick.

        A caller that has so many ready leaves no slot empty when the limit grows, or while it
        waits a moment for its database.
        """
        latency = self._last_latency if self.round else 0
        rounds = 2 if self._last_latency < _QUICK_SECONDS else 1
        return max(self._grown_fast(latency), self.value * rounds)

    def note_in_flight(self, calls: int) -> None:
        self._was_reached |= calls >= self.value

    def note_answer(self, round_: int, seconds: float) -> None:
        if round_ != self.round:
            return
        self._latencies.append(seconds)
        if len(self._latencies) >= self.value * 3 / 4:
            self._end_round(fmean(self._latencies))

    def note_outage(self, round_: int) -> None:
        """Calls that were in flight together fail together, so they halve the limit only once."""
        if round_ == self.round:
            self._lower(self.value / 2)

    def _end_round(self, latency: float) -> None:
        is_slow = latency > self._base_latency * _TOLERATED_SLOWDOWN + self._timeout / 100
        self._base_latency = min(self._base_latency, latency)
        before, self._last_latency = self._last_latency, latency
        if is_slow and self._was_lowered and latency > before * _UNCHANGED_LATENCY_RATIO:
            # Fewer calls were no faster, so there was no queue: the model itself became slower.
            self._base_latency, self._fast_growth_until = latency, self._maximum
            self._start_round(self.value)
        elif is_slow:
            self._lower(self.value * self._base_latency / latency)
        elif self._was_reached or self.value < FIRST_LIMIT:
            # The first calls found any queue empty, so only the slowest of them is typical.
            self._grow(latency if self.round else max(self._latencies))
        else:  # A limit that was not reached says nothing of a higher one.
            self._start_round(self.value)

    def _grow(self, latency: float) -> None:
        """Raise the limit. A step is risky if calls would time out when all the added ones queue.

        With a slow model every step is risky, so such steps are taken too, but less often after
        each one that fails.
        """
        headroom = self._timeout / max(latency, 1e-6)
        fast = self._grown_fast(latency)
        grown = min(max(fast, self.value + max(self.value // 10, 1)), self._maximum)
        if grown <= self.value * headroom * 3 / 4:
            self._start_round(grown)
        elif self._rounds_held_back < self._rounds_between_risks:
            self._rounds_held_back += 1
            self._start_round(self.value)
        else:
            self._start_round(min(self.value + 1, self._maximum))
            self._is_risky_step, self._rounds_held_back = True, 0

    def _grown_fast(self, latency: float) -> int:
        headroom = self._timeout / max(latency, 1e-6)
        factor = 4 if headroom >= 24 else 2 if headroom >= 3 else 1
        if self.round == 0 and headroom >= _WIDEST_HEADROOM:
            factor = 8  # It adds few calls, so a provider that refuses them refuses few.
        return min(self.value * factor, self._fast_growth_until)

    def _lower(self, value: float) -> None:
        if self._is_risky_step:
            self._rounds_between_risks = min(self._rounds_between_risks * 4, _MAX_ROUNDS_HELD_BACK)
        if not self._was_lowered:
            self._fast_growth_until = round(value)
        self._start_round(max(round(value), 1), was_lowered=True)

    def _start_round(self, value: int, *, was_lowered: bool = False) -> None:
        self.value, self._was_lowered = value, was_lowered
        self.round += 1
        self._latencies, self._was_reached, self._is_risky_step = [], False, False


class ConcurrencySlots:
    """Admits calls up to the limit, in order of arrival. All threads and event loops share it."""

    def __init__(self, maximum: int, timeout: float) -> None:
        self._lock = threading.Lock()
        self._waiting: deque[Future[None]] = deque()
        self._limit = ConcurrencyLimit(maximum, timeout)
        self._paused_until = self._last_start = time.monotonic()
        self.in_flight = 0

    @property
    def limit(self) -> int:
        return self._limit.value

    @property
    def upcoming_calls(self) -> int:
        return self._limit.upcoming_calls

    @property
    def paused_for(self) -> float:
        """The seconds that are left of a `Retry-After`."""
        return max(0.0, self._paused_until - time.monotonic())

    @property
    def free(self) -> int:
        return 0 if self.paused_for else max(0, self.limit - self.in_flight - len(self._waiting))

    @asynccontextmanager
    async def acquire(self) -> AsyncIterator[int]:
        """Hold a slot for a block, and yield the round that `report_outage` takes.

        A block that raises nothing counts as an answer, and its duration as the latency.
        """
        turn: Future[None] = Future()
        with self._lock:
            self._waiting.append(turn)
            self._admit()
        try:
            if not turn.done():
                await _until_done(turn)
            if (wait := self._seconds_to_start()) > _SHORTEST_WAIT:
                await asyncio.sleep(wait)
            round_, began = self._limit.round, time.monotonic()
            yield round_
            with self._lock:
                self._limit.note_answer(round_, time.monotonic() - began)
        finally:
            with self._lock:
                if not turn.cancel():
                    self.in_flight -= 1
                self._admit()

    def report_outage(self, round_: int, outage: OutageError) -> None:
        with self._lock:
            self._limit.note_outage(round_)
            if outage.retry_after:
                until = time.monotonic() + outage.retry_after
                self._paused_until = max(self._paused_until, until)

    def _seconds_to_start(self) -> float:
        with self._lock:
            now = time.monotonic()
            self._last_start = max(now, self._last_start + _SECONDS_APART)
            return self._last_start - now

    def _admit(self) -> None:
        while self._waiting and self.in_flight < self.limit:
            turn = self._waiting.popleft()
            if turn.set_running_or_notify_cancel():
                self.in_flight += 1
                self._limit.note_in_flight(self.in_flight)
                turn.set_result(None)


async def _until_done(turn: Future[None]) -> None:
    """As `asyncio.wrap_future`, less a system call and a turn of the loop within one thread."""
    loop, thread, done = asyncio.get_running_loop(), threading.get_ident(), asyncio.Event()

    def wake(_turn: Future[None]) -> None:
        if threading.get_ident() == thread:
            done.set()
        elif not loop.is_closed():
            loop.call_soon_threadsafe(done.set)

    turn.add_done_callback(wake)
    await done.wait()
