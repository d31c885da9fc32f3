"""Routes that judge stored traffic: backfills, single targets and retries."""

from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Body
from pydantic import BaseModel

from spanjudge.api.annotations import TraceId
from spanjudge.api.paging import Listing
from spanjudge.api.parameters import ATTACHMENT, RowId
from spanjudge.features.backfill.backfill import Backfiller
from spanjudge.features.backfill.progress import BackfillProgress, progress_of, read_progress
from spanjudge.features.explain.explain import Explanation, explain
from spanjudge.features.lookup import UnknownIdError, find_id
from spanjudge.features.preview import estimate
from spanjudge.features.preview.estimate import CostEstimate
from spanjudge.features.time_ranges import TimeRange
from spanjudge.runtime.context import Context
from spanjudge.store.features import backfills


class Queued(BaseModel):
    queued: int


def backfill_routes(context: Context) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["Explain, preview and backfill"])
    database, backfiller = context.database, Backfiller(context)

    @router.post(f"{ATTACHMENT}/backfills/estimate")
    async def estimate_backfill(project: str, name: str, body: TimeRange) -> CostEstimate:
        attachment = (await context.current_catalog()).named(project, name)
        return await estimate.estimate_backfill(context, attachment, *body.nanoseconds())

    @router.post(f"{ATTACHMENT}/backfills", status_code=HTTPStatus.ACCEPTED)
    async def start_backfill(project: str, name: str, body: TimeRange) -> BackfillProgress:
        """Judges what began in the range, within the budget and behind live work."""
        return await get_backfill(await backfiller.start(project, name, *body.nanoseconds()))

    @router.get(f"{ATTACHMENT}/backfills")
    async def list_backfills(project: str, name: str) -> Listing[BackfillProgress]:
        async with database.read() as tx:
            attachment = (await context.catalog.current(tx)).named(project, name)
            found = await backfills.newest(tx, attachment_id=attachment.id)
            return Listing(data=[await progress_of(tx, each) for each in found])

    @router.get("/backfills/{backfill_id}")
    async def get_backfill(backfill_id: RowId) -> BackfillProgress:
        return await read_progress(database, backfill_id)

    @router.post("/backfills/{backfill_id}/cancel")
    async def cancel_backfill(backfill_id: RowId) -> BackfillProgress:
        await backfiller.cancel(backfill_id)
        return await get_backfill(backfill_id)

    @router.post(f"{ATTACHMENT}/runs", status_code=HTTPStatus.ACCEPTED)
    async def run_one(
        project: str,
        name: str,
        target_id: Annotated[str, Body(embed=True, alias="id")],
        trace_id: Annotated[TraceId | None, Body(description="Of a span.")] = None,
    ) -> Explanation:
        """Judges one target, whatever the sampling rate and the filter say."""
        async with database.read() as tx:
            matches = await find_id(tx, target_id, project)
        # A span's id is unique only within its trace.
        within = [trace_id in (None, each.row.target().trace_id) for each in matches]
        if not any(within):
            raise UnknownIdError(f"{target_id!r} is not in the trace {trace_id}")
        await backfiller.run_one(project, name, matches[within.index(True)])
        return (await explain(context, target_id, project))[within.index(True)]

    @router.post(f"{ATTACHMENT}/retry", status_code=HTTPStatus.ACCEPTED)
    async def retry_failed(project: str, name: str) -> Queued:
        """Queues again each target whose latest run failed."""
        return Queued(queued=await backfiller.retry_failed(project, name))

    return router
