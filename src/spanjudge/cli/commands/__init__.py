"""Every command, with its arguments and help. `cli/app.py` lists which module has which.

A command imports what it needs only when it runs, which keeps `--help` quick. One that is `async`
is run by `cli/execution.py`, and may return an exit status.
"""

from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spanjudge.runtime.context import Context


def open_context_for(topology: Path | None) -> AbstractAsyncContextManager["Context"]:
    """Opens the database that `--topology` names."""
    from spanjudge.config import load_topology
    from spanjudge.runtime.context import open_context

    return open_context(load_topology(topology))
