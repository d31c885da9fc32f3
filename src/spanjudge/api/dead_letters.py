"""Routes that list, download and replay dead letters."""

from datetime import datetime
from operator import attrgetter
from typing import Any

from fastapi import APIRouter, Response
from pydantic import BaseModel

from spanjudge.access import Permission, needs
from spanjudge.api.paging import DEFAULT_LIMIT, Limit, Page, RowCursor, page_of
from spanjudge.api.parameters import RowId
from spanjudge.engine.intake.intake import Intake
from spanjudge.features.dead_letters.letters import (
    ReplayOutcome,
    list_letters,
    read_letter,
    replay_letter,
)
from spanjudge.runtime.context import Context

_BYTES = "application/octet-stream"


class DeadLetterRecord(BaseModel):
    id: int
    source: str
    topic: str | None
    partition: int | None
    offset: int | None
    reason: str
    size: int
    created_at: datetime


def dead_letter_routes(context: Context, intake: Intake) -> APIRouter:
    router = APIRouter(prefix="/v1/dead_letters", tags=["Dead letters"])

    @router.get("", response_model=Page[DeadLetterRecord])
    @needs(Permission.READ, in_any_project=True)
    async def list_dead_letters(limit: Limit = DEFAULT_LIMIT, cursor: RowCursor = None) -> Any:
        """Lists the input that could not be used, newest first, each with its cause."""
        found = await list_letters(context.database, cursor, limit + 1)
        return page_of([DeadLetterRecord(**each) for each in found], limit, attrgetter("id"))

    @router.get(
        "/{letter_id}/body", response_class=Response, responses={200: {"content": {_BYTES: {}}}}
    )
    @needs(Permission.READ, in_any_project=True)
    async def get_dead_letter_body(letter_id: RowId) -> Response:
        """Downloads a dead letter's bytes as they were received."""
        headers = {
            "Content-Disposition": f'attachment; filename="dead-letter-{letter_id}"',
            "X-Content-Type-Options": "nosniff",
        }
        letter = await read_letter(context.database, letter_id)
        return Response(letter.body, headers=headers, media_type=_BYTES)

    @router.post("/{letter_id}/replay")
    @needs(Permission.EDIT, in_any_project=True)
    async def replay_dead_letter(letter_id: RowId) -> ReplayOutcome:
        """Takes the letter in again. A letter that still cannot be used is kept unchanged."""
        return await replay_letter(context, intake, letter_id)

    return router
