"""How is the whole system doing? One answer, for the command line, the API and the metrics."""

import asyncio
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from spanjudge.catalog import BudgetSpec, CatalogSnapshot
from spanjudge.engine.intake.watermarks import DROPPED_SECONDS
from spanjudge.engine.runner.budgets import pacing
from spanjudge.engine.runner.budgets.accounts import NO_SPARE, TIMING_OUT
from spanjudge.features.alerts.state import AlertStatus, read_alerts
from spanjudge.features.backfill.requeue import count_to_offer
from spanjudge.features.status.accounts import AccountStatus, read_accounts
from spanjudge.features.status.hints import shared_session_ids, trouble_of, unknown_projects
from spanjudge.features.status.sending import KEEP_DAYS, DestinationStatus, read_destinations
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.engine import (
    dead_letters,
    funnels,
    pauses,
    projects,
    run_backlogs,
    spending,
    watermarks,
)
from spanjudge.store.engine.funnels import Funnel
from spanjudge.store.engine.projects import Project
from spanjudge.store.engine.run_backlogs import RunBacklog
from spanjudge.store.engine.spending import Amount, Balance
from spanjudge.store.features import early_feedback

_LATEST_DEAD_LETTERS = 3
_LATE_SECONDS = 30
_UNCLAIMED_SECONDS = 60


@dataclass(frozen=True)
class PauseStatus:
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
    paused: PauseStatus | None
    budget: BudgetSpec | None
    spent_today: Amount | None
    """This, the budget and the next two are null unless it is a judge with a budget of its own."""
    unknown_today: Amount | None = None
    """The part of `spent_today` that is the worst case of calls whose outcome is unknown."""
    in_flight: Amount | None = None
    """What is set aside for the calls under way."""
    shares_budget_with: str | None = None
    """For a shadow, the attachment whose figures include its spending."""
    waiting_for: str | None = None
    """Why its open runs are held up, unless it is paused."""
    skipped_while_disabled: int = 0
    """The targets that it offers to judge, now that it is enabled again."""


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
class SystemStatus:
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
    spending: list[AccountStatus]


async def read_status(context: Context) -> SystemStatus:
    async with context.database.read() as tx:
        catalog = await context.catalog.current(tx)
        attachments = await attachment_statuses(tx, catalog)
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
        hints += (
            f"Disabling {each.project}/{each.name} skipped {each.skipped_while_disabled:,} waiting "
            f"{each.target}s. To judge them, use the button on its page or its /resume route"
            for each in attachments
            if each.skipped_while_disabled
        )
        alerts = await read_alerts(tx, context.catalog.latest)
        destinations = await read_destinations(tx)
        hints += (f"{each.title} {each.trouble}" for each in destinations if each.trouble)
        letters = await dead_letters.newest(tx, None, _LATEST_DEAD_LETTERS)
        count = await dead_letters.count(tx)
        early = (await early_feedback.load(tx)).entries
        accounts = await read_accounts(tx, catalog)
        return SystemStatus(
            known,
            attachments,
            sources,
            count,
            letters,
            hints,
            alerts,
            destinations,
            early,
            accounts,
        )


async def attachment_statuses(tx: Transaction, catalog: CatalogSnapshot) -> list[AttachmentStatus]:
    by_id, backlogs = await funnels.read(tx), await run_backlogs.read(tx, catalog.by_id)
    paused, balances = await pauses.read(tx), await spending.today(tx)
    budgets = await asyncio.to_thread(lambda: {k: x.budget for k, x in catalog.by_id.items()})
    attachments = []
    for key, attachment in catalog.by_id.items():
        spec, backlog, pause = attachment.spec, backlogs.get(key), paused.get(key)
        owner, funnel = pacing.budget_owner(attachment, catalog), by_id.get(key, Funnel())
        budget = budgets[key] if owner is attachment else None
        balance = balances.get(spending.account_of(owner.id), Balance())
        waiting_for = None
        if backlog and not pause:
            waiting_for = await _waiting_for(tx, key, backlog, balance, budgets[key])
        attachments.append(
            AttachmentStatus(
                spec.project,
                spec.name,
                attachment.version,
                evaluator=spec.evaluator,
                target=spec.target,
                enabled=spec.enabled,
                funnel=funnel,
                open_runs=backlog.runs if backlog else 0,
                oldest_open_run_seconds=backlog and tx.now - backlog.oldest.timestamp(),
                paused=pause and PauseStatus(pause.reason, pause.since),
                budget=budget,
                spent_today=balance.spent if budget else None,
                unknown_today=balance.spent_unknown if budget else None,
                in_flight=balance.reserved if budget else None,
                shares_budget_with=None if owner is attachment else owner.spec.name,
                waiting_for=waiting_for,
                skipped_while_disabled=await count_to_offer(tx, attachment, funnel),
            )
        )
    return attachments


async def _waiting_for(
    tx: Transaction, key: int, backlog: RunBacklog, balance: Balance, budget: BudgetSpec | None
) -> str | None:
    if setback := await run_backlogs.setback(
        tx, key, backlog.runs, (NO_SPARE, TIMING_OUT), TIMING_OUT
    ):
        return setback
    if not backlog.leased and tx.now - backlog.claimable_since > _UNCLAIMED_SECONDS:
        return "no runner takes them; check that a process has the runner role"
    calls, is_late = balance.reserved.calls, tx.now - backlog.oldest.timestamp() > _LATE_SECONDS
    if budget and is_late and 0 < calls < backlog.runs:
        with_one_more = pacing.share_used(balance.reserved, budget) * (calls + 1) / calls
        if with_one_more > pacing.SHARE_AT_RISK:
            return (
                f"only {pacing.SHARE_AT_RISK:.0%} of the day's budget may be in flight, so they go "
                f"{calls:,} at a time; for more, lower max_output_tokens or raise the budget"
            )
    return None
