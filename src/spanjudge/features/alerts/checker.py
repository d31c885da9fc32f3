"""How does an alert fire once and resolve once, however many replicas check it?

A check is saved only if no other was saved since it read the state. The message goes into the
outbox in that same transaction.
"""

import logging
import re
from dataclasses import replace
from functools import partial
from typing import Any

from spanjudge.catalog import CatalogSnapshot
from spanjudge.catalog.alerts import watched_attachment
from spanjudge.catalog.models import AlertSpec
from spanjudge.features.alerts.conditions import find
from spanjudge.features.alerts.look import CHECK_SECONDS, AlertContext, ConditionResult
from spanjudge.features.alerts.state import link_to
from spanjudge.runtime.context import Context
from spanjudge.store import DatabaseUnavailableError, Transaction
from spanjudge.store import catalog as stored
from spanjudge.store.catalog import CatalogEntry
from spanjudge.store.columns import utc
from spanjudge.store.engine import destinations, outbox
from spanjudge.store.features import alerts
from spanjudge.store.features.alerts import AlertState, Firing

logger = logging.getLogger(__name__)

POLL_SECONDS = 5


class AlertChecker:
    def __init__(self, context: Context) -> None:
        self._database = context.database
        self._catalog = context.catalog
        self._holds_for: dict[int, float] = {}

    async def step(self) -> None:
        """Checks each alert that is due, or has been edited."""
        async with self._database.read() as tx:
            catalog, now = await self._catalog.current(tx), tx.now
            entries = [x for key, x in catalog.state.entries.items() if key.kind == "alert"]
            states = await alerts.read(tx) if entries else {}
        for entry in entries:
            state = states.get(entry.id, AlertState(entry.id))
            is_on = entry.definition and entry.definition["enabled"]
            holds_for = self._holds_for.get(entry.id, CHECK_SECONDS)
            is_due = is_on and now - state.checked_at >= holds_for
            if entry.version > state.version or (entry.version == state.version and is_due):
                try:
                    await self._check(catalog, entry, state)
                except DatabaseUnavailableError:
                    raise
                except Exception:  # The other alerts must still be checked.
                    logger.exception("%s could not be checked", entry.key)

    async def _check(
        self, catalog: CatalogSnapshot, entry: CatalogEntry, state: AlertState
    ) -> None:
        async with self._database.read() as tx:
            versions = [entry] if entry.definition else await stored.history(tx, entry.key)
            spec = AlertSpec(**next(each.definition for each in versions if each.definition))
            if entry.definition is None or not spec.enabled:
                finding = ConditionResult(
                    False, f"The alert is {'disabled' if entry.definition else 'removed'}."
                )
            else:
                finding = await find(tx, await _look(tx, catalog, entry, spec, state))
        self._holds_for[entry.id] = finding.holds_for
        is_news = finding.is_firing != state.is_firing
        after = replace(
            state,
            turn=state.turn + 1,
            checked_at=tx.now,
            version=entry.version,
            changed_at=tx.now if is_news else state.changed_at,
            is_firing=finding.is_firing,
            summary=finding.summary,
            memo=finding.memo,
        )
        news = _news(spec, state, after, catalog.state.mark) if is_news else None
        firing = _firing(spec, state, after) if is_news else None
        if await self._database.write(partial(_save, spec, after, news, firing)):
            level = logging.WARNING if after.is_firing else logging.INFO
            logger.log(level, "%s %s", entry.key, "is firing" if after.is_firing else "is resolved")


async def _look(
    tx: Transaction,
    catalog: CatalogSnapshot,
    entry: CatalogEntry,
    spec: AlertSpec,
    state: AlertState,
) -> AlertContext:
    if state.version not in (0, entry.version):
        last = next(x for x in await stored.history(tx, entry.key) if x.version == state.version)
        if (
            last.definition is None
            or AlertSpec(**last.definition | {"notify": spec.notify}) != spec
        ):
            state = AlertState(entry.id)
    name = watched_attachment(spec, catalog.state)
    attachment = catalog.named(spec.project, name) if name else None
    return AlertContext(spec, attachment, state, entry.created_at.timestamp(), tx.now)


def _news(spec: AlertSpec, before: AlertState, after: AlertState, mark: str) -> dict[str, Any]:
    since = (after.memo or before.memo).get("since")
    return {
        "id": outbox.subject_of(mark, after.alert_id, after.turn).hex(),
        "state": "firing" if after.is_firing else "resolved",
        "project": spec.project,
        "alert": spec.name,
        "watch": spec.watch,
        "when": spec.when,
        "summary": after.summary,
        "time": utc(after.checked_at),
        "link": link_to(after.alert_id, since),
    }


def _firing(spec: AlertSpec, before: AlertState, after: AlertState) -> Firing:
    fired = after if after.is_firing else before
    at, summary = fired.changed_at or fired.checked_at, fired.summary
    if spec.when == "paused":  # The provider's words might quote a span, and history is not erased.
        summary = re.sub(r"(is paused: .*?) \(.*", r"\1", summary, flags=re.DOTALL)
    since = fired.memo.get("since") or int(at - spec.window_seconds)
    ending = (None, None) if after.is_firing else (after.changed_at, after.summary)
    definition = spec.model_dump(mode="json")
    return Firing(after.alert_id, at, spec.project, definition, since, summary, *ending)


async def _save(
    spec: AlertSpec,
    state: AlertState,
    news: dict[str, Any] | None,
    firing: Firing | None,
    tx: Transaction,
) -> bool:
    """Says whether it is this replica that tells the news."""
    if not (await alerts.save(tx, state) and news and firing):
        return False
    await alerts.save_firing(tx, firing)
    webhooks = [
        each.id
        for each in await destinations.read(tx)
        if each.kind == "webhook" and (spec.notify is None or each.name in spec.notify)
    ]
    await outbox.add(tx, webhooks, [(outbox.subject_of("alert", state.alert_id), news)])
    return True
