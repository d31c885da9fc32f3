"""How does the Kafka intake keep going, and say so when it cannot?"""

import asyncio
import logging
import time
from functools import partial
from typing import NoReturn

from spanjudge.config import KafkaSettings
from spanjudge.engine.intake.delivery import kafka_source
from spanjudge.engine.intake.intake import HEARTBEAT_SECONDS, Intake
from spanjudge.runtime.context import Context
from spanjudge.runtime.loops import retry_while_unavailable, wait_for
from spanjudge.sources.errors import SourceStuckError
from spanjudge.sources.kafka.connection import (
    FAILURES,
    KafkaConnection,
    KafkaRefusedError,
    KafkaUnavailableError,
)
from spanjudge.sources.kafka.lag import LagProbe
from spanjudge.sources.kafka.reader import TopicReader
from spanjudge.sources.kafka.records import RecordStore
from spanjudge.store import DatabaseRefusedError
from spanjudge.topologies.faust_app import Agent

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 1
_STALL_MARGIN_SECONDS = 40
"""Beyond the session timeout, for which a dead consumer's partitions rightly stand still."""
_MOST_FRESH_STARTS = 5


class KafkaSource:
    def __init__(self, settings: KafkaSettings, context: Context, intake: Intake) -> None:
        source = kafka_source(settings.topic)
        self._settings = settings
        self._connection = KafkaConnection(settings)
        self._database = context.database
        self._scheduler = context.scheduler
        self._wake = context.scheduler.waker()
        self._probe = LagProbe(context.database, source)
        self._new_record_store = partial(
            RecordStore,
            context.database,
            intake,
            source,
            context.topology.limits.request_bytes,
        )
        self._trouble_logged = False
        self._trouble: str | None = f"connecting to {self._connection.name}"
        self._stall_seconds = settings.session_timeout + _STALL_MARGIN_SECONDS
        self._checked_at = time.monotonic()
        self._stalled: dict[int, int] = {}
        self._fresh_starts = 0

    @property
    def trouble(self) -> str | None:
        """Why it is not consuming, if it is not."""
        is_held_up = time.monotonic() - self._checked_at > self._stall_seconds
        return self._trouble or ("the database takes no writes" if is_held_up else None)

    async def run(self) -> NoReturn:
        """Starts over with a new consumer after any failure, until refused or stuck for good."""
        while True:
            try:
                await self._connection.check()
                await self._consume()
            except (KafkaUnavailableError, *FAILURES) as error:
                self._report(error)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _consume(self) -> NoReturn:
        async with self._connection.consumer(group_id=self._settings.group) as offsets:
            reader = TopicReader(self._connection, offsets)
            await reader.group_offset(0)  # Fails plainly if we may not use the group.
            await retry_while_unavailable(
                partial(self._probe.probe, reader)
            )  # Gives each partition its row.
            self._probe.restart_stall_clock()
            agent = Agent(self._connection, partial(self._new_record_store().store, reader=reader))
            async with agent.running(on_started=self._wake.set):
                while True:
                    await wait_for(self._wake, self._scheduler.interval(HEARTBEAT_SECONDS))
                    self._wake.clear()
                    await retry_while_unavailable(partial(self._probe.probe, reader))
                    self._scheduler.targets_due.set()
                    self._check(agent)

    def _check(self, agent: Agent) -> None:
        failure = agent.failure
        if isinstance(failure, (DatabaseRefusedError, *FAILURES)):
            raise failure
        if failure is not None:
            raise _ConsumerBrokeError(f"the Kafka consumer stopped with {type(failure).__name__}")
        self._checked_at = time.monotonic()
        self._check_progress()
        if not agent.has_started or not self._trouble:
            return
        # A stall on another member's partition is no reason for this one to be unready.
        own = agent.partitions
        if not any(key in own or not own for key in self._stalled):
            self._trouble, self._trouble_logged = None, False
            topic, group = self._settings.topic, self._settings.group
            logger.info("reading topic %s from %s as group %s", topic, self._connection.name, group)

    def _check_progress(self) -> None:
        positions = self._probe.positions
        self._stalled = {key: x for key, x in self._stalled.items() if positions.get(key) == x}
        if not self._stalled:
            self._fresh_starts = 0
        if not (stalled := self._probe.stalled_for(self._stall_seconds)):
            return
        self._stalled |= stalled
        said = f"partition {min(stalled)} has had records waiting for {self._stall_seconds:.0f} s"
        if self._database.is_in_outage:  # A new consumer would fare no better.
            self._trouble = said
            return
        self._fresh_starts += 1
        if self._fresh_starts > _MOST_FRESH_STARTS:
            raise SourceStuckError(f"{said}, though the Kafka consumer keeps starting over")
        raise _ConsumerBrokeError(said)

    def _report(self, error: Exception) -> None:
        if isinstance(error, FAILURES):
            error = self._connection.explain(error)
        if isinstance(error, KafkaRefusedError):
            raise error
        if not isinstance(error, _ConsumerBrokeError):
            self._probe.note_outage()
        self._trouble = str(error)
        if not self._trouble_logged:
            self._trouble_logged = True
            logger.warning("%s; trying again", error)


class _ConsumerBrokeError(KafkaUnavailableError):
    """The broker answers, so producers lost no time."""
