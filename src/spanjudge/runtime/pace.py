"""How often does a process look for work? Less often once it has had none for a while."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial, wraps
from typing import NoReturn

from spanjudge.runtime.loops import repeat

REST_AFTER_SECONDS = 30
_RESTING_INTERVAL = 3.0


class Scheduler:
    def __init__(self) -> None:
        self._worked_at = time.monotonic()
        self._wakes: set[asyncio.Event] = set()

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
