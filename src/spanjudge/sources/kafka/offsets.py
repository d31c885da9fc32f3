"""Reads the topic's offsets, and ranges of its records, from outside the consumer group."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from functools import partial
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from spanjudge.engine.intake.delivery import KafkaPlace
from spanjudge.runtime.loops import retry_while_unavailable
from spanjudge.sources.kafka.connection import (
    REQUEST_SECONDS,
    KafkaConnection,
    TopicMissingError,
)
from spanjudge.store import Database, Transaction
from spanjudge.store.engine import watermarks

_LOG_APPEND_TIME = 1

logger = logging.getLogger(__name__)


class KafkaRecord(NamedTuple):
    place: KafkaPlace
    value: bytes | None

    @classmethod
    def of(cls, message: Any, seconds: float) -> "KafkaRecord":
        """Takes aiokafka's record or Faust's message, whose timestamps differ in their unit."""
        by_producer = message.timestamp_type != _LOG_APPEND_TIME
        place = KafkaPlace(message.topic, message.partition, message.offset, seconds, by_producer)
        return cls(place, message.value)


class TopicReader:
    def __init__(self, connection: KafkaConnection, offsets: AIOKafkaConsumer) -> None:
        self._connection = connection
        self._offsets = offsets
        self._topic = connection.settings.topic

    async def end_offsets(self) -> dict[int, int]:
        partitions = self._offsets.partitions_for_topic(self._topic)
        if not partitions:
            raise TopicMissingError(f"{self._connection.name} has no topic '{self._topic}'")
        ends = await self._offsets.end_offsets([TopicPartition(self._topic, p) for p in partitions])
        return {key.partition: end for key, end in ends.items()}

    async def group_offset(self, partition: int) -> int:
        """The offset at which a consumer of the group would begin."""
        return max(await self.committed_and_first(partition))

    async def committed_and_first(self, partition: int) -> tuple[int, int]:
        """The group's offset, and the earliest that the broker still has."""
        key = TopicPartition(self._topic, partition)
        async with asyncio.timeout(REQUEST_SECONDS):
            committed = await self._offsets.committed(key)
            return committed or 0, (await self._offsets.beginning_offsets([key]))[key]

    async def read(
        self, partition: int, start: int, stop: int
    ) -> AsyncGenerator[list[KafkaRecord]]:
        """The records from `start` up to `stop`. Not every offset holds one."""
        key = TopicPartition(self._topic, partition)
        async with self._connection.consumer(fetch_max_wait_ms=100) as consumer:
            consumer.assign([key])
            consumer.seek(key, start)
            while start < stop:
                async with asyncio.timeout(REQUEST_SECONDS):
                    fetched: list[ConsumerRecord] = []
                    while not fetched and await consumer.position(key) == start:
                        fetched = (await consumer.getmany(timeout_ms=100)).get(key, [])
                    start = await consumer.position(key)
                yield [KafkaRecord.of(x, x.timestamp / 1000) for x in fetched if x.offset < stop]


async def resume_offset(
    database: Database, source: str, reader: TopicReader, partition: int
) -> int:
    """The offset at which reading resumes. Call it before storing past a hole in the offsets.

    Records that Kafka's retention removed unread are counted, once for all replicas.
    """
    committed, first = await reader.committed_and_first(partition)

    async def skip(tx: Transaction) -> int:
        return await watermarks.skip_lost(tx, source, partition, committed, first)

    if first > committed and (lost := await retry_while_unavailable(partial(database.write, skip))):
        logger.error(
            "Kafka removed offsets %d to %d of %s, partition %d, before they were read; "
            "raise the topic's retention",
            *(first - lost, first - 1, source, partition),
        )
    return max(committed, first)
