"""Measures each partition's lag, and moves the watermark of a caught-up partition with the clock.

Offsets are stored with the spans, so any replica can tell for every partition, whoever consumes it.
"""

import time
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial

from spanjudge.sources.kafka.offsets import TopicReader, resume_offset
from spanjudge.store import Database, Transaction
from spanjudge.store.engine import watermarks
from spanjudge.store.engine.watermarks import PartitionProgress

_RECHECK_SECONDS = 2
_PROBE_GAP_SECONDS = 15
_MAX_END_OFFSETS = 1000


@dataclass
class _LaggingPartition:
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
        self._lagging: dict[int, _LaggingPartition] = {}
        self._unreached: dict[int, list[tuple[int, float]]] = {}
        """End offsets that are not stored yet, each with the time at which it was seen."""
        self._last_probe: float | None = None
        self._in_outage = False

    def stalled_for(self, seconds: float) -> dict[int, int]:
        """The position of each partition whose waiting records have not moved for `seconds`."""
        since = (self._last_probe or 0) - seconds
        return {key: each.position for key, each in self._lagging.items() if each.moved_at < since}

    def note_outage(self) -> None:
        """Producers may have been cut off too, so the time until the next probe is not quiet."""
        self._in_outage = True

    def restart_stall_clock(self) -> None:
        self._lagging.clear()

    async def hold_until_probed(self) -> None:
        """Keeps a topic that is new to the database from passing for one with nothing to read."""
        await self._database.write(partial(watermarks.hold_if_new, source=self._source))

    async def forget_partitions(self) -> None:
        """For a topic that does not exist, so that nothing waits for it."""
        async with self._database.read() as tx:
            stored = await watermarks.of_partitions(tx, self._source)
        if stored:
            forget = partial(watermarks.forget, source=self._source, gone=stored.keys(), reset=())
            await self._database.write(forget)

    async def probe(self, reader: TopicReader) -> None:
        async with self._database.read() as tx:
            now, stored = tx.now, await watermarks.of_partitions(tx, self._source)
        if self._last_probe and now - self._last_probe > _PROBE_GAP_SECONDS:
            self.restart_stall_clock()  # During an outage no consumer could make progress.
        ends = await reader.end_offsets()
        deleted = stored.keys() - ends.keys()
        recreated = {key for key in ends if key in stored and stored[key].next_offset > ends[key]}
        outage = (self._last_probe, now) if self._in_outage and self._last_probe else (0, 0)
        progress = []
        for partition, end in ends.items():
            known = stored.get(partition) if partition not in recreated else None
            position = known.next_offset if known else await self._resume_offset(reader, partition)
            position = await self._skip_empty_offsets(reader, partition, position, end)
            self._note_position(partition, position, end, now)
            reached = self._time_reached(partition, position, end, now)
            progress.append(
                PartitionProgress(self._source, partition, reached, position, end, *outage)
            )

        async def save(tx: Transaction) -> None:
            await watermarks.forget(tx, self._source, deleted, recreated)
            await watermarks.advance(tx, progress)

        await self._database.write(save)
        self._last_probe, self._in_outage = now, False
        self.positions = {each.partition: each.next_offset for each in progress}

    def _note_position(self, partition: int, position: int, end: int, now: float) -> None:
        lagging = self._lagging.pop(partition, None)
        if position >= end:
            return
        if lagging is None or lagging.position != position:
            lagging = _LaggingPartition(position, now, time.monotonic())
        self._lagging[partition] = lagging

    def _time_reached(self, partition: int, position: int, end: int, now: float) -> float:
        """The latest time by which everything that the partition had is now stored."""
        ends = [*self._unreached.get(partition, ()), (end, now)]
        unreached = self._unreached[partition] = [each for each in ends if each[0] > position]
        if len(unreached) > _MAX_END_OFFSETS:
            del unreached[1::2]
        return max((seen_at for offset, seen_at in ends if offset <= position), default=0)

    async def _skip_empty_offsets(
        self, reader: TopicReader, partition: int, position: int, end: int
    ) -> int:
        """Moves past offsets that an operator skipped, Kafka deleted, or transactions used."""
        lagging = self._lagging.get(partition)
        if lagging is None or lagging.position != position or position >= end:
            return position
        if time.monotonic() - lagging.checked_at < _RECHECK_SECONDS:
            return position
        lagging.checked_at = time.monotonic()
        position = max(position, await self._resume_offset(reader, partition))
        async with aclosing(reader.read(partition, position, end)) as chunks:
            async for records in chunks:
                if records:
                    return records[0].place.offset
        return max(position, end)
