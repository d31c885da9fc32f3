"""Routes that look at stored traffic, or judge it: explain, preview, backfill and single runs."""

from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Body
from pydantic import BaseModel, Field

from spanjudge.api.annotations import TraceId
from spanjudge.api.paging import Listing
from spanjudge.api.parameters import ATTACHMENT, PROJECT, RowId
from spanjudge.catalog import AttachmentSpec, Catalog
from spanjudge.catalog.models import EvaluatorSpec, PromptSpec
from spanjudge.config import StrictModel
from spanjudge.engine.runner.budgets.accounts import BudgetAccounts
from spanjudge.features.backfill.backfill import Backfiller
from spanjudge.features.backfill.progress import BackfillProgress, progress_of, read_progress
from spanjudge.features.explain.explain import Explanation, explain
from spanjudge.features.lookup import UnknownIdError, find_id
from spanjudge.features.preview.estimate import CostEstimate, estimate_range
from spanjudge.features.preview.preview import MAX_EXAMPLES, attachment_to_preview, preview
from spanjudge.features.preview.showing import Preview
from spanjudge.features.time_ranges import TimeRange
from spanjudge.runtime.context import Context
from spanjudge.store.features import backfills


class PreviewOptions(StrictModel):
    ids: Annotated[list[str], Field(max_length=MAX_EXAMPLES)] = []
    """Spans, traces or sessions. With none, the newest that the attachment would choose."""
    limit: Annotated[int, Field(ge=0, le=MAX_EXAMPLES)] = 3
    evaluate: bool = True
    """If false, no evaluator is called and nothing is spent."""


class DraftAttachment(PreviewOptions):
    attachment: AttachmentSpec
    evaluators: list[EvaluatorSpec] = []
    prompts: list[PromptSpec] = []
    """These and the evaluators stand in for any saved ones of the same name."""


class Queued(BaseModel):
    queued: int


def past_routes(context: Context, budgets: BudgetAccounts) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["Explain, preview and backfill"])
    database, backfiller = context.database, Backfiller(context)

    async def run_preview(
        project: str, name: str, options: PreviewOptions, draft: Catalog | None
    ) -> Preview:
        attachment = await attachment_to_preview(context, project, name, draft)
        given = options.model_dump(include=set(PreviewOptions.model_fields))
        return await preview(context, budgets, attachment, **given)

    @router.get(PROJECT + "/explain/{target_id:rest}")
    async def explain_id(project: str, target_id: str) -> Explanation:
        """What each attachment decided about a span, a trace or a session, and why."""
        return (await explain(context, target_id, project))[0]

    @router.post("/preview")
    async def preview_draft(body: DraftAttachment) -> Preview:
        """Runs an attachment that need not be saved. No annotation or run is stored."""
        spec = body.attachment
        draft = Catalog(prompts=body.prompts, evaluators=body.evaluators, attachments=[spec])
        return await run_preview(spec.project, spec.name, body, draft)

    @router.post(f"{ATTACHMENT}/preview")
    async def preview_saved(project: str, name: str, body: PreviewOptions | None = None) -> Preview:
        return await run_preview(project, name, body or PreviewOptions(), None)

    @router.post(f"{ATTACHMENT}/backfills/estimate")
    async def estimate_backfill(project: str, name: str, body: TimeRange) -> CostEstimate:
        async with database.read() as tx:
            attachment = (await context.catalog.current(tx)).named(project, name)
            return await estimate_range(tx, attachment, context.topology, *body.nanoseconds())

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
