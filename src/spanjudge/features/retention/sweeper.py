"""Removes old data in passes of small steps, which leave intake half of the time."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from prometheus_client import Counter

from spanjudge.catalog import LiveCatalog
from spanjudge.config.retention import RetentionSettings
from spanjudge.features.retention import expiry
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.engine import rollups
from spanjudge.store.engine.traffic import SessionRow, TraceRow
from spanjudge.store.features import retention
from spanjudge.store.features.retention import ExpiryBatch
from spanjudge.store.schema.outbox import withdrawals
from spanjudge.store.schema.results import annotations
from spanjudge.store.schema.traffic import dead_letters

POLL_SECONDS = 10

_PASSES_PER_PERIOD = 100
_LONGEST_PAUSE = 6 * 3600
_REMOVED = Counter("spanjudge_expired", "What retention has removed in this process", ["what"])


class Sweep(NamedTuple):
    what: str
    period: float
    find: Callable[[Transaction, Any, float], Awaitable[ExpiryBatch]]
    remove: Callable[[Transaction, Sequence[Any], float], Awaitable[int]]
    """It checks again under lock, and returns how many rows it removed."""


class RetentionSweeper:
    """Several replicas may sweep at once, and a pass that is cut short just starts over."""

    def __init__(self, context: Context) -> None:
        self._database = context.database
        self._kept = context.topology.retention
        self._sweeps = list(_sweeps(context.catalog, self._kept))
        self._next_pass: dict[float, float] = {}

    async def step(self) -> None:
        """Makes the passes that are due."""
        async with self._database.read() as tx:
            now = tx.now
        periods = {each.period for each in self._sweeps if each.period < now}
        due = {period for period in periods if self._next_pass.get(period, -math.inf) <= now}
        for sweep in self._sweeps:
            if sweep.period in due:
                await self._pass(sweep, now - sweep.period)
        if self._kept.runs in due:
            cutoff = now - self._kept.runs
            await self._database.write(lambda tx: retention.remove_bookkeeping(tx, cutoff))
        for period in due:
            self._next_pass[period] = now + min(period / _PASSES_PER_PERIOD, _LONGEST_PAUSE)

    async def _pass(self, sweep: Sweep, cutoff: float) -> None:
        after = None
        while True:
            begun = time.monotonic()
            async with self._database.read() as tx:
                old, after = await sweep.find(tx, after, cutoff)
            if old:
                _REMOVED.labels(sweep.what).inc(await self._remove(sweep, old, cutoff))
            if after is None:
                return
            await asyncio.sleep(time.monotonic() - begun)

    async def _remove(self, sweep: Sweep, old: Sequence[Any], cutoff: float) -> int:
        return await self._database.write(lambda tx: sweep.remove(tx, old, cutoff))


async def _remove_days(tx: Transaction, old: Sequence[Any], cutoff: float) -> int:
    return await rollups.delete_before(tx, cutoff, limit=len(old))


def _sweeps(catalog: LiveCatalog, kept: RetentionSettings) -> Iterator[Sweep]:
    """What goes first may free what comes later."""
    expire = partial(expiry.expire_spans, catalog)
    yield Sweep("spans_of_traces", kept.spans, retention.old_fragments, expire)
    yield Sweep("span_blocks", kept.spans, retention.old_span_blocks, retention.remove_span_blocks)
    for table in annotations.values():
        find, remove = retention.old_annotations, retention.remove_annotations
        yield Sweep("annotations", kept.annotations, partial(find, table), partial(remove, table))
    old_traces, old_sessions = (partial(retention.old_rows, x) for x in (TraceRow, SessionRow))
    yield Sweep("traces", kept.runs, old_traces, expiry.remove_traces)
    yield Sweep("sessions", kept.runs, old_sessions, expiry.remove_sessions)
    yield Sweep("runs", kept.runs, retention.old_runs, retention.remove_runs)
    yield Sweep("days_of_rollups", kept.rollups, retention.old_days, _remove_days)
    for table, period in ((dead_letters, kept.dead_letters), (withdrawals, kept.annotations)):
        old = partial(retention.old_by_creation, table)
        yield Sweep(table.name, period, old, partial(retention.remove_rows, table))
