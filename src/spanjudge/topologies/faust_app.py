"""The Faust app: one agent that takes a batch, has it stored, and only then acknowledges it.

Faust's usual idioms acknowledge a message whose handler raised, and it restarts a failed agent on
the next message. So this agent acknowledges by hand, and no exception leaves it.
"""

import asyncio
import logging
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

import faust
from faust.contrib.asgi import bind_to_running_loop
from faust.tables import TableManager

from spanjudge.sources.kafka import stopping
from spanjudge.sources.kafka.connection import METADATA_SECONDS, KafkaConnection
from spanjudge.sources.kafka.reader import Record
from spanjudge.sources.kafka.throttle import Throttle

_RECORDS_PER_BATCH = 256
_BATCH_WAIT_SECONDS = 0.1
_BUFFERED_RECORDS = 256  # Faust counts records, not bytes, and each may be a megabyte.


class _NoTables(TableManager):
    logger = logging.getLogger("faust")  # Or its chatter would pass for our own.

    async def on_start(self) -> None:
        """Faust's own first sleeps for a second, in which tables may still be declared."""
        await self._update_channels()
        await self.recovery.start()


class Agent:
    def __init__(
        self, connection: KafkaConnection, store: Callable[[Sequence[Record]], Awaitable[None]]
    ) -> None:
        self._connection = connection
        self._store = store
        self._app: Any = None
        self._starting: asyncio.Task[Any] | None = None
        self._error: Exception | None = None
        self._throttle = Throttle()
        self._delivered = asyncio.Event()
        self._last_delivered: Any = None

    @property
    def has_started(self) -> bool:
        return self._starting is not None and self._starting.done()

    @property
    def partitions(self) -> set[int]:
        return {each.partition for each in self._app.consumer.assignment()}

    @property
    def failure(self) -> BaseException | None:
        """Why it is not consuming any more. Faust itself would stay up and say nothing."""
        start_error = self._starting.exception() if self._starting and self.has_started else None
        return self._error or start_error or self._app.crash_reason

    @asynccontextmanager
    async def running(self, on_started: Callable[[], None]) -> AsyncIterator[None]:
        # Faust makes its data folder even with no tables.
        with tempfile.TemporaryDirectory(prefix="spanjudge-faust-") as unused:
            self._app = self._create_app(unused)
            self._starting = asyncio.create_task(self._app.start())
            self._starting.add_done_callback(lambda _: on_started())
            try:
                yield
            finally:
                self._starting.cancel()
                await stopping.stop(self._app)

    async def _consume(self, stream: Any) -> None:
        """While nothing is on its way it waits by itself, since `noack_take` would keep polling."""
        await self._delivered.wait()
        async for events in stream.noack_take(_RECORDS_PER_BATCH, within=_BATCH_WAIT_SECONDS):
            records = [Record.of(each.message, each.message.timestamp) for each in events]
            try:
                with self._throttle.storing(sum(len(each.value or b"") for each in records)):
                    await self._store(records)
            except Exception as error:
                self._error = error
                await asyncio.Future()  # Nothing more is acknowledged until the app is replaced.
            for event in events:
                await stream.ack(event)
            if events[-1].message is self._last_delivered:
                self._last_delivered = None
                self._delivered.clear()
                await self._delivered.wait()

    def _create_app(self, datadir: str) -> Any:
        settings = self._connection.settings
        app: Any = faust.App(
            settings.group,
            broker=[f"kafka://{broker}" for broker in settings.brokers],
            broker_client_id="spanjudge",
            broker_credentials=self._credentials(),
            broker_session_timeout=settings.session_timeout,
            broker_heartbeat_interval=min(3.0, settings.session_timeout / 4),
            broker_request_timeout=settings.session_timeout + 60,
            broker_commit_interval=1.0,
            broker_max_poll_records=_RECORDS_PER_BATCH,
            consumer_auto_offset_reset="earliest",
            consumer_metadata_max_age_ms=METADATA_SECONDS * 1000,
            datadir=datadir,
            env_prefix="SPANJUDGE_FAUST_",  # Or a stray BROKER_URL would override the topology.
            key_serializer="raw",
            value_serializer="raw",
            stream_buffer_maxsize=_BUFFERED_RECORDS,
            stream_recovery_delay=0,
            stream_wait_empty=False,
            table_standby_replicas=0,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
            TableManager=_NoTables,
        )
        app.boot_strategy = app.BootStrategy(app, enable_kafka_producer=False, enable_sensors=False)
        bind_to_running_loop(app)
        topic = app.topic(settings.topic, key_type=bytes, value_type=bytes, allow_empty=True)
        app.agent(topic, name="intake", concurrency=1)(self._consume)
        app.finalize()
        stopping.make_stoppable(app)
        deliver = app.consumer.callback

        async def deliver_when_there_is_room(message: Any) -> None:
            await self._throttle.admit(len(message.value or b""), app.consumer_generation_id)
            self._last_delivered = message
            self._delivered.set()
            await deliver(message)

        app.consumer.callback = deliver_when_there_is_room
        return app

    def _credentials(self) -> Any:
        sasl, context = self._connection.settings.sasl, self._connection.tls_context
        if sasl is None:
            return faust.SSLCredentials(context) if context else None
        return faust.SASLCredentials(
            username=sasl.username,
            password=sasl.password.get_secret_value(),
            mechanism=sasl.mechanism,
            ssl_context=context,
        )
