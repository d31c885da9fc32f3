"""`sinks retry` and `sinks forget`."""

from pathlib import Path

from spanjudge.cli.terminal import printable
from spanjudge.config import load_topology
from spanjudge.runtime.context import open_context
from spanjudge.sinks.registry import forget_destination, retry_set_aside


async def retry(name: str, topology: Path | None) -> int:
    async with open_context(load_topology(topology)) as context:
        count = await retry_set_aside(context.database, name)
    print(f"Messages queued again: {count:,}")
    return 0


async def forget(name: str, topology: Path | None) -> int:
    async with open_context(load_topology(topology)) as context:
        count = await forget_destination(context.database, name)
    print(f"Messages deleted: {count:,}")
    print(printable(f"A running process whose topology has {name} adds it again within a minute."))
    return 0
