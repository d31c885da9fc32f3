"""Dimensions and slices as users write them: `split=model`, and `where=version:1.5.0`."""

from collections.abc import Container, Iterable
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, GetPydanticSchema, PlainSerializer

from spanjudge.store.engine.series import METADATA_PREFIX
from spanjudge.store.slices import ALL_TRAFFIC, Slice, check_dimension

__all__ = [
    "ALL_TRAFFIC",
    "Dimension",
    "Slice",
    "Where",
    "how_to_declare",
    "parse_slice",
    "undeclared_keys",
]


def parse_slice(conditions: Iterable[str]) -> Slice:
    """Reads conditions such as `version:1.5.0`. Raises ValueError, which names what is wrong."""
    pairs = []
    for text in filter(None, conditions):
        dimension, colon, value = text.partition(":")
        if not colon:
            raise ValueError(f"expected DIMENSION:VALUE, as in version:1.5.0, not '{text[:100]}'")
        pairs.append((dimension.replace("%3A", ":"), value))
    return Slice.checked(pairs)


Dimension = Annotated[str, AfterValidator(lambda name: name and check_dimension(name))]
"""Empty for no dimension."""

Where = Annotated[
    Slice,
    GetPydanticSchema(lambda _, handler: handler(list[str])),
    BeforeValidator(lambda given: given.parameters() if isinstance(given, Slice) else given),
    AfterValidator(parse_slice),
    PlainSerializer(Slice.parameters),
]
"""As in `where: Where = Field(default_factory=Slice)`. It takes a slice or a list of texts."""


def undeclared_keys(dimensions: Iterable[str], declared: Container[str]) -> list[str]:
    """The metadata keys among `dimensions` that scores do not get."""
    keys = (x.removeprefix(METADATA_PREFIX) for x in dimensions if x.startswith(METADATA_PREFIX))
    return [key for key in keys if key not in declared]


def how_to_declare(project: str, key: str) -> str:
    return (
        f"{METADATA_PREFIX}{key} is not a dimension yet. Add {key!r} under "
        f"projects.{project}.metadata_keys in the topology, and restart the server. "
        "A backfill then gives older scores the dimension."
    )
