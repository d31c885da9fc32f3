import asyncio
import time
from contextlib import asynccontextmanager

import httpx
import pytest
from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete

from spanjudge.api.metrics import render_metrics
from spanjudge.cli.serve import serving
from spanjudge.config import Topology
from spanjudge.features.status.status import read_status
from spanjudge.sources import SourceStuckError
from spanjudge.topologies import faust_consumer, kafka_supervisor
from tests.harness import eventually, until_equal
from tests.producing import produce, settings_for
from tests.traffic import apology, request, span


@asynccontextmanager
async def consuming(app, settings):
    """Gives a function that asks `/readyz`."""

    async def readiness():
        return (await client.get(f"{service.url}/readyz")).status_code

    topology = Topology(database_url=app.url, kafka=settings, http={"port": 0})
    async with serving(topology) as service, httpx.AsyncClient(trust_env=False) as client:
        yield readiness


@pytest.fixture
async def stall(sqlite_app, monkeypatch):
    """Every consumer stores nothing until `stall.ended` is set."""

    class Stalling(faust_consumer.FaustWorker):
        ended, starts = asyncio.Event(), 0

        def __init__(self, connection, store_records):
            async def store(records):
                await Stalling.ended.wait()
                await store_records(records)

            Stalling.starts += 1
            Stalling.latest = self
            super().__init__(connection, store)

    monkeypatch.setattr(kafka_supervisor, "FaustWorker", Stalling)
    monkeypatch.setattr(kafka_supervisor, "_RETRY_SECONDS", 0)
    await sqlite_app.attach(apology("span"))
    return Stalling


async def seen(app):
    return (await app.funnel()).get("seen")


async def test_a_stalled_consumer_is_unready_until_it_makes_progress(
    sqlite_app, kafka, create_topic, stall, monkeypatch
):
    monkeypatch.setattr(kafka_supervisor, "_STALL_MARGIN_SECONDS", -1)
    settings = settings_for(kafka, topic := create_topic())
    async with consuming(sqlite_app, settings) as readiness:
        await until_equal(readiness, 200)
        await produce(kafka, topic, request(span(1, 1)))
        await eventually(lambda: stall.starts > 1 and stall.latest.has_started)
        await asyncio.sleep(0.7)  # Past the next check.
        assert await readiness() == 503

        stall.ended.set()
        await until_equal(readiness, 200)
        await until_equal(lambda: seen(sqlite_app), 1)


@pytest.mark.usefixtures("stall")
async def test_a_stall_that_restarts_do_not_fix_ends_the_process(
    sqlite_app, kafka, create_topic, monkeypatch
):
    monkeypatch.setattr(kafka_supervisor, "_STALL_MARGIN_SECONDS", -2.9)
    monkeypatch.setattr(kafka_supervisor, "_MAX_RESTARTS", 0)
    settings = settings_for(kafka, topic := create_topic())
    await produce(kafka, topic, request(span(1, 1)))

    with pytest.RaisesGroup(SourceStuckError):
        async with consuming(sqlite_app, settings):
            await asyncio.Future()


async def test_fetching_pauses_by_bytes_and_what_retention_removes_meanwhile_is_reported(
    sqlite_app, kafka, create_topic, stall, monkeypatch, caplog
):
    app, size = sqlite_app, 2**20
    monkeypatch.setattr(faust_consumer, "_MAX_BUFFERED_BYTES", 2 * size)
    settings = settings_for(kafka, topic := create_topic())
    await produce(kafka, topic, *(request(span(n, n, output="x" * size)) for n in range(1, 13)))

    async with consuming(app, settings):
        await eventually(lambda: stall.starts and stall.latest._flow._is_storing)
        await asyncio.sleep(1.2)  # Time enough to fetch it all.
        assert len(stall.latest._app.consumer.unacked) <= 3
        admin = AIOKafkaAdminClient(bootstrap_servers=kafka.brokers)
        await admin.start()
        await admin.delete_records({TopicPartition(topic, 0): RecordsToDelete(10)})
        await admin.close()
        stall.ended.set()
        await eventually(lambda: _has_score(app, 12))

    app.now = time.time()  # The server's clock.
    status = await read_status(app.context)
    lost = {each.name: each.lost for each in status.sources}[f"kafka:{topic}"]
    assert 5 <= 12 - await seen(app) <= lost <= 10  # Those in hand are stored all the same.
    assert f"Kafka removed up to {lost} records" in " ".join(status.hints)
    assert f'lost_records_total{{source="kafka:{topic}"}} {lost}' in render_metrics(status).decode()
    assert caplog.text.count("before they were read") == 1


async def _has_score(app, number):
    return number in await app.scores()
