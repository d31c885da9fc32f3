"""The parameter by which a route learns what its caller expects to replace."""

from typing import Annotated

from fastapi import Depends, Header

from spanjudge.store.preconditions import Precondition

# Quotes may be left out, since they are easily lost in a shell.
_TAG = r'(\*|"[\w-]+"|[\w-]+)'
_TAGS = rf"^{_TAG}( *, *{_TAG})*$"
_IF_MATCH = "The version that this replaces. If another is stored, the answer is 412."
_IF_NONE_MATCH = "With `*`, the answer is 412 if it exists already."


async def _precondition(
    if_match: Annotated[str | None, Header(pattern=_TAGS, description=_IF_MATCH)] = None,
    if_none_match: Annotated[str | None, Header(pattern=_TAGS, description=_IF_NONE_MATCH)] = None,
) -> Precondition:
    return Precondition(_tags_of(if_match) or None, _tags_of(if_none_match))


def _tags_of(header: str | None) -> frozenset[str]:
    return frozenset(each.strip(' "') for each in header.split(",")) if header else frozenset()


Expected = Annotated[Precondition, Depends(_precondition)]
