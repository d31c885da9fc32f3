"""Reads the spans of sampled targets, within limits of bytes and time."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from spanjudge.engine.targets.fragments import GROUP_BYTES, locate_fragments
from spanjudge.engine.targets.kinds import KINDS
from spanjudge.engine.targets.loading import LoadedTarget, load_group
from spanjudge.extraction import Payload
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.engine import traffic
from spanjudge.store.engine.targets import Target, session_key
from spanjudge.store.engine.traffic import SessionRow, TraceRow

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

MAX_BYTES = 128 * 2**20
"""The most of a sample's spans that is read, before compression."""

_BYTES_PER_SPAN = 6 * 2**10
"""Added for each span, since extracting even an empty one takes as long as this many bytes."""
_TARGETS_AT_ONCE = 200
_MOST_PARTS = 1000
"""A session that came in more pieces is too large even to list."""


async def read_payloads(
    context: Context,
    targets: Sequence[Target],
    work: Callable[[Payload, Payload], Result],
    max_bytes: int = MAX_BYTES,
    seconds: float = math.inf,
) -> list[Result | None]:
    """Returns what `work` makes of each target's payload and that of its trace or session.

    A result is None if the spans are gone or too large. The list ends early at either limit.
    `work` runs in a thread, with no transaction open.
    """
    deadline, topology = time.monotonic() + seconds, context.topology
    results: list[Result | None] = []
    for start in range(0, len(targets), _TARGETS_AT_ONCE):
        batch = targets[start : start + _TARGETS_AT_ONCE]
        async with context.database.read() as tx:
            groups = await locate_fragments(tx, await _containers(tx, batch), topology.limits)
        for group in groups:
            if max_bytes <= 0 or time.monotonic() > deadline:
                return results
            whole = [x for x in group if x.is_whole and not x.cut and 0 < x.size <= GROUP_BYTES]
            max_bytes -= sum(each.size + each.span_count * _BYTES_PER_SPAN for each in whole)
            async with context.database.read() as tx:
                loaded = await load_group(tx, whole, topology)
            found = await asyncio.to_thread(_apply, work, batch, loaded)
            results += (found.get(each.index) for each in group)
    return results


async def read_session_ids(context: Context, targets: Sequence[Target]) -> list[str | None]:
    """Returns the session of each target, for which no span is read."""
    async with context.database.read() as tx:
        sessions = {row.public_id: row.session_id for row in await _trace_rows(tx, targets)}
    return [each.session_id or sessions.get(each.trace_id or "") for each in targets]


async def _trace_rows(tx: Transaction, targets: Sequence[Target]) -> list[TraceRow]:
    ids = (bytes.fromhex(each.trace_id) for each in targets if each.trace_id)
    return [x for x in await traffic.find(tx, TraceRow, *ids) if x.project == targets[0].project]


async def _containers(tx: Transaction, targets: Sequence[Target]) -> list[Target]:
    """Returns each target's trace or session. One that cannot be read has no parts."""
    project = targets[0].project
    keys = (session_key(each.session_id) for each in targets if each.session_id)
    traces = await _trace_rows(tx, targets)
    sessions = [x for x in await traffic.find(tx, SessionRow, *keys) if x.project == project]
    sessions = [each for each in sessions if each.part_count <= _MOST_PARTS]
    stored = [row.target() for row in traces] + await traffic.session_targets(tx, sessions)
    by_key = {each.key: each for each in stored}
    return [by_key.get(each.trace_id or each.key, each) for each in targets]


def _apply(
    work: Callable[[Payload, Payload], Result],
    targets: Sequence[Target],
    group: Sequence[LoadedTarget],
) -> dict[int, Result]:
    found = {}
    for loaded in group:
        target = targets[loaded.index]
        try:
            if loaded.is_whole:
                container = loaded.payload()
                if (payload := KINDS[target.type].payload_within(container, target)) is not None:
                    found[loaded.index] = work(payload, container)
        except Exception as error:  # One odd target must stop no other.
            logger.warning("reading a sampled target raised %s", type(error).__name__)
    return found
