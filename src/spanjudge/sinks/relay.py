"""Sends one destination's outbox: at least once, in order, and from one replica at a time.

A message is deleted only after the destination has taken it, so a crash in between repeats it.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from spanjudge.runtime.loops import retry_while_unavailable
from spanjudge.sinks.sink import MessagesRejectedError, Sink, SinkUnavailableError
from spanjudge.store import Database, DatabaseUnavailableError, Transaction
from spanjudge.store.engine import destinations, outbox
from spanjudge.store.engine.destinations import DestinationKind
from spanjudge.store.engine.outbox import OutboxMessage
from spanjudge.store.notifications import outbox_topic

logger = logging.getLogger(__name__)

POLL_SECONDS = 1.0

_MAX_BACKOFF_SECONDS = 30
_MAX_RETRY_AFTER_SECONDS = 600
_LEASE_MARGIN_SECONDS = 10
_RETURN_LEASE_SECONDS = 2
_RETRY_REJECTED_SECONDS = 86_400
"""How long a message with a retryable rejection is retried before it is set aside."""


@dataclass
class _SendResult:
    delivered: list[OutboxMessage] = field(default_factory=list)
    rejections: list[tuple[OutboxMessage, MessagesRejectedError]] = field(default_factory=list)
    outage: str | None = None
    retry_after: float = 0


class OutboxRelay:
    def __init__(self, database: Database, kind: DestinationKind, name: str, sink: Sink) -> None:
        self._database = database
        self._kind = kind
        self._name = name
        self.sink = sink
        self.wake = asyncio.Event()
        self._id = 0
        self._backoff = 0.0
        self._deadline = 2 * sink.timeout

    async def register(self) -> None:
        register = partial(destinations.register, kind=self._kind, name=self._name)
        self._id = await self._database.write(register)
        self._database.notifications.subscribe(outbox_topic(self._id), self.wake)

    async def step(self) -> bool:
        """Sends one batch, and says whether there may be more."""
        async with self._database.read() as tx:
            if not await destinations.has_work(tx, self._id):
                return False
        lease, messages = await self._database.write(self._claim)
        if lease is None:
            return False
        try:
            result = await self._deliver(messages)
        except asyncio.CancelledError:
            with suppress(TimeoutError, DatabaseUnavailableError):
                async with asyncio.timeout(_RETURN_LEASE_SECONDS):  # Otherwise it expires.
                    await self._database.write(partial(destinations.return_lease, lease=lease))
            raise
        self._log(result)
        doubled = min(self._backoff * 2 or POLL_SECONDS, _MAX_BACKOFF_SECONDS)
        self._backoff = doubled if result.outage else 0
        record = partial(self._record, lease, result)
        await retry_while_unavailable(partial(self._database.write, record))
        return bool(messages) and result.outage is None

    async def _claim(self, tx: Transaction) -> tuple[str | None, list[OutboxMessage]]:
        lease = await destinations.claim(tx, self._id, self._deadline + _LEASE_MARGIN_SECONDS)
        return lease, await outbox.due(tx, self._id, self.sink.batch_size) if lease else []

    async def _deliver(self, messages: Sequence[OutboxMessage]) -> _SendResult:
        result = _SendResult()
        try:
            async with asyncio.timeout(self._deadline):
                await self._send(messages, result)
        except SinkUnavailableError as error:
            result.outage = str(error)
            result.retry_after = min(error.retry_after, _MAX_RETRY_AFTER_SECONDS)
        except TimeoutError:
            result.outage = None if result.delivered or result.rejections else "no answer in time"
        except Exception as error:  # Its text could hold an address or a key.
            result.outage = f"an unexpected {type(error).__name__}"
        return result

    async def _send(self, messages: Sequence[OutboxMessage], result: _SendResult) -> None:
        if not messages:
            return
        try:
            await self.sink.send(messages)
        except MessagesRejectedError as error:
            rejected = error.rejected or (messages if len(messages) == 1 else ())
            result.rejections += [(each, error) for each in rejected]
            rejected_ids, half = {each.id for each in rejected}, len(messages) // 2
            rest = [each for each in messages if each.id not in rejected_ids]
            for part in [rest] if rejected else [rest[:half], rest[half:]]:
                await self._send(part, result)
        else:
            result.delivered += messages

    def _log(self, result: _SendResult) -> None:
        title = f"{self._kind} {self._name}"
        if result.outage and not self._backoff:
            logger.warning("%s is down, and its messages wait: %s", title, result.outage)
        elif self._backoff and not result.outage:
            logger.info("%s is back", title)
        if permanent := [error for _, error in result.rejections if not error.retryable]:
            logger.warning("%s refused %d messages: %s", title, len(permanent), permanent[-1])

    async def _record(self, lease: str, result: _SendResult, tx: Transaction) -> None:
        error = result.outage or (str(result.rejections[-1][1]) if result.rejections else None)
        pause = max(self._backoff, result.retry_after) or None
        await destinations.release(tx, lease, error=error, pause=pause)
        retry_at, given_up = {}, []
        for message, rejection in result.rejections:
            age = tx.now - message.queued_at
            if rejection.retryable and age < _RETRY_REJECTED_SECONDS:
                retry_at[message.subject] = tx.now + max(age / 2, POLL_SECONDS)
            else:
                given_up.append(message.id)
        await outbox.remove(tx, self._id, result.delivered)
        await outbox.postpone(tx, self._id, retry_at)
        await outbox.set_aside(tx, given_up)
