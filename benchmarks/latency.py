"""The time from when a span was due to be sent until another connection reads its annotation.

Spans come evenly at half of capacity. Capacity is the reference mix's spans over the longer of its
sending time and the server's CPU time.
"""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, contextmanager
from threading import Event
from typing import Any

import asyncpg

from benchmarks import truth
from benchmarks.deployment import evenly
from benchmarks.figures import Figure, percentile, plain, under
from benchmarks.rig import Rig, database_file
from benchmarks.throughput import RATE, reference_mix

_LOOK_SECONDS = 0.005
_LOOKED_BACK = 100
"""PostgreSQL may commit ids out of order. A row that is later still is seen only at the end."""

Fetch = Callable[[str, int], Awaitable[list[Any]]]


def arrival_to_annotation(rig: Rig) -> Iterator[Figure]:
    lines = [_measure(rig, "embedded", "sqlite"), _measure(rig, "Kafka", "kafka")]
    slower = max(each.value for each in lines)
    yield under("Span to inline annotation, p99", slower, 0.2, "s", digits=3)
    yield from lines


def _measure(rig: Rig, name: str, on: str) -> Figure:
    """A span arrives when it was due to be sent, so holding up the sender hides no delay."""
    pace = reference_mix(rig, on).capacity / 2
    with (
        rig.on_kafka() if on == "kafka" else rig.on_sqlite() as topology,
        rig.serve(topology, attachments=truth.attachments(RATE)) as server,
    ):
        with _first_seen(topology) as seen:
            server.send(rig.bodies, times := evenly(len(rig.bodies), pace))
            server.wait_until_done(rig.spans, spare_cpu=False)  # The reader keeps PostgreSQL busy.
        server.check(rig.expected(RATE), rig.spans)
    delays = [
        seen[span.span_id.hex()] - due
        for body, due in zip(rig.bodies, times, strict=True)
        for span in truth.spans_in([body])
        if span.span_id.hex() in seen
    ]
    return plain(f"  {name}, at {pace:,.0f} spans a second", percentile(delays, 99), "s", digits=3)


@contextmanager
def _first_seen(topology: dict[str, Any]) -> Iterator[dict[str, float]]:
    """When another connection first read each span's annotation, which is after its commit.

    The annotation's own time is from before the commit, and polling the API would load the server.
    """
    seen: dict[str, float] = {}
    ended = Event()

    async def look(fetch: Fetch, after: int) -> int:
        rows = await fetch("SELECT id, span_id FROM span_annotations WHERE id > $1", after)
        now = time.time()
        for _, span_id in rows:
            seen.setdefault(span_id, now)
        return max((row_id for row_id, _ in rows), default=0)

    async def watch() -> None:
        async with _reader(topology) as fetch:
            newest = 0
            while not ended.is_set():
                newest = await look(fetch, newest - _LOOKED_BACK)
                await asyncio.sleep(_LOOK_SECONDS)
            await look(fetch, 0)

    with ThreadPoolExecutor(1) as thread:
        watching = thread.submit(asyncio.run, watch())
        try:
            yield seen
        finally:
            ended.set()
        watching.result()


@asynccontextmanager
async def _reader(topology: dict[str, Any]) -> AsyncIterator[Fetch]:
    if "database_url" in topology:
        connection = await asyncpg.connect(topology["database_url"])
        try:
            yield connection.fetch
        finally:
            await connection.close()
        return
    with closing(sqlite3.connect(database_file(topology))) as database:

        async def fetch(query: str, after: int) -> list[Any]:
            return database.execute(query, {"1": after}).fetchall()

        yield fetch
