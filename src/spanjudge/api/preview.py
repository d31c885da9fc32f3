"""Routes that try an attachment on stored traffic, and store nothing."""

from typing import Annotated

from fastapi import APIRouter
from pydantic import Field

from spanjudge.api.parameters import ATTACHMENT
from spanjudge.catalog import AttachmentSpec, Catalog
from spanjudge.catalog.models import EvaluatorSpec, PromptSpec
from spanjudge.config import StrictModel
from spanjudge.engine.runner.budgets.reservations import BudgetAccounts
from spanjudge.features.preview.examples import Preview
from spanjudge.features.preview.preview import MAX_EXAMPLES, attachment_to_preview, preview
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


def preview_routes(context: Context, budgets: BudgetAccounts) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["Explain, preview and backfill"])

    async def run_preview(
        project: str, name: str, options: PreviewOptions, draft: Catalog | None
    ) -> Preview:
        attachment = await attachment_to_preview(context, project, name, draft)
        given = options.model_dump(include=set(PreviewOptions.model_fields))
        return await preview(context, budgets, attachment, **given)

    @router.post("/preview")
    async def preview_draft(body: DraftAttachment) -> Preview:
        """Runs an attachment that need not be saved. No annotation or run is stored."""
        spec = body.attachment
        draft = Catalog(prompts=body.prompts, evaluators=body.evaluators, attachments=[spec])
        return await run_preview(spec.project, spec.name, body, draft)

    @router.post(f"{ATTACHMENT}/preview")
    async def preview_saved(project: str, name: str, body: PreviewOptions | None = None) -> Preview:
        return await run_preview(project, name, body or PreviewOptions(), None)

    return router
