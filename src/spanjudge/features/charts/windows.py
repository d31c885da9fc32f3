"""The range of a chart, cut into steps that begin at round times in the viewer's time zone."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo

from spanjudge.store.engine.rollups import DAY, MINUTE

MAX_STEPS = 50
_HOUR = 60 * MINUTE
_STEPS = tuple(MINUTE * minutes for minutes in (1, 2, 5, 10, 15, 30, 60, 120, 360, 720, 1440))


@dataclass(frozen=True)
class Window:
    """Times are seconds since 1970."""

    edges: tuple[int, ...]
    """The start of each step, and the end of the last."""
    step: int
    """The usual length of a step. It differs where clocks change, or the last day cuts it short."""
    zone: tzinfo = UTC

    @classmethod
    def around(cls, since: float, until: float, zone: tzinfo = UTC) -> "Window":
        """Widens the range to whole steps, or to whole days if the steps are longer."""
        least = (until - since) / MAX_STEPS
        step = next((each for each in _STEPS if each >= least), math.ceil(least / DAY) * DAY)
        edges = round_times(since, until, step, zone)
        if step > DAY:
            edges[-1] = round_times(until - 1, until, DAY, zone)[-1]
        return cls(tuple(edges), step, zone)

    @property
    def since(self) -> int:
        return self.edges[0]

    @property
    def until(self) -> int:
        return self.edges[-1]

    def end_of(self, start: float) -> int:
        """The end of the step that begins at `start`."""
        return self.edges[bisect_right(self.edges, start)]


def round_times(since: float, until: float, every: int, zone: tzinfo) -> list[int]:
    """At least two, `every` seconds apart on the zone's clocks, that take in the range."""
    local = datetime.fromtimestamp(max(since, 0), zone)
    midnight = local.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
    # Datetimes of one zone add and subtract by the wall clock. Short steps go by elapsed time.
    at = local if every > _HOUR else local.astimezone(UTC)
    at -= (local - midnight) % timedelta(seconds=every)
    times: list[int] = []
    while len(times) < 2 or times[-1] < until:
        time = max(int(at.timestamp()) // MINUTE * MINUTE, 0)
        if not times or time > times[-1]:
            times.append(time)
        at += timedelta(seconds=every)
    return times
