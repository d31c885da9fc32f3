"""How can an attempt at a run end?"""

from dataclasses import dataclass

from spanjudge.evals import (
    EvaluationError,
    FlakyError,
    NotApplicableError,
    OutageError,
    SetupError,
)
from spanjudge.store.engine.annotations import Verdict


@dataclass(frozen=True, slots=True)
class Scored:
    verdict: Verdict
    reused: bool


@dataclass(frozen=True, slots=True)
class Skipped:
    reason: str


@dataclass(frozen=True, slots=True)
class Failed:
    reason: str
    """One of a few, by which the funnel counts."""
    error: str
    may_retry: bool = False


@dataclass(frozen=True, slots=True)
class Unavailable:
    """The provider is down or rate-limited, which is not held against the run."""

    reason: str
    error: str
    retry_after: float | None


@dataclass(frozen=True, slots=True)
class Paused:
    """No run of the attachment can work until someone mends this."""

    reason: str
    for_the_log: str = ""
    """Without the provider's own words, if it had any: they might quote the input."""


@dataclass(frozen=True, slots=True)
class Postponed:
    """It was not attempted."""

    reason: str
    seconds: float
    holds_others: bool = False
    """Whether the attachment's other runs would meet the same, and so should wait as long."""


Outcome = Scored | Skipped | Failed | Unavailable | Paused | Postponed


class NotCalledError(Exception):
    """Raised through an evaluator, to stop it before a call to its provider."""

    def __init__(self, outcome: Skipped | Postponed) -> None:
        super().__init__(outcome.reason)
        self.outcome = outcome


def outcome_of(error: Exception) -> Outcome:
    match error:
        case NotCalledError():
            return error.outcome
        case NotApplicableError():
            return Skipped(str(error))
        case OutageError():
            return Unavailable(error.reason, str(error), error.retry_after)
        case SetupError():
            return Paused(f"{error} ({error.detail})" if error.detail else str(error), str(error))
        case EvaluationError():
            said = f"{error}\n{error.detail}".strip()
            return Failed(error.reason, said, may_retry=isinstance(error, FlakyError))
    name = type(error).__name__
    return Failed(f"an unexpected {name}", f"{name}: {error}", may_retry=True)
