"""How does leased work go on, and how does it stop? The same for runs and for trials."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, NoReturn

from spanjudge.config import RunnerSettings
from spanjudge.engine.runner.caller import Caller
from spanjudge.runtime.leases import Leases
from spanjudge.runtime.loops import repeat
from spanjudge.store import DatabaseRefusedError, DatabaseUnavailableError
from spanjudge.store.engine.spending import RESERVATION_SECONDS

Spawn = Callable[[Coroutine[Any, Any, None]], object]

_HAND_BACK_SECONDS = 3


async def work_until_cancelled(
    start: Callable[[Spawn], Awaitable[object]],
    interval: float | Callable[[], float],
    wake: asyncio.Event,
    leases: Leases[Any],
    caller: Caller,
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
            tasks.create_task(repeat(caller.renew_reservations, RESERVATION_SECONDS / 3))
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
                await caller.save_spending()
