"""When is a provider so plainly down that runs should stop trying it one after another?"""

from spanjudge.runtime.outcomes import Failed, Outcome, Postponed, Scored, Unavailable

_OUTAGES_IN_A_ROW = 5
_LONGEST_WAIT = 30


class CircuitBreaker:
    """Once tripped, it lets one run through after each wait, until one gets an answer."""

    def __init__(self, first_wait: float) -> None:
        self._first_wait = first_wait
        self._outages = 0
        self._wait = 0.0
        self._retry_at: float | None = None
        self._asked_to_wait = 0.0

    @property
    def is_tripped(self) -> bool:
        return self._outages >= _OUTAGES_IN_A_ROW

    def note(self, outcome: Outcome) -> None:
        if isinstance(outcome, Unavailable):
            self._outages += 1
        elif isinstance(outcome, Postponed) and outcome.holds_others:
            self._asked_to_wait = outcome.seconds
        elif isinstance(outcome, Scored | Failed):
            self._outages, self._wait, self._retry_at = 0, 0, None

    def start_waiting(self, now: float) -> None:
        if self._asked_to_wait:
            self._retry_at, self._asked_to_wait = now + self._asked_to_wait, 0
        elif self.is_tripped and (self._retry_at is None or self._retry_at <= now):
            self._wait = min(self._wait * 2 or self._first_wait, _LONGEST_WAIT)
            self._retry_at = now + self._wait

    def lets_through(self, now: float) -> bool:
        return self._retry_at is None or self._retry_at <= now
