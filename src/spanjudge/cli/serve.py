"""`serve`: which tasks run in this process, and how do they start and stop?"""

import asyncio
import gc
import logging
import signal
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from spanjudge.access import Keyring, prepare_keys
from spanjudge.catalog import Action, CatalogFile, read_catalog
from spanjudge.cli.editing import apply_file, summarise
from spanjudge.cli.listening import address, http_server, listen
from spanjudge.cli.logs import start_logging
from spanjudge.config import ConfigError, Role, Topology, load_topology
from spanjudge.engine.intake.intake import Intake
from spanjudge.runtime.context import Context, prepare_database
from spanjudge.runtime.loops import retry_while_unavailable
from spanjudge.sinks import Dispatch
from spanjudge.store import Database
from spanjudge.topologies.roles import Processors
from spanjudge.web import create_site

if TYPE_CHECKING:
    from spanjudge.topologies.kafka_intake import KafkaSource

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Service:
    processors: Processors
    url: str
    grpc_address: str | None


async def serve(
    topology: Path | None, config: Path | None, host: str | None, port: int | None
) -> int:
    settings = load_topology(topology, host=host, port=port)
    catalog = read_catalog(config) if config else None
    start_logging(settings)
    with until_signalled():
        async with serving(settings, catalog):
            await asyncio.Future()
    logger.info("stopped")
    return 0


@contextmanager
def until_signalled() -> Iterator[None]:
    """SIGINT or SIGTERM ends the block in good order. A second one ends the process at once."""
    task, loop = asyncio.current_task(), asyncio.get_running_loop()
    assert task is not None
    signals = (signal.SIGINT, signal.SIGTERM)

    def stop(*_: object) -> None:
        for each in signals:
            signal.signal(each, signal.SIG_DFL)
        loop.call_soon_threadsafe(task.cancel)

    for each in signals:
        signal.signal(each, stop)
    try:
        yield
    except asyncio.CancelledError:
        task.uncancel()


@asynccontextmanager
async def serving(
    topology: Topology, catalog: CatalogFile | None = None, shared: socket.socket | None = None
) -> AsyncIterator[Service]:
    """Runs the topology's roles while the block lasts. A task that fails ends the block.

    `shared` is the HTTP listener of a server with several workers.
    """
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(shared or listen(topology.http.host, topology.http.port))
        database = Database(topology.database)
        stack.push_async_callback(database.close)
        context = Context(database, topology)
        stack.push_async_callback(context.aclose)
        processors = Processors(context)
        stack.push_async_callback(processors.aclose)
        kafka = _kafka_source(context, processors.intake)
        await retry_while_unavailable(partial(prepare_database, database))
        await retry_while_unavailable(partial(prepare_keys, database, topology))
        dispatch = Dispatch(database, topology)
        stack.push_async_callback(dispatch.aclose)
        await retry_while_unavailable(dispatch.announce)
        if catalog:
            await retry_while_unavailable(partial(_apply, context, catalog))

        tasks = await stack.enter_async_context(asyncio.TaskGroup())
        works = (*processors.background_work(), *([kafka.run] if kafka else []))
        running = [tasks.create_task(work()) for work in works]
        stack.push_async_callback(_wind_down, running)
        for work in dispatch.background_work():
            stack.callback(tasks.create_task(work()).cancel)
        grpc_address = await _start_grpc(context, processors.intake, stack, shared=bool(shared))
        app = create_site(
            processors, lambda: ["Kafka is not being read"] if kafka and kafka.trouble else []
        )
        await stack.enter_async_context(http_server(app, listener))
        for task in running:  # Cancelled first, so that they wind down while the listeners do.
            stack.callback(task.cancel)

        url = f"http://{address(topology.http.host, listener.getsockname()[1])}"
        logger.info("serving %s on %s, with %s", ", ".join(topology.roles), url, database.name)
        gc.freeze()  # What start-up made stays, so no collection need walk it again.
        yield Service(processors, url, grpc_address)


async def _wind_down(running: list[asyncio.Task[object]]) -> None:
    """Each is cancelled only once, since a second time would cut its orderly stop short."""
    for task in running:
        if not task.cancelling():
            task.cancel()
    if running:
        await asyncio.wait(running)


def _kafka_source(context: Context, intake: Intake) -> "KafkaSource | None":
    settings = context.topology.kafka
    if settings is None or Role.INTAKE not in context.topology.roles:
        return None
    from spanjudge.topologies.kafka_intake import KafkaSource  # Faust is slow to import.

    return KafkaSource(settings, context, intake)


async def _start_grpc(
    context: Context, intake: Intake, stack: AsyncExitStack, shared: bool
) -> str | None:
    settings = context.topology.grpc
    if settings is None or Role.INTAKE not in context.topology.roles:
        return None
    from spanjudge.sources.grpc import grpc_receiver

    wanted = address(settings.host, settings.port)
    topology = context.topology
    keyring = Keyring(context.database) if topology.needs_key(settings.host) else None
    receiver = grpc_receiver(intake, wanted, topology.limits.request_bytes, keyring, shared)
    try:
        bound = address(settings.host, await stack.enter_async_context(receiver))
    except OSError as error:
        raise ConfigError(f"cannot listen for OTLP/gRPC on {wanted}: {error}") from error
    logger.info("taking OTLP/gRPC on %s", bound)
    return bound


async def _apply(context: Context, file: CatalogFile) -> None:
    applied = await apply_file(context, file, only_edits=True)
    logger.info("applied %s. %s", file.path, summarise(applied.changes))
    for note in applied.notes:
        logger.info("%s", note)
    for change in applied.changes:
        if change.action is Action.CONFLICT:
            logger.warning(
                "conflict: %s was edited both in the file and elsewhere, and the other edit is "
                "kept. `spanjudge apply` takes the file's version, and `export` shows the other",
                change.key.path if change.kind == "attachment" else change.key,
            )
