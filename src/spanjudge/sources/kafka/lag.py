"""Which partitions are caught up, so that their watermarks may move with the clock?

Offsets are stored with the spans, so any replica can tell for every partition, whoever consumes it.
"""

import time
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial

from spanjudge.sources.kafka.reader import TopicReader
from spanjudge.sources.kafka.resuming import resume_offset
from spanjudge.store import Database, Transaction
from spanjudge.store.engine import watermarks
from spanjudge.store.engine.watermarks import PartitionProgress

_RECHECK_SECONDS = 2
_PROBE_GAP_SECONDS = 15
_MOST_ENDS = 1000


@dataclass
class _Behind:
    """A partition with records that are not stored yet."""

    position: int
    moved_at: float
    checked_at: float


class LagProbe:
    def __init__(self, database: Database, source: str) -> None:
        self._database = database
        self._source = source
        self._resume_offset = partial(resume_offset, database, source)
        self.positions: dict[int, int] = {}
        """The next offset to store, for each partition."""
        self._behind: dict[int, _Behind] = {}
        self._unreached: dict[int, list[tuple[int, float]]] = {}
        """End offsets, and when each was seen. Once one is stored, so is all that had come then."""
        self._last_probe: float | None = None
        self._in_outage = False

    def stalled_for(self, seconds: float) -> dict[int, int]:
        """The position of each partition that has had records waiting so long, with none stored."""
        since = (self._last_probe or 0) - seconds
        return {key: each.position for key, each in self._behind.items() if each.moved_at < since}

    def note_outage(self) -> None:
        """Producers may have been cut off too, so the time until the next probe is not quiet."""
        self._in_outage = True

    def restart_stall_clock(self) -> None:
        self._behind.clear()

    async def probe(self, reader: TopicReader) -> None:
        async with self._database.read() as tx:
            now, stored = tx.now, await watermarks.of_partitions(tx, self._source)
        if self._last_probe and now - self._last_probe > _PROBE_GAP_SECONDS:
            self.restart_stall_clock()  # The database or the broker was away, so nobody could work.
        ends = await reader.end_offsets()
        gone = stored.keys() - ends.keys()
        anew = {key for key in ends if key in stored and stored[key].next_offset > ends[key]}
        outage = (self._last_probe, now) if self._in_outage and self._last_probe else (0, 0)
        progress = []
        for partition, end in ends.items():
            known = stored.get(partition) if partition not in anew else None
            position = known.next_offset if known else await self._resume_offset(reader, partition)
            position = await self._skip_what_needs_no_reading(reader, partition, position, end)
            self._note_position(partition, position, end, now)
            reached = self._time_reached(partition, position, end, now)
            progress.append(
                PartitionProgress(self._source, partition, reached, position, end, *outage)
            )

        async def save(tx: Transaction) -> None:
            await watermarks.forget(tx, self._source, gone, anew)
            await watermarks.advance(tx, progress)

        await self._database.write(save)
        self._last_probe, self._in_outage = now, False
        self.positions = {each.partition: each.next_offset for each in progress}

    def _note_position(self, partition: int, position: int, end: int, now: float) -> None:
        behind = self._behind.pop(partition, None)
        if position >= end:
            return
        if behind is None or behind.position != position:
            behind = _Behind(position, now, time.monotonic())
        self._behind[partition] = behind

    def _time_reached(self, partition: int, position: int, end: int, now: float) -> float:
        ends = [*self._unreached.get(partition, ()), (end, now)]
        unreached = self._unreached[partition] = [each for each in ends if each[0] > position]
        if len(unreached) > _MOST_ENDS:
            del unreached[1::2]
        return max((seen_at for offset, seen_at in ends if offset <= position), default=0)

    async def _skip_what_needs_no_reading(
        self, reader: TopicReader, partition: int, position: int, end: int
    ) -> int:
        """Offsets that were skipped by an operator, deleted, or spent on transaction markers."""
        behind = self._behind.get(partition)
        stands_still = behind is not None and behind.position == position < end
        if (
            not behind
            or not stands_still
            or time.monotonic() - behind.checked_at < _RECHECK_SECONDS
        ):
            return position
        behind.checked_at = time.monotonic()
        position = max(position, await self._resume_offset(reader, partition))
        async with aclosing(reader.read(partition, position, end)) as chunks:
            async for records in chunks:
                if records:
                    return records[0].place.offset
        return max(position, end)
