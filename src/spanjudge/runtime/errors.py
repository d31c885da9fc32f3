"""How is a request refused that cannot be met, or that names what is not there?"""

from pydantic import ValidationError

from spanjudge.config import Problem


class InvalidRequestError(ValueError):
    """What was asked for cannot be done. Nothing was saved."""

    @classmethod
    def of(cls, error: ValidationError, place: str = "") -> "InvalidRequestError":
        return cls("\n".join(f"{place}{Problem.from_pydantic(x)}" for x in error.errors()))


class NotFoundError(LookupError):
    pass
