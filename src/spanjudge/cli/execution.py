"""Executes a command's coroutine, and turns its result or error into a message and exit status."""

import asyncio
import logging
import os
import sys
from collections.abc import Coroutine
from typing import Any, NoReturn

from spanjudge.catalog import InvalidCatalogError, UnknownEntryError
from spanjudge.cli.terminal import warn
from spanjudge.config import ConfigError
from spanjudge.features.backfill.backfill import NotRunnableError
from spanjudge.features.lookup import UnknownIdError
from spanjudge.runtime.errors import InvalidRequestError, NotFoundError
from spanjudge.sources import SourceStuckError
from spanjudge.store import DatabaseRefusedError, DatabaseUnavailableError, ObjectStoreError
from spanjudge.store.preconditions import StaleEditError

FAILED = 1
MISCONFIGURED = 2
REQUIREMENT_NOT_MET = 3
INTERRUPTED = 130

_CANCEL_AGAIN_SECONDS = 0.2

_BAD_USAGE = (
    ConfigError,
    DatabaseRefusedError,
    UnknownEntryError,
    NotRunnableError,
    InvalidCatalogError,
    InvalidRequestError,
    NotFoundError,
    StaleEditError,
)
_FAILURES = (DatabaseUnavailableError, ObjectStoreError, SourceStuckError, UnknownIdError)


def run(command: Coroutine[Any, Any, int | None]) -> NoReturn:
    # Without this, a command that keeps no log would report an outage twice.
    logging.getLogger("spanjudge.store").addHandler(logging.NullHandler())
    try:
        status = asyncio.run(_cancel_tasks_after(command))
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = INTERRUPTED
    except Exception as error:
        status = _report_error(error)
    sys.exit(status)


async def _cancel_tasks_after(command: Coroutine[Any, Any, int | None]) -> int:
    """asyncio cancels leftover tasks only once and then waits, and Faust's can survive that."""
    try:
        return await command or 0
    finally:
        while left := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in left:
                task.cancel()
            await asyncio.wait(left, timeout=_CANCEL_AGAIN_SECONDS)


def discard_stdout() -> None:
    """After its reader has gone, Python's last flush would raise again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _report_error(error: Exception) -> int:
    """Prints an expected error and returns its exit status. Any other is raised again."""
    cause = error
    while isinstance(cause, ExceptionGroup):
        cause = cause.exceptions[0]
    if isinstance(cause, BrokenPipeError):  # As with `| head`, which has read enough.
        discard_stdout()
        return 0
    if not isinstance(cause, (*_BAD_USAGE, *_FAILURES)):
        raise error
    for line in str(cause).splitlines():
        warn(line, "error")
    for line in getattr(cause, "__notes__", ()):
        warn(line, "note")
    return FAILED if isinstance(cause, _FAILURES) else MISCONFIGURED
