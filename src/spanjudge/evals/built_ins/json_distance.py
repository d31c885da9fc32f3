"""The built-in `json_distance`, which counts the differences between two JSON documents."""

from typing import Any

from spanjudge.evals.built_ins.arguments import json_argument
from spanjudge.evals.errors import EvaluationError


def json_distance(expected: object, actual: object, parse_strings: bool = True) -> int:
    """The number of values that differ between two JSON documents."""
    return _differences(
        _document("expected", expected, parse_strings), _document("actual", actual, parse_strings)
    )


def _document(parameter: str, value: object, parse_strings: bool) -> Any:
    try:
        return json_argument(parameter, value, parse_strings=parse_strings)
    except ValueError:
        # Counted as one difference, prose would score better than nearly right JSON.
        raise EvaluationError(
            f"parameter {parameter!r} is text that is not JSON; "
            "to compare it as it is, set parse_strings to false"
        ) from None


def _differences(one: Any, other: Any) -> int:
    if isinstance(one, dict) and isinstance(other, dict):
        shared = one.keys() & other.keys()
        unmatched = len(one.keys() ^ other.keys())
        return unmatched + sum(_differences(one[key], other[key]) for key in shared)
    if isinstance(one, list) and isinstance(other, list):
        return abs(len(one) - len(other)) + sum(map(_differences, one, other))
    # In Python, True == 1. In JSON they differ, while 1 and 1.0 are the same number.
    return int(one != other or isinstance(one, bool) != isinstance(other, bool))
