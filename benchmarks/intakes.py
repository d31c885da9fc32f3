"""Lock waits among four intakes on one project, with every target judged inline.

It counts those that PostgreSQL logs or shows in `pg_locks`, after the first request.
"""

import asyncio
import re
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from threading import Event
from typing import Any

import asyncpg
from aiokafka.admin import AIOKafkaAdminClient

from benchmarks import firehose, truth
from benchmarks.deployment import Deployment
from benchmarks.figures import Figure, plain, under
from benchmarks.processes import polling
from benchmarks.rig import Rig, database_name

_INTAKES = 4
_TRACES_A_REQUEST = 64
"""Whole sessions, since two intakes that are sent parts of one must take turns with its row."""
_SAMPLE_SECONDS = 0.005
_WRITING = """
    SELECT locktype FROM pg_stat_activity AS writers
    LEFT JOIN pg_locks ON pg_locks.pid = writers.pid AND NOT granted
    WHERE datname = current_database() AND backend_xid IS NOT NULL
"""
_LOGGED = re.compile(r"still waiting for \w+ on (.*?) after .*?STATEMENT:\s+([^\n]*)", re.S)
_GROWING_FILE = "extension of relation"
_MERGE = "SELECT pg_advisory_xact_lock("
"""The background pass over the rollups waits for a shard, and nothing waits for it."""


def four_on_one_project(rig: Rig) -> Iterator[Figure]:
    yield from _measure(rig, "Kafka", rig.on_kafka())
    yield from _measure(rig, "OTLP/HTTP", rig.on_postgres())


def _measure(
    rig: Rig, name: str, place: AbstractContextManager[dict[str, Any]]
) -> Iterator[Figure]:
    """Each process has every role, and `contains` judges every LLM span, trace and session."""
    batch = _TRACES_A_REQUEST * firehose.SPANS_PER_TRACE
    traces = max(rig.traces // _TRACES_A_REQUEST, _INTAKES + 1) * _TRACES_A_REQUEST
    first, *rest = bodies = list(firehose.requests(traces, batch=batch))
    with place as topology, ExitStack() as stack:
        for setting in ("log_lock_waits = on", "deadlock_timeout = '1ms'"):
            rig.postgres.execute(f'ALTER DATABASE "{database_name(topology)}" SET {setting}')
        servers = []
        for _ in range(_INTAKES):
            own = topology | stack.enter_context(rig.on_sqlite())  # For its folder.
            servers.append(stack.enter_context(rig.serve(own, attachments=truth.attachments(1))))
        if kafka := topology.get("kafka"):
            asyncio.run(_wait_for_group(kafka["brokers"], kafka["group"]))
        servers[0].send([first])  # A series' first annotations of a day make a row for that day.
        servers[0].wait_until_done(batch)
        logged_before, ended = len(rig.postgres.log), Event()
        with ThreadPoolExecutor(_INTAKES + 1) as threads:
            sampling = threads.submit(asyncio.run, _sample(topology["database_url"], ended))
            try:
                shares = (rest[n::_INTAKES] for n in range(_INTAKES))
                list(threads.map(Deployment.send, servers, shares))
                servers[0].wait_until_done(len(bodies) * batch)
            finally:
                ended.set()
        samples, log = sampling.result(), rig.postgres.log[logged_before:]
        servers[0].check(truth.expected(bodies, 1), len(bodies) * batch)
    waits = Counter(
        statement[:40]
        for lock, statement in _LOGGED.findall(log)
        if not (lock.startswith(_GROWING_FILE) or statement.startswith(_MERGE))
    )
    yield under(f"{name}: lock waits of 1 ms or more", waits.total(), 1, "logged")
    yield under("  Samples with a writer that waits", samples["waiting"], 1, "samples")
    yield plain("  Samples with two or more writers", samples["together"], "samples")
    for statement, count in waits.most_common():
        yield plain(f"  {statement}", count, "logged")


async def _wait_for_group(brokers: str, group: str) -> None:
    """Otherwise the first process to join might read the whole topic."""
    admin = AIOKafkaAdminClient(bootstrap_servers=brokers)
    try:
        await admin.start()
        for _ in polling("each intake to have a partition", every=0.5):
            (answer,) = await admin.describe_consumer_groups([group])
            (found,) = answer.to_object()["groups"]
            if found["state"] == "Stable" and len(found["members"]) == _INTAKES:
                return
    finally:
        await admin.close()


async def _sample(url: str, ended: Event) -> Counter[str]:
    samples: Counter[str] = Counter()
    connection = await asyncpg.connect(url)
    try:
        while not ended.is_set():
            writers = await connection.fetch(_WRITING)
            samples["together"] += len(writers) > 1
            samples["waiting"] += any(lock not in (None, "extend") for (lock,) in writers)
            await asyncio.sleep(_SAMPLE_SECONDS)
    finally:
        await connection.close()
    return samples
