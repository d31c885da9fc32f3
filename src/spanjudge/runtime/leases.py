"""Which runs or trials does this process hold, and is each still its own to pay for?"""

import asyncio
import time
from collections.abc import Collection, Iterable
from typing import Generic, TypeVar

from spanjudge.runtime.loops import retry_while_unavailable
from spanjudge.runtime.outcomes import NotCalledError, Postponed
from spanjudge.store import Database
from spanjudge.store.engine import leases
from spanjudge.store.engine.leases import Leased, Queue

Held = TypeVar("Held", bound=Leased)

_LOST = Postponed("another runner has taken it", 0)
_STOPPING = Postponed("its runner was stopping", 0)


class Leases(Generic[Held]):
    """Keyed by run and lease, since a run that was lost may be claimed again."""

    def __init__(self, database: Database, queue: Queue, seconds: float) -> None:
        self._database = database
        self._queue = queue
        self._seconds = seconds
        self._held: dict[tuple[int, str], Held] = {}
        self._sure_until: dict[tuple[int, str], float] = {}
        self._turn_to_renew = asyncio.Lock()
        self.is_stopping = False

    @property
    def held(self) -> Collection[Held]:
        return self._held.values()

    def add(self, claimed: Iterable[Held], asked_at: float) -> None:
        """`asked_at` is the monotonic time before the claim, so the lease is not overrated."""
        for run in claimed:
            self._held[run.id, run.lease] = run
            self._sure_until[run.id, run.lease] = asked_at + self._seconds

    def drop(self, ended: Iterable[Held]) -> None:
        for run in ended:
            self._held.pop((run.id, run.lease), None)
            self._sure_until.pop((run.id, run.lease), None)

    async def renew(self) -> None:
        if held := list(self.held):
            asked_at = time.monotonic()
            kept = await self._database.write(
                lambda tx: leases.renew(tx, self._queue, held, self._seconds)
            )
            self.drop(run for run in held if (run.id, run.lease) not in kept)
            self._sure_until |= dict.fromkeys(kept & self._held.keys(), asked_at + self._seconds)

    async def _renew_if_lapsed(self) -> None:
        async with self._turn_to_renew:
            if self._sure_until and min(self._sure_until.values()) <= time.monotonic():
                await self.renew()

    async def confirm(self, run: Held) -> None:
        """Raises NotCalledError unless a call for this run is still worth making."""
        if self._sure_until.get((run.id, run.lease), 0) <= time.monotonic():
            await retry_while_unavailable(self._renew_if_lapsed)
        if (run.id, run.lease) not in self._held:
            raise NotCalledError(_LOST)
        if self.is_stopping:
            raise NotCalledError(_STOPPING)

    async def hand_back(self) -> None:
        if held := list(self.held):
            await self._database.write(lambda tx: leases.hand_back(tx, self._queue, held))
