"""How does a background task keep going?"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn, TypeVar

from spanjudge.store import DatabaseRefusedError, DatabaseUnavailableError

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

_OUTAGE_PAUSE = 1.0
_FAULT_PAUSE = 5.0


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
