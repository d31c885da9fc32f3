"""Sums up one user's stored traffic and scores, beside the scores of all users."""

from dataclasses import dataclass
from datetime import datetime

from spanjudge.conventions.dimensions import shortened
from spanjudge.features.charts.intervals import SHARE
from spanjudge.features.charts.series import ChartSubject, find_series
from spanjudge.features.charts.summaries import (
    ScoreSummary,
    covering_ranges,
    read_rows,
    scale_of,
    summarise,
)
from spanjudge.features.charts.timelines import charted_label
from spanjudge.features.lookup import UnknownIdError
from spanjudge.features.slices import Slice
from spanjudge.runtime.context import Context
from spanjudge.store.columns import utc
from spanjudge.store.engine.rollups import MINUTE, round_down, round_up
from spanjudge.store.engine.series import USER
from spanjudge.store.features import users

_MARGIN_SECONDS = 3600
"""A span may begin after its trace, and a session before its user is known."""


@dataclass(frozen=True)
class UserScore:
    name: str
    source: str
    own: ScoreSummary
    everyone: ScoreSummary
    """All the project's scores, from the user's first trace to the last."""
    label: str | None
    """The label whose share is charted, where there are no scores."""
    is_share: bool
    """Whether the figure reads as a percentage."""


@dataclass(frozen=True)
class UserProfile:
    id: str
    traces: int
    sessions: int
    traces_with_errors: int
    first_seen: datetime
    last_seen: datetime
    scores: list[UserScore]


async def read_user(context: Context, project: str, text: str) -> UserProfile:
    """Raises UnknownIdError."""
    user_id, scores = shortened(text), []
    async with context.database.read() as tx:
        if (totals := await users.totals(tx, project, user_id)) is None:
            raise UnknownIdError(f"no stored trace of project {project!r} has the user {user_id!r}")
        first, last = totals.first_ns / 1e9, totals.last_ns / 1e9
        during = (first - _MARGIN_SECONDS, last + _MARGIN_SECONDS)
        ranges = covering_ranges(round_down(during[0], MINUTE), round_up(during[1], MINUTE))
        catalog = await context.catalog.current(tx)
        for series in await find_series(tx, catalog, project, *during):
            output = ChartSubject.of(catalog, series).output
            own_rows = await read_rows(tx, series, ranges, "", where=Slice([(USER, user_id)]))
            if not (own := summarise(own_rows, output)).count:
                continue
            rows = await read_rows(tx, series, ranges, "") or own_rows
            label = charted_label(everyone := summarise(rows, output), output)
            scale = scale_of(output, is_binary=not any(row.sums.graded for row in rows))
            is_share = label is not None or scale == SHARE
            scores.append(UserScore(series.name, series.source, own, everyone, label, is_share))
    return UserProfile(
        user_id,
        totals.traces,
        totals.sessions,
        totals.traces_with_errors,
        utc(first),
        utc(last),
        scores,
    )
