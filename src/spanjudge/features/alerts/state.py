"""The state of each alert and the times that it fired, for `status`, the API and the pages."""

from dataclasses import dataclass
from datetime import datetime

from spanjudge.catalog import CatalogSnapshot
from spanjudge.catalog.models.alert import Condition
from spanjudge.store import Transaction
from spanjudge.store.columns import utc
from spanjudge.store.features import alerts
from spanjudge.store.features.alerts import AlertState


@dataclass(frozen=True)
class AlertStatus:
    id: int
    project: str
    name: str
    watch: str
    when: Condition
    enabled: bool
    firing: bool
    summary: str
    changed_at: datetime | None
    """When it last fired or resolved."""
    checked_at: datetime | None


@dataclass(frozen=True)
class AlertFiring:
    alert: str
    watch: str
    when: Condition
    summary: str
    since: datetime
    """The start of the traffic or runs that were at fault."""
    fired_at: datetime
    resolved_at: datetime | None
    resolution: str | None
    link: str
    """The path of the page that shows the fault."""


async def read_firings(
    tx: Transaction, project: str, limit: int, before: datetime | None = None
) -> list[AlertFiring]:
    """Newest first, with those of alerts that have since been removed."""
    # A datetime is rounded to microseconds, so it may lie just after the time that it came from.
    latest = before.timestamp() - 1e-6 if before else None
    found = await alerts.newest_firings(tx, project, limit, latest)
    return [
        AlertFiring(
            alert=each.definition["name"],
            watch=each.definition["watch"],
            when=each.definition["when"],
            summary=each.summary,
            since=utc(each.since),
            fired_at=utc(each.fired_at),
            resolved_at=utc(each.resolved_at) if each.resolved_at else None,
            resolution=each.resolution,
            link=link_to(each.alert_id, each.since),
        )
        for each in found
    ]


def link_to(alert_id: int, since: int | None) -> str:
    return f"/alerts/{alert_id}" + (f"?since={since}" if since else "")


async def read_alerts(
    tx: Transaction, catalog: CatalogSnapshot, project: str | None = None
) -> list[AlertStatus]:
    """Those that are firing come first."""
    present = [x for x in catalog.state.present("alert") if project in (None, x[0].key.scope)]
    states = await alerts.read(tx) if present else {}
    found = []
    for entry, definition in present:
        state = states.get(entry.id, AlertState(entry.id))
        found.append(
            AlertStatus(
                entry.id,
                **{key: definition[key] for key in ("project", "name", "watch", "when", "enabled")},
                firing=state.is_firing,
                summary=state.summary,
                changed_at=utc(state.changed_at) if state.changed_at else None,
                checked_at=utc(state.checked_at) if state.checked_at else None,
            )
        )
    return sorted(found, key=lambda each: not each.firing)
