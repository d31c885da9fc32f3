"""Times and ranges as users write them: `24h`, a date, or a time with or without an offset."""

from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from spanjudge.config import StrictModel
from spanjudge.config.durations import parse_duration
from spanjudge.otlp.spans import LATEST_TIME_NS

viewer_zone: ContextVar[tzinfo] = ContextVar("viewer_zone", default=UTC)
"""The time zone of the browser whose request is being answered."""


def _parse(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        return datetime.fromisoformat(value.strip())
    with suppress(ValueError, OverflowError):
        if not value.strip().isdecimal():  # A bare number could be a year as well as seconds.
            return datetime.now(UTC) - timedelta(seconds=parse_duration(value))
    raise ValueError("expected how long ago, such as 6h or 7d, or a time such as 2026-03-14T09:00Z")


def _with_offset(moment: datetime) -> datetime:
    if moment.tzinfo:
        return moment
    # A fixed offset, since two times in one named zone are subtracted as if clocks never changed.
    return moment.replace(tzinfo=timezone(viewer_zone.get().utcoffset(moment) or timedelta()))


Moment = Annotated[datetime, BeforeValidator(_parse), AfterValidator(_with_offset)]
"""A time with no offset is in `viewer_zone`: UTC, unless a browser sent it."""


class TimeRange(StrictModel):
    since: Moment
    until: Moment = Field(default_factory=lambda: datetime.now(UTC))

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.since >= self.until:
            raise ValueError("since must be before until")
        return self

    def nanoseconds(self) -> tuple[int, int]:
        return nanoseconds_of(self.since), nanoseconds_of(self.until)


def nanoseconds_of(moment: datetime) -> int:
    """Nanoseconds since the epoch, clamped to the times that a span can have."""
    return min(max(round(moment.timestamp() * 1e6) * 1000, 0), LATEST_TIME_NS)
