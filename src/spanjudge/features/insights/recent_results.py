"""Keeps results for a short time, so that a page's several requests share one computation."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, TypeVar

from spanjudge.runtime.errors import BusyError

Result = TypeVar("Result")

KEPT_SECONDS = 120
_MOST_KEPT = 12
_MOST_UNFINISHED = 6


class RecentResults:
    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[Any]] = {}

    async def get(
        self, key: Hashable, compute: Callable[[], Coroutine[Any, Any, Result]]
    ) -> Result:
        """Raises BusyError if too much is unfinished.

        A caller that gives up does not end the work, since another may be waiting for it.
        """
        if key not in self._tasks:
            finished = [x for x, task in self._tasks.items() if task.done()]
            if len(self._tasks) - len(finished) >= _MOST_UNFINISHED:
                raise BusyError("too many other searches are waiting; try again in a few seconds")
            if len(self._tasks) >= _MOST_KEPT:
                del self._tasks[finished[0]]
            self._tasks[key] = asyncio.create_task(compute())
            self._tasks[key].add_done_callback(lambda task: self._expire(key, task))
        result: Result = await asyncio.shield(self._tasks[key])
        return result

    def forget(self, key: Hashable) -> None:
        self._tasks.pop(key, None)

    def _expire(self, key: Hashable, task: asyncio.Task[Any]) -> None:
        if task.cancelled() or task.exception():
            self.forget(key)
        else:
            task.get_loop().call_later(KEPT_SECONDS, self.forget, key)
