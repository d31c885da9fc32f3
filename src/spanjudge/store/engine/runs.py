"""The queue of runs: queuing, claiming, superseding, ending and requeuing them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import bindparam, case, exists, select, update

from spanjudge.store.columns import traffic_time, utc
from spanjudge.store.compiled import Bulk, Prepared
from spanjudge.store.engine import leases
from spanjudge.store.engine.annotations import Verdict
from spanjudge.store.engine.funnels import PENDING, FunnelBucket, FunnelState
from spanjudge.store.engine.targets import Part, Target
from spanjudge.store.notifications import RUNS
from spanjudge.store.schema.catalog import attachments
from spanjudge.store.schema.engine import backfills, runs
from spanjudge.store.transaction import Transaction

column = runs.c

AWAITS_OLDER = "an earlier run of the same target is under way, whose verdict it may reuse"


class RunStatus(StrEnum):
    QUEUED = leases.QUEUED
    RUNNING = leases.RUNNING
    SUCCEEDED = "succeeded"
    SKIPPED = "skipped"
    FAILED = "failed"
    SUPERSEDED = "superseded"
    """A run on newer content of the same target has replaced it."""


class NewRun(NamedTuple):
    attachment_id: int
    attachment_version: int
    sampling_rate: float
    rho: float
    target: Target
    backfill_id: int = 0
    verdict: Verdict | None = None
    """Set if it was evaluated inline, in which case it may need no row."""

    @property
    def verdict_key(self) -> str:
        return self.target.verdict_key(self.attachment_id)


class Run(NamedTuple):
    """A run as the runner that claimed it knows it."""

    target: Target
    id: int
    attachment_id: int
    attachment_version: int
    verdict_key: str
    sampling_rate: float
    rho: float
    backfill_id: int
    queued_at: datetime
    traffic_time: datetime
    attempts: int
    waits: int
    lease: str
    calls: int | None
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None
    judge_trace_id: str | None
    unpaced_rate: float | None
    """Set if the budget once left it out, and now has room for it."""


class OpenRun(NamedTuple):
    id: int
    verdict_key: str
    status: str
    lease: str | None
    counted: bool
    claimable_at: float
    reason: str | None


class RunUpdate(NamedTuple):
    """The values that an attempt writes to its run's row."""

    run_id: int
    status: RunStatus
    attachment_version: int
    sampling_rate: float
    attempts: int
    waits: int
    evaluator: str | None = None
    evaluator_version: int | None = None
    prompt_version: int | None = None
    label: str | None = None
    score: float | None = None
    criteria: dict[str, tuple[str | None, float | None]] | None = None
    calls: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    judge_trace_id: str | None = None
    reason: str | None = None
    error: str | None = None
    reused: bool = False
    unpaced_rate: float | None = None
    claimable_at: float | None = None
    """When to try again, for a run that goes back to the queue."""


_OF_TARGET = ("project", "target_type", "trace_id", "span_id", "session_id", "revision", "parts")
_NEW = Bulk(
    runs,
    (
        *("attachment_id", "attachment_version", "sampling_rate", "rho", "backfill_id"),
        *("verdict_key", "claimable_at", "traffic_time", *_OF_TARGET),
        *("queued_at", "status", "counted", "attempts", "waits", "reused"),
    ),
)
_ENDED = Bulk(runs, ("id", *RunUpdate._fields[1:], "finished_at", "lease"))
_HAS_WORK = exists().where(
    column.attachment_id == attachments.c.id, column.claimable_at <= bindparam("now")
)
_WITH_WORK = Prepared(lambda _: select(attachments.c.id).where(_HAS_WORK))
QUEUE = leases.JobQueue(runs, (*_OF_TARGET, *Run._fields[1:]))
_LOCK_CLAIMABLE = QUEUE.claimable(
    select(column.id, column.verdict_key, column.status, column.attempts, column.waits)
    .where(column.attachment_id == bindparam("attachment"))
    .order_by(column.backfill_id)
)
_UNFINISHED = select(*(column[name] for name in OpenRun._fields)).where(
    column.finished_at.is_(None)
)
_OPEN = Prepared(lambda among: _UNFINISHED.where(among(column.verdict_key)))
_LOCK_OPEN = Prepared(
    lambda among: _UNFINISHED.where(among(column.verdict_key)).order_by(column.id).with_for_update()
)
_CANCELLED_BACKFILLS = select(backfills.c.id).where(backfills.c.status == "cancelled")
_POSTPONED = Bulk(runs, ("id", "status", "lease", "claimable_at", "reason"))


async def queue(
    tx: Transaction, new: Sequence[NewRun], queue_times: Mapping[str, float] = {}
) -> None:
    """A run that replaces an older one keeps its place: `queue_times` has it by verdict key."""
    now, rows = utc(tx.now), []
    for attachment_id, version, rate, rho, target, backfill_id, _ in new:
        key = target.verdict_key(attachment_id)
        rows.append(
            (
                *(attachment_id, version, rate, rho, backfill_id),
                *(
                    key,
                    min(queue_times.get(key, tx.now), tx.now),
                    traffic_time(target.start_ns, now),
                ),
                *(target.project, target.type, target.trace_id, target.span_id, target.session_id),
                *(target.revision, list(map(tuple, target.parts))),
                *(now, RunStatus.QUEUED.value, True, 0, 0, False),
            )
        )
    await _NEW.insert(tx, rows)
    if rows:
        tx.notify.add(RUNS)


async def attachments_with_work(tx: Transaction) -> list[int]:
    return [row.id for row in await _WITH_WORK.run(tx, now=tx.now)]


async def claim(
    tx: Transaction,
    attachment_id: int,
    limit: int,
    lease_seconds: float,
    last_attempt: int = 0,
    held: Collection[Run] = (),
    *,
    one_per_target: bool = False,
) -> list[Run]:
    """Leases the runs that have waited longest, those of a runner that died among them.

    Backfills get only the places that live work leaves. Runs that the caller has `held` are not
    claimed again, even if their leases have lapsed. Orphans get their `last_attempt` one at a time,
    so that one which crashes its runner fails alone. `one_per_target` is for paid evaluators.
    """
    rows = await _LOCK_CLAIMABLE.run(tx, attachment=attachment_id, now=tx.now, most=limit)
    orphans = (row for row in rows if row.status == RunStatus.RUNNING)
    at_risk = [row.id for row in orphans if row.attempts - row.waits + 1 == last_attempt]
    has_room = all(run.attempts - run.waits != last_attempt for run in held)
    left = {*at_risk[has_room:], *(run.id for run in held)}
    rows = [row for row in rows if row.id not in left]
    ids = await _one_per_target(tx, rows) if one_per_target else [row.id for row in rows]
    return await lease(tx, ids, lease_seconds)


async def _one_per_target(tx: Transaction, locked: Sequence[Any]) -> list[int]:
    """Returns the runs that may start. A run is superseded if its target has a newer one.

    If an older one is running, it waits until that lease ends, or until `wake`.
    """
    by_key: dict[str, list[OpenRun]] = {}
    for row in await _OPEN.among(tx, (each.verdict_key for each in locked)):
        by_key.setdefault(row.verdict_key, []).append(row)
    outdated = {x.id for x in locked if any(other.id > x.id for other in by_key[x.verdict_key])}
    ready, waiting = [], []
    for run in (each for each in locked if each.id not in outdated):
        leases_end = [
            other.claimable_at
            for other in by_key[run.verdict_key]
            if other.id < run.id and other.status == RunStatus.RUNNING and other.id not in outdated
        ]
        if leases_end:
            until = max(*leases_end, tx.now + 1)
            waiting.append((run.id, RunStatus.QUEUED.value, None, until, AWAITS_OLDER))
        else:
            ready.append(run.id)
    await supersede(tx, list(outdated))
    await _POSTPONED.update(tx, waiting)
    return ready


async def wake(tx: Transaction, ids: Sequence[int]) -> None:
    """Makes locked, queued runs claimable at once."""
    if ids:
        at_once = update(runs).values(claimable_at=tx.now, reason=None)
        await tx.execute_among(at_once, column.id, ids)


async def lease(tx: Transaction, ids: Sequence[int], lease_seconds: float) -> list[Run]:
    """Leases runs that the caller has locked."""
    rows = await QUEUE.lease(tx, ids, lease_seconds)
    leased = []
    for project, kind, trace_id, span_id, session_id, revision, parts, *stored in rows:
        parts = tuple(map(Part._make, parts))
        target = Target(project, kind, trace_id, span_id, session_id, revision, parts)
        leased.append(Run(target, *stored))
    return sorted(leased, key=lambda run: run.id)


async def lock_open(tx: Transaction, verdict_keys: Iterable[str]) -> list[OpenRun]:
    """Locks the unfinished runs. Whoever holds the locks decides what happens to the verdicts."""
    return list(map(OpenRun._make, await _LOCK_OPEN.among(tx, verdict_keys)))


async def supersede(tx: Transaction, ids: Sequence[int]) -> None:
    """Ends runs of older content. One that is running loses its lease, and so writes nothing."""
    if not ids:
        return
    statement = update(runs).values(
        status=RunStatus.SUPERSEDED, lease=None, claimable_at=None, finished_at=utc(tx.now)
    )
    await tx.execute_among(statement, column.id, ids)


async def uncount(tx: Transaction, verdict_keys: Collection[str]) -> list[tuple[int, FunnelBucket]]:
    """Stops counting targets under their latest runs. Returns each attachment id and bucket."""
    if not verdict_keys:
        return []
    query = select(column.id, column.attachment_id, column.status, column.reason)
    locking = query.where(column.counted).order_by(column.id).with_for_update()
    rows = await tx.rows_among(locking, column.verdict_key, verdict_keys)
    await tx.execute_among(update(runs).values(counted=False), column.id, (r.id for r in rows))
    return [(row.attachment_id, bucket_of(row.status, row.reason)) for row in rows]


def bucket_of(status: str, reason: str | None) -> FunnelBucket:
    if status in (RunStatus.QUEUED, RunStatus.RUNNING):
        return PENDING
    return FunnelBucket(FunnelState(status), reason or "")


async def end(tx: Transaction, updates: Sequence[RunUpdate]) -> None:
    now = utc(tx.now)
    rows = [(*each, None if each.status is RunStatus.QUEUED else now, None) for each in updates]
    await _ENDED.update(tx, rows)


async def ended_as(
    tx: Transaction, attachment_id: int, status: RunStatus, **equal_to: str
) -> list[int]:
    """The targets' latest runs with this status. It reads all runs, so call it in no write."""
    query = select(column.id).where(
        *(column.attachment_id == attachment_id, column.status == status, column.counted),
        *(column[name] == value for name, value in equal_to.items()),
    )
    return [row.id for row in await tx.rows(query.order_by(column.id))]


async def requeue_ended(
    tx: Transaction, ids: Sequence[int], status: RunStatus
) -> dict[str, FunnelBucket]:
    """Requeues runs from `ended_as` that are unchanged. Returns each verdict key's old bucket."""
    query = select(column.id, column.verdict_key, column.reason)
    query = query.where(column.status == status, column.counted).order_by(column.id)
    rows = await tx.rows_among(query.with_for_update(), column.id, ids)
    await requeue(tx, [row.id for row in rows])
    return {row.verdict_key: bucket_of(status, row.reason) for row in rows}


async def requeue(tx: Transaction, ids: Sequence[int]) -> None:
    """Requeues finished, locked runs. The runs of a cancelled backfill become live runs."""
    backfill_id = case((column.backfill_id.in_(_CANCELLED_BACKFILLS), 0), else_=column.backfill_id)
    statement = QUEUE.requeuing(tx.now).values(finished_at=None, backfill_id=backfill_id)
    await tx.execute_among(statement, column.id, ids)
    tx.notify.add(RUNS)


async def with_open_runs(tx: Transaction, verdict_keys: Iterable[str]) -> set[str]:
    """The verdict keys, among those given, that have an unfinished run."""
    return {row.verdict_key for row in await _OPEN.among(tx, verdict_keys)}


async def cancelled_backfills(tx: Transaction, ids: Iterable[int]) -> set[int]:
    """The backfills, among those given, that were cancelled. With no ids it runs no statement."""
    return {row.id for row in await tx.rows_among(_CANCELLED_BACKFILLS, backfills.c.id, ids)}
