"""The built-in `threshold`, which compares a number with its bounds."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any

from spanjudge.evals.errors import NotApplicableError


def _number(value: Any) -> float:
    """Attributes, forms and spreadsheets carry numbers as text."""
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, bool) and math.isfinite(number := float(value)):
            return number
    raise ValueError("must be a number, with no unit")


Number = Annotated[Any, _number]


def check_bounds(known: Mapping[str, Any]) -> None:
    if "min" not in known or "max" not in known:
        return
    low, high = known["min"], known["max"]
    if low is None and high is None:
        raise ValueError("give min or max, as in literal_mapping: {max: 2000}")
    if low is not None and high is not None and _number(low) > _number(high):
        raise ValueError("min is above max, so no value could pass")


def threshold(value: Number, min: Number = None, max: Number = None) -> tuple[bool, str]:  # noqa: A002
    """Whether a number, such as a latency or a cost, is within its bounds."""
    if min is None and max is None:
        raise NotApplicableError("neither 'min' nor 'max' has a value")
    number = _number(value)
    if min is not None and number < _number(min):
        return False, f"{number:,.12g} is below the minimum of {_number(min):,.12g}."
    if max is not None and number > _number(max):
        return False, f"{number:,.12g} is above the maximum of {_number(max):,.12g}."
    return True, f"{number:,.12g} is within the bounds."
