"""Wakes the loop that has new work, once that work is committed, in whichever process it runs.

A transaction adds a topic to `tx.notify`. If no loop of this process subscribes to it, PostgreSQL's
NOTIFY takes it to the others. That is sent after the commit and for many commits at once, since
NOTIFY takes a lock of the whole server. A notification may be lost, so the loops still poll.
"""

import asyncio
import logging
from collections.abc import Collection
from contextlib import suppress
from typing import NoReturn

from spanjudge.store.postgres import ERRORS, Postgres

logger = logging.getLogger(__name__)

RUNS, TRIALS = "runs", "trials"

_GATHER_SECONDS = 0.05
_RECONNECT_SECONDS = 5


def outbox_topic(destination_id: int) -> str:
    return f"outbox:{destination_id}"


class Notifications:
    def __init__(self, postgres: Postgres | None) -> None:
        self._postgres = postgres
        self._subscribers: dict[str, asyncio.Event] = {}
        self._unsent: set[str] = set()
        self._has_unsent = asyncio.Event()

    def subscribe(self, topic: str, wake: asyncio.Event) -> None:
        self._subscribers[topic] = wake

    def add(self, topics: Collection[str]) -> None:
        if topics:
            self._unsent.update(topics)
            self._has_unsent.set()

    async def send(self) -> NoReturn:
        while True:
            await self._has_unsent.wait()
            self._has_unsent.clear()
            topics, self._unsent = self._unsent, set()
            for topic in topics:
                self._wake(topic)
            if self._postgres and (for_others := topics - self._subscribers.keys()):
                with suppress(*ERRORS):
                    await self._postgres.notify(for_others)
            await asyncio.sleep(_GATHER_SECONDS)

    async def listen(self) -> None:
        """Call it once the loops have subscribed. With none, or on SQLite, it returns."""
        while self._postgres and self._subscribers:
            try:
                await self._postgres.listen(self._wake)
            except ERRORS as error:  # The polling loops report an outage.
                logger.debug("not listening to other processes: %s", type(error).__name__)
            await asyncio.sleep(_RECONNECT_SECONDS)

    def _wake(self, topic: str) -> None:
        if wake := self._subscribers.get(topic):
            wake.set()
