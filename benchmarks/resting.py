"""What spanjudge costs before any span comes: `--help`, starting, and idling."""

import compileall
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Iterator
from pathlib import Path

import spanjudge
from benchmarks import truth
from benchmarks.figures import Figure, under
from benchmarks.rig import Rig
from benchmarks.throughput import RATE
from spanjudge.runtime.loops import IDLE_AFTER_SECONDS

_IDLE_SECONDS = 20


def start_and_idle(rig: Rig) -> Iterator[Figure]:
    """Each start is on an empty database, so it includes the migration."""
    compileall.compile_dir(Path(spanjudge.__file__).parent, quiet=1)  # As pip does on installing.
    command = [sys.executable, "-m", "spanjudge", "--help"]
    runs = timeit.repeat(lambda: subprocess.check_output(command), number=1, repeat=3)
    yield under("--help", statistics.median(runs), 0.5, "s", digits=2)
    for name, place in {"embedded": rig.on_sqlite, "Kafka and PostgreSQL": rig.on_kafka}.items():
        with (
            place() as topology,
            rig.serve(topology, attachments=truth.attachments(RATE)) as server,
        ):
            time.sleep(rig.scaled(IDLE_AFTER_SECONDS + 1, least=1))
            before = sum(server.cpu_seconds())
            time.sleep(seconds := rig.scaled(_IDLE_SECONDS, least=2))
            idle = (sum(server.cpu_seconds()) - before) / seconds
        yield under(f"Start to ready, {name}", server.seconds_to_ready, 3, "s", digits=2)
        yield under(f"Idle CPU, {name}", 100 * idle, 1, "%", digits=1)
