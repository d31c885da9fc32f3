"""The values of a target by which charts are split, as verdicts and feedback store them."""

from collections.abc import Sequence
from typing import Any

from spanjudge.extraction import Payload
from spanjudge.store.columns import to_json

_LONGEST = 200


def dimension_fields(payload: Payload, keys: Sequence[str]) -> dict[str, Any]:
    """Fields of an annotation. `keys` are the metadata keys that the project has declared."""
    declared = {key: _as_text(payload["metadata"].get(key)) for key in keys}
    built_in = {key: _as_text(value) for key, value in payload.dimensions.items()}
    return built_in | {"dimensions": {key: x for key, x in declared.items() if x is not None}}


def _as_text(value: Any) -> str | None:
    if value is None:
        return None
    return (value if isinstance(value, str) else to_json(value))[:_LONGEST]
