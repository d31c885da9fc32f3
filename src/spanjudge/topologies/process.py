"""One server process: the order in which its parts open, start, stop and close."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from spanjudge.access.keys import prepare_keys
from spanjudge.config import Role, Topology
from spanjudge.engine.intake.watermarks import topics_by_source
from spanjudge.runtime.context import Context, prepare_database
from spanjudge.runtime.loops import BackgroundLoop, retry_while_unavailable
from spanjudge.runtime.memory import release_memory, share_one_heap
from spanjudge.sinks.registry import DestinationRegistry
from spanjudge.store import Database
from spanjudge.store.notifications import RUNS, TRIALS
from spanjudge.topologies.roles import Processors, outbox_loops

if TYPE_CHECKING:
    from spanjudge.topologies.kafka_supervisor import KafkaIntake

_STOP_SECONDS = 10
"""Beyond `runner.stop_grace`, for handing back leases and leaving the consumer group."""
_CANCEL_AGAIN_SECONDS = 1


@dataclass(frozen=True)
class ServerProcess:
    processors: Processors
    topics: "list[KafkaIntake]"
    role_tasks: list[asyncio.Task[object]]

    def unready_reasons(self) -> list[str]:
        """Why `/readyz` should fail, apart from the database."""
        return ["Kafka is not being read"] if any(x.unready_reason for x in self.topics) else []

    def cancel_roles(self) -> None:
        """Lets the roles wind down while the listeners close. The outbox is still relayed."""
        for task in reversed(self.role_tasks):
            task.cancel()


@asynccontextmanager
async def run_process(
    topology: Topology, before_start: Callable[[Context], Awaitable[None]]
) -> AsyncIterator[ServerProcess]:
    """Waits for the database, prepares it, and runs the loops. A loop that fails ends the block."""
    share_one_heap()
    async with AsyncExitStack() as stack:
        database = Database(topology.database)
        stack.push_async_callback(database.close)
        context = await stack.enter_async_context(aclosing(Context(database, topology)))
        processors = await stack.enter_async_context(aclosing(Processors(context)))
        topics = []
        if topology.kafka and Role.INTAKE in topology.roles:
            from spanjudge.topologies.kafka_supervisor import (
                KafkaIntake,  # Faust is slow to import.
            )

            topics = [
                KafkaIntake(source, settings, context, processors.intake)
                for source, settings in topics_by_source(topology.kafka).items()
            ]
        await retry_while_unavailable(partial(prepare_database, database))
        await retry_while_unavailable(partial(prepare_keys, database, topology))
        destinations = DestinationRegistry(database, topology)
        stack.push_async_callback(destinations.aclose)
        await retry_while_unavailable(destinations.register)
        await retry_while_unavailable(partial(before_start, context))
        for topic in topics:
            await retry_while_unavailable(topic.prepare)

        by_role = processors.loops_by_role([each.run for each in topics])
        loops = [loop for role, own in by_role.items() if role in topology.roles for loop in own]
        tasks = await stack.enter_async_context(asyncio.TaskGroup())
        role_tasks = [tasks.create_task(loop()) for loop in loops]
        notifications = database.notifications
        if Role.RUNNER in topology.roles:
            notifications.subscribe(RUNS, context.scheduler.runs_queued)
            notifications.subscribe(TRIALS, processors.experiments.wake)
        others: list[BackgroundLoop] = [
            *outbox_loops(destinations, topology.roles),
            notifications.send,
            notifications.listen,
            partial(release_memory, context.scheduler),
        ]
        all_tasks = [*role_tasks, *(tasks.create_task(loop()) for loop in others)]
        stack.push_async_callback(_wind_down, all_tasks, topology.runner.stop_grace)
        yield ServerProcess(processors, topics, role_tasks)


async def _wind_down(tasks: list[asyncio.Task[object]], grace: float) -> None:
    """A second cancellation cuts an orderly stop short, so it comes only when that is overdue.

    It is needed because a library may swallow the first, as `asyncio.wait_for` can in Python 3.11.
    """
    for task in tasks:
        if not task.cancelling():
            task.cancel()
    patience = grace + _STOP_SECONDS
    while overdue := (await asyncio.wait(tasks, timeout=patience))[1]:
        for task in overdue:
            task.cancel()
        patience = _CANCEL_AGAIN_SECONDS
