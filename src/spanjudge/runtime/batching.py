"""Batching on the event loop: `Batcher` joins the writes of many tasks in one transaction, and
`in_slices` splits long CPU work so that other tasks can run.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Executor
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

SLICE_SECONDS = 0.02

_PROBE_SECONDS = 0.005
_REST_PER_BUSY_SECOND = 50
_LONGEST_REST_SECONDS = 0.5


class Batcher(Generic[Item]):
    """Collects the items submitted during one write, and writes them all in the next."""

    def __init__(self, write: Callable[[list[Item]], Awaitable[None]], linger: float = 0) -> None:
        self._write = write
        self._linger = linger
        # A lock would release its waiters one by one, each in a turn of the loop.
        self._write_ended: asyncio.Event | None = None
        self._waiting: dict[object, Item] = {}

    async def submit(self, item: Item) -> None:
        """Returns once the item is written. If a shared write fails, the others are retried."""
        ticket = object()
        self._waiting[ticket] = item
        try:
            while ticket in self._waiting:
                await (self._write_ended.wait() if self._write_ended else self._write_waiting())
        finally:
            self._waiting.pop(ticket, None)

    async def _write_waiting(self) -> None:
        self._write_ended = ended = asyncio.Event()
        try:
            await asyncio.sleep(self._linger)
            batch = dict(self._waiting)
            await self._write(list(batch.values()))
            for written in batch:
                self._waiting.pop(written, None)
        finally:
            self._write_ended = None
            ended.set()


async def map_in_thread(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """For work that may wait. It gives way to the event loop after each item.

    Otherwise the loop would wait 5 ms for the interpreter's lock after each of its system calls.
    """

    def giving_way(item: Item) -> Result:
        time.sleep(0)
        return work(item)

    return await asyncio.to_thread(list, map(giving_way, items))


async def rest_if_busy() -> None:
    """Between steps of work that can wait. It rests for longer, the more other tasks have to do."""
    before = time.thread_time()
    await asyncio.sleep(_PROBE_SECONDS)
    busy = time.thread_time() - before
    await asyncio.sleep(min(busy * _REST_PER_BUSY_SECOND, _LONGEST_REST_SECONDS))


async def in_slices(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    is_large: Callable[[Item], bool],
    threads: Executor | None = None,
    seconds: float = SLICE_SECONDS,
) -> list[Result]:
    """Maps `work` over `items` in order, and yields to the event loop after each time slice.

    From the first item that is large, or after one that was slow, the rest go to a thread. That is
    not the default, since a thread costs about a sixth more CPU, and waits for the interpreter's
    lock after each fragment that it unpacks.
    """
    results: list[Result] = []
    began, cpu_before = time.monotonic(), time.thread_time()
    for item in items:
        if is_large(item):
            break
        results.append(work(item))
        if time.monotonic() - began > seconds:
            # By CPU time, since on a busy machine any item may look slow by the clock.
            if time.thread_time() - cpu_before > 2 * SLICE_SECONDS:
                break
            await asyncio.sleep(0)
            began, cpu_before = time.monotonic(), time.thread_time()
    if rest := items[len(results) :]:
        loop = asyncio.get_running_loop()
        results += await loop.run_in_executor(threads, lambda: list(map(work, rest)))
    return results
