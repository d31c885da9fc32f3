"""The time to put annotations in a dataframe, and how much a new server's memory grows meanwhile.

Real verdicts on spans, traces and sessions are made first, and their rows are then copied.
"""

import compileall
import math
import sqlite3
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas  # noqa: F401  Its import is no part of the time.

import spanjudge
from benchmarks import firehose, truth
from benchmarks.deployment import Deployment
from benchmarks.figures import BenchmarkError, Figure, plain, under
from benchmarks.processes import peak_megabytes, reset_peak
from benchmarks.rig import Rig, database_file, database_name
from spanjudge.client import Client
from spanjudge.store.schema.engine import annotations

_ANNOTATIONS, _TRACES = 100_000, 616  # Each trace gets 3.25.
_TIMED_IMPORT = """
import time
began = time.perf_counter()
import spanjudge.client
print(time.perf_counter() - began)
"""


def on_sqlite(rig: Rig) -> Iterator[Figure]:
    with rig.on_sqlite() as topology:
        yield from _measure(rig, topology)


def on_postgres(rig: Rig) -> Iterator[Figure]:
    with rig.on_postgres() as topology:
        yield from _measure(rig, topology)


def client_import(_: Rig) -> Iterator[Figure]:
    compileall.compile_dir(Path(spanjudge.__file__).parent, quiet=1)  # As pip does on installing.
    runs = [float(subprocess.check_output([sys.executable, "-c", _TIMED_IMPORT])) for _ in range(5)]
    yield under("import spanjudge.client", statistics.median(runs), 0.5, "s", digits=2)


def _measure(rig: Rig, topology: dict[str, Any]) -> Iterator[Figure]:
    traces = rig.scaled(_TRACES, least=64)
    bodies, spans = list(firehose.requests(traces)), traces * firehose.SPANS_PER_TRACE
    with rig.serve(topology, attachments=truth.attachments(1)) as server:
        server.send(bodies)
        server.wait_until_done(spans)
        server.check(right := truth.expected(bodies, 1), spans)
    usual, made = math.ceil(rig.scaled(_ANNOTATIONS, least=1) / len(right)), 1
    for copies in (usual, 10 * usual):
        _copy_verdicts(rig, topology, range(made, made := copies))
        with rig.serve(topology) as server:
            yield from _download(server, copies * len(right), copies * sum(x.score for x in right))


def _download(server: Deployment, count: int, total_score: float) -> Iterator[Figure]:
    reset_peak(server.pid)
    memory, cpu, began = peak_megabytes(server.pid), sum(server.cpu_seconds()), time.monotonic()
    with Client(str(server.client.base_url)) as client:
        frame = client.annotations(firehose.PROJECT).to_dataframe()
    seconds, cpu = time.monotonic() - began, sum(server.cpu_seconds()) - cpu
    if (len(frame), frame["id"].nunique(), frame["score"].sum()) != (count, count, total_score):
        raise BenchmarkError(f"Wrong: the dataframe's {len(frame):,} rows are not the {count:,}.")
    yield plain(f"{count:,} annotations to a dataframe", seconds, "s", digits=1)
    yield plain("  of the server and its database", cpu, "CPU-s", digits=1)
    yield plain("  growth of the server's peak memory", peak_megabytes(server.pid) - memory, "MB")


def _copy_verdicts(rig: Rig, topology: dict[str, Any], numbers: range) -> None:
    """Each copy is on a target of its own, and a minute older than the one before."""
    if not numbers:
        return
    is_postgres, statements = "database_url" in topology, []
    earlier = "{} - n * interval '1 minute'"
    if not is_postgres:
        earlier = "datetime({0}, -n || ' minutes') || substr({0}, 20)"
    changed = {x: earlier.format(x) for x in ("traffic_time", "created_at", "updated_at")}
    changed |= {x: f"(100000 + n) || substr({x}, 7)" for x in ("trace_id", "session_id")}
    changed |= {"target_key": "(100000 + n) || substr(target_key, 7)", "verdict_key": "'copy'"}
    for table in annotations.values():
        names = [each.name for each in table.c if each.name != "id"]
        statements.append(f"""
            WITH RECURSIVE copies(n) AS (
                SELECT {numbers[0]} UNION ALL SELECT n + 1 FROM copies WHERE n < {numbers[-1]}
            ), originals AS MATERIALIZED (SELECT * FROM {table.name} WHERE verdict_key <> 'copy')
            INSERT INTO {table.name} ({", ".join(names)})
            SELECT {", ".join(changed.get(x, x) for x in names)} FROM copies CROSS JOIN originals
        """)
    if is_postgres:
        for each in (*statements, "VACUUM ANALYZE", "CHECKPOINT"):
            rig.postgres.execute(each, database=database_name(topology))
        return
    with closing(sqlite3.connect(database_file(topology))) as database:
        database.executescript(";".join(["PRAGMA cache_size = -500000", *statements]))
