"""Reads a built-in's argument as JSON."""

from typing import Any

from spanjudge.evals.errors import EvaluationError
from spanjudge.evals.json_values import TooDeepError, parse_json, plain_json


def json_argument(parameter: str, value: object, *, parse_strings: bool = False) -> Any:
    """Raises EvaluationError if it is nested too deeply, and ValueError if its text is not JSON."""
    try:
        return plain_json(parse_json(value) if parse_strings and isinstance(value, str) else value)
    except TooDeepError as error:
        raise EvaluationError(f"parameter {parameter!r} {error}") from None
