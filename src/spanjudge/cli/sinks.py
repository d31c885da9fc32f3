"""`sinks retry` and `sinks forget`."""

from pathlib import Path

from spanjudge.cli.terminal import printable
from spanjudge.config import ConfigError, did_you_mean, load_topology
from spanjudge.runtime.context import open_context
from spanjudge.store import Transaction
from spanjudge.store.engine import destinations, outbox
from spanjudge.store.engine.destinations import Destination
from spanjudge.store.engine.outbox import OutboxBacklog


async def retry(name: str, topology: Path | None) -> int:
    async def requeue(tx: Transaction) -> int:
        return await outbox.retry(tx, (await _named(tx, name)).id)

    async with open_context(load_topology(topology)) as context:
        count = await context.database.write(requeue)
    print(f"Messages queued again: {count:,}")
    return 0


async def forget(name: str, topology: Path | None) -> int:
    async def remove(tx: Transaction) -> int:
        key = (await _named(tx, name)).id
        backlog = (await outbox.backlogs(tx)).get(key, OutboxBacklog())
        await destinations.forget(tx, [key])
        return backlog.waiting + backlog.set_aside

    async with open_context(load_topology(topology)) as context:
        count = await context.database.write(remove)
    print(f"Messages deleted: {count:,}")
    print(printable(f"A running process whose topology has {name} adds it again within a minute."))
    return 0


async def _named(tx: Transaction, name: str) -> Destination:
    known = await destinations.read(tx)
    found = [each for each in known if name in (each.name, f"{each.kind}/{each.name}")]
    if len(found) > 1:
        raise ConfigError(
            f"a sink and a webhook have that name; write sink/{name} or webhook/{name}"
        )
    if not found:
        hint = f"; {did_you_mean(name, (each.name for each in known))}" if known else ""
        raise ConfigError(f"there is no sink or webhook named {name!r}{hint}")
    return found[0]
