"""Writes a whole payload as JSON, piece by piece, since it may be many times its spans' size."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from typing import Any

from spanjudge.config import Topology
from spanjudge.engine.targets.fragments import LocatedTarget, locate_fragments
from spanjudge.engine.targets.payloads import PayloadReader
from spanjudge.extraction import Payload, SessionPayload, TracePayload, plain_copy
from spanjudge.store import Database
from spanjudge.store.columns import to_json

_CHUNK_CHARACTERS = 2**20


async def payload_json(
    database: Database,
    topology: Topology,
    located: LocatedTarget,
    payload: Payload,
    more: Mapping[str, Any] | None = None,
) -> AsyncIterator[str]:
    """One object, which has `more` before the payload's fields."""
    if not isinstance(payload, SessionPayload):
        async for chunk in _in_thread(_pieces(payload, more or {}), located.is_large):
            yield chunk
        return
    yield await asyncio.to_thread(_opening, payload, more or {}, "traces")
    kept = {fragment.trace_row for fragment in located.fragments}
    as_trace = located.target._replace(type="trace")
    turns = [as_trace._replace(parts=(part,)) for part in as_trace.parts if part.trace_row in kept]
    async with database.read() as tx:
        groups = await locate_fragments(tx, turns, topology.limits)
    separator = ""
    for group in groups:
        async with database.read() as tx:  # A slow reader must not hold a connection.
            contents = await PayloadReader.read(tx, group, topology)
        for turn in (each for each in group if each.fragments):
            yield separator
            async for chunk in _in_thread(_turn_pieces(contents, turn), turn.is_large):
                yield chunk
            separator = ","
    yield "]}"


def _turn_pieces(contents: PayloadReader, turn: LocatedTarget) -> Iterator[str]:
    yield from _pieces(contents.trace(turn), {})


def _pieces(payload: Payload, more: Mapping[str, Any]) -> Iterator[str]:
    if not isinstance(payload, TracePayload):
        yield to_json({**more, **plain_copy(payload)})
        return
    yield _opening(payload, more, "spans")
    for index, span in enumerate(payload.spans):
        yield "," * bool(index) + to_json(plain_copy(span.uncached_copy()))
    yield "]}"


def _opening(payload: Payload, more: Mapping[str, Any], listed: str) -> str:
    """All fields but one list, up to where that list's first item goes."""
    fields = {name: plain_copy(payload[name]) for name in payload if name != listed}
    return to_json({**more, **fields, listed: []}).removesuffix("]}")


async def _in_thread(pieces: Iterator[str], is_large: bool) -> AsyncIterator[str]:
    while chunk := await asyncio.to_thread(_chunk, pieces) if is_large else _chunk(pieces):
        yield chunk
        await asyncio.sleep(0)


def _chunk(pieces: Iterable[str]) -> str:
    taken, size = [], 0
    for piece in pieces:
        taken.append(piece)
        if (size := size + len(piece)) > _CHUNK_CHARACTERS:
            break
    return "".join(taken)
