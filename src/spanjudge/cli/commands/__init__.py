"""Every command, with its arguments and help. `cli/app.py` lists which module has which.

A command imports what it needs only when it runs, which keeps `--help` quick. One that is `async`
is run by `cli/execution.py`, and may return an exit status.
"""

from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spanjudge.runtime.context import Context


def open_context_for(
    topology: Path | None, *, may_create: bool = False
) -> AbstractAsyncContextManager["Context"]:
    """Opens the database that `--topology` names. Give `may_create` to store in a new one."""
    from spanjudge.cli.opening import command_context
    from spanjudge.config import load_topology

    return command_context(load_topology(topology), may_create=may_create)
