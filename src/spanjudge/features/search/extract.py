"""Reads back what is stored, for the output of `extract`, `eval` and `demo`."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from typing import Any

from spanjudge.engine.targets.fragments import LocatedTarget, locate_fragments
from spanjudge.engine.targets.kinds import payload_of
from spanjudge.engine.targets.payloads import PayloadReader
from spanjudge.extraction import Payload, TracePayload
from spanjudge.runtime.context import Context
from spanjudge.store import Database, catalog
from spanjudge.store.engine import annotations, run_history, traffic
from spanjudge.store.engine.annotations import Annotation
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.engine.targets import TargetType
from spanjudge.store.engine.traffic import SessionRow, TraceRow

_TARGETS_PER_READ = 500


async def stored_payloads(
    context: Context, target: TargetType
) -> AsyncIterator[tuple[LocatedTarget, Payload]]:
    """The payload of every stored target of one kind, in the order of the traffic."""
    async with context.database.read() as tx:
        if target == "session":
            ids = await traffic.ids_in_traffic_order(tx, SessionRow)
        else:
            ids = await traffic.ids_in_traffic_order(tx, TraceRow)
        for start in range(0, len(ids), _TARGETS_PER_READ):
            page = ids[start : start + _TARGETS_PER_READ]
            if target == "session":
                targets = await traffic.session_targets(
                    tx, await traffic.load(tx, SessionRow, page)
                )
            else:
                targets = [row.target() for row in await traffic.load(tx, TraceRow, page)]
            with_spans = [each for each in targets if each.parts]
            for group in await locate_fragments(tx, with_spans, context.topology.limits):
                contents = await PayloadReader.read(tx, group, context.topology)
                for located in group:
                    for payload in _payloads(payload_of(contents, located), target):
                        yield located, payload


def _payloads(whole: Payload, target: TargetType) -> Iterator[Payload]:
    if target == "span":
        assert isinstance(whole, TracePayload)
        yield from whole["spans"]
    else:
        yield whole


async def stored_annotations(database: Database) -> AsyncGenerator[Annotation]:
    """Every annotation, in the order of the traffic."""
    async with database.read() as tx:
        async for annotation in annotations.in_traffic_order(tx):
            yield annotation


async def newest_annotations(database: Database, project: str, limit: int) -> list[Annotation]:
    async with database.read() as tx:
        return await annotations.newest(tx, project, limit=limit)


async def newest_failed_runs(database: Database, limit: int) -> list[tuple[str, dict[str, Any]]]:
    """Up to `limit` runs of each attachment, each with the attachment's name."""
    async with database.read() as tx:
        return [
            (attachment.key.name, run)
            for attachment in await catalog.current(tx, "attachment")
            for run in await run_history.newest(tx, attachment.id, RunStatus.FAILED, None, limit)
        ]
