"""How can an attempt at a run end?"""

from dataclasses import dataclass
from typing import Any

from spanjudge.config import RunnerSettings
from spanjudge.evals import (
    EvaluationError,
    FlakyError,
    NotApplicableError,
    OutageError,
    SetupError,
)
from spanjudge.store.engine.annotations import Verdict
from spanjudge.store.engine.runs import RunStatus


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


MAX_WAITS = 30
"""A run that meets this many outages, over some two hours, is taken to be their cause."""
MAX_REASON = 300
MAX_ERROR = 4000

_LONGEST_BACKOFF = 300

Setback = Skipped | Failed | Unavailable | Paused | Postponed


def after_setback(
    setback: Setback, attempts: int, waits: int, settings: RunnerSettings, now: float
) -> dict[str, Any]:
    """The columns that change."""
    changes: dict[str, Any] = {"reason": setback.reason[:MAX_REASON]}

    def again(seconds: float, **more: Any) -> dict[str, Any]:
        return changes | {"status": RunStatus.QUEUED, "claimable_at": now + seconds} | more

    def backoff(times: int) -> float:
        return float(min(settings.first_retry * 2 ** (times - 1), _LONGEST_BACKOFF))

    match setback:
        case Skipped():
            return changes | {"status": RunStatus.SKIPPED}
        case Paused():
            return again(0, attempts=attempts - 1)
        case Postponed(_, seconds):
            return again(seconds, attempts=attempts - 1)
        case Unavailable(_, error, retry_after):
            changes |= {"error": error[:MAX_ERROR], "waits": waits + 1}
            if waits + 1 < MAX_WAITS:
                return again(max(retry_after or 0, backoff(waits + 1)))
        case Failed(_, error, may_retry):
            changes["error"] = error[:MAX_ERROR]
            if may_retry and attempts - waits < settings.max_attempts:
                return again(backoff(attempts - waits))
    return changes | {"status": RunStatus.FAILED}
