"""Routes that show funnels, runs, projects and the status, and that resume skipped targets."""

from http import HTTPStatus
from operator import attrgetter
from typing import Any

from fastapi import APIRouter

from spanjudge.access import Permission, needs
from spanjudge.api.paging import DEFAULT_LIMIT, Limit, Listing, Page, RowCursor, page_of
from spanjudge.api.parameters import ATTACHMENT
from spanjudge.api.stored_traffic import Queued
from spanjudge.features.backfill.requeue import resume_skipped
from spanjudge.features.explain.reasons import RunRecord
from spanjudge.features.status import attachments
from spanjudge.features.status.status import SystemStatus, list_projects, read_status
from spanjudge.runtime.context import Context
from spanjudge.store.engine.funnels import Funnel
from spanjudge.store.engine.projects import Project
from spanjudge.store.engine.runs import RunStatus


def operation_routes(context: Context) -> APIRouter:
    router, database = APIRouter(prefix="/v1", tags=["Operations"]), context.database

    @router.get(f"{ATTACHMENT}/funnel", response_model_exclude_none=True)
    @needs(Permission.READ)
    async def get_funnel(project: str, name: str) -> Funnel:
        """Counts each target that the attachment has seen, once, under its latest state."""
        return await attachments.read_funnel(context, project, name)

    @router.get(f"{ATTACHMENT}/runs", response_model=Page[RunRecord])
    @needs(Permission.READ)
    async def list_runs(
        project: str,
        name: str,
        status: RunStatus | None = None,
        limit: Limit = DEFAULT_LIMIT,
        cursor: RowCursor = None,
    ) -> Any:
        """Lists the attachment's runs, or those with a `status`, newest first."""
        found = await attachments.list_runs(context, project, name, status, cursor, limit + 1)
        return page_of(found, limit, attrgetter("id"))

    @router.post(f"{ATTACHMENT}/resume", status_code=HTTPStatus.ACCEPTED)
    @needs(Permission.EDIT)
    async def resume(project: str, name: str) -> Queued:
        """Queues again each target that was skipped because the attachment was disabled."""
        return Queued(queued=await resume_skipped(context, project, name))

    @router.get("/projects", name="list_projects")
    @needs(Permission.READ, in_any_project=True)
    async def get_projects() -> Listing[Project]:
        """Lists the projects, each with the counts of its traffic."""
        return Listing(data=await list_projects(database))

    @router.get("/status")
    @needs(Permission.READ, in_any_project=True)
    async def get_status() -> SystemStatus:
        """Returns what `spanjudge status` shows, including the alerts that are firing."""
        return await read_status(context)

    return router
