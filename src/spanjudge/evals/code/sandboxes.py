"""Sandboxes, which sends each call of a code evaluator to a pooled worker or to an endpoint."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import cache
from threading import Event
from types import MappingProxyType
from typing import Self

from spanjudge.evals.code.endpoint import Endpoint, EndpointClient
from spanjudge.evals.code.pool import WorkerPool
from spanjudge.evals.code.program import Language, Program, SandboxReply
from spanjudge.evals.code.runtimes import UNAVAILABLE, built_interpreter
from spanjudge.evals.code.worker import SandboxesClosedError
from spanjudge.evals.errors import SetupError

DEFAULT_WORKERS = 16

_PROBES = {
    "python": "def evaluate(): return True",
    "typescript": "export function evaluate(): boolean { return true }",
}


class Sandboxes:
    """Starts nothing until it is used. `workers` is the most processes that run at once."""

    def __init__(
        self,
        endpoints: Mapping[str, Endpoint] = MappingProxyType({}),
        workers: int | None = None,
        *,
        idle_seconds: float = 120,
    ) -> None:
        if workers is not None and workers < 1:
            raise ValueError("workers must be at least 1")
        self.endpoints = endpoints
        self._closed = Event()
        self._pool = WorkerPool(workers or DEFAULT_WORKERS, idle_seconds, self._closed)
        self._clients: dict[str, EndpointClient] = {}

    def submit(
        self, program: Program, request: bytes, endpoint: str | None
    ) -> Future[SandboxReply]:
        """Queue one call. `request` is its arguments as JSON, or `null` only to load the source."""
        if endpoint is None:
            return self._pool.submit(program, request)
        if self._closed.is_set():
            raise SandboxesClosedError
        if endpoint not in self._clients:
            self._clients[endpoint] = EndpointClient(endpoint, self.endpoint(endpoint))
        return self._clients[endpoint].submit(program, request)

    def endpoint(self, name: str) -> Endpoint:
        """Raises SetupError."""
        if name not in self.endpoints:
            known = ", ".join(self.endpoints) or "none"
            problem = f"the topology has no endpoint '{name}' (it has: {known})"
            raise SetupError(problem, reason="the endpoint is not in the topology")
        return self.endpoints[name]

    async def prepare(
        self, language: Language, on_progress: Callable[[str], object] | None = None
    ) -> None:
        """Run the one-off build now, so that first use need not wait. Raises SetupError.

        `on_progress` is called on the event loop with a phrase for each step, if there is a build.
        """
        loop = asyncio.get_running_loop()

        def report(step: str) -> None:
            if on_progress:
                loop.call_soon_threadsafe(on_progress, step)

        if language == "python":
            await asyncio.to_thread(built_interpreter, self._closed, report)

    async def check(self, language: Language) -> None:
        """Run a line of code, building first if need be. Raises SetupError with the cause."""
        program = Program("check", 1, language, _PROBES[language], timeout=5)
        reply = await asyncio.wrap_future(self._pool.submit(program, b"{}"))
        if reply != {"result": True}:
            problem = f"the {language} sandbox does not work: {program.failure_of(reply)}"
            raise SetupError(problem, reason=UNAVAILABLE)

    async def aclose(self) -> None:
        """End every worker. Calls that are still waiting fail with OutageError."""
        self._closed.set()
        for client in self._clients.values():
            client.close()
        await asyncio.to_thread(self._pool.join)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


@cache
def default_sandboxes() -> Sandboxes:
    """The sandboxes of evaluators that were given none. Workers end when idle, or at exit."""
    return Sandboxes()
