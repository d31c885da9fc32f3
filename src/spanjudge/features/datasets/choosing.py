"""Which traffic goes into a dataset? Some ids, or the newest that a search finds."""

from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from spanjudge.catalog.models import Name
from spanjudge.catalog.models.fields import OneOrMany
from spanjudge.config import StrictModel
from spanjudge.features.datasets.capture import add_by_id
from spanjudge.features.datasets.editing import AddedExamples
from spanjudge.features.search.criteria import Criteria
from spanjudge.features.search.search import CURSOR, Search
from spanjudge.runtime.context import Context
from spanjudge.runtime.errors import InvalidRequestError
from spanjudge.selection import FilterError

MAX_AT_ONCE = 1000

_MAX_PAGES = 20


class TrafficSelection(StrictModel):
    dataset: Name
    """It is made if it is new."""
    project: str | None = None
    ids: Annotated[list[str], OneOrMany, Field(max_length=MAX_AT_ONCE)] = []
    """Spans, traces or sessions. With none, the project is searched."""
    search: Criteria = Criteria()
    target: Literal["trace", "session"] | None = None
    """What to search for, by default traces. With ids, what they are, in case two share one."""
    limit: Annotated[int, Field(ge=1, le=MAX_AT_ONCE)] = 100
    cursor: Annotated[str | None, Field(pattern=CURSOR)] = None
    """The `next_cursor` of the last answer, to go on from there."""

    @model_validator(mode="after")
    def _says_what(self) -> Self:
        if (self.search != Criteria() or self.cursor) if self.ids else not self.project:
            raise ValueError("give either ids, or a project to search")
        return self


async def add_traffic(context: Context, choice: TrafficSelection) -> AddedExamples:
    if choice.ids:
        return await add_by_id(context, choice.dataset, choice.ids, choice.project, choice.target)
    kind = choice.target or "trace"
    try:
        search = Search(context, choice.project or "", kind, choice.search)
    except FilterError as error:
        raise InvalidRequestError(f"filter: {error}") from None
    ids, cursor, scanned = list[str](), choice.cursor, 0
    for _ in range(_MAX_PAGES):
        page = await search.page(cursor, choice.limit - len(ids))
        ids += [each.id for each in page.data]
        cursor, scanned = page.next_cursor, scanned + page.scanned
        if cursor is None or len(ids) == choice.limit:
            break
    if not (ids or cursor or choice.cursor):
        raise InvalidRequestError(f"nothing matches in {scanned:,} traces of {choice.project!r}")
    added = await add_by_id(context, choice.dataset, ids, choice.project, kind, must_exist=False)
    return replace(added, next_cursor=cursor)


async def add_matches(
    context: Context, choice: TrafficSelection, limit: int
) -> AsyncIterator[AddedExamples]:
    """Adds up to `limit` matches, a part at a time, and gives the running total after each."""
    added = replaced = left_out = 0
    while (wanted := limit - added - replaced - left_out) > 0:
        choice = choice.model_copy(update={"limit": min(wanted, MAX_AT_ONCE)})
        part = await add_traffic(context, choice)
        added, replaced = added + part.added, replaced + part.replaced
        left_out += part.left_out
        yield AddedExamples(part.dataset, added, replaced, left_out, next_cursor=part.next_cursor)
        if part.next_cursor is None:
            return
        choice = choice.model_copy(update={"cursor": part.next_cursor})
