"""Spaces out calls while a provider times out, since each timeout is booked at its worst case."""

from dataclasses import dataclass

from spanjudge.store.engine.spending import DAY, Amount, day_of

_MOST_WASTED = 0.05
_ANSWERS_TO_END = 5
_STEEPEST_BACKOFF = 4
_LONGEST_BACKOFF = 6 * 3600


@dataclass
class TimeoutEpisode:
    """Lasts from an unanswered call until several in a row are answered, as one process sees it."""

    began: float
    last_timeout: float
    answers: int = 0
    """Answers since the last timeout, including those to probes."""
    timeouts_after_probe: int = 0
    """Calls that timed out although the provider had just answered, with the allowance spent."""

    @property
    def is_over(self) -> bool:
        return self.answers >= _ANSWERS_TO_END

    def note_timeout(self, now: float, *, after_probe: bool) -> None:
        self.last_timeout, self.answers = now, 0
        self.timeouts_after_probe += after_probe

    def next_try(self, wasted: float, cost: float, timeout: float) -> float:
        """When to try the provider again. `wasted` and a try's `cost` are shares of the budget.

        The waits grow by a constant factor, such that the allowance would last until midnight.
        """
        age = self.last_timeout - self.began + timeout
        tries = max((_MOST_WASTED - wasted) / cost, 1) if cost else DAY
        factor = (1 + (DAY - self.last_timeout % DAY) / age) ** (1 / tries)
        wait = age * (min(factor, _STEEPEST_BACKOFF) - 1)
        if self.timeouts_after_probe:
            backoff = timeout * _STEEPEST_BACKOFF ** min(self.timeouts_after_probe - 1, 20)
            wait = max(wait, min(backoff, _LONGEST_BACKOFF))
        return float(self.last_timeout + wait)


class TimeoutTracker:
    """One process's view of an account's timeouts. Each is dated by the next `assess`."""

    def __init__(self) -> None:
        self.answers = 0
        self._answers_assessed = 0
        self._new_timeouts: list[bool] = []
        self._episode: TimeoutEpisode | None = None
        self._day = 0
        self._timed_out_before_episode = Amount()

    def note_timeout(self, *, after_probe: bool) -> None:
        self._new_timeouts.append(after_probe)

    def note_answer(self) -> None:
        self.answers += 1
        if self._episode:
            self._episode.answers += 1

    def assess(self, now: float, timed_out: Amount) -> tuple[Amount, TimeoutEpisode | None]:
        """Returns what the current episode has wasted, and the episode if this process saw it.

        `timed_out` is today's sum over all processes, so their losses count together.
        """
        if day_of(now) != self._day:
            self._day, self._timed_out_before_episode = day_of(now), Amount()
        while self._new_timeouts:
            self._episode = self._episode or TimeoutEpisode(now, now)
            self._episode.note_timeout(now, after_probe=self._new_timeouts.pop())
        if self._episode.is_over if self._episode else self.answers > self._answers_assessed:
            self._episode, self._timed_out_before_episode = None, timed_out
        self._answers_assessed = self.answers
        return timed_out - self._timed_out_before_episode, self._episode
