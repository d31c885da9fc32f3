"""How does a background task keep going?"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial, wraps
from typing import Any, NoReturn, TypeVar

from spanjudge.store import DatabaseRefusedError, DatabaseUnavailableError

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
Work = Callable[[], Coroutine[Any, Any, object]]
"""Something that a process keeps doing until it is cancelled."""

_OUTAGE_PAUSE = 1.0
_FAULT_PAUSE = 5.0

REST_AFTER_SECONDS = 30
_RESTING_INTERVAL = 3.0


async def repeat(
    step: Callable[[], Awaitable[object]],
    interval: float | Callable[[], float],
    wake: asyncio.Event | None = None,
) -> NoReturn:
    """Runs `step` again at once if it returned something true, else on `wake` or after `interval`.

    Only a refusal by the database ends it.
    """
    wake = wake or asyncio.Event()
    while True:
        wake.clear()
        try:
            if await retry_while_unavailable(step):
                continue
        except DatabaseRefusedError:
            raise
        except Exception:
            logger.exception("%s failed, and will be tried again", step.__qualname__)
            await asyncio.sleep(_FAULT_PAUSE)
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
            await asyncio.sleep(_OUTAGE_PAUSE)


class Scheduler:
    def __init__(self) -> None:
        self._worked_at = time.monotonic()
        self._wakes: set[asyncio.Event] = set()
        # Within a process each stage wakes the next, so that none waits for its poll.
        self.targets_due = self.waker()
        self.runs_queued = self.waker()
        self.trials_queued = asyncio.Event()

    @property
    def is_resting(self) -> bool:
        return time.monotonic() - self._worked_at > REST_AFTER_SECONDS

    def note_work(self) -> None:
        for wake in self._wakes if self.is_resting else ():
            wake.set()
        self._worked_at = time.monotonic()

    def interval(self, when_busy: float) -> float:
        return max(when_busy, _RESTING_INTERVAL) if self.is_resting else when_busy

    def waker(self, wake: asyncio.Event | None = None) -> asyncio.Event:
        """An event that is also set when a rest ends."""
        self._wakes.add(wake := wake or asyncio.Event())
        return wake

    async def repeat(
        self,
        step: Callable[[], Awaitable[object]],
        interval: float,
        wake: asyncio.Event | None = None,
    ) -> NoReturn:
        """As `loops.repeat`. A step that returns something true counts as work."""

        @wraps(step)
        async def noting_work() -> object:
            if result := await step():
                self.note_work()
            return result

        await repeat(noting_work, partial(self.interval, interval), self.waker(wake))
