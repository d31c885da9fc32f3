"""Stores a summary of the traces and sessions on the first page of each project's lists.

To summarise a trace costs more than to take it in, and few are ever listed. So a background pass
does only the newest, once they are quiet. A list extracts any other row, in a thread.
"""

import asyncio
import hashlib
import logging
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import version
from typing import Any

from spanjudge.config import Topology
from spanjudge.engine.targets.loading import LoadedTarget, load_targets
from spanjudge.features.search.targets import extracted_fields
from spanjudge.otlp.spans import LATEST_TIME_NS
from spanjudge.runtime.batching import map_in_thread
from spanjudge.runtime.context import Context
from spanjudge.store import ObjectStoreError, Transaction
from spanjudge.store.engine import projects, traffic
from spanjudge.store.engine.annotations import AnnotationFilter
from spanjudge.store.engine.projects import JUDGE_PREFIX, Project
from spanjudge.store.engine.targets import Target
from spanjudge.store.engine.traffic import ContainerRow, SessionRow, TraceRow
from spanjudge.store.features import search, summaries
from spanjudge.store.features.search import TraceOrSession, TracePosition, TraceScan
from spanjudge.store.features.summaries import NewSummary

logger = logging.getLogger(__name__)

POLL_SECONDS = 10
QUIET_SECONDS = 10
MAX_TEXT = 1000
NEWEST = 50

_TRACES_SEARCHED: Mapping[TraceOrSession, int] = {"trace": NEWEST, "session": 20 * NEWEST}
_REST_PER_SECOND = 50
_LONGEST_REST_SECONDS = 30  # The time may have gone on waiting for the object store.


async def listed_rows(
    tx: Transaction, project: str, kind: TraceOrSession, trace_rows: Iterable[int]
) -> dict[int, ContainerRow]:
    """Returns the traces, or the sessions that they begin, by the traces' row ids."""
    rows = await traffic.load(tx, TraceRow, trace_rows)
    if kind == "trace":
        return {row.id: row for row in rows}
    firsts = {row.session_key: row.id for row in rows if row.session_key}
    found = await traffic.find(tx, SessionRow, *firsts)
    return {firsts[each.session_key]: each for each in found if each.project == project}


async def stored_fields(
    tx: Transaction, topology: Topology, targets: Mapping[int, Target]
) -> dict[int, dict[str, Any]]:
    """Returns the `extracted_fields` of those targets that have a summary, under the same keys."""
    digests = {key: _digest(target, topology) for key, target in targets.items()}
    found = await summaries.find(tx, digests.values())
    return {key: found[digest] for key, digest in digests.items() if digest in found}


def _digest(target: Target, topology: Topology) -> bytes:
    """Of all that a summary depends on, so that a late span or an upgrade leaves it unused."""
    limits, keys = topology.limits, topology.of_project(target.project).session_keys
    inputs = (target, keys, limits.payload_bytes, limits.payload_spans, _versions())
    return hashlib.sha256(repr(inputs).encode()).digest()[:16]


@cache
def _versions() -> tuple[str, str]:
    return version("spanjudge"), version("genai-prices")


class Summariser:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._done: dict[str, Project] = {}
        """Each project's counts when all its newest were summarised."""

    async def step(self) -> None:
        async with self._context.database.read() as tx:
            known = [x for x in await projects.read(tx) if not x.name.startswith(JUDGE_PREFIX)]
        self._done = {x.name: x for x in known if self._done.get(x.name) == x}
        for project in (each for each in known if each.name not in self._done):
            began = time.monotonic()
            with suppress(ObjectStoreError):  # The other projects go on.
                if await summarise_newest(self._context, project.name):
                    self._done[project.name] = project
            rest = (time.monotonic() - began) * _REST_PER_SECOND
            await asyncio.sleep(min(rest, _LONGEST_REST_SECONDS))


async def summarise_newest(context: Context, project: str) -> bool:
    """Replaces the project's summaries. Returns False if some targets were not quiet yet."""
    topology = context.topology
    new: list[NewSummary] = []
    async with context.database.read() as tx:
        quiet, is_complete = await _newest_quiet(tx, project, "trace")
        if not quiet:  # At this rate, a summary would leave the first page before it was read.
            return is_complete
        sessions, has_all_sessions = await _newest_quiet(tx, project, "session")
        wanted = {_digest(each, topology): each for each in (*quiet, *sessions)}
        stored = await summaries.find(tx, wanted)
        missing = [target for digest, target in wanted.items() if digest not in stored]
        async for group in load_targets(tx, missing, topology):
            whole = [each for each in group if each.is_whole and each.fragments]
            new += filter(None, await map_in_thread(partial(_summarise, topology), whole))

    if new:
        await context.database.write(lambda tx: summaries.replace(tx, project, list(wanted), new))
    return is_complete and has_all_sessions


async def _newest_quiet(
    tx: Transaction, project: str, kind: TraceOrSession
) -> tuple[list[Target], bool]:
    scan, start = TraceScan(project, kind, AnnotationFilter(), 0), TracePosition(LATEST_TIME_NS, 0)
    found = await search.older_traces(tx, scan, start, _TRACES_SEARCHED[kind])
    ids = [position.row_id for position, is_listed in found if is_listed][:NEWEST]
    rows = [x for x in (await listed_rows(tx, project, kind, ids)).values() if not x.expired_at]
    quiet = [x for x in rows if max(x.last_arrival, x.stored_at) <= tx.now - QUIET_SECONDS]
    return await traffic.targets_of(tx, quiet), len(quiet) == len(rows)


def _summarise(topology: Topology, loaded: LoadedTarget) -> NewSummary | None:
    target = loaded.target
    try:
        fields = extracted_fields(loaded, loaded.payload(), MAX_TEXT)
    except Exception as error:  # One odd trace must not stop the others.
        logger.warning("summarising a %s raised %s", target.type, type(error).__name__)
        return None
    return NewSummary(_digest(target, topology), [x.trace_row for x in target.parts], fields)
