"""Routes that show what the pipeline has done: funnels, runs and status."""

from http import HTTPStatus
from operator import attrgetter
from typing import Any

from fastapi import APIRouter

from spanjudge.api.backfill import Queued
from spanjudge.api.entries import find_versions
from spanjudge.api.paging import DEFAULT_LIMIT, Limit, Listing, Page, RowCursor, page_of
from spanjudge.api.parameters import ATTACHMENT
from spanjudge.features.backfill.requeue import resume_skipped
from spanjudge.features.explain.findings import RunRecord
from spanjudge.features.status.status import SystemStatus, read_status
from spanjudge.runtime.context import Context
from spanjudge.store.catalog import EntryKey
from spanjudge.store.engine import funnels, projects, run_history, runs
from spanjudge.store.engine.funnels import Funnel
from spanjudge.store.engine.projects import Project


def operation_routes(context: Context) -> APIRouter:
    database = context.database
    router = APIRouter(prefix="/v1", tags=["Operations"])

    @router.get(f"{ATTACHMENT}/funnel", response_model_exclude_none=True)
    async def get_funnel(project: str, name: str) -> Funnel:
        """Each target that the attachment has seen, counted once under its latest state."""
        async with database.read() as tx:
            attachment = (await find_versions(tx, EntryKey("attachment", project, name)))[0]
            return (await funnels.read(tx)).get(attachment.id, Funnel())

    @router.get(f"{ATTACHMENT}/runs", response_model=Page[RunRecord])
    async def list_runs(
        project: str,
        name: str,
        status: runs.RunStatus | None = None,
        limit: Limit = DEFAULT_LIMIT,
        cursor: RowCursor = None,
    ) -> Any:
        """Newest first."""
        async with database.read() as tx:
            attachment = (await find_versions(tx, EntryKey("attachment", project, name)))[0]
            found = await run_history.newest(tx, attachment.id, status, cursor, limit + 1)
        return page_of([RunRecord.of(each) for each in found], limit, attrgetter("id"))

    @router.post(f"{ATTACHMENT}/resume", status_code=HTTPStatus.ACCEPTED)
    async def resume(project: str, name: str) -> Queued:
        """Queues again each target that was skipped because the attachment was disabled."""
        return Queued(queued=await resume_skipped(context, project, name))

    @router.get("/projects")
    async def list_projects() -> Listing[Project]:
        async with database.read() as tx:
            return Listing(data=await projects.read(tx))

    @router.get("/status")
    async def get_status() -> SystemStatus:
        return await read_status(context)

    return router
