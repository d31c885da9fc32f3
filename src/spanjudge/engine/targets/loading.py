"""Loads stored targets and their payloads, a group at a time so that memory stays bounded."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from spanjudge.config import Topology
from spanjudge.engine.targets.fragments import LocatedTarget, locate_fragments
from spanjudge.engine.targets.kinds import KINDS
from spanjudge.engine.targets.payloads import PayloadReader
from spanjudge.extraction import Payload
from spanjudge.runtime.batching import in_slices
from spanjudge.store import ObjectStoreError, Transaction
from spanjudge.store.engine.fragments import StoredFragment
from spanjudge.store.engine.targets import Target

Result = TypeVar("Result")

UNREADABLE_REASON = "the spans cannot be read from the object store just now"

_MANY_SPANS = 100
_KEEP_SECONDS = 30


@dataclass(slots=True)
class LoadedTarget(LocatedTarget):
    """A target whose fragments have been read. They are unpacked when a payload is asked for."""

    reader: PayloadReader

    def payload(self) -> Payload:
        return KINDS[self.target.type].payload(self.reader, self)

    def fragments_by_span(self) -> dict[str, StoredFragment]:
        """Returns the fragment of each span that has all of its pieces in one."""
        found: dict[str, StoredFragment] = {}
        scattered = set()
        for fragment in self.fragments:
            for span in self.reader.received(fragment):
                if found.setdefault(span_id := span.proto.span_id.hex(), fragment) is not fragment:
                    scattered.add(span_id)
        return {span_id: each for span_id, each in found.items() if span_id not in scattered}


_Load = Callable[[Transaction, Sequence[LocatedTarget], Topology], Awaitable[list[LoadedTarget]]]


async def load_targets(
    tx: Transaction, targets: Sequence[Target], topology: Topology
) -> AsyncIterator[list[LoadedTarget]]:
    """Yields the targets in their order, in groups that fit in memory."""
    for group in await locate_fragments(tx, targets, topology.limits):
        yield await load_group(tx, group, topology)


async def map_targets(
    tx: Transaction,
    targets: Sequence[Target],
    topology: Topology,
    work: Callable[[LoadedTarget], Result],
) -> list[Result]:
    """Returns what `work` makes of each target, without holding up the event loop."""
    results = []
    async for group in load_targets(tx, targets, topology):
        results += await in_slices(work, group, lambda each: each.is_large)
    return results


async def load_group(
    tx: Transaction, group: Sequence[LocatedTarget], topology: Topology
) -> list[LoadedTarget]:
    return _with_reader(group, await PayloadReader.read(tx, group, topology))


async def load_readable(
    tx: Transaction, group: Sequence[LocatedTarget], topology: Topology, load: _Load = load_group
) -> tuple[list[LoadedTarget], dict[int, ObjectStoreError]]:
    """Loads the targets that can be read now, and returns the others' errors by their indexes."""
    errors: dict[int, ObjectStoreError] = {}
    while left := [each for each in group if each.index not in errors]:
        try:
            return await load(tx, left, topology), errors
        except ObjectStoreError as error:
            failed = error.segments
            hit = [x for x in left if any(each.segment in failed for each in x.fragments)]
            # None is hit if its spans went to another segment after they were located.
            errors |= dict.fromkeys((each.index for each in hit or left), error)
    return [], errors


def _with_reader(group: Sequence[LocatedTarget], reader: PayloadReader) -> list[LoadedTarget]:
    return [
        LoadedTarget(
            x.index, x.target, x.fragments, x.is_whole, x.cut, x.size, x.span_count, reader
        )
        for x in group
    ]


class TraceCache:
    """Keeps the last traces with many spans unpacked, since their runs come a few at a time."""

    def __init__(self) -> None:
        self._recent: deque[PayloadReader] = deque(maxlen=2)
        self._expiry: asyncio.TimerHandle | None = None

    async def load_group(
        self, tx: Transaction, group: Sequence[LocatedTarget], topology: Topology
    ) -> list[LoadedTarget]:
        if not any(x.target.span_id and x.span_count > _MANY_SPANS for x in group):
            return await load_group(tx, group, topology)
        if (reader := next((x for x in self._recent if x.has(group)), None)) is None:
            self._recent.append(reader := await PayloadReader.read(tx, group, topology))
        if self._expiry:
            self._expiry.cancel()
        self._expiry = asyncio.get_running_loop().call_later(_KEEP_SECONDS, self._recent.clear)
        return _with_reader(group, reader)
