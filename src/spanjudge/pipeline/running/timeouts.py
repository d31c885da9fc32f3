"""Spacing of calls while a provider leaves them unanswered, since each is booked at its worst."""

from dataclasses import dataclass

from spanjudge.store.spending import DAY, Amount

_MOST_WASTED = 0.05
_ANSWERS_TO_END = 5
_STEEPEST_BACKOFF = 4


@dataclass
class TimeoutSpell:
    """From an unanswered call until several in a row are answered, as one process sees it."""

    began: float
    last_timeout: float
    unknown_before: Amount
    """The account's figure when it began, so that other replicas' losses count too."""
    answers: int = 0
    """Since the last timeout, probes included."""
    relapses: int = 0
    """Calls that timed out although the provider had just answered, with the allowance spent."""

    @property
    def is_over(self) -> bool:
        return self.answers >= _ANSWERS_TO_END

    def note_timeout(self, now: float, *, is_relapse: bool) -> None:
        self.last_timeout, self.answers = now, 0
        self.relapses += is_relapse

    def next_try(self, wasted: float, cost: float, timeout: float) -> float:
        """When to see if it answers. `wasted` and the `cost` of a try are shares of the budget.

        The waits grow by a constant factor, such that the allowance would last until midnight.
        """
        age = self.last_timeout - self.began + timeout
        tries = max((_MOST_WASTED - wasted) / cost, 1) if cost else DAY
        factor = (1 + (DAY - self.last_timeout % DAY) / age) ** (1 / tries)
        wait = age * (min(factor, _STEEPEST_BACKOFF) - 1)
        if self.relapses:
            wait = max(wait, timeout * _STEEPEST_BACKOFF ** min(self.relapses - 1, 8))
        return float(self.last_timeout + wait)
