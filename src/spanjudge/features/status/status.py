"""Reads the status of the whole system, with hints about what seems to be set up wrongly."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from spanjudge.engine.intake.watermarks import DROPPED_SECONDS
from spanjudge.features.alerts.status import AlertStatus, read_alerts
from spanjudge.features.status.accounts import AccountStatus, read_accounts
from spanjudge.features.status.attachments import AttachmentStatus, attachment_statuses
from spanjudge.features.status.destinations import KEEP_DAYS, DestinationStatus, read_destinations
from spanjudge.features.status.hints import (
    attachment_hints,
    shared_session_ids,
    traces_across_projects,
    unknown_projects,
)
from spanjudge.runtime.context import Context
from spanjudge.store import Database
from spanjudge.store.catalog import revision
from spanjudge.store.engine import dead_letters, projects, spending, watermarks
from spanjudge.store.engine.projects import Project
from spanjudge.store.features import early_feedback

_LATEST_DEAD_LETTERS = 3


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
    """Feedback that waits for its span, trace or session."""
    spending: list[AccountStatus]


async def read_status(context: Context) -> SystemStatus:
    async with context.database.read() as tx:
        catalog, balances = await context.catalog.current(tx), await spending.today(tx)
        attachments = await attachment_statuses(tx, catalog, balances)
        known, destinations = await projects.read(tx), await read_destinations(tx)
        silence = {name: tx.now - at for name, at in (await watermarks.heartbeats(tx)).items()}
        sources = [
            SourceStatus(x.source, x.lag, max(tx.now - x.time, 0) if x.time else None, x.lost)
            for x in await watermarks.of_sources(tx)
            if silence.get(x.source, 0) < KEEP_DAYS * 86_400
        ]
        return SystemStatus(
            projects=known,
            attachments=attachments,
            sources=sources,
            dead_letters=await dead_letters.count(tx),
            latest_dead_letters=await dead_letters.newest(tx, None, _LATEST_DEAD_LETTERS),
            hints=[
                *await traces_across_projects(tx),
                *_source_hints(sources, silence),
                *await shared_session_ids(tx),
                *unknown_projects({x.project for x in attachments}, [x.name for x in known]),
                *attachment_hints(attachments),
                *(f"{each.title} {each.trouble}" for each in destinations if each.trouble),
            ],
            alerts=await read_alerts(tx, catalog),
            destinations=destinations,
            early_feedback=(await early_feedback.totals(tx)).entries,
            spending=await read_accounts(tx, catalog, balances),
        )


async def list_projects(database: Database) -> list[Project]:
    async with database.read() as tx:
        return await projects.read(tx)


async def ping_database(database: Database) -> None:
    """Raises if the database cannot be read."""
    async with database.read() as tx:
        await revision(tx)


def _source_hints(sources: list[SourceStatus], silence: Mapping[str, float]) -> Iterator[str]:
    """`silence` has the seconds since any intake last reported on each source."""
    for each in sources:
        if each.lost:
            yield (
                f"Kafka removed up to {each.lost:,} records of {each.name} before they were read. "
                "Raise the topic's retention."
            )
    for each in sources:
        if silence.get(each.name, 0) >= DROPPED_SECONDS:
            unread = f"; {each.lag:,} or more records were left unread" if each.lag else ""
            yield (
                f"No intake has had {each.name} in its topology for over an hour, so nothing waits "
                f"for it any more{unread}"
            )
