"""The `spanjudge serve` processes of a trial: started, signalled, replaced and asked."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import httpx

from benchmarks.firehose import PROJECT
from devtools.ports import LOOPBACK, free_port
from tests.chaos import traps
from tests.chaos.oracle import STATES

_PATIENCE = 300
_TRAP_SECONDS = 8


def environment(trap):
    """Without the caller's variables, which may name a real database, provider or bucket."""
    foreign = ("SPANJUDGE_", "OPENAI_", "OTEL_", "AWS_")
    own = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    return own | {traps.VARIABLE: str(trap)}


class Member:
    def __init__(self, name, folder, topology, catalog, module="spanjudge"):
        self.name = name
        self.log_path = folder / f"{name}.log"
        self._trap = folder / f"{name}.trap"
        self.longest_stop = 0.0
        self.troubles = []
        port = free_port()
        self.http = httpx.AsyncClient(
            base_url=f"http://{LOOPBACK}:{port}", timeout=_PATIENCE, trust_env=False
        )
        self._command = [sys.executable, "-m", module, "serve", f"--port={port}"]
        for option, content in {"topology": topology, "config": catalog}.items():
            (path := folder / f"{name}-{option}.yaml").write_text(json.dumps(content))
            self._command.append(f"--{option}={path}")

    async def __aenter__(self):
        self._launch()
        return self

    async def __aexit__(self, *_exception):
        self.process.kill()
        self.process.wait()
        await self.http.aclose()

    async def until_serving(self):
        """A process that ended of itself is a fault of the product's, and is replaced."""
        async with asyncio.timeout(_PATIENCE):
            while True:
                if (status := self.process.poll()) is not None:
                    self.troubles.append(f"{self.name} ended of itself, with status {status}")
                    self._launch()
                with suppress(httpx.TransportError):
                    return await self.http.get("/healthz")
                await asyncio.sleep(0.2)

    async def end(self, how):
        began = time.monotonic()
        self.process.send_signal(how)
        status = await asyncio.to_thread(self.process.wait, _PATIENCE)
        if how is signal.SIGTERM:
            self.longest_stop = max(self.longest_stop, time.monotonic() - began)
            if status != 0:
                self.troubles.append(f"{self.name} answered SIGTERM with status {status}")
        self._launch()

    async def freeze(self, seconds):
        self.process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(seconds)
        self.process.send_signal(signal.SIGCONT)
        if self.process.returncode is not None:  # Or the sender would wait for it in vain.
            await self.until_serving()

    async def trap(self, how, step, frozen_seconds=0):
        """Signals it just after that step. Returns False if it did not come to the step."""
        traps.set_trap(self._trap, step, how)
        deadline = time.monotonic() + _TRAP_SECONDS
        while self._trap.exists() and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        if not traps.was_sprung(self._trap):
            return False
        await (self.freeze(frozen_seconds) if how is signal.SIGSTOP else self.end(how))
        return True

    async def post(self, body):
        """As an exporter does, until it is taken."""
        headers = {"content-type": "application/x-protobuf"}
        async with asyncio.timeout(_PATIENCE):
            while True:
                with suppress(httpx.TransportError):
                    answer = await self.http.post("/v1/traces", content=body, headers=headers)
                    if answer.status_code != httpx.codes.SERVICE_UNAVAILABLE:
                        return answer.raise_for_status()
                await asyncio.sleep(0.3)

    async def get(self, path, **parameters):
        async with asyncio.timeout(_PATIENCE):
            while True:
                with suppress(httpx.TransportError):
                    answer = await self.http.get(path, params=parameters)
                    if answer.status_code != httpx.codes.SERVICE_UNAVAILABLE:
                        return answer.raise_for_status().json()
                await asyncio.sleep(1)

    async def annotations(self, **wanted):
        found, cursor = [], ""
        while cursor is not None:
            path = f"/v1/projects/{PROJECT}/annotations"
            page = await self.get(path, limit=1000, cursor=cursor, **wanted)
            found += page["data"]
            cursor = page["next_cursor"]
        return found

    def _launch(self):
        env = environment(self._trap)
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(self._command, env=env, stdout=log, stderr=log)


def funnels_in(status):
    return {
        each["name"]: {key: each["funnel"][key] for key in ("seen", *STATES)}
        for each in status["attachments"]
    }
