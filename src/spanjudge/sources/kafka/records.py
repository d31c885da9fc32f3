"""Stores Kafka records, so that none is left out and none can block its partition."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile

from prometheus_client import Counter

from spanjudge.engine.intake.delivery import Delivery
from spanjudge.engine.intake.intake import SMALL_BYTES, Intake
from spanjudge.otlp.decode import UndecodableError, decode_json_or_protobuf, is_text
from spanjudge.otlp.signals import LOGS, TRACES
from spanjudge.otlp.split import SpansByTrace
from spanjudge.runtime.batching import in_slices
from spanjudge.runtime.context import Context
from spanjudge.runtime.loops import retry_while_unavailable
from spanjudge.sources.kafka.offsets import KafkaRecord, TopicReader, resume_offset
from spanjudge.store import DatabaseRefusedError
from spanjudge.store.engine.watermarks import LOGS_PREFIX

logger = logging.getLogger(__name__)

_TRANSACTION_BYTES = 8 * 2**20
_RECORDS = Counter("spanjudge_kafka_records", "Records that this process has read, with repeats")
_REREADS = Counter("spanjudge_kafka_rereads", "Holes in the offsets that this process read again")


class RecordWriter:
    def __init__(self, context: Context, intake: Intake, source: str, reader: TopicReader) -> None:
        self._resume_offset = partial(resume_offset, context.database, source, reader)
        self._reader = reader
        self._intake = intake
        self._source = source
        self._signal = LOGS if source.startswith(LOGS_PREFIX) else TRACES
        self._logs_topic = context.topology.kafka and context.topology.kafka.logs_topic
        self._max_bytes = context.topology.limits.request_bytes
        self._next_offsets: dict[int, int] = {}

    async def store(self, records: Sequence[KafkaRecord]) -> None:
        """Also stores any earlier record that the consumer skipped.

        At a rebalance Faust drops its buffered records, and takes the hole in the offsets for a
        compacted topic. So after a hole, that range of the partition is read from the broker.
        """
        by_partition: dict[int, list[KafkaRecord]] = {}
        for record in records:
            by_partition.setdefault(record.place.partition, []).append(record)
        reached, with_holes = {}, set()
        for partition, own in by_partition.items():
            offsets = [record.place.offset for record in own]
            start = self._next_offsets.get(partition)
            if start is None or start < offsets[0]:
                start = max(start or 0, await self._resume_offset(partition))
            start, reached[partition] = min(start, *offsets), max(offsets) + 1
            if offsets != list(range(start, start + len(offsets))):
                with_holes.add(partition)
                _REREADS.inc()
                head = [x for _, x in takewhile(_has_expected_offset, enumerate(own, start))]
                await self._store_all(head)  # The broker may no longer have these.
                await self._resume_offset(partition)
                missed = self._reader.read(partition, start + len(head), reached[partition])
                async for chunk in missed:
                    await self._store_all(chunk)
        await self._store_all([each for each in records if each.place.partition not in with_holes])
        self._next_offsets |= reached

    async def _store_all(self, records: Sequence[KafkaRecord]) -> None:
        for chunk in _chunks(records):
            deliveries = await in_slices(self._decode, chunk, _is_large, self._intake.threads)
            if await self._try_to_store(deliveries) is not None:
                for record, delivery in zip(chunk, deliveries, strict=True):
                    await self._store_alone(record, delivery)
            _RECORDS.inc(len(chunk))
            if unusable := sum(len(each.dead_letters(self._source)) for each in deliveries):
                logger.warning("kept %d dead letters; `spanjudge status` shows why", unusable)

    async def _store_alone(self, record: KafkaRecord, delivery: Delivery) -> None:
        if error := await self._try_to_store([delivery]):
            letter = await self._intake.in_thread(partial(self._failed, record, error))
            await retry_while_unavailable(partial(self._intake.store, [letter], self._source))
            logger.error("%s is now a dead letter", record.place, exc_info=error)

    async def _try_to_store(self, deliveries: Sequence[Delivery]) -> Exception | None:
        try:
            await retry_while_unavailable(partial(self._intake.store, deliveries, self._source))
        except DatabaseRefusedError:
            raise
        except Exception as error:
            return error
        return None

    def _decode(self, record: KafkaRecord) -> Delivery:
        body = record.value
        if body is None:
            return _dead_letter(record, "the record has no value")
        if len(body) > self._max_bytes:
            return self._set_aside(record, f"{len(body):,} bytes is more than limits.request_bytes")
        try:
            return self._intake.split(decode_json_or_protobuf(body, self._signal), record.place)
        except UndecodableError as error:
            return _dead_letter(record, str(error))
        except Exception as error:
            return self._failed(record, error)

    def _failed(self, record: KafkaRecord, error: Exception) -> Delivery:
        reason = f"spanjudge failed on this record with {type(error).__name__}"
        return self._set_aside(record, reason)

    def _set_aside(self, record: KafkaRecord, reason: str) -> Delivery:
        """Makes a dead letter of a record that may be readable, without an app's ordinary logs."""
        if record.place.topic == self._logs_topic:
            with suppress(Exception):  # Decoding may be just what has failed.
                decoded = decode_json_or_protobuf(record.value or b"", LOGS)
                content = decoded.request.SerializeToString()
                return Delivery(
                    SpansByTrace(rejections=decoded.rejections),
                    record.place,
                    undecodable=(reason, content) if content else None,
                    dropped_logs=decoded.dropped_logs,
                )
        return _dead_letter(record, reason)


def _has_expected_offset(numbered: tuple[int, KafkaRecord]) -> bool:
    return numbered[0] == numbered[1].place.offset


def _is_large(record: KafkaRecord) -> bool:
    body = record.value or b""
    return len(body) > SMALL_BYTES or is_text(body)


def _dead_letter(record: KafkaRecord, reason: str) -> Delivery:
    return Delivery(place=record.place, undecodable=(reason, record.value or b""))


def _chunks(records: Sequence[KafkaRecord]) -> Iterator[list[KafkaRecord]]:
    chunk: list[KafkaRecord] = []
    size = 0
    for record in records:
        chunk.append(record)
        size += len(record.value or b"")
        if size >= _TRANSACTION_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
