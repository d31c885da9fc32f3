"""spanjudge with short waits for merging and moving, and with traps inside those steps.

A trial sets a trap by writing a step and a signal to the file that CHAOS_TRAP names. The process
then deletes the file and sends itself that signal, just after it has next taken that step.
On SIGUSR1 it logs where each of its tasks waits.
"""

import asyncio
import os
import runpy
import signal
from contextlib import suppress
from functools import wraps
from pathlib import Path

VARIABLE = "CHAOS_TRAP"

_ENGINE, _RETENTION = "spanjudge.store.engine", "spanjudge.features.retention"
_STORE = "spanjudge.store.object_store:ObjectStore"
STEPS = {
    "leasing a merge": f"{_ENGINE}.segments:lease",
    "removing old segments": f"{_ENGINE}.segments:remove",
    "repointing traces": f"{_ENGINE}.fragments:save_pointers",
    "a rewrite": f"{_RETENTION}.rewriting:rewrite",
    "recording uploads": f"{_ENGINE}.segment_objects:begin_uploads",
    "reading what to upload": f"{_ENGINE}.segments:bodies",
    "an upload": f"{_STORE}.put",
    "dropping uploaded bodies": f"{_ENGINE}.segment_objects:finish_uploads",
    "recording an erasure": f"{_RETENTION}.erasing:_record_erasure",
    "removing erased rows": f"{_RETENTION}.erasing:_erase",
    "deleting objects": f"{_STORE}.delete",
}
"""Those in `store.engine` come before their transaction's commit, if they write."""
OF_SERVERS = tuple(STEPS)[:8]
OF_ERASING = (*tuple(STEPS)[1:4], *tuple(STEPS)[8:])


def set_trap(path, step, how):
    (draft := path.with_suffix(".draft")).write_text(f"{step}\n{how.name}")
    draft.rename(path)


def was_sprung(path):
    """Also removes a trap that is still set."""
    with suppress(FileNotFoundError):
        path.unlink()
        return False
    return True


def _with_trap(step, function):
    @wraps(function)
    async def trapped(*arguments, **options):
        result = await function(*arguments, **options)
        if _is_meant(step, arguments):
            _spring(Path(os.environ[VARIABLE]), step)
        return result

    return trapped


def _spring(path, step):
    with suppress(FileNotFoundError):
        wanted, how = path.read_text().split("\n")
        if wanted == step:
            path.unlink()
            os.kill(os.getpid(), signal.Signals[how])


def _is_meant(step, arguments):
    """Others call these two as well: readers of spans, and the writer of the folder's marker."""
    if step == "reading what to upload":
        return isinstance(arguments[1], list)
    return step != "an upload" or not arguments[1].endswith("generation")


def _print_tasks(*_signal):
    for task in asyncio.all_tasks():
        awaited, places = task.get_coro(), []
        while frame := getattr(awaited, "cr_frame", None):
            places.append(f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}")
            awaited = awaited.cr_await
        print("TASK", " > ".join(places), flush=True)


def _main():
    from pkgutil import resolve_name

    from spanjudge.features.retention import merging, moving

    merging.POLL_SECONDS = merging.YOUNGEST_SECONDS = moving.POLL_SECONDS = 1
    merging.LONGEST_WAIT_SECONDS = moving.ORPHANS_POLL_SECONDS = 2
    merging._LEASE_SECONDS = moving._GENERATION_SECONDS = 5
    for step, name in STEPS.items():
        module, _, path = name.partition(":")
        *classes, function = path.split(".")
        owner = resolve_name(":".join([module, *classes]))
        setattr(owner, function, _with_trap(step, getattr(owner, function)))
    signal.signal(signal.SIGUSR1, _print_tasks)
    runpy.run_module("spanjudge", run_name="__main__")


if __name__ == "__main__":
    _main()
