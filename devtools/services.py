"""PostgreSQL and Kafka in the background, for `make services` and `make services-stop`."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from devtools import tools
from devtools.fetch import exclusively, fetch_kafka, fetch_postgres
from devtools.kafka import Kafka
from devtools.postgres import Postgres
from devtools.server import STOP_TIMEOUT_SECONDS, Server

TOPIC, LOGS_TOPIC = "otlp_spans", "otlp_logs"


@dataclass(frozen=True)
class Service:
    """What a later command needs to know about a server that an earlier one left running."""

    address: str
    pid: int
    directory: str
    stop_signal: int

    def is_running(self) -> bool:
        """Process ids are reused, but only this server has its scratch folder as an argument."""
        return self.directory in _command_line(self.pid)

    def stop(self) -> None:
        for signal_number in (self.stop_signal, signal.SIGKILL):
            if self.is_running():
                with suppress(ProcessLookupError):
                    os.kill(self.pid, signal_number)
            deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
            while self.is_running() and time.monotonic() < deadline:
                time.sleep(0.05)
        shutil.rmtree(self.directory, ignore_errors=True)


def start_services(env_file: Path) -> None:
    """Start whichever service is not running, and write the addresses of both to `env_file`."""
    starters = {"SPANJUDGE_DATABASE_URL": _start_postgres, "SPANJUDGE_KAFKA_BROKERS": _start_kafka}
    state_file = _state_file(env_file)
    with exclusively(state_file):
        services = _load(state_file)
        for variable, start in starters.items():
            if previous := services.get(variable):
                if previous.is_running():
                    continue
                previous.stop()
            services[variable] = start()
            _save(state_file, services)
        env_file.write_text("".join(f"{name}={services[name].address}\n" for name in starters))


def stop_services(env_file: Path) -> None:
    """End what `start_services` started for this file, and delete its data."""
    state_file = _state_file(env_file)
    with exclusively(state_file):
        for service in _load(state_file).values():
            service.stop()
        state_file.unlink(missing_ok=True)
        env_file.unlink(missing_ok=True)


def _start_postgres() -> Service:
    fetch_postgres()
    postgres = Postgres(detached=True)
    return _leave_running(postgres, lambda: postgres.create_database("spanjudge"))


def _start_kafka() -> Service:
    fetch_kafka()
    kafka = Kafka(detached=True)

    def set_up() -> str:
        for topic in (TOPIC, LOGS_TOPIC):
            kafka.create_topic(topic, partitions=4)
        return kafka.brokers

    return _leave_running(kafka, set_up)


def _leave_running(server: Server, set_up: Callable[[], str]) -> Service:
    """Start the server and call `set_up` for its address. A failure leaves nothing behind."""
    try:
        server.start()
        address = set_up()
        assert server.pid is not None
    except BaseException:
        server.close()
        raise
    print(f"Started {server.name}: pid {server.pid}, data and log in {server.directory}")
    return Service(address, server.pid, str(server.directory), server.stop_signal)


def _state_file(env_file: Path) -> Path:
    """One per checkout, and outside it, so that `git clean` does not orphan the servers."""
    checkout = hashlib.sha256(bytes(env_file.resolve())).hexdigest()[:16]
    return tools.cache_dir() / "services" / f"{checkout}.json"


def _load(state_file: Path) -> dict[str, Service]:
    if not state_file.exists():
        return {}
    return {name: Service(**fields) for name, fields in json.loads(state_file.read_text()).items()}


def _save(state_file: Path, services: dict[str, Service]) -> None:
    state_file.touch(mode=0o600)  # It holds the database's password.
    state_file.write_text(json.dumps({name: asdict(each) for name, each in services.items()}))


def _command_line(pid: int) -> str:
    """Empty when there is no such process."""
    if not Path("/proc/self").exists():
        ps = ["ps", "-ww", "-o", "args=", "-p", str(pid)]
        return subprocess.run(ps, capture_output=True, text=True).stdout
    try:
        return Path(f"/proc/{pid}/cmdline").read_text(errors="replace")
    except OSError:
        return ""
