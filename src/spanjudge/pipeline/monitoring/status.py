"""How is the whole system doing? One answer, for the command line, the API and the metrics."""

import asyncio
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from spanjudge.catalog import BudgetSpec, Snapshot
from spanjudge.pipeline.alerts.standing import AlertStatus, read_alerts
from spanjudge.pipeline.monitoring.hints import shared_session_ids, trouble_of, unknown_projects
from spanjudge.pipeline.monitoring.sending import KEEP_DAYS, DestinationStatus, read_destinations
from spanjudge.pipeline.receiving.dropped_topics import DROPPED_SECONDS
from spanjudge.pipeline.wiring import Pipeline
from spanjudge.store import (
    Transaction,
    dead_letters,
    early_feedback,
    funnels,
    pauses,
    projects,
    run_backlogs,
    spending,
    watermarks,
)
from spanjudge.store.funnels import Funnel
from spanjudge.store.projects import Project
from spanjudge.store.spending import Amount, Balance

_LATEST_DEAD_LETTERS = 3


@dataclass(frozen=True)
class Paused:
    reason: str
    since: datetime


@dataclass(frozen=True)
class AttachmentStatus:
    project: str
    name: str
    version: int
    evaluator: str
    target: str
    enabled: bool
    funnel: Funnel
    open_runs: int
    oldest_open_run_seconds: float | None
    paused: Paused | None
    budget: BudgetSpec | None
    spent_today: Amount | None
    """This and the budget are null unless it is a judge."""


@dataclass(frozen=True)
class SourceStatus:
    name: str
    lag: int
    """Kafka records that are not stored yet."""
    seconds_behind: float | None
    """How far its watermark trails the clock. None until every partition has been heard from."""
    lost: int
    """Kafka records that the topic's retention removed before they were read."""


@dataclass(frozen=True)
class Status:
    projects: list[Project]
    attachments: list[AttachmentStatus]
    sources: list[SourceStatus]
    dead_letters: int
    latest_dead_letters: list[dict[str, Any]]
    hints: list[str]
    alerts: list[AlertStatus]
    destinations: list[DestinationStatus]
    """The sinks and the webhooks."""
    early_feedback: int
    """Entries that wait for their span, trace or session."""


async def read_status(pipeline: Pipeline) -> Status:
    async with pipeline.database.read() as tx:
        attachments = await attachment_statuses(tx, await pipeline.catalog.current(tx))
        known = await projects.read(tx)
        unheard = {name: tx.now - at for name, at in (await watermarks.heard_at(tx)).items()}
        sources = [
            SourceStatus(
                mark.source, mark.lag, max(tx.now - mark.time, 0) if mark.time else None, mark.lost
            )
            for mark in await watermarks.of_sources(tx)
            if unheard.get(mark.source, 0) < KEEP_DAYS * 86_400
        ]
        hints = [
            f"Traces span the projects '{one}' and '{other}', and each part is judged alone. "
            f"To join them, give the topology project_aliases: {{{other}: {one}}}"
            for one, other in await projects.sharing_traces(tx)
        ]
        hints += (
            f"Kafka removed up to {each.lost:,} records of {each.name} before they were read. "
            "Raise the topic's retention."
            for each in sources
            if each.lost
        )
        hints += (
            f"No intake has had {each.name} in its topology for over an hour, so nothing waits "
            "for it any more" + f"; {each.lag:,} or more records were left unread" * bool(each.lag)
            for each in sources
            if unheard.get(each.name, 0) >= DROPPED_SECONDS
        )
        hints += await shared_session_ids(tx)
        hints += unknown_projects({x.project for x in attachments}, [x.name for x in known])
        hints += filter(None, map(trouble_of, attachments))
        alerts = await read_alerts(tx, pipeline.catalog.latest)
        destinations = await read_destinations(tx)
        hints += (f"{each.title} {each.trouble}" for each in destinations if each.trouble)
        letters = await dead_letters.newest(tx, None, _LATEST_DEAD_LETTERS)
        count = await dead_letters.count(tx)
        early = (await early_feedback.load(tx)).entries
        return Status(
            known, attachments, sources, count, letters, hints, alerts, destinations, early
        )


async def attachment_statuses(tx: Transaction, catalog: Snapshot) -> list[AttachmentStatus]:
    by_id, backlogs = await funnels.read(tx), await run_backlogs.read(tx, catalog.by_id)
    paused, balances = await pauses.read(tx), await spending.today(tx)
    budgets = await asyncio.to_thread(lambda: {k: x.budget for k, x in catalog.by_id.items()})
    attachments = []
    for key, attachment in catalog.by_id.items():
        spec, backlog, pause = attachment.spec, backlogs.get(key), paused.get(key)
        balance = balances.get(spending.account_of(key), Balance())
        attachments.append(
            AttachmentStatus(
                spec.project,
                spec.name,
                attachment.version,
                evaluator=spec.evaluator,
                target=spec.target,
                enabled=spec.enabled,
                funnel=by_id.get(key, Funnel()),
                open_runs=backlog.runs if backlog else 0,
                oldest_open_run_seconds=backlog and tx.now - backlog.oldest.timestamp(),
                paused=pause and Paused(pause.reason, pause.since),
                budget=budgets[key],
                spent_today=balance.spent if budgets[key] else None,
            )
        )
    return attachments
