"""Routes that judge traffic that is already stored, or explain it: previews, backfills, retries."""

from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Body
from pydantic import BaseModel, Field

from spanjudge.access import Permission, needs
from spanjudge.api.paging import Listing
from spanjudge.api.parameters import ATTACHMENT, EXPLANATION, RowId
from spanjudge.catalog import AttachmentSpec, Catalog
from spanjudge.catalog.models import EvaluatorSpec, PromptSpec
from spanjudge.config import StrictModel
from spanjudge.engine.runner.budgets.reservations import BudgetAccounts
from spanjudge.features.backfill import backfill, requeue
from spanjudge.features.backfill.backfill import BackfillProgress
from spanjudge.features.explain.explain import Explanation, explain
from spanjudge.features.lookup import find_target
from spanjudge.features.preview import estimate
from spanjudge.features.preview.estimate import CostEstimate
from spanjudge.features.preview.preview import MAX_EXAMPLES, Preview, attachment_to_preview, preview
from spanjudge.features.search.annotations import TraceId
from spanjudge.features.time_ranges import TimeRange
from spanjudge.runtime.context import Context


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
    """These prompts and evaluators stand in for any saved ones of the same name."""


class Queued(BaseModel):
    queued: int


def stored_traffic_routes(context: Context, budgets: BudgetAccounts) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["Explain, preview and backfill"])

    @router.get(EXPLANATION)
    @needs(Permission.READ)
    async def explain_id(project: str, target_id: str) -> Explanation:
        """Says what each attachment decided about a span, a trace or a session, and why."""
        return (await explain(context, target_id, project))[0]

    async def run_preview(
        project: str, name: str, options: PreviewOptions, draft: Catalog | None
    ) -> Preview:
        attachment = await attachment_to_preview(context, project, name, draft)
        given = options.model_dump(include=set(PreviewOptions.model_fields))
        return await preview(context, budgets, attachment, **given)

    @router.post("/preview")
    @needs(Permission.EDIT, in_any_project=True)
    async def preview_draft(body: DraftAttachment) -> Preview:
        """Previews the body's `attachment`, `evaluators` and `prompts`, which need not be saved.

        In all else it is as the preview of a saved attachment.
        """
        spec = body.attachment
        draft = Catalog(prompts=body.prompts, evaluators=body.evaluators, attachments=[spec])
        return await run_preview(spec.project, spec.name, body, draft)

    @router.post(f"{ATTACHMENT}/preview")
    @needs(Permission.EDIT)
    async def preview_saved(project: str, name: str, body: PreviewOptions | None = None) -> Preview:
        """Tries a saved attachment on stored traffic. No annotation or run is stored.

        Of a target with over 8 MiB of spans, `payload` has only the first of `spans` or `traces`.
        """
        return await run_preview(project, name, body or PreviewOptions(), None)

    @router.post(f"{ATTACHMENT}/backfills/estimate")
    @needs(Permission.EDIT)
    async def estimate_backfill(project: str, name: str, body: TimeRange) -> CostEstimate:
        """Estimates what a backfill from `since` to `until` would judge and cost."""
        attachment = (await context.current_catalog()).named(project, name)
        return await estimate.estimate_backfill(context, attachment, *body.nanoseconds())

    @router.post(f"{ATTACHMENT}/backfills", status_code=HTTPStatus.ACCEPTED)
    @needs(Permission.EDIT)
    async def start_backfill(project: str, name: str, body: TimeRange) -> BackfillProgress:
        """Starts to judge the traffic that began from `since` to `until`.

        It keeps within the budget, and gives way to live work.
        """
        backfill_id = await backfill.start_backfill(context, project, name, *body.nanoseconds())
        return await get_backfill(backfill_id)

    @router.get(f"{ATTACHMENT}/backfills")
    @needs(Permission.READ)
    async def list_backfills(project: str, name: str) -> Listing[BackfillProgress]:
        """Lists the attachment's backfills, each with its progress."""
        return Listing(data=await backfill.list_backfills(context, project, name))

    @router.get("/backfills/{backfill_id}")
    @needs(Permission.READ, in_any_project=True)
    async def get_backfill(backfill_id: RowId) -> BackfillProgress:
        """Returns a backfill's progress."""
        return await backfill.read_progress(context, backfill_id)

    @router.post("/backfills/{backfill_id}/cancel")
    @needs(Permission.EDIT, in_any_project=True)
    async def cancel_backfill(backfill_id: RowId) -> BackfillProgress:
        """Cancels a backfill, and returns its progress."""
        await backfill.cancel_backfill(context, backfill_id)
        return await get_backfill(backfill_id)

    @router.post(f"{ATTACHMENT}/runs", status_code=HTTPStatus.ACCEPTED)
    @needs(Permission.EDIT)
    async def run_one(
        project: str,
        name: str,
        target_id: Annotated[str, Body(embed=True, alias="id")],
        trace_id: Annotated[TraceId | None, Body(description="Of a span.")] = None,
    ) -> Explanation:
        """Judges the target that has `id`, whatever the sampling rate and the filter say.

        If several traces have a span of that id, give the `trace_id` too.
        """
        found = await find_target(context, project, target_id, trace_id)
        await requeue.run_one(context, project, name, found)
        return (await explain(context, target_id, project, trace_id))[0]

    @router.post(f"{ATTACHMENT}/retry", status_code=HTTPStatus.ACCEPTED)
    @needs(Permission.EDIT)
    async def retry_failed(project: str, name: str) -> Queued:
        """Queues again each target whose latest run failed."""
        return Queued(queued=await requeue.retry_failed(context, project, name))

    return router
