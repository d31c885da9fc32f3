"""Opens the database for a command."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from spanjudge.cli.terminal import warn
from spanjudge.config import Topology
from spanjudge.features.lookup import UnknownIdError
from spanjudge.runtime.context import Context, open_context
from spanjudge.runtime.errors import NotFoundError
from spanjudge.store import sqlite


@asynccontextmanager
async def command_context(topology: Topology, *, may_create: bool) -> AsyncIterator[Context]:
    """Without `may_create`, a scratch database stands in for a SQLite file that is not there."""
    url = topology.database
    async with AsyncExitStack() as stack:
        if may_create or not _is_missing_file(url):
            context = await stack.enter_async_context(open_context(topology))
        else:
            from spanjudge.topologies.offline import scratch_context  # It is slow to import.

            context = await stack.enter_async_context(scratch_context(topology))
            context.database.name = f"SQLite at {url.removeprefix(sqlite.PREFIX)}"
            warn(f"{context.database.name} does not exist yet, so it counts as empty", "note")
        try:
            yield context
        except (NotFoundError, UnknownIdError) as error:  # Often, the server has another database.
            error.add_note(f"this command looked in {context.database.name}")
            raise


def _is_missing_file(url: str) -> bool:
    try:
        return url.startswith(sqlite.PREFIX) and not Path(url.removeprefix(sqlite.PREFIX)).exists()
    except OSError:  # Opening it names the cause.
        return False
