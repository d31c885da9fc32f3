"""The list of past alerts, and an alert's links to what made it fire."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import RedirectResponse

from spanjudge.access import Permission, needs
from spanjudge.api.paging import page_of
from spanjudge.features.alerts.status import AlertEvidence, find_evidence, list_firings
from spanjudge.features.time_ranges import Moment
from spanjudge.runtime.context import Context
from spanjudge.store.engine.rollups import MINUTE
from spanjudge.web.charts import iso_time
from spanjudge.web.rendering import render
from spanjudge.web.urls import PROJECT, page_url

FIRINGS_PER_PAGE = 50


def alert_pages(context: Context) -> APIRouter:
    router = APIRouter()

    @router.get(f"{PROJECT}/alert-history")
    @needs(Permission.READ)
    async def history(request: Request, project: str, before: Moment | None = None) -> Response:
        fired = await list_firings(context.database, project, FIRINGS_PER_PAGE + 1, before)
        page = page_of(fired, FIRINGS_PER_PAGE, lambda each: each.fired_at.isoformat())
        template = "charts/alert_history.html"
        return render(request, template, project=project, fired=page, before=before)

    @router.get("/alerts/{alert_id}")
    @needs(Permission.READ, in_any_project=True)
    async def alert(
        alert_id: int, since: Annotated[int, Query(ge=0, lt=2**33)] = 0, why: bool = False
    ) -> Response:
        """`since` chooses one of the times that it fired. By default the latest is meant."""
        if (evidence := await find_evidence(context, alert_id, since)) is None:
            raise HTTPException(404, "there is no such alert; it may have been removed")
        return RedirectResponse(_evidence_url(evidence, why))

    return router


def _evidence_url(evidence: AlertEvidence, why: bool) -> str:
    spec, attachment = evidence.spec, evidence.attachment
    since, until, project = evidence.since, evidence.until, ("projects", spec.project)
    query: dict[str, Any] = {
        "since": iso_time(since),
        "until": until and iso_time(max(until, since) + 1),
        "where": spec.slice.parameters() or None,
    }
    # These give the page a button that opens a queue. A firing alert's notice has its own.
    if evidence.firing_since and not why and (until or evidence.source):
        query |= {"alert": spec.name, "alert_since": evidence.firing_since.isoformat()}
    if spec.when == "failing" and attachment:
        return page_url(*project, "attachments", attachment, status="errors", **query)
    if evidence.source is None:
        if attachment and until is None and not spec.where:
            return page_url(*project, "attachments", attachment)
        split = "version" if why and spec.traffic else None
        return page_url(*project, split=split, **query)
    query["until"] = query["until"] or iso_time(max(evidence.now, since) + MINUTE)
    query |= {"name": spec.watch, "source": evidence.source}
    if why:
        bad = "low" if spec.is_downward else "high"
        return page_url(*project, "why", label=spec.label, bad=bad, **query)
    query |= spec.worst_cases
    return page_url(*project, "cases", **query)
