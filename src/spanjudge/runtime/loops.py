"""Background loops that survive failures, and the `Scheduler` that times their polls."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn, TypeVar

from spanjudge.store import DatabaseRefusedError, DatabaseUnavailableError, ObjectStoreError

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
Interval = float | Callable[[], float]
BackgroundLoop = Callable[[], Coroutine[Any, Any, object]]
"""A loop that a process runs until it is cancelled."""

_OUTAGE_RETRY_SECONDS = 1.0
_FAULT_RETRY_SECONDS = 5.0

IDLE_AFTER_SECONDS = 30
_IDLE_POLL_SECONDS = 3.0


async def repeat(
    step: Callable[[], Awaitable[object]],
    interval: Interval,
    wake: asyncio.Event | None = None,
    on_work: Callable[[], None] = lambda: None,
) -> NoReturn:
    """Runs `step` again at once if it returned something true, else on `wake` or after `interval`.

    Only a refusal by the database ends it.
    """
    wake = wake or asyncio.Event()
    while True:
        wake.clear()
        try:
            if await retry_while_unavailable(step):
                on_work()
                continue
        except DatabaseRefusedError:
            raise
        except ObjectStoreError:  # The store's own code has logged it once.
            await asyncio.sleep(_OUTAGE_RETRY_SECONDS)
        except Exception:
            function = step.func if isinstance(step, partial) else step
            logger.exception("%s failed, and will be tried again", function.__qualname__)
            await asyncio.sleep(_FAULT_RETRY_SECONDS)
        await wait_for(wake, interval() if callable(interval) else interval)


async def wait_for(event: asyncio.Event, at_most: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(at_most):
            await event.wait()


async def retry_while_unavailable(step: Callable[[], Awaitable[Result]]) -> Result:
    """Waits out a database outage, which the database itself logs once."""
    while True:
        try:
            return await step()
        except DatabaseUnavailableError:
            await asyncio.sleep(_OUTAGE_RETRY_SECONDS)


class Scheduler:
    """Times the polling of one process's loops, and holds the events by which they wake each other.

    Within a process, a stage sets the next stage's event, and `store/notifications.py` sets it for
    other processes. Polling finds the rest, and backs off while this process is idle.
    """

    def __init__(self) -> None:
        self._last_work_at = time.monotonic()
        self._wake_events: set[asyncio.Event] = set()
        self.targets_due = self.wake_event()
        """Wakes readiness, when a trace or session may have become quiet."""
        self.runs_queued = self.wake_event()
        """Wakes the runner."""

    @property
    def is_idle(self) -> bool:
        return time.monotonic() - self._last_work_at > IDLE_AFTER_SECONDS

    def mark_busy(self) -> None:
        """Ends the back-off. If the process was idle, every loop is woken from its long wait."""
        if self.is_idle:
            for wake in self._wake_events:
                wake.set()
        self._last_work_at = time.monotonic()

    def poll_interval(self, when_busy: float) -> float:
        """The seconds to wait before the next poll."""
        return max(when_busy, _IDLE_POLL_SECONDS) if self.is_idle else when_busy

    def wake_event(self, wake: asyncio.Event | None = None) -> asyncio.Event:
        """Returns `wake` or a new event, which is set whenever the process stops being idle."""
        self._wake_events.add(wake := wake or asyncio.Event())
        return wake

    async def repeat(
        self,
        step: Callable[[], Awaitable[object]],
        interval: float,
        wake: asyncio.Event | None = None,
    ) -> NoReturn:
        """As the function `repeat`, with idle back-off. A true result of `step` counts as work."""
        poll_interval = partial(self.poll_interval, interval)
        await repeat(step, poll_interval, self.wake_event(wake), on_work=self.mark_busy)
