"""Supervises the Faust worker: measures lag, and replaces a worker that fails or stalls."""

import asyncio
import logging
import time
from functools import partial
from typing import NoReturn

from spanjudge.config import KafkaSettings
from spanjudge.engine.intake.intake import HEARTBEAT_SECONDS, Intake
from spanjudge.runtime.context import Context
from spanjudge.runtime.loops import retry_while_unavailable, wait_for
from spanjudge.sources import SourceStuckError
from spanjudge.sources.kafka.connection import (
    CLIENT_ERRORS,
    KafkaConnection,
    KafkaRefusedError,
    KafkaUnavailableError,
    TopicMissingError,
)
from spanjudge.sources.kafka.lag import LagProbe
from spanjudge.sources.kafka.offsets import TopicReader
from spanjudge.sources.kafka.records import RecordWriter
from spanjudge.store import DatabaseRefusedError
from spanjudge.store.engine.watermarks import LOGS_PREFIX
from spanjudge.topologies.faust_consumer import FaustWorker

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 1
_STALL_MARGIN_SECONDS = 40
"""Added to the session timeout, during which a dead consumer's partitions cannot move."""
_MAX_RESTARTS = 5


class KafkaIntake:
    """Reads one topic."""

    def __init__(
        self, source: str, settings: KafkaSettings, context: Context, intake: Intake
    ) -> None:
        self._settings = settings
        self._connection = KafkaConnection(settings)
        self._context = context
        self._intake = intake
        self._source = source
        self._is_logs = source.startswith(LOGS_PREFIX)
        self._wake = context.scheduler.wake_event()
        self._probe = LagProbe(context.database, self._source)
        self._has_logged_failure = False
        self._unready_reason: str | None = f"connecting to {self._connection.name}"
        self._stall_seconds = settings.session_timeout + _STALL_MARGIN_SECONDS
        self._checked_at = time.monotonic()
        self._stalled: dict[int, int] = {}
        self._restarts = 0

    @property
    def unready_reason(self) -> str | None:
        """Why the topic is not being read, or None if it is."""
        is_blocked = time.monotonic() - self._checked_at > self._stall_seconds
        return self._unready_reason or ("the database takes no writes" if is_blocked else None)

    async def prepare(self) -> None:
        """Call it before any topic is read, so that spans are not judged ahead of their logs."""
        if self._is_logs:
            await self._probe.hold_until_probed()

    async def run(self) -> NoReturn:
        """Starts a new consumer after any failure. Only a refusal or a lasting stall ends it."""
        while True:
            try:
                await self._connection.check()
                if not self._unready_reason:  # The logs topic has just been created.
                    self._unready_reason = f"connecting to {self._connection.name}"
                await asyncio.create_task(self._consume())
            except asyncio.CancelledError:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                # A client passed on the cancellation of one of its own futures or tasks.
                self._report_failure(_ConsumerFailedError("the Kafka consumer was interrupted"))
            except (KafkaUnavailableError, *CLIENT_ERRORS) as error:
                if self._is_logs and isinstance(error, TopicMissingError):
                    await self._go_on_without_logs(error)
                else:
                    self._report_failure(self._connection.classify(error))
            await asyncio.sleep(_RETRY_SECONDS)

    async def _consume(self) -> NoReturn:
        scheduler = self._context.scheduler
        async with self._connection.consumer(group_id=self._settings.group) as offsets:
            reader = TopicReader(self._connection, offsets)
            await reader.group_offset(0)  # Raises a clear error if the group is forbidden.
            probe = partial(retry_while_unavailable, partial(self._probe.probe, reader))
            await probe()  # Gives each partition its row in the database.
            self._probe.restart_stall_clock()
            writer = RecordWriter(self._context, self._intake, self._source, reader)
            worker = FaustWorker(self._connection, writer.store)
            async with worker.running(on_started=self._wake.set):
                while True:
                    await wait_for(self._wake, scheduler.poll_interval(HEARTBEAT_SECONDS))
                    self._wake.clear()
                    await probe()
                    scheduler.targets_due.set()
                    self._check(worker)

    def _check(self, worker: FaustWorker) -> None:
        failure = worker.failure
        if isinstance(failure, (DatabaseRefusedError, *CLIENT_ERRORS)):
            raise failure
        if failure is not None:
            raise _ConsumerFailedError(f"the Kafka consumer stopped with {type(failure).__name__}")
        self._checked_at = time.monotonic()
        self._check_progress()
        if not worker.has_started or not self._unready_reason:
            return
        # A stall on another member's partition is no reason for this one to be unready.
        own = worker.partitions
        if not any(key in own or not own for key in self._stalled):
            self._unready_reason, self._has_logged_failure = None, False
            topic, group = self._settings.topic, self._settings.group
            logger.info("reading topic %s from %s as group %s", topic, self._connection.name, group)

    def _check_progress(self) -> None:
        positions = self._probe.positions
        self._stalled = {key: x for key, x in self._stalled.items() if positions.get(key) == x}
        if not self._stalled:
            self._restarts = 0
        if not (stalled := self._probe.stalled_for(self._stall_seconds)):
            return
        self._stalled |= stalled
        reason = f"partition {min(stalled)} has had records waiting for {self._stall_seconds:.0f} s"
        if self._context.database.is_in_outage:  # A new consumer would fare no better.
            self._unready_reason = reason
            return
        self._restarts += 1
        if self._restarts > _MAX_RESTARTS:
            raise SourceStuckError(f"{reason}, though the Kafka consumer keeps starting over")
        raise _ConsumerFailedError(reason)

    async def _go_on_without_logs(self, error: TopicMissingError) -> None:
        """A topic that does not exist has no records to wait for, so the process stays ready."""
        await retry_while_unavailable(self._probe.forget_partitions)
        if self._unready_reason or not self._has_logged_failure:
            logger.warning("%s; until it has, spans are judged without content from logs", error)
        self._unready_reason, self._has_logged_failure = None, True
        self._checked_at = time.monotonic()

    def _report_failure(self, error: BaseException) -> None:
        if isinstance(error, KafkaRefusedError):
            raise error
        if not isinstance(error, _ConsumerFailedError):
            self._probe.note_outage()
        self._unready_reason = str(error)
        if not self._has_logged_failure:
            self._has_logged_failure = True
            logger.warning("%s; trying again", error)


class _ConsumerFailedError(KafkaUnavailableError):
    """The consumer failed although the broker answers, so producers had no outage."""
