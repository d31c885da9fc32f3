"""When spans count as having arrived, and how far each Kafka partition has been stored.

A trace is ready once the watermark has passed its last arrival by the idle time. So an arrival may
be dated too late but never too early, and a watermark too early but never too late. A producer's
timestamp can be wrong in both directions, so it is believed only where it follows on closely from
its partition's watermark. Past any other record, the lag probe moves the watermark, by offsets.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

from spanjudge.config import KafkaSettings
from spanjudge.engine.intake.delivery import (
    RECEIVERS,
    ArrivedSpans,
    Delivery,
    KafkaPlace,
    kafka_source,
)
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.engine import watermarks
from spanjudge.store.engine.watermarks import LOGS_PREFIX, PartitionProgress

_LARGEST_STEP_SECONDS = 10
"""A producer's timestamp that is further from the watermark may come from a wrong clock."""
_HISTORY_SECONDS = 3600
"""Older records keep their age, so that a new judge is not billed for the topic's history."""

POLL_SECONDS = 60
DROPPED_SECONDS = 3600

_GRACE_SECONDS = 3 * POLL_SECONDS
"""After a stop or a database outage, the other intakes need time to be heard again."""


def topics_by_source(kafka: KafkaSettings | None) -> dict[str, KafkaSettings]:
    """The settings that read each topic of a topology."""
    topics = {kafka_source(kafka.topic): kafka} if kafka else {}
    if kafka and (logs := kafka.for_logs):
        topics[LOGS_PREFIX + logs.topic] = logs
    return topics


async def date_arrivals(
    tx: Transaction, deliveries: Iterable[Delivery], source: str
) -> tuple[dict[tuple[str, bytes], ArrivedSpans], list[PartitionProgress]]:
    """Groups spans by trace, with when they arrived, and says how far each partition has got."""
    stored = {} if source == RECEIVERS else await watermarks.of_partitions(tx, source)
    progress: dict[int, PartitionProgress] = {}
    arrived: dict[tuple[str, bytes], ArrivedSpans] = {}
    for delivery in deliveries:
        arrival = delivery.arrived_at or tx.now
        if place := delivery.place:
            before = progress.get(place.partition) or stored.get(place.partition)
            before = before or PartitionProgress(source, place.partition)
            # With one partition, any clock will do to start from. Several may have different ones.
            if not before.time and stored.keys() <= {place.partition} and place.time <= tx.now:
                before = replace(before, time=place.time)
            arrival, after = _date_record(place, before, tx.now)
            if delivery.dropped_logs and place.offset >= before.next_offset:  # It is no repeat.
                after = replace(after, dropped_logs=after.dropped_logs + delivery.dropped_logs)
            progress[place.partition] = after
        elif delivery.dropped_logs:
            dropped = delivery.dropped_logs + (progress[0].dropped_logs if progress else 0)
            progress[0] = PartitionProgress(source, 0, dropped_logs=dropped)
        for key, spans in delivery.split.traces.items():
            if earlier := arrived.get(key):
                earlier.spans += spans
                earlier.time = max(earlier.time, arrival)
            else:
                arrived[key] = ArrivedSpans(spans.copy(), arrival)
    return arrived, list(progress.values())


def _date_record(
    place: KafkaPlace, before: PartitionProgress, now: float
) -> tuple[float, PartitionProgress]:
    """Returns the record's arrival, and its partition's progress once it is stored."""
    next_offset = max(before.next_offset, place.offset + 1)
    after = replace(before, next_offset=next_offset, end_offset=next_offset)
    if place.time > now:
        return now, after
    # A record that is dated before the watermark came after it all the same.
    reached = max(place.time, before.time)
    if not place.dated_by_producer:
        return reached, replace(after, time=reached)
    latest = max(reached, before.record_time)
    if abs(place.time - before.time) <= _LARGEST_STEP_SECONDS:
        return latest, replace(after, time=reached, record_time=latest)
    is_history = latest < now - _HISTORY_SECONDS
    return latest if is_history else now, replace(after, record_time=latest)


class DroppedTopics:
    """Moves the watermark of a topic that has left every topology, so that its traces are judged.

    Each intake keeps saying which topic it has, even while the brokers are away. A topic that none
    has had for an hour will bring nothing more, so its watermark moves with the clock. A logs
    topic holds back new traces too, so it is forgotten after a few minutes.
    """

    def __init__(self, context: Context) -> None:
        self._database = context.database
        self._own = list(topics_by_source(context.topology.kafka))
        self._last_step = self._up_since = -math.inf

    async def step(self) -> None:
        await self._database.write(self._step)

    async def _step(self, tx: Transaction) -> None:
        if tx.now - self._last_step > 1.5 * POLL_SECONDS:
            self._up_since = tx.now
        self._last_step = tx.now
        heard = await watermarks.heartbeats(tx)
        others = {x.source for x in await watermarks.as_stored(tx)} - {RECEIVERS, *self._own}
        progress = [
            watermarks.heartbeat(each, tx.now) for each in (*self._own, *others - heard.keys())
        ]
        if tx.now - self._up_since >= _GRACE_SECONDS:
            for source in sorted({*others, *heard} - {*self._own}):
                silence = tx.now - heard.get(source, tx.now)
                if source.startswith(LOGS_PREFIX) and silence >= _GRACE_SECONDS:
                    await watermarks.remove(tx, source)
                elif silence >= DROPPED_SECONDS:
                    partitions = await watermarks.of_partitions(tx, source)
                    progress += (PartitionProgress(source, each, tx.now) for each in partitions)
        await watermarks.advance(tx, progress)
