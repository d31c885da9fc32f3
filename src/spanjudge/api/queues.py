"""Routes that open review queues, hand out their items and take labels."""

from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from pydantic import Field, FiniteFloat

from spanjudge.access import Permission, needs
from spanjudge.api.paging import Listing
from spanjudge.api.parameters import PROJECT, Expected, RowId
from spanjudge.config import StrictModel
from spanjudge.features.queues import opening, progress
from spanjudge.features.queues.opening import QueueRequest
from spanjudge.features.queues.progress import Queue, QueueItem
from spanjudge.features.queues.reviewing import Claim, QueueReview
from spanjudge.features.review.labels import SavedLabel
from spanjudge.runtime.context import Context
from spanjudge.store.engine.annotations import AnnotationResult

_Reviewer = Annotated[str, Query(max_length=100, description="Tells apart people who share a key.")]


class ItemLabel(StrictModel):
    label: str | None = None
    score: FiniteFloat | None = None
    """In place of `label`, in a queue that has no choices."""
    explanation: Annotated[str | None, Field(max_length=10_000)] = None
    run_id: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    """That of the claim. It says which verdict was seen, should the target be judged again."""


def queue_routes(context: Context) -> APIRouter:
    router = APIRouter(prefix=f"/v1{PROJECT}/queues", tags=["Review queues"])

    async def review_of(project: str, queue_id: RowId, reviewer: _Reviewer = "") -> QueueReview:
        return QueueReview(context, project, queue_id, reviewer)

    Review = Annotated[QueueReview, Depends(review_of)]  # noqa: N806

    @router.get("")
    @needs(Permission.READ)
    async def list_queues(project: str) -> Listing[Queue]:
        """Lists the project's review queues: the open ones first, and the newest first."""
        return Listing(data=await progress.list_queues(context, project))

    @router.post("")
    @needs(Permission.REVIEW)
    async def open_queue(project: str, body: QueueRequest) -> Queue:
        """Makes a queue of a search, a theme or an alert's firing, or gives its open one."""
        queue_id = await opening.open_queue(context, project, body)
        return await progress.read_queue(context, project, queue_id)

    @router.get("/{queue_id}")
    @needs(Permission.READ)
    async def get_queue(project: str, queue_id: RowId) -> Queue:
        """Returns what a queue asks, and how far it is."""
        return await progress.read_queue(context, project, queue_id)

    @router.get("/{queue_id}/items")
    @needs(Permission.READ)
    async def list_queue_items(project: str, queue_id: RowId) -> Listing[QueueItem]:
        """Lists all of a queue's items, each with its state, its reviewer and its label."""
        return Listing(data=await progress.list_items(context, project, queue_id))

    @router.post("/{queue_id}/close", status_code=HTTPStatus.NO_CONTENT)
    @needs(Permission.REVIEW)
    async def close_queue(project: str, queue_id: RowId) -> None:
        """Closes a queue, which then hands out no more items. Its labels stay."""
        await opening.close_queue(context, project, queue_id)

    @router.post("/{queue_id}/claim")
    @needs(Permission.REVIEW)
    async def claim_next_item(review: Review, with_skipped: bool = False) -> Claim:
        """Leases the next item to the caller, or gives the one that they hold.

        To work through a queue, claim and label in turn until `item` is null.
        """
        return await review.claim(with_skipped=with_skipped)

    @router.post("/{queue_id}/items/{item_id}/claim")
    @needs(Permission.REVIEW)
    async def claim_item(review: Review, item_id: RowId) -> Claim:
        """Takes or renews the lease of one item. The answer is 412 if someone else has it."""
        return await review.claim(item_id)

    @router.post("/{queue_id}/items/{item_id}/skip", status_code=HTTPStatus.NO_CONTENT)
    @needs(Permission.REVIEW)
    async def skip_item(review: Review, item_id: RowId) -> None:
        """Leaves an item to the other reviewers."""
        await review.skip(item_id)

    @router.put("/{queue_id}/items/{item_id}/label")
    @needs(Permission.REVIEW)
    async def label_item(
        review: Review, item_id: RowId, body: ItemLabel, expected: Expected
    ) -> SavedLabel:
        """Saves the caller's `label` or `score` for an item."""
        result = AnnotationResult(body.label, body.score, body.explanation or None)
        return await review.label(item_id, result, body.run_id, expected)

    @router.delete("/{queue_id}/items/{item_id}/label", status_code=HTTPStatus.NO_CONTENT)
    @needs(Permission.REVIEW)
    async def undo_item_label(review: Review, item_id: RowId, expected: Expected) -> None:
        """Removes the caller's label, and leases the item to them again."""
        await review.undo(item_id, expected)

    return router
