"""Where does work on many small things run? On the event loop, a slice at a time.

In a thread it costs about a sixth more CPU, and waits for the interpreter's lock after each
fragment that it unpacks.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_SLICE_SECONDS = 0.02


async def in_slices(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    is_large: Callable[[Item], bool],
    threads: Executor | None = None,
) -> list[Result]:
    """In order. From the first item that is large, or that was slow, the rest go to a thread."""
    results: list[Result] = []
    began, cpu_before = time.monotonic(), time.thread_time()
    for item in items:
        if is_large(item):
            break
        results.append(work(item))
        if time.monotonic() - began > _SLICE_SECONDS:
            # By CPU time, since on a busy machine any item may look slow by the clock.
            if time.thread_time() - cpu_before > 2 * _SLICE_SECONDS:
                break
            await asyncio.sleep(0)
            began, cpu_before = time.monotonic(), time.thread_time()
    if rest := items[len(results) :]:
        loop = asyncio.get_running_loop()
        results += await loop.run_in_executor(threads, lambda: list(map(work, rest)))
    return results
