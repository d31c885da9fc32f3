"""What the rows share: their size, the workload, the services and a way to start a server."""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import httpx

from benchmarks import firehose, processes, truth
from benchmarks.deployment import Deployment
from benchmarks.figures import BenchmarkError
from benchmarks.yardstick import Yardstick
from devtools.kafka import Kafka
from devtools.ports import LOOPBACK, free_port
from devtools.postgres import Postgres

_TRACES = 20_000
_PARTITIONS = 4


class Rig(ExitStack):
    def __init__(self, scale: float, quick: bool, profile: Path | None, otlp: Path | None) -> None:
        super().__init__()
        self._scale, self._quick = scale, quick
        self.profile, self.otlp = profile, otlp
        self.traces = self.scaled(_TRACES, least=64)
        self.spans = self.traces * firehose.SPANS_PER_TRACE
        self.run = 0
        """Which of a row's runs is under way."""
        self.expected = cache(lambda rate: truth.expected(self.bodies, rate))

    def scaled(self, size: int, least: int, quick: float = 0.1) -> int:
        """`quick` is the share of `size` that a quick run takes."""
        return max(round(size * self._scale * (quick if self._quick else 1)), least)

    @cached_property
    def bodies(self) -> list[bytes]:
        return list(firehose.requests(self.traces))

    def yardstick(self) -> Yardstick:
        return Yardstick(self.bodies[:40])

    @cached_property
    def postgres(self) -> Postgres:
        return self.enter_context(Postgres())

    @cached_property
    def kafka(self) -> Kafka:
        return self.enter_context(Kafka())

    @contextmanager
    def on_sqlite(self) -> Iterator[dict[str, Any]]:
        """This and the next two give the keys of a topology."""
        with tempfile.TemporaryDirectory(prefix="spanjudge-bench-") as folder:
            yield {"data_dir": folder}

    @contextmanager
    def on_postgres(self) -> Iterator[dict[str, Any]]:
        name = uuid.uuid4().hex
        url = self.postgres.create_database(name)
        with self.on_sqlite() as topology:
            yield topology | {"database_url": url}
        self.postgres.drop_database(name)

    @contextmanager
    def on_kafka(self) -> Iterator[dict[str, Any]]:
        name = uuid.uuid4().hex
        self.kafka.create_topic(name, _PARTITIONS)
        with self.on_postgres() as topology:
            yield topology | {
                "kafka": {"brokers": self.kafka.brokers, "topic": name, "group": name}
            }

    def stored_bytes(self, topology: dict[str, Any]) -> int:
        """With indexes, annotations, dead rows and free pages, and without the write-ahead log."""
        if "database_url" in topology:
            return int(
                self.postgres.execute(f"SELECT pg_database_size('{database_name(topology)}')")
            )
        with closing(sqlite3.connect(database_file(topology))) as database:
            query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            return database.execute(query).fetchone()[0]

    @contextmanager
    def serve(self, topology: dict[str, Any], **catalog: Any) -> Iterator[Deployment]:
        port, folder = free_port(), Path(topology["data_dir"])
        command = [sys.executable, *processes.profiling_arguments(self.profile), "-m", "spanjudge"]
        command += ["serve", f"--port={port}"]
        for option, content in {"topology": topology, "config": catalog}.items():
            (folder / f"{option}.yaml").write_text(json.dumps(content))
            command += [f"--{option}={folder / option}.yaml"]
        # The caller's variables may name a real database or provider.
        env = {k: v for k, v in os.environ.items() if not k.startswith(("SPANJUDGE_", "OPENAI_"))}
        url, began = f"http://{LOOPBACK}:{port}", time.monotonic()
        with (
            (folder / "log").open("w") as log,
            subprocess.Popen(command, env=env, stderr=log) as process,
            httpx.Client(base_url=url, timeout=processes.PATIENCE_SECONDS, trust_env=False) as http,
        ):
            try:
                _wait_until_ready(process, http)
                took = time.monotonic() - began
                postgres = self.postgres.pid if "database_url" in topology else None
                with processes.sampled_by_py_spy(process.pid, self.profile):
                    yield Deployment(http, process.pid, postgres, topology, took)
            except Exception:
                print((folder / "log").read_text(), file=sys.stderr)
                raise
            finally:
                process.terminate()


def database_file(topology: dict[str, Any]) -> Path:
    return Path(topology["data_dir"], "spanjudge.db")


def database_name(topology: dict[str, Any]) -> str:
    return topology["database_url"].rpartition("/")[2]


def _wait_until_ready(process: subprocess.Popen[bytes], client: httpx.Client) -> None:
    for _ in processes.polling("the server to start", every=0.02):
        if process.poll() is not None:
            raise BenchmarkError("The server ended before it was ready.")
        with suppress(httpx.TransportError):
            if client.get("/readyz").is_success:
                return
