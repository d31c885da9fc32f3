"""Leases on the rows of a job queue. The tables of runs and of trials are both such queues.

A job is queued, then running under a lease, then finished. One column, `claimable_at`, holds both
the end of a backoff and the end of a lease, so claiming recovers orphans with no sweep of its own.
"""

import secrets
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from sqlalchemy import Table, Update, bindparam, select, update

from spanjudge.store.compiled import Prepared
from spanjudge.store.transaction import Transaction

QUEUED, RUNNING = "queued", "running"

LeaseKey = tuple[int, str]
"""A job's id and its lease token. A job that was lost may be claimed again, with a new token."""


class LeasedJob(Protocol):
    @property
    def id(self) -> int: ...
    @property
    def lease(self) -> str: ...
    @property
    def attempts(self) -> int: ...
    @property
    def waits(self) -> int: ...  # The attempts that met an outage.


class JobQueue:
    """`returned` names the columns that `lease` returns."""

    def __init__(self, table: Table, returned: Sequence[str]) -> None:
        self._table, column = table, table.c
        leased = update(table).values(
            status=RUNNING,
            lease=bindparam("token"),
            attempts=column.attempts + 1,
            claimable_at=bindparam("until"),
        )
        self._lease = Prepared(
            lambda among: leased.where(among(column.id)).returning(*(column[x] for x in returned))
        )

    def claimable(self, query: Any) -> Prepared:
        """Makes `query` lock the `most` jobs that are claimable `now` and have waited longest."""
        at = self._table.c.claimable_at
        due = query.where(at <= bindparam("now")).order_by(at).limit(bindparam("most"))
        return Prepared(lambda _: due.with_for_update(skip_locked=True))

    async def lease(self, tx: Transaction, ids: Iterable[int], seconds: float) -> list[Any]:
        """Starts an attempt at jobs that the caller has locked."""
        return await self._lease.among(tx, ids, token=secrets.token_hex(8), until=tx.now + seconds)

    def requeuing(self, now: float) -> Update:
        """An update that queues finished jobs again, with all their attempts."""
        reset = {"attempts": 0, "waits": 0, "reason": None, "error": None}
        return update(self._table).values(status=QUEUED, claimable_at=now, **reset)

    async def lock_held(self, tx: Transaction, held: set[LeaseKey]) -> set[LeaseKey]:
        """Returns the leases that have not passed to another runner."""
        column = self._table.c
        query = select(column.id, column.lease).order_by(column.id).with_for_update()
        rows = await tx.rows_among(query, column.id, (job_id for job_id, _ in held))
        return held & {(row.id, row.lease) for row in rows}

    async def renew(self, tx: Transaction, held: set[LeaseKey], seconds: float) -> set[LeaseKey]:
        """Returns the leases that were renewed. The others are lost."""
        return await self._update(tx, held, claimable_at=tx.now + seconds)

    async def hand_back(self, tx: Transaction, held: set[LeaseKey]) -> None:
        """Returns the jobs to the queue, without counting the attempt against them."""
        values = {"status": QUEUED, "lease": None, "attempts": self._table.c.attempts - 1}
        await self._update(tx, held, claimable_at=tx.now, **values)

    async def _update(self, tx: Transaction, held: set[LeaseKey], **values: Any) -> set[LeaseKey]:
        kept, statement = await self.lock_held(tx, held), update(self._table).values(**values)
        await tx.execute_among(statement, self._table.c.id, (job_id for job_id, _ in kept))
        return kept
