import asyncio
from unittest.mock import AsyncMock

import pytest

from spanjudge.config import KafkaSettings
from spanjudge.topologies.kafka_supervisor import KafkaIntake
from tests.harness import KAFKA, eventually


async def test_a_cancellation_from_within_a_client_starts_a_new_consumer(sqlite_app, caplog):
    settings = KafkaSettings(brokers="127.0.0.1:1")
    topic = KafkaIntake(KAFKA, settings, sqlite_app.context, sqlite_app.processors.intake)
    waits = []

    async def consume():
        waits.append(asyncio.Future())
        if len(waits) == 1:
            waits[0].cancel()
        await waits[-1]

    topic._connection.check, topic._consume = AsyncMock(), consume
    running = asyncio.create_task(topic.run())
    await eventually(lambda: len(waits) == 2 or running.done())

    assert not running.done()
    assert "the Kafka consumer was interrupted" in caplog.text
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
