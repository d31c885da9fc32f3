"""When a run or a trial is tried again: each job's back-off, and the circuit breaker of a lane."""

from typing import Any

from spanjudge.config import RunnerSettings
from spanjudge.runtime import outcomes
from spanjudge.runtime.outcomes import NoResult, Outcome
from spanjudge.store.engine.leases import LeasedJob
from spanjudge.store.engine.runs import RunStatus

MAX_WAITS = 30
"""A job that meets this many outages, over some two hours, is taken to be their cause."""
MAX_REASON = 300
MAX_ERROR = 4000

_LONGEST_BACKOFF = 300
_OUTAGES_IN_A_ROW = 5
_LONGEST_BREAKER_WAIT = 30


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
        case outcomes.Skipped():
            return changes | {"status": RunStatus.SKIPPED}
        case outcomes.Paused():
            return retry_in(0, attempts=attempts - 1)
        case outcomes.Postponed(_, seconds):
            return retry_in(seconds, attempts=attempts - 1)
        case outcomes.Unavailable(_, error, retry_after):
            changes |= {"error": error[:MAX_ERROR], "waits": waits + 1}
            if waits + 1 < MAX_WAITS:
                return retry_in(max(retry_after or 0, backoff(waits + 1)))
        case outcomes.Failed(_, error, may_retry):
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
        if isinstance(outcome, outcomes.Unavailable):
            self._outages, self._has_new_outage = self._outages + 1, True
        elif isinstance(outcome, outcomes.Postponed) and outcome.holds_others:
            self._asked_to_wait = outcome.seconds
        elif isinstance(outcome, outcomes.Scored | outcomes.Generated | outcomes.Failed):
            self._outages, self._wait, self._retry_at = 0, 0, 0

    def start_waiting(self, now: float) -> None:
        """Begins any wait that the noted outcomes call for. `now` is the database's time."""
        if self._asked_to_wait:
            self._retry_at = now + self._asked_to_wait
        elif self._has_new_outage and self.is_tripped and self.lets_through(now):
            self._wait = min(self._wait * 2 or self._first_wait, _LONGEST_BREAKER_WAIT)
            self._retry_at = now + self._wait
        self._asked_to_wait, self._has_new_outage = 0, False
