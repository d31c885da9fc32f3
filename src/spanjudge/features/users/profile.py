"""Sums up one user's stored traffic and scores, beside the scores of all users."""

from dataclasses import dataclass
from datetime import datetime

from spanjudge.conventions.dimensions import shortened
from spanjudge.features.charts.series import ChartSubject, find_series
from spanjudge.features.charts.summaries import ScoreSummary, read_summaries
from spanjudge.features.lookup import UnknownIdError
from spanjudge.features.slices import Slice
from spanjudge.runtime.context import Context
from spanjudge.store.columns import utc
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
        catalog = await context.catalog.current(tx)
        for series in await find_series(tx, catalog, project, *during):
            output = ChartSubject.of(catalog, series).output
            own = await read_summaries(tx, series, output, *during, where=Slice([(USER, user_id)]))
            if own and own[""].count:
                everyone = (await read_summaries(tx, series, output, *during)).get("", own[""])
                scores.append(UserScore(series.name, series.source, own[""], everyone))
    return UserProfile(
        user_id,
        totals.traces,
        totals.sessions,
        totals.traces_with_errors,
        utc(first),
        utc(last),
        scores,
    )
