"""Errors that any feature may raise to refuse a request.

`api/app.py` maps each to an HTTP status, and `cli/execution.py` to an exit status.
"""

from pydantic import ValidationError

from spanjudge.config import Problem


class InvalidRequestError(ValueError):
    """What was asked for cannot be done. Nothing was saved."""

    @classmethod
    def of(cls, error: ValidationError, place: str = "") -> "InvalidRequestError":
        return cls("\n".join(f"{place}{Problem.from_pydantic(x)}" for x in error.errors()))


class NotFoundError(LookupError):
    """The request names something that does not exist, such as a dataset or an experiment."""


class BusyError(Exception):
    """Too much work of this kind is waiting. The same request may succeed later."""
