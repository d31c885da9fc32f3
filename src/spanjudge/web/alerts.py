"""The list of past alerts, and an alert's link to the worst cases or to the attachment."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import RedirectResponse

from spanjudge.catalog import CatalogSnapshot
from spanjudge.catalog.alerts import watched_attachment
from spanjudge.catalog.models import AlertSpec
from spanjudge.catalog.models.alert import ON_SCORES
from spanjudge.features.alerts.state import read_firings
from spanjudge.features.time_ranges import Moment
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.engine import rollups
from spanjudge.store.engine.rollups import MINUTE
from spanjudge.store.engine.series import ATTACHED
from spanjudge.store.features import alerts
from spanjudge.store.features.alerts import AlertState
from spanjudge.web.cards import iso
from spanjudge.web.rendering import render
from spanjudge.web.urls import PROJECT, page_url

FIRINGS_PER_PAGE = 50


def alert_pages(context: Context) -> APIRouter:
    router = APIRouter()

    @router.get(f"{PROJECT}/alert-history")
    async def history(request: Request, project: str, before: Moment | None = None) -> Response:
        async with context.database.read() as tx:
            fired = await read_firings(tx, project, FIRINGS_PER_PAGE + 1, before)
        has_more = len(fired) > FIRINGS_PER_PAGE
        return render(
            request,
            "charts/alert_history.html",
            project=project,
            fired=fired[:FIRINGS_PER_PAGE],
            before=before,
            older=fired[-2].fired_at.isoformat() if has_more else None,
        )

    @router.get("/alerts/{alert_id}")
    async def alert(alert_id: int, since: Annotated[int, Query(ge=0, lt=2**33)] = 0) -> Response:
        """`since` chooses one of the times that it fired. By default the latest is meant."""
        async with context.database.read() as tx:
            catalog = await context.catalog.current(tx)
            spec, between = await _fault(tx, catalog, alert_id, since)
            return RedirectResponse(await _evidence_url(tx, catalog, spec, *between))

    return router


async def _fault(
    tx: Transaction, catalog: CatalogSnapshot, alert_id: int, since: int
) -> tuple[AlertSpec, tuple[float, float | None]]:
    """The alert as it was then, and the range at fault, which has no end while it fires."""
    if firing := await alerts.find_firing(tx, alert_id, since):
        return AlertSpec(**firing.definition), (firing.since, firing.resolved_at)
    found = [said for entry, said in catalog.state.present("alert") if entry.id == alert_id]
    if not found:
        raise HTTPException(404, "this alert has been removed, or never was")
    spec, state = AlertSpec(**found[0]), (await alerts.read(tx)).get(alert_id, AlertState(alert_id))
    return spec, (since or state.memo.get("since") or tx.now - spec.window_seconds, None)


async def _evidence_url(
    tx: Transaction, catalog: CatalogSnapshot, spec: AlertSpec, since: float, until: float | None
) -> str:
    attachment, project = watched_attachment(spec, catalog.state), ("projects", spec.project)
    asked = {"since": iso(since), "until": until and iso(max(until, since) + 1)}
    if spec.when == "failing" and attachment:
        return page_url(*project, "attachments", attachment, status="errors", **asked)
    if spec.when not in ON_SCORES:
        is_about_now = attachment and until is None
        return (
            page_url(*project, "attachments", attachment)
            if is_about_now
            else page_url(*project, **asked)
        )
    asked["until"] = asked["until"] or iso(max(tx.now, since) + MINUTE)
    source = (
        ATTACHED + attachment if attachment else await _source(tx, spec, since, until or tx.now)
    )
    if spec.label is None:
        asked["order"] = "lowest" if spec.is_downward else "highest"
    elif not spec.is_downward:
        asked["label"] = spec.label
    return page_url(*project, "cases", name=spec.watch, source=source, **asked)


async def _source(tx: Transaction, spec: AlertSpec, since: float, until: float) -> str:
    """An alert watches all feedback of one name, and a page shows that of one annotator kind.

    With no feedback, it watched an attachment that has since been removed.
    """
    found = await rollups.series_between(tx, spec.project, since, until)
    sources = sorted(each.source for each in found if each.name == spec.watch)
    return next((kind for kind in ("HUMAN", "LLM", "CODE", *sources) if kind in sources), "HUMAN")
