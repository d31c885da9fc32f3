"""The state and history of alerts, and the outcomes of live runs that they watch."""

from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import delete, func, select, union_all

from spanjudge.store.columns import utc
from spanjudge.store.engine import inline_runs
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.schema.engine import backfills, runs, traces
from spanjudge.store.schema.features import alert_firings, alert_states
from spanjudge.store.transaction import Transaction

_RUNS_READ = 1000
KEPT_FIRINGS = 200
"""The length of each alert's history."""


@dataclass(frozen=True)
class AlertState:
    alert_id: int
    turn: int = 0
    """The number of checks that have been saved."""
    checked_at: float = 0
    version: int = 0
    is_firing: bool = False
    changed_at: float | None = None
    summary: str = "It has not been checked yet."
    details: dict[str, Any] = field(default_factory=dict)
    """What the condition needs at its next check. The column is named `memo`."""


class FiringRow(NamedTuple):
    alert_id: int
    fired_at: float
    project: str
    definition: dict[str, Any]
    since: int
    summary: str
    resolved_at: float | None = None
    resolution: str | None = None


class RunOutcomeCount(NamedTuple):
    """Runs with the same outcome. A queued run here has failed once and will be tried again."""

    status: RunStatus
    reason: str
    attachment_version: int
    runs: int
    last_finished_at: datetime | None


async def read(tx: Transaction) -> dict[int, AlertState]:
    return {row.alert_id: AlertState(*row) for row in await tx.rows(select(alert_states))}


async def save(tx: Transaction, state: AlertState) -> bool:
    """Returns False, and saves nothing, if another replica has saved this turn's check."""
    values, column = asdict(state), alert_states.c
    values["memo"] = values.pop("details")
    statement = tx.upsert(alert_states).values(values)
    in_turn = statement.on_conflict_do_update(
        index_elements=["alert_id"], set_=values, where=column.turn == state.turn - 1
    )
    return await tx.value(in_turn.returning(column.alert_id)) is not None


async def save_firing(tx: Transaction, firing: FiringRow) -> None:
    """Adds the firing, or notes that it has resolved. The caller has saved the alert's state."""
    column = alert_firings.c
    ending = {"resolved_at": firing.resolved_at, "resolution": firing.resolution}
    statement = tx.upsert(alert_firings).values(firing._asdict())
    keys = ["alert_id", "fired_at"]
    await tx.execute(statement.on_conflict_do_update(index_elements=keys, set_=ending))
    ours = column.alert_id == firing.alert_id
    newest = select(column.fired_at).where(ours).order_by(column.fired_at.desc())
    oldest_kept = newest.offset(KEPT_FIRINGS - 1).limit(1).scalar_subquery()
    await tx.execute(delete(alert_firings).where(ours, column.fired_at < oldest_kept))


async def find_firing(tx: Transaction, alert_id: int, since: int = 0) -> FiringRow | None:
    """Returns the latest firing, or the latest whose range begins at `since`."""
    column = alert_firings.c
    if not 0 < alert_id < 2**63:
        return None
    query = select(alert_firings).where(column.alert_id == alert_id)
    query = query.where(column.since == since) if since else query
    rows = await tx.rows(query.order_by(column.fired_at.desc()).limit(1))
    return FiringRow(*rows[0]) if rows else None


async def newest_firings(
    tx: Transaction, project: str, limit: int, before: float | None = None
) -> list[FiringRow]:
    column = alert_firings.c
    query = select(alert_firings).where(column.project == project)
    query = query if before is None else query.where(column.fired_at < before)
    rows = await tx.rows(query.order_by(column.fired_at.desc(), column.alert_id).limit(limit))
    return [FiringRow(*row) for row in rows]


async def live_outcomes(tx: Transaction, attachment_id: int, since: float) -> list[RunOutcomeCount]:
    """Counts the newest live runs that were tried since that time, the commonest outcome first."""
    column = runs.c
    is_tried = column.finished_at.is_not(None) | column.error.is_not(None)
    ours = (column.attachment_id == attachment_id, column.backfill_id == 0, is_tried)
    read = column["id", "status", "reason", "attachment_version", "finished_at"]
    queued = select(*read).where(*ours).order_by(column.id.desc()).limit(_RUNS_READ)
    each_table = (queued, *inline_runs.newest_outcomes(attachment_id, _RUNS_READ))
    merged = union_all(*(select(each.subquery()) for each in each_table)).subquery()
    newest = select(merged).order_by(merged.c.id.desc()).limit(_RUNS_READ).subquery().c
    outcome = (newest.status, newest.reason, newest.attachment_version)
    is_recent = newest.finished_at.is_(None) | (newest.finished_at >= utc(since))
    totals = (func.count(), func.max(newest.finished_at))
    counted = select(*outcome, *totals).where(is_recent).group_by(*outcome)
    rows = await tx.rows(counted.order_by(func.count().desc()))
    return [
        RunOutcomeCount(RunStatus(status), reason or "", *rest) for status, reason, *rest in rows
    ]


async def first_traffic(tx: Transaction, project: str) -> float | None:
    """When the project's oldest stored trace began."""
    ours = (traces.c.project == project, traces.c.start_ns > 0)
    first = await tx.value(select(func.min(traces.c.start_ns)).where(*ours))
    return None if first is None else float(first / 1e9)


async def backfilled_until(tx: Transaction, attachment_id: int) -> float:
    """Returns the time of the newest traffic that any backfill of the attachment covers."""
    query = select(backfills.c.until_ns, backfills.c.created_at)
    rows = await tx.rows(query.where(backfills.c.attachment_id == attachment_id))
    return max((min(until / 1e9, began.timestamp()) for until, began in rows), default=0)
