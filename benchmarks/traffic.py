"""The cost of an open dashboard whose range holds a million traces.

5,000 are stored for real and their rows are copied. So the sample lies in fewer segments than it
would in real traffic, where each costs about 1 ms to open.
"""

import sqlite3
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any

from benchmarks import firehose
from benchmarks.deployment import PROTOBUF, Deployment
from benchmarks.figures import BenchmarkError, Figure, percentile, plain, under
from benchmarks.rig import Rig, database_file, database_name
from benchmarks.stream import Stream
from spanjudge.features.traffic_metrics.sampling import MAX_EXTRACTED
from spanjudge.store.schema.engine import traces

_SECONDS = 80_000
_POLLS, _POLL_SECONDS = 20, 3
_PROJECT = f"/projects/{firehose.PROJECT}"


def polled_dashboard(rig: Rig) -> Iterator[Figure]:
    for name, place in {"SQLite": rig.on_sqlite, "PostgreSQL": rig.on_postgres}.items():
        with place() as topology:
            yield from _measure(rig, topology, name)


def _measure(rig: Rig, topology: dict[str, Any], name: str) -> Iterator[Figure]:
    """Only the traces' rows are copied, so the sample lies in the few segments of the originals."""
    copies, began = rig.scaled(200, least=2), int(time.time()) - _SECONDS
    originals = Stream(MAX_EXTRACTED, 0, range(began, began + _SECONDS // copies))
    with rig.serve(topology) as server:
        server.send(originals.requests())
        yield _reading(server, f"{name}: first read of {MAX_EXTRACTED:,} traces", MAX_EXTRACTED)
    _copy_traces(rig, topology, copies)
    count = copies * MAX_EXTRACTED
    with rig.serve(topology) as server:
        yield _reading(server, f"  {count:,} traces", count)
        yield _reading(server, "  split by version", count, split="version")
        before = sum(server.cpu_seconds())
        server.get(f"/v1{_PROJECT}/compare", a="1.1", b="1.2")
        yield plain("  two versions compared", sum(server.cpu_seconds()) - before, "CPU-s", 2)
        before, polls = sum(server.cpu_seconds()), rig.scaled(_POLLS, least=2)
        for _ in range(polls):
            server.client.get(f"{_PROJECT}?last=24h").raise_for_status()
            time.sleep(_POLL_SECONDS)
        used = (sum(server.cpu_seconds()) - before) / (polls * _POLL_SECONDS)
        yield under("  CPU of a polled dashboard", 100 * used, 10, "%", digits=1)
        yield _intake_while_reading(server)


def _intake_while_reading(server: Deployment) -> Figure:
    """A small request is sent again and again, first during a reading and then alone."""
    body = next(Stream(traces=1, open_traces=0).requests())
    post = partial(server.client.post, "/v1/traces", content=body, headers=PROTOBUF)

    def milliseconds() -> float:
        time.sleep(0.02)
        return 1000 * post().raise_for_status().elapsed.total_seconds()

    with ThreadPoolExecutor(1) as reader:
        path = f"/v1{_PROJECT}/traffic/timeline"
        reading = reader.submit(server.get, path, since="24h", split="version")
        during = [milliseconds(), milliseconds()]
        while not reading.done():
            during.append(milliseconds())
    alone = [milliseconds() for _ in during]
    result = f"{percentile(during, 95):.0f} ms; {percentile(alone, 95):.0f} ms alone"
    return Figure("  intake's answer during a read, p95", percentile(during, 95), result)


def _reading(server: Deployment, measure: str, expected: int, **query: str) -> Figure:
    before = sum(server.cpu_seconds())
    timeline = server.get(f"/v1{_PROJECT}/traffic/timeline", since="24h", **query)
    if (counted := timeline["whole"]["overall"]["traces"]["value"]) != expected:
        raise BenchmarkError(f"Wrong: {counted:,} of {expected:,} traces are counted.")
    return plain(measure, sum(server.cpu_seconds()) - before, "CPU-s", digits=2)


def _copy_traces(rig: Rig, topology: dict[str, Any], copies: int) -> None:
    is_postgres, shift = "database_url" in topology, _SECONDS // copies * 10**9
    changed = {name: f"{name} + copy * {shift}" for name in ("start_ns", "end_ns")}
    changed["trace_id"] = "uuid_send(gen_random_uuid())" if is_postgres else "randomblob(16)"
    changed["version"] = f"'1.' || (copy * 3 / {copies})"
    names = [each.name for each in traces.c if each.name != "id"]
    statement = f"""
        WITH RECURSIVE copies (copy) AS (
            SELECT CAST(1 AS BIGINT) UNION ALL SELECT copy + 1 FROM copies WHERE copy < {copies - 1}
        )
        INSERT INTO traces ({", ".join(names)})
        SELECT {", ".join(changed.get(x, x) for x in names)} FROM copies CROSS JOIN traces
        ORDER BY copy
    """
    if is_postgres:
        sql = partial(rig.postgres.execute, database=database_name(topology))
        for each in (statement, "VACUUM ANALYZE", "CHECKPOINT"):
            sql(each)
        return
    with closing(sqlite3.connect(database_file(topology))) as connection:
        connection.executescript(statement)
