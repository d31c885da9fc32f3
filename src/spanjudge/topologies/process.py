"""One server process: the order in which its parts open, start, stop and close."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from spanjudge.access import prepare_keys
from spanjudge.config import Role, Topology
from spanjudge.runtime.context import Context, prepare_database
from spanjudge.runtime.loops import retry_while_unavailable
from spanjudge.sinks.registry import DestinationRegistry
from spanjudge.store import Database
from spanjudge.topologies.roles import Processors, outbox_loops

if TYPE_CHECKING:
    from spanjudge.topologies.kafka_intake import KafkaIntake


@dataclass(frozen=True)
class ServerProcess:
    processors: Processors
    kafka: "KafkaIntake | None"
    destinations: DestinationRegistry

    def unready_reasons(self) -> list[str]:
        """Why `/readyz` should fail, apart from the database."""
        return ["Kafka is not being read"] if self.kafka and self.kafka.unready_reason else []

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Callable[[], None]]:
        """Runs the loops while the block lasts. A loop that fails ends the block.

        It yields a function that cancels the roles' loops early, so that they can wind down while
        the caller closes its listeners. The outbox is relayed until the block ends.
        """
        roles = self.processors.context.topology.roles
        by_role = self.processors.loops_by_role(self.kafka.run if self.kafka else None)
        loops = [loop for role, own in by_role.items() if role in roles for loop in own]
        async with asyncio.TaskGroup() as tasks, AsyncExitStack() as stack:
            role_tasks = [tasks.create_task(loop()) for loop in loops]
            stack.push_async_callback(_wind_down, role_tasks)
            for loop in outbox_loops(self.destinations, roles):
                stack.callback(tasks.create_task(loop()).cancel)

            def cancel_roles() -> None:
                for task in reversed(role_tasks):
                    task.cancel()

            yield cancel_roles


@asynccontextmanager
async def open_process(topology: Topology) -> AsyncIterator[ServerProcess]:
    """Waits for the database, migrates it, and registers the sinks and webhooks. No loop starts."""
    async with AsyncExitStack() as stack:
        database = Database(topology.database)
        stack.push_async_callback(database.close)
        context = await stack.enter_async_context(aclosing(Context(database, topology)))
        processors = await stack.enter_async_context(aclosing(Processors(context)))
        kafka = None
        if topology.kafka and Role.INTAKE in topology.roles:
            from spanjudge.topologies.kafka_intake import KafkaIntake  # Faust is slow to import.

            kafka = KafkaIntake(topology.kafka, context, processors.intake)
        await retry_while_unavailable(partial(prepare_database, database))
        await retry_while_unavailable(partial(prepare_keys, database, topology))
        async with aclosing(DestinationRegistry(database, topology)) as destinations:
            await retry_while_unavailable(destinations.register)
            yield ServerProcess(processors, kafka, destinations)


async def _wind_down(tasks: list[asyncio.Task[object]]) -> None:
    """Cancels each task only once, since a second cancellation would cut its orderly stop short."""
    for task in tasks:
        if not task.cancelling():
            task.cancel()
    if tasks:
        await asyncio.wait(tasks)
