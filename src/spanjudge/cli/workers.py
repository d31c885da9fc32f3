"""`serve --workers`: several processes that share the ports, and start and stop together.

The parent only forks and waits. Each worker holds the reading end of a pipe, its lifeline, and
drains when that closes, which happens whether the parent stops gracefully or is killed.
"""

import asyncio
import logging
import multiprocessing
import signal
import socket
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from pathlib import Path

from spanjudge.catalog import CatalogFile, read_catalog
from spanjudge.cli import execution
from spanjudge.cli.listening import address, listen
from spanjudge.cli.logs import start_logging
from spanjudge.cli.serve import serving
from spanjudge.cli.signals import until_signalled
from spanjudge.config import ConfigError, Role, Topology, load_topology

logger = logging.getLogger(__name__)


async def serve_in_workers(
    count: int, topology: Path | None, config: Path | None, host: str | None, port: int | None
) -> int:
    if "fork" not in multiprocessing.get_all_start_methods():
        raise ConfigError("--workers needs Linux or macOS; here, start several servers instead")
    settings = _with_free_grpc_port(load_topology(topology, host=host, port=port))
    catalog = read_catalog(config) if config else None
    start_logging(settings)
    workers = _Workers(settings)
    status = 0
    try:
        with until_signalled():
            status = _status_after(await workers.run_until_one_ends(count, catalog))
    finally:
        statuses = workers.stop()
    logger.info("stopped")
    return status or (execution.FAILED if any(statuses) else 0)


class _Workers:
    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._listener = listen(topology.http.host, topology.http.port)
        self._lifeline, self._lifeline_writer = multiprocessing.Pipe(duplex=False)
        self._processes: dict[int, BaseProcess] = {}
        """Keyed by sentinel, which becomes readable when the process ends."""

    async def run_until_one_ends(self, count: int, catalog: CatalogFile | None) -> BaseProcess:
        """The first worker starts alone, so only it migrates, applies the catalog or is refused."""
        ready, ready_sender = multiprocessing.Pipe(duplex=False)
        with ready, ready_sender:
            self._fork(catalog, lambda: ready_sender.send(None))
            if await _first_readable(ready.fileno(), *self._processes) == ready.fileno():
                for _ in range(count - 1):
                    self._fork(None, lambda: None)
                pids = ", ".join(str(each.pid) for each in self._processes.values())
                logger.info("started %d workers, with process ids %s", count, pids)
        self._listener.close()
        ended = self._processes[await _first_readable(*self._processes)]
        ended.join()
        return ended

    def stop(self) -> list[int | None]:
        self._listener.close()
        self._lifeline_writer.close()
        for process in self._processes.values():
            process.join()
        return [process.exitcode for process in self._processes.values()]

    def _fork(self, catalog: CatalogFile | None, on_ready: Callable[[], None]) -> None:
        # Forking is safe, as the parent has no threads or connections, and spares the imports.
        process = multiprocessing.get_context("fork").Process(
            target=lambda: execution.run(self._work(catalog, on_ready))
        )
        process.start()
        self._processes[process.sentinel] = process

    async def _work(self, catalog: CatalogFile | None, on_ready: Callable[[], None]) -> int:
        self._lifeline_writer.close()
        with until_signalled():
            asyncio.get_running_loop().add_reader(self._lifeline, self._drain)
            async with serving(self._topology, catalog, self._listener):
                on_ready()
                await asyncio.Future()
        return 0

    def _drain(self) -> None:
        """systemd signals the workers too, which must not count as a second signal."""
        asyncio.get_running_loop().remove_reader(self._lifeline)
        if signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
            signal.raise_signal(signal.SIGTERM)
            signal.signal(signal.SIGTERM, signal.SIG_IGN)


def _with_free_grpc_port(topology: Topology) -> Topology:
    """Checks the port first: with SO_REUSEPORT, workers would share it with another server."""
    grpc = topology.grpc
    if grpc is None or Role.INTAKE not in topology.roles:
        return topology
    family = socket.AF_INET6 if ":" in grpc.host else socket.AF_INET
    try:
        with socket.create_server((grpc.host, grpc.port), family=family) as probe:
            grpc = grpc.model_copy(update={"port": probe.getsockname()[1]})
    except OSError as error:
        where = address(grpc.host, grpc.port)
        raise ConfigError(f"cannot listen for OTLP/gRPC on {where}: {error.strerror}") from error
    return topology.model_copy(update={"grpc": grpc})


async def _first_readable(*descriptors: int) -> int:
    loop, readable = asyncio.get_running_loop(), asyncio.Queue[int]()
    for each in descriptors:
        loop.add_reader(each, readable.put_nowait, each)
    try:
        return await readable.get()
    finally:
        for each in descriptors:
            loop.remove_reader(each)


def _status_after(ended: BaseProcess) -> int:
    status = ended.exitcode or 0
    if status == execution.MISCONFIGURED:  # The worker has printed the reason.
        return status
    how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
    logger.error("worker %s %s, so all are stopping", ended.pid, how)
    return execution.FAILED
