"""How do queued runs get judged, with no attachment waiting on another?

Each attachment with work gets a lane. Lanes take turns at the database and at the threads, one
batch at a time.
"""

import asyncio
import logging
import math
import time
from collections import defaultdict
from functools import partial
from typing import NoReturn

from spanjudge.catalog import LiveCatalog
from spanjudge.config import Topology
from spanjudge.engine.runner.budgets import catch_up
from spanjudge.engine.runner.budgets.catch_up import CatchUp
from spanjudge.engine.runner.caller import Caller
from spanjudge.engine.runner.lane import POLL_SECONDS, Lane, Workplace
from spanjudge.runtime.breaker import CircuitBreaker
from spanjudge.runtime.leases import Leases
from spanjudge.runtime.loops import retry_while_unavailable
from spanjudge.runtime.pace import Scheduler
from spanjudge.runtime.working import Spawn, work_until_cancelled
from spanjudge.store import Database, DatabaseRefusedError
from spanjudge.store.engine import pauses, runs
from spanjudge.store.engine.runs import Run

logger = logging.getLogger(__name__)

_GATHER_SECONDS = 0.3


class Runner:
    def __init__(
        self,
        database: Database,
        catalog: LiveCatalog,
        topology: Topology,
        caller: Caller,
        pace: Scheduler,
    ) -> None:
        self._pace = pace
        self._database = database
        self._settings = topology.runner
        self._leases = Leases[Run](database, "runs", self._settings.lease)
        self._place = Workplace(database, catalog, topology, caller, self._leases)
        self._lanes: dict[int, Lane] = {}
        self._breakers: dict[int, CircuitBreaker] = defaultdict(
            partial(CircuitBreaker, self._settings.first_retry)
        )
        self.wake = pace.waker()
        self._catch_up_at = 0.0
        self.catch_up = CatchUp(database, catalog, self.wake.set)

    async def run(self, *, catches_up: bool = True) -> NoReturn:
        """Without `catches_up`, stepping `catch_up` is left to the caller."""
        self._catch_up_at = 0 if catches_up else math.inf
        # A restart is how a new key arrives.
        await retry_while_unavailable(partial(self._database.write, pauses.retry_all_now))
        place = (self._leases, self._place.caller, self._settings)
        interval = partial(self._pace.interval, POLL_SECONDS)
        await work_until_cancelled(self._start_work, interval, self.wake, *place)

    async def _start_work(self, spawn: Spawn) -> None:
        await self._open_lanes(spawn)
        if time.monotonic() >= self._catch_up_at:
            self._catch_up_at = time.monotonic() + catch_up.INTERVAL_SECONDS
            await self.catch_up.step()

    async def _open_lanes(self, spawn: Spawn) -> None:
        for key in await self._attachments_with_work():
            self._pace.note_work()
            if key in self._lanes:
                self._lanes[key].queued.set()
            else:
                self._lanes[key] = self._lane(key)
                spawn(self._run_lane(key))

    async def drain(self) -> None:
        """Judges all that can be claimed now, and returns."""
        while (keys := await self._attachments_with_work()) or await self.catch_up.step():
            await asyncio.gather(*(self._lane(key).run() for key in keys))

    async def renew_leases(self) -> None:
        await self._leases.renew()

    def _lane(self, attachment_id: int) -> Lane:
        return Lane(attachment_id, self._place, self._breakers[attachment_id])

    async def _attachments_with_work(self) -> list[int]:
        async with self._database.read() as tx:
            keys = await runs.attachments_with_work(tx)
            paused = await pauses.read(tx) if keys else {}
            return [
                key
                for key in keys
                if self._breakers[key].lets_through(tx.now)
                and (key not in paused or paused[key].retry_at <= tx.now)
            ]

    async def _run_lane(self, attachment_id: int) -> None:
        try:
            await self._lanes[attachment_id].run(_GATHER_SECONDS)
            self.wake.set()  # For a run that was queued as the lane was closing.
        except* DatabaseRefusedError:
            raise
        except* Exception:
            logger.exception("a batch of runs failed, and will be tried again when its leases end")
        finally:
            del self._lanes[attachment_id]
