"""What a comparison is asked: its two sides, its range and slice, and what counts as worse."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, Field, FiniteFloat, ValidationError

from spanjudge.config import Problem, StrictModel
from spanjudge.features.charts.series import ChartMoment, ChartRange
from spanjudge.features.slices import Slice, Where
from spanjudge.runtime.errors import InvalidRequestError
from spanjudge.store.engine.rollups import DAY, MINUTE, round_down, round_up
from spanjudge.store.features.traffic_metrics import TraceScope
from spanjudge.store.slices import check_dimension

TIME = "time"
DEFAULT_SECONDS = 7 * DAY


def _check_by(by: str) -> str:
    try:
        return by if by == TIME else check_dimension(by)
    except ValueError as error:
        raise ValueError(f"{error}; or {TIME}") from None


class CompareOptions(StrictModel):
    by: Annotated[str, AfterValidator(_check_by)] = "version"
    """A dimension, or `time`."""
    since: ChartMoment | None = None
    """By default, seven days before the project's latest trace."""
    until: ChartMoment | None = None
    where: Where = Field(default_factory=Slice)
    """`DIMENSION:VALUE`, which may be repeated. It narrows both sides."""
    maximize: list[str] = Field(default_factory=list)
    """The names of series in which higher is better, whatever the catalog says."""
    minimize: list[str] = Field(default_factory=list)
    tolerance: Annotated[FiniteFloat, Field(ge=0)] = 0.1
    """The share by which latency or cost may change and be neither better nor worse."""


class CompareQuery(CompareOptions):
    a: str
    """The baseline: a value of the dimension or, by `time`, a range such as `2d..1d`."""
    b: str
    """What is compared with it. A range with no end, such as `1d..`, ends now."""

    def scopes(self, whole: TraceScope) -> tuple[TraceScope, TraceScope]:
        """The traffic of the two sides. Raises InvalidRequestError."""
        if self.by == TIME:
            return self._ranges(whole)
        if self.a == self.b:
            raise InvalidRequestError(f"both sides are '{self.a}'; give two different values")
        if self.by in self.where.by_dimension():
            raise InvalidRequestError(f"{self.by} is what is compared, so it cannot be in `where`")
        try:
            a, b = (Slice.checked([*self.where, (self.by, value)]) for value in (self.a, self.b))
        except ValueError as error:
            raise InvalidRequestError(str(error)) from None
        return whole._replace(where=a), whole._replace(where=b)

    def _ranges(self, whole: TraceScope) -> tuple[TraceScope, TraceScope]:
        """Scores are summed by the minute, and no minute may count on both sides."""
        if self.since or self.until:
            raise InvalidRequestError("by time, the two ranges take the place of since and until")
        ranges = [_parse_range(self.a), _parse_range(self.b)]
        first, second = sorted(ranges)
        if first[1] > second[0] + 1:  # `1d` is read a moment later on one side than on the other.
            raise InvalidRequestError(f"the ranges '{self.a}' and '{self.b}' overlap")
        border = round_down(second[0], MINUTE)
        rounded = {
            first: (round_down(first[0], MINUTE), min(round_up(first[1], MINUTE), border)),
            second: (border, round_up(second[1], MINUTE)),
        }
        a, b = (TraceScope(whole.project, *rounded[each], whole.where) for each in ranges)
        if a.since >= a.until or b.since >= b.until:
            raise InvalidRequestError("the two ranges begin in the same minute; give longer ones")
        return a, b


def _parse_range(text: str) -> tuple[float, float]:
    since, dots, until = text.partition("..")
    if not dots:
        raise InvalidRequestError(f"write a range as SINCE..UNTIL, such as 2d..1d, not '{text}'")
    try:
        ends = {"since": since, "until": until.strip() or datetime.now(UTC)}
        return ChartRange.model_validate(ends).seconds()
    except ValidationError as error:
        problem = Problem.from_pydantic(error.errors()[0])
        raise InvalidRequestError(f"in the range '{text}': {problem}") from None
