"""What is stored under an id? Scores outlive their spans, so it may be the scores alone."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass

from spanjudge.engine.targets.fragments import LocatedTarget, locate_fragments
from spanjudge.engine.targets.payloads import PayloadReader
from spanjudge.extraction import Payload
from spanjudge.features.lookup import UnknownIdError, find_id, hex_id_of, whole_of
from spanjudge.features.search.payload_json import payload_json
from spanjudge.features.search.summaries import TargetSummary, summary_of
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.columns import to_json
from spanjudge.store.engine.targets import TargetType
from spanjudge.store.engine.traffic import SessionRow, TraceRow
from spanjudge.store.features import search
from spanjudge.store.features.search import Whole


@dataclass(frozen=True)
class IdMatch:
    project: str
    type: TargetType
    id: str
    trace_id: str | None = None
    """Of a span."""


@dataclass(frozen=True)
class StoredTarget:
    summary: TargetSummary
    payload: Payload | None
    located: LocatedTarget | None = None
    cut: dict[str, int] | None = None
    """How many of its spans the payload has, if they are too many to read at once."""
    is_remembered: bool = True
    """False if only its annotations are left, so that no more can be added."""


async def look_up(context: Context, text: str) -> list[IdMatch]:
    """In every project. Raises UnknownIdError."""
    async with context.database.read() as tx:
        try:
            found = await find_id(tx, text)
        except UnknownIdError:
            if hits := await _with_scores_alone(tx, text):
                return hits
            if text == text.strip():
                raise
            found = []
    if not found:
        return await look_up(context, text.strip())
    return [
        IdMatch(x.row.project, x.type, x.id, x.row.target().trace_id if x.span_id else None)
        for x in found
    ]


async def _with_scores_alone(tx: Transaction, text: str) -> list[IdMatch]:
    ids: dict[Whole, str] = {"session": text, "trace": hex_id_of(text) or ""}
    hits = [
        IdMatch(annotation.project, kind, each)
        for kind, each in ids.items()
        for annotation in (await search.annotations_on(tx, None, kind, [each]))[each]
    ]
    return list(dict.fromkeys(hits))


async def read_stored(context: Context, project: str, kind: Whole, text: str) -> StoredTarget:
    """Raises UnknownIdError."""
    own_id, topology = text if kind == "session" else hex_id_of(text) or "", context.topology
    async with context.database.read() as tx:
        annotations = (await search.annotations_on(tx, project, kind, [own_id]))[own_id]
        try:
            row = await _row_of(tx, project, kind, text)
        except UnknownIdError:
            if not annotations:
                raise
            began = min(each.traffic_time for each in annotations)
            return StoredTarget(
                TargetSummary(own_id, None, began, True, annotations), None, is_remembered=False
            )
        ((located,),) = await locate_fragments(tx, [await whole_of(tx, row)], topology.limits)
        contents = await PayloadReader.read(tx, [located], topology)

    def read() -> StoredTarget:
        payload = contents.payload(located) if located.fragments else None
        return StoredTarget(
            summary_of(located, payload, annotations), payload, located, located.cut
        )

    return await asyncio.to_thread(read)


async def stored_json(context: Context, stored: StoredTarget) -> AsyncIterator[str]:
    """The summary, with `cut` and the whole `payload`."""
    shown = to_json(vars(stored.summary) | {"cut": stored.cut, "payload": None})
    if stored.located is None or stored.payload is None:
        yield shown
        return
    yield shown.removesuffix("null}")
    async for chunk in payload_json(
        context.database, context.topology, stored.located, stored.payload
    ):
        yield chunk
    yield "}"


async def _row_of(tx: Transaction, project: str, kind: Whole, text: str) -> TraceRow | SessionRow:
    found = await find_id(tx, text, project)
    for each in found:
        if each.type == kind:
            return each.row
    raise UnknownIdError(f"{text!r} is the id of a {found[0].type}, not of a {kind}")
