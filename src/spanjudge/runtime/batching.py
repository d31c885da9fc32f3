"""How do many tasks share one transaction?"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Batcher(Generic[Item]):
    """Items that come while a write is under way go together in the next one."""

    def __init__(self, write: Callable[[list[Item]], Awaitable[None]], linger: float = 0) -> None:
        self._write = write
        self._linger = linger
        # A lock would let its waiters go one by one, each in a turn of the loop.
        self._under_way: asyncio.Event | None = None
        self._waiting: dict[object, Item] = {}

    async def submit(self, item: Item) -> None:
        """Returns once it is written. If a shared write fails, the others in it try again."""
        ticket = object()
        self._waiting[ticket] = item
        try:
            while ticket in self._waiting:
                await (self._under_way.wait() if self._under_way else self._write_waiting())
        finally:
            self._waiting.pop(ticket, None)

    async def _write_waiting(self) -> None:
        self._under_way = ended = asyncio.Event()
        try:
            await asyncio.sleep(self._linger)
            batch = dict(self._waiting)
            await self._write(list(batch.values()))
            for written in batch:
                self._waiting.pop(written, None)
        finally:
            self._under_way = None
            ended.set()
