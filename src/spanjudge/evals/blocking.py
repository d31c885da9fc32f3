"""Lets synchronous code wait for a coroutine, even in a notebook whose event loop is running."""

import asyncio
import os
import threading
from collections.abc import Coroutine
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

_THREAD_NAME = "spanjudge-evals"
_starting = threading.Lock()


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Run on one shared background loop, so connections are reused. Context variables are kept."""
    if is_blocking_call():
        work.close()
        raise RuntimeError("inside an async evaluator, use `await async_evaluate`, not `evaluate`")
    with _starting:
        loop = _background_loop(os.getpid())
    future = asyncio.run_coroutine_threadsafe(work, loop)
    try:
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C, nothing should go on spending.


def is_blocking_call() -> bool:
    """Whether this coroutine runs for `run_blocking`, and not on its caller's loop."""
    return threading.current_thread().name == _THREAD_NAME


@cache
def _background_loop(process: int) -> asyncio.AbstractEventLoop:
    """Each process has its own loop, because a fork inherits no threads."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=_THREAD_NAME, daemon=True).start()
    return loop
