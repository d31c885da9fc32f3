"""The parameters and response bodies of routes that return a list, whole or a page at a time."""

from collections.abc import Callable, Sequence
from typing import Annotated, Generic, TypeVar

from fastapi import Query
from pydantic import BaseModel, BeforeValidator, Field

Item = TypeVar("Item")

Limit = Annotated[int, Query(ge=1, le=1000)]
RowCursor = Annotated[
    Annotated[int, Field(ge=0, lt=2**63)] | None,
    BeforeValidator(lambda text: text or None),
    Query(),
]
DEFAULT_LIMIT = 100


class Listing(BaseModel, Generic[Item]):
    data: list[Item]


class Page(Listing[Item], Generic[Item], use_attribute_docstrings=True):
    next_cursor: str | None
    """Pass it as `cursor` for the next page. Null on the last."""


def page_of(found: Sequence[Item], limit: int, cursor_of: Callable[[Item], object]) -> Page[Item]:
    """Fetch `limit + 1` items as `found`: the extra one shows that a next page exists."""
    cursor = str(cursor_of(found[limit - 1])) if len(found) > limit else None
    return Page(data=list(found[:limit]), next_cursor=cursor)
