"""Routes that judge stored traffic: backfills, single targets and retries."""

from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Body
from pydantic import BaseModel

from spanjudge.api.paging import Listing
from spanjudge.api.parameters import ATTACHMENT, RowId
from spanjudge.features.backfill import backfill, requeue
from spanjudge.features.backfill.backfill import BackfillProgress
from spanjudge.features.explain.explain import Explanation, explain
from spanjudge.features.lookup import find_target
from spanjudge.features.preview import estimate
from spanjudge.features.preview.estimate import CostEstimate
from spanjudge.features.search.annotations import TraceId
from spanjudge.features.time_ranges import TimeRange
from spanjudge.runtime.context import Context


class Queued(BaseModel):
    queued: int


def backfill_routes(context: Context) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["Explain, preview and backfill"])

    @router.post(f"{ATTACHMENT}/backfills/estimate")
    async def estimate_backfill(project: str, name: str, body: TimeRange) -> CostEstimate:
        attachment = (await context.current_catalog()).named(project, name)
        return await estimate.estimate_backfill(context, attachment, *body.nanoseconds())

    @router.post(f"{ATTACHMENT}/backfills", status_code=HTTPStatus.ACCEPTED)
    async def start_backfill(project: str, name: str, body: TimeRange) -> BackfillProgress:
        """Judges what began in the range, within the budget and behind live work."""
        return await get_backfill(
            await backfill.start_backfill(context, project, name, *body.nanoseconds())
        )

    @router.get(f"{ATTACHMENT}/backfills")
    async def list_backfills(project: str, name: str) -> Listing[BackfillProgress]:
        return Listing(data=await backfill.list_backfills(context, project, name))

    @router.get("/backfills/{backfill_id}")
    async def get_backfill(backfill_id: RowId) -> BackfillProgress:
        return await backfill.read_progress(context, backfill_id)

    @router.post("/backfills/{backfill_id}/cancel")
    async def cancel_backfill(backfill_id: RowId) -> BackfillProgress:
        await backfill.cancel_backfill(context, backfill_id)
        return await get_backfill(backfill_id)

    @router.post(f"{ATTACHMENT}/runs", status_code=HTTPStatus.ACCEPTED)
    async def run_one(
        project: str,
        name: str,
        target_id: Annotated[str, Body(embed=True, alias="id")],
        trace_id: Annotated[TraceId | None, Body(description="Of a span.")] = None,
    ) -> Explanation:
        """Judges one target, whatever the sampling rate and the filter say."""
        found = await find_target(context, project, target_id, trace_id)
        await requeue.run_one(context, project, name, found)
        return (await explain(context, target_id, project, trace_id))[0]

    @router.post(f"{ATTACHMENT}/retry", status_code=HTTPStatus.ACCEPTED)
    async def retry_failed(project: str, name: str) -> Queued:
        """Queues again each target whose latest run failed."""
        return Queued(queued=await requeue.retry_failed(context, project, name))

    return router
