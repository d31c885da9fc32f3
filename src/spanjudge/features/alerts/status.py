"""The state of each alert and the times that it fired, for `status`, the API and the pages."""

from dataclasses import dataclass
from datetime import datetime

from spanjudge.access import current_caller
from spanjudge.catalog import CatalogSnapshot
from spanjudge.catalog.attachments import watched_attachment
from spanjudge.catalog.models import AlertSpec
from spanjudge.catalog.models.alert import SCORE_CONDITIONS, Condition
from spanjudge.runtime.context import Context
from spanjudge.store import Database, Transaction
from spanjudge.store.columns import utc
from spanjudge.store.engine.series import ATTACHMENT_PREFIX
from spanjudge.store.features import alerts, rollup_totals
from spanjudge.store.features.alerts import AlertState


@dataclass(frozen=True)
class AlertStatus:
    id: int
    project: str
    name: str
    watch: str
    where: dict[str, list[str]]
    when: Condition
    enabled: bool
    firing: bool
    summary: str
    changed_at: datetime | None
    """When the alert last fired or resolved."""
    checked_at: datetime | None


@dataclass(frozen=True)
class AlertFiring:
    alert: str
    watch: str
    where: dict[str, list[str]]
    when: Condition
    summary: str
    since: datetime
    """The start of the traffic or runs that were at fault."""
    fired_at: datetime
    resolved_at: datetime | None
    resolution: str | None
    link: str
    """The path of the page that shows the fault."""


@dataclass(frozen=True)
class AlertEvidence:
    """Where to find what made an alert fire."""

    spec: AlertSpec
    """The alert as it was then."""
    attachment: str | None
    source: str | None
    """The source of the series that it watched, if its condition is on scores."""
    since: float
    until: float | None
    """None while the alert fires."""
    now: float
    firing_since: datetime | None
    """The `since` of that firing in the alert's history. None if it has never fired."""


async def list_firings(
    database: Database, project: str, limit: int, before: datetime | None
) -> list[AlertFiring]:
    async with database.read() as tx:
        return await read_firings(tx, project, limit, before)


async def read_firings(
    tx: Transaction, project: str, limit: int, before: datetime | None = None
) -> list[AlertFiring]:
    """Returns the newest firings first, including those of alerts that have been removed."""
    # A datetime is rounded to microseconds, so it may lie just after the time that it came from.
    latest = before.timestamp() - 1e-6 if before else None
    return [
        AlertFiring(
            alert=each.definition["name"],
            watch=each.definition["watch"],
            where=each.definition.get("where") or {},
            when=each.definition["when"],
            summary=each.summary,
            since=utc(each.since),
            fired_at=utc(each.fired_at),
            resolved_at=utc(each.resolved_at) if each.resolved_at else None,
            resolution=each.resolution,
            link=link_to(each.alert_id, each.since),
        )
        for each in await alerts.newest_firings(tx, project, limit, latest)
    ]


def link_to(alert_id: int, since: int | None) -> str:
    return f"/alerts/{alert_id}" + (f"?since={since}" if since else "")


async def read_alerts(
    tx: Transaction, catalog: CatalogSnapshot, project: str | None = None
) -> list[AlertStatus]:
    """Alerts that are firing come first."""
    present = [x for x in catalog.state.present("alert") if project in (None, x[0].key.scope)]
    states = await alerts.read(tx) if present else {}
    found = []
    for entry, definition in present:
        state = states.get(entry.id, AlertState(entry.id))
        found.append(
            AlertStatus(
                entry.id,
                **{key: definition[key] for key in ("project", "name", "watch", "when", "enabled")},
                where=definition.get("where") or {},
                firing=state.is_firing,
                summary=state.summary,
                changed_at=utc(state.changed_at) if state.changed_at else None,
                checked_at=utc(state.checked_at) if state.checked_at else None,
            )
        )
    return sorted(found, key=lambda each: not each.firing)


async def find_evidence(context: Context, alert_id: int, since: float) -> AlertEvidence | None:
    """`since` chooses a firing, or with 0 the latest. Returns None for an unknown alert."""
    async with context.database.read() as tx:
        catalog = await context.catalog.current(tx)
        definitions = {entry.id: definition for entry, definition in catalog.state.present("alert")}
        if firing := await alerts.find_firing(tx, alert_id, int(since)):
            spec, since, until = AlertSpec(**firing.definition), firing.since, firing.resolved_at
        elif alert_id in definitions:
            spec, until = AlertSpec(**definitions[alert_id]), None
            state = (await alerts.read(tx)).get(alert_id, AlertState(alert_id))
            since = since or state.details.get("since") or tx.now - spec.window_seconds
        else:
            return None
        if not current_caller().sees(spec.project):
            return None
        attachment, source = watched_attachment(spec, catalog.state), None
        if spec.traffic:  # Its charts show what came before the fault too.
            since = max(since - spec.window_seconds, 0)
        elif spec.when in SCORE_CONDITIONS and attachment:
            source = ATTACHMENT_PREFIX + attachment
        elif spec.when in SCORE_CONDITIONS:
            # An alert watches all feedback of one name, and a page shows one annotator kind.
            # With no feedback, it watched an attachment that has since been removed.
            found = await rollup_totals.series_between(tx, spec.project, since, until or tx.now)
            sources = sorted(each.source for each in found if each.name == spec.watch)
            source = next((x for x in ("HUMAN", "LLM", "CODE", *sources) if x in sources), "HUMAN")
        firing_since = utc(firing.since) if firing else None
        return AlertEvidence(spec, attachment, source, since, until, tx.now, firing_since)
