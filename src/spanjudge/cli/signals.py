"""Turns a signal into the cancellation of a command's task."""

import asyncio
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import typer


@contextmanager
def until_signalled() -> Iterator[None]:
    """SIGINT or SIGTERM ends the block gracefully. A second signal ends the process at once."""
    with _cancelled_by(signal.SIGINT, signal.SIGTERM, only_once=True):
        yield


@contextmanager
def exiting_on_sigterm() -> Iterator[None]:
    """A CI server cancels a job this way. The block still cleans up, and the command fails."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.getsignal(signal.SIGTERM)
    try:
        with _cancelled_by(signal.SIGTERM, only_once=False) as received:
            yield
    finally:
        signal.signal(signal.SIGTERM, before)
    if received:
        raise typer.Exit(128 + signal.SIGTERM)


@contextmanager
def _cancelled_by(*signals: signal.Signals, only_once: bool) -> Iterator[list[int]]:
    """Ends the block without an error at one of the signals, and yields those that arrived."""
    task, loop, received = asyncio.current_task(), asyncio.get_running_loop(), list[int]()
    assert task is not None

    def cancel(number: int, _: object) -> None:
        received.append(number)
        for each in signals if only_once else ():
            signal.signal(each, signal.SIG_DFL)
        loop.call_soon_threadsafe(task.cancel)

    for each in signals:
        signal.signal(each, cancel)
    try:
        yield received
    except asyncio.CancelledError:
        if not received:
            raise
        task.uncancel()
