"""Opens the database for a command."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from spanjudge.cli.terminal import warn
from spanjudge.config import Topology
from spanjudge.features.lookup import UnknownIdError
from spanjudge.features.status.status import list_projects
from spanjudge.runtime.context import Context, open_context
from spanjudge.runtime.errors import NotFoundError
from spanjudge.store import sqlite

_SERVERS_DATABASE = (
    "To use a running server's database, give this command the same --topology, "
    "SPANJUDGE_DATA_DIR or SPANJUDGE_DATABASE_URL"
)


@asynccontextmanager
async def command_context(topology: Topology, *, may_create: bool) -> AsyncIterator[Context]:
    """Without `may_create`, a scratch database stands in for a SQLite file that is not there."""
    url = topology.database
    is_new = _is_missing_file(url)
    async with AsyncExitStack() as stack:
        if may_create or not is_new:
            context = await stack.enter_async_context(open_context(topology))
            if is_new:
                warn(f"{context.database.name} is new. {_SERVERS_DATABASE}", "note")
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


async def note_if_no_spans(context: Context, project: str) -> None:
    """Explains an empty result, which often means that the server has another database."""
    if project not in (each.name for each in await list_projects(context.database)):
        warn(f"{context.database.name} has no spans of {project!r}. {_SERVERS_DATABASE}", "note")


def _is_missing_file(url: str) -> bool:
    try:
        return url.startswith(sqlite.PREFIX) and not Path(url.removeprefix(sqlite.PREFIX)).exists()
    except OSError:  # Opening it names the cause.
        return False
