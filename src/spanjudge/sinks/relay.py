"""How does one destination's outbox get emptied: at least once, in order, by one replica at a time?

A message is deleted only after the destination has taken it, so a crash in between repeats it.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from spanjudge.runtime.loops import retry_while_unavailable
from spanjudge.sinks.sink import DownError, RefusedError, Sink
from spanjudge.store import Database, DatabaseUnavailableError, Transaction
from spanjudge.store.engine import destinations, outbox
from spanjudge.store.engine.destinations import DestinationKind
from spanjudge.store.engine.outbox import OutboxMessage

logger = logging.getLogger(__name__)

POLL_SECONDS = 1.0

_LONGEST_PAUSE = 30
_LONGEST_RETRY_AFTER = 600
_LEASE_MARGIN = 10
_HAND_BACK_SECONDS = 2
_PATIENCE = 86_400
"""How long a message that is refused for now goes on being tried."""


@dataclass
class _Trip:
    delivered: list[OutboxMessage] = field(default_factory=list)
    refused: list[tuple[OutboxMessage, RefusedError]] = field(default_factory=list)
    outage: str | None = None
    retry_after: float = 0


class OutboxRelay:
    def __init__(self, database: Database, kind: DestinationKind, name: str, sink: Sink) -> None:
        self._database = database
        self._kind = kind
        self._name = name
        self.sink = sink
        self._id = 0
        self._pause = 0.0
        self._deadline = 2 * sink.timeout

    async def announce(self) -> None:
        announce = partial(destinations.announce, kind=self._kind, name=self._name)
        self._id = await self._database.write(announce)

    async def step(self) -> bool:
        """Sends one batch, and says whether there may be more."""
        async with self._database.read() as tx:
            if not await destinations.has_work(tx, self._id):
                return False
        lease, messages = await self._database.write(self._claim)
        if lease is None:
            return False
        try:
            trip = await self._deliver(messages)
        except asyncio.CancelledError:
            with suppress(TimeoutError, DatabaseUnavailableError):
                async with asyncio.timeout(_HAND_BACK_SECONDS):  # Else the lease just runs out.
                    await self._database.write(partial(destinations.hand_back, lease=lease))
            raise
        self._note(trip)
        await retry_while_unavailable(
            partial(self._database.write, partial(self._record, lease, trip))
        )
        return bool(messages) and trip.outage is None

    async def _claim(self, tx: Transaction) -> tuple[str | None, list[OutboxMessage]]:
        lease = await destinations.claim(tx, self._id, self._deadline + _LEASE_MARGIN)
        return lease, await outbox.due(tx, self._id, self.sink.batch_size) if lease else []

    async def _deliver(self, messages: Sequence[OutboxMessage]) -> _Trip:
        trip = _Trip()
        try:
            async with asyncio.timeout(self._deadline):
                await self._send(messages, trip)
        except DownError as error:
            trip.outage, trip.retry_after = str(error), min(error.retry_after, _LONGEST_RETRY_AFTER)
        except TimeoutError:
            trip.outage = None if trip.delivered or trip.refused else "no answer in time"
        except Exception as error:  # Its text could hold an address or a key.
            trip.outage = f"an unexpected {type(error).__name__}"
        return trip

    async def _send(self, messages: Sequence[OutboxMessage], trip: _Trip) -> None:
        if not messages:
            return
        try:
            await self.sink.send(messages)
        except RefusedError as error:
            culprits = error.culprits or (messages if len(messages) == 1 else ())
            trip.refused += [(each, error) for each in culprits]
            refused_ids, half = {each.id for each in culprits}, len(messages) // 2
            rest = [each for each in messages if each.id not in refused_ids]
            for part in [rest] if culprits else [rest[:half], rest[half:]]:
                await self._send(part, trip)
        else:
            trip.delivered += messages

    def _note(self, trip: _Trip) -> None:
        title = f"{self._kind} {self._name}"
        if trip.outage and not self._pause:
            logger.warning("%s is down, and its messages wait: %s", title, trip.outage)
        elif self._pause and not trip.outage:
            logger.info("%s is back", title)
        if for_good := [error for _, error in trip.refused if not error.for_now]:
            logger.warning("%s refused %d messages: %s", title, len(for_good), for_good[-1])
        self._pause = min(self._pause * 2 or POLL_SECONDS, _LONGEST_PAUSE) if trip.outage else 0

    async def _record(self, lease: str, trip: _Trip, tx: Transaction) -> None:
        error = trip.outage or (str(trip.refused[-1][1]) if trip.refused else None)
        pause = max(self._pause, trip.retry_after) or None
        await destinations.release(tx, lease, error=error, pause=pause)
        later, aside = {}, []
        for message, refusal in trip.refused:
            age = tx.now - message.queued_at
            if refusal.for_now and age < _PATIENCE:
                later[message.subject] = tx.now + max(age / 2, POLL_SECONDS)
            else:
                aside.append(message.id)
        await outbox.remove(tx, self._id, trip.delivered)
        await outbox.postpone(tx, self._id, later)
        await outbox.set_aside(tx, aside)
