"""`serve`: opens the listeners, runs the roles of `topologies`, and stops on a signal."""

import asyncio
import gc
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from spanjudge.access.keyring import Keyring
from spanjudge.catalog import Action, CatalogFile, read_catalog
from spanjudge.cli.certificates import ServerCertificate, certificate_files
from spanjudge.cli.editing import apply_file, summarise
from spanjudge.cli.listening import address, http_server, listen
from spanjudge.cli.logs import start_logging
from spanjudge.cli.signals import until_signalled
from spanjudge.config import ConfigError, Role, Topology, load_topology
from spanjudge.runtime.context import Context
from spanjudge.topologies.process import run_process
from spanjudge.topologies.roles import Processors
from spanjudge.web import create_site

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunningServer:
    processors: Processors
    url: str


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


@asynccontextmanager
async def serving(
    topology: Topology, catalog: CatalogFile | None = None, shared: socket.socket | None = None
) -> AsyncIterator[RunningServer]:
    """Runs the topology's roles while the block lasts. A task that fails ends the block.

    `shared` is the HTTP listener of a server with several workers.
    """
    tls = {key: ServerCertificate(key, files) for key, files in certificate_files(topology).items()}
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(shared or listen(topology.http.host, topology.http.port))
        apply_catalog = partial(_apply_catalog, catalog)
        process = await stack.enter_async_context(run_process(topology, before_start=apply_catalog))
        processors, context = process.processors, process.processors.context
        await _start_grpc(processors, stack, tls.get("grpc"), shared=bool(shared))
        app = create_site(processors, process.unready_reasons)
        https = tls["http"].for_http() if "http" in tls else None
        await stack.enter_async_context(http_server(app, listener, https))
        stack.callback(process.cancel_roles)  # Last on the stack, so it is the first to run.

        url = f"{topology.http.scheme}://{address(topology.http.host, listener.getsockname()[1])}"
        roles = ", ".join(topology.roles)
        logger.info("serving %s on %s, with %s", roles, url, context.database.name)
        gc.freeze()  # The objects of start-up live for ever, so collections can skip them.
        yield RunningServer(processors, url)


async def _start_grpc(
    processors: Processors, stack: AsyncExitStack, tls: ServerCertificate | None, shared: bool
) -> None:
    context, intake = processors.context, processors.intake
    topology, settings = context.topology, context.topology.grpc
    if settings is None or Role.INTAKE not in topology.roles:
        return
    from spanjudge.sources.grpc import grpc_receiver

    requested = address(settings.host, settings.port)
    keyring = Keyring(context.database) if topology.needs_key(settings.host) else None
    max_bytes, credentials = topology.limits.request_bytes, tls.for_grpc() if tls else None
    receiver = grpc_receiver(intake, requested, max_bytes, keyring, shared, credentials)
    try:
        bound = address(settings.host, await stack.enter_async_context(receiver))
    except OSError as error:
        raise ConfigError(f"cannot listen for OTLP/gRPC on {requested}: {error}") from error
    logger.info("taking OTLP/gRPC on %s%s", bound, " with TLS" if tls else "")


async def _apply_catalog(file: CatalogFile | None, context: Context) -> None:
    if file is None:
        return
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
