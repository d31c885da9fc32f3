"""The ways in which an attempt at a run or a trial can end."""

from dataclasses import dataclass

from spanjudge.evals import (
    EvaluationError,
    FlakyError,
    NotApplicableError,
    OutageError,
    Scores,
    SetupError,
)


@dataclass(frozen=True, slots=True)
class Scored:
    scores: Scores

    def __post_init__(self) -> None:
        if not self.scores:
            raise EvaluationError("the evaluator gave no score")


class Reused:
    """No evaluator was called, because the same input has been scored before."""


@dataclass(frozen=True, slots=True)
class Generated:
    """An experiment's prompt produced this output."""

    output: str


@dataclass(frozen=True, slots=True)
class Skipped:
    reason: str


@dataclass(frozen=True, slots=True)
class Failed:
    reason: str
    """One of a few fixed texts, by which the funnel counts."""
    error: str
    may_retry: bool = False


@dataclass(frozen=True, slots=True)
class Unavailable:
    """The provider is down or rate-limited. This does not use up the job's attempts."""

    reason: str
    error: str
    retry_after: float | None


@dataclass(frozen=True, slots=True)
class Paused:
    """No job of the attachment or experiment can work until someone fixes its setup."""

    reason: str
    loggable_reason: str = ""
    """The reason without the provider's own words, which might quote the input."""


@dataclass(frozen=True, slots=True)
class Postponed:
    """The job was not attempted."""

    reason: str
    seconds: float
    holds_others: bool = False
    """True if the jobs behind it would be postponed too, and so should wait as long."""


NoResult = Skipped | Failed | Unavailable | Paused | Postponed
Outcome = Scored | Reused | Generated | NoResult


class NotCalledError(Exception):
    """Raised through an evaluator, to stop it before a call to its provider."""

    def __init__(self, outcome: Skipped | Postponed) -> None:
        super().__init__(outcome.reason)
        self.outcome = outcome


def outcome_of(error: Exception) -> NoResult:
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
            message = f"{error}\n{error.detail}".strip()
            return Failed(error.reason, message, may_retry=isinstance(error, FlakyError))
    name = type(error).__name__
    return Failed(f"an unexpected {name}", f"{name}: {error}", may_retry=True)
