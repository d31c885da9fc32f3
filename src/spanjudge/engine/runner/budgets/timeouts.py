"""Spacing of calls while a provider leaves them unanswered, since each is booked at its worst."""

from dataclasses import dataclass

from spanjudge.store.engine.spending import DAY, Amount, day_of

_MOST_WASTED = 0.05
_ANSWERS_TO_END = 5
_STEEPEST_BACKOFF = 4
_LONGEST_RELAPSE_WAIT = 6 * 3600


@dataclass
class TimeoutSpell:
    """From an unanswered call until several in a row are answered, as one process sees it."""

    began: float
    last_timeout: float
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
            backoff = timeout * _STEEPEST_BACKOFF ** min(self.relapses - 1, 20)
            wait = max(wait, min(backoff, _LONGEST_RELAPSE_WAIT))
        return float(self.last_timeout + wait)


class TimeoutWatch:
    """One process's view of one account. Timeouts get their time from the next `assess`."""

    def __init__(self) -> None:
        self.answers = 0
        self._answers_assessed = 0
        self._new_timeouts: list[bool] = []
        self._spell: TimeoutSpell | None = None
        self._day = 0
        self._timed_out_when_calm = Amount()

    def note_timeout(self, *, is_relapse: bool) -> None:
        self._new_timeouts.append(is_relapse)

    def note_answer(self) -> None:
        self.answers += 1
        if self._spell:
            self._spell.answers += 1

    def assess(self, now: float, timed_out: Amount) -> tuple[Amount, TimeoutSpell | None]:
        """What the present spell has wasted, and the spell if this process has met it.

        `timed_out` is today's sum over all processes, so their losses count together.
        """
        if day_of(now) != self._day:
            self._day, self._timed_out_when_calm = day_of(now), Amount()
        while self._new_timeouts:
            self._spell = self._spell or TimeoutSpell(now, now)
            self._spell.note_timeout(now, is_relapse=self._new_timeouts.pop())
        if self._spell.is_over if self._spell else self.answers > self._answers_assessed:
            self._spell, self._timed_out_when_calm = None, timed_out
        self._answers_assessed = self.answers
        return timed_out - self._timed_out_when_calm, self._spell
