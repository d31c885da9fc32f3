"""The ways in which an attempt at a run or a trial can end, and the rules for when to retry."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from spanjudge.config import RunnerSettings
from spanjudge.evals import (
    EvaluationError,
    FlakyError,
    NotApplicableError,
    OutageError,
    Score,
    SetupError,
)
from spanjudge.store.engine.leases import LeasedJob
from spanjudge.store.engine.runs import RunStatus

MAX_WAITS = 30
"""A job that meets this many outages, over some two hours, is taken to be their cause."""
MAX_REASON = 300
MAX_ERROR = 4000

_LONGEST_BACKOFF = 300
_OUTAGES_IN_A_ROW = 5
_LONGEST_BREAKER_WAIT = 30


@dataclass(frozen=True, slots=True)
class Scored:
    scores: Sequence[Score]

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


def retry_or_end(
    job: LeasedJob, outcome: NoResult, settings: RunnerSettings, now: float
) -> dict[str, Any]:
    """Returns the new values of the job's columns, which queue it again, skip it or fail it."""
    attempts, waits = job.attempts, job.waits
    changes: dict[str, Any] = {"reason": outcome.reason[:MAX_REASON]}

    def retry_in(seconds: float, **more: Any) -> dict[str, Any]:
        return changes | {"status": RunStatus.QUEUED, "claimable_at": now + seconds} | more

    def backoff(times: int) -> float:
        return float(min(settings.first_retry * 2 ** (times - 1), _LONGEST_BACKOFF))

    match outcome:
        case Skipped():
            return changes | {"status": RunStatus.SKIPPED}
        case Paused():
            return retry_in(0, attempts=attempts - 1)
        case Postponed(_, seconds):
            return retry_in(seconds, attempts=attempts - 1)
        case Unavailable(_, error, retry_after):
            changes |= {"error": error[:MAX_ERROR], "waits": waits + 1}
            if waits + 1 < MAX_WAITS:
                return retry_in(max(retry_after or 0, backoff(waits + 1)))
        case Failed(_, error, may_retry):
            changes["error"] = error[:MAX_ERROR]
            if may_retry and attempts - waits < settings.max_attempts:
                return retry_in(backoff(attempts - waits))
    return changes | {"status": RunStatus.FAILED}


class CircuitBreaker:
    """Trips after several outages in a row, and then lets one job through after each wait."""

    def __init__(self, first_wait: float) -> None:
        self._first_wait = first_wait
        self._outages = 0
        self._has_new_outage = False
        self._wait = 0.0
        self._asked_to_wait = 0.0
        self._retry_at = 0.0

    @property
    def is_tripped(self) -> bool:
        return self._outages >= _OUTAGES_IN_A_ROW

    def lets_through(self, now: float) -> bool:
        return self._retry_at <= now

    def note(self, outcome: Outcome) -> None:
        if isinstance(outcome, Unavailable):
            self._outages, self._has_new_outage = self._outages + 1, True
        elif isinstance(outcome, Postponed) and outcome.holds_others:
            self._asked_to_wait = outcome.seconds
        elif isinstance(outcome, Scored | Generated | Failed):
            self._outages, self._wait, self._retry_at = 0, 0, 0

    def start_waiting(self, now: float) -> None:
        """Begins any wait that the noted outcomes call for. `now` is the database's time."""
        if self._asked_to_wait:
            self._retry_at = now + self._asked_to_wait
        elif self._has_new_outage and self.is_tripped and self.lets_through(now):
            self._wait = min(self._wait * 2 or self._first_wait, _LONGEST_BREAKER_WAIT)
            self._retry_at = now + self._wait
        self._asked_to_wait, self._has_new_outage = 0, False
