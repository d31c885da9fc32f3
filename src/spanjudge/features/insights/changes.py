"""Finds what changed in a series around a range: its level, the app's version, or its judge."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import TypeVar

from spanjudge.features.charts import cases
from spanjudge.features.charts.intervals import Estimate
from spanjudge.features.charts.releases import Release, read_releases
from spanjudge.features.charts.series import (
    Chart,
    ChartSubject,
    SeriesQuery,
    VersionChange,
    read_chart,
    reading,
    version_changes,
)
from spanjudge.features.charts.timelines import Window, charted_label
from spanjudge.features.insights.sampling import WhyQuery, find_named_series
from spanjudge.features.time_ranges import viewer_zone
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.columns import utc
from spanjudge.store.features import rollup_totals

Query = TypeVar("Query", bound=WhyQuery)

_EARLIER_RANGES = 3
_LEAST_EARLIER_SECONDS = 3 * 3600
"""With _EARLIER_RANGES, how far before the range a change is looked for."""
_STEPS_NEAR = 2


@dataclass(frozen=True)
class LevelChange:
    at: datetime
    label: str | None
    """The label whose share changed. Null if it was the mean score."""
    before: Estimate
    after: Estimate
    release: Release | None
    """The version of the application that began at about that time."""
    edit: VersionChange | None
    """A change to the attachment, its evaluator or its prompt at about that time."""
    recovered_at: datetime | None = None
    """When a change for the worse was followed by one for the better, within the range."""


@dataclass(frozen=True)
class Changes:
    chart: Chart
    window: Window
    """The range, and some time before it."""
    level: LevelChange | None
    """The latest change of level that is beyond chance, or the one that it recovered from."""
    releases: list[Release]
    edits: list[VersionChange]

    def with_earlier_baseline(self, query: Query) -> Query:
        """A baseline that reached past the change would make what is new look old."""
        if query.baseline_since or query.baseline_until or not self.level:
            return query
        began = self.level.release.at if self.level.release else self.level.at
        if not utc(self.window.since) < began < query.since:
            return query
        return query.model_copy(
            update={"baseline_since": utc(self.window.since), "baseline_until": began}
        )


async def read_changes(context: Context, project: str, query: WhyQuery) -> Changes:
    since, until = query.seconds()
    since -= max(_EARLIER_RANGES * (until - since), _LEAST_EARLIER_SECONDS)
    async with reading(context, "", query.where) as tx:
        catalog = await context.catalog.current(tx)
        subject = ChartSubject.of(catalog, await find_named_series(tx, catalog, project, query))
        first, last = await rollup_totals.extent(tx, project) or (since, until)
        if first < until and since < last:  # Empty time would only make the steps coarse.
            since, until = max(since, first), min(until, last)
        window = Window.around(since, until, viewer_zone.get())
        chart = await read_chart(tx, subject, window, where=query.where)
        releases = await read_releases(tx, project, window.since, window.until)
        attachment = subject.attachment
        edits = await version_changes(tx, catalog, attachment, window) if attachment else []
        level = _level_change(chart, window, releases, edits)
        if level and level.at > query.since and await _is_for_the_better(tx, subject, query, level):
            earlier = Window.around(window.since, level.at.timestamp(), window.zone)
            earlier_chart = await read_chart(tx, subject, earlier, where=query.where)
            fault = _level_change(earlier_chart, earlier, releases, edits)
            if fault and not await _is_for_the_better(tx, subject, query, fault):
                level = replace(fault, recovered_at=level.at)
    return Changes(chart, window, level, releases, edits)


async def _is_for_the_better(
    tx: Transaction, subject: ChartSubject, query: WhyQuery, level: LevelChange
) -> bool:
    has_risen = level.after.value > level.before.value
    if level.label is not None:
        return has_risen == (cases.sentiment(level.label) > 0)
    asked = SeriesQuery(name=query.name, since=query.since, until=query.until)
    worst, _ = await cases.worst_end(tx, subject, asked)
    return has_risen == (worst == "lowest")


def _level_change(
    chart: Chart, window: Window, releases: list[Release], edits: list[VersionChange]
) -> LevelChange | None:
    if (line := chart.whole) is None or (at := line.changed_at) is None:
        return None
    label = charted_label(line.overall, chart.subject.output)
    if (before := line.earlier.of(label)) is None or (after := line.lately.of(label)) is None:
        return None
    near = timedelta(seconds=_STEPS_NEAR * window.step)
    release = min(
        (x for x in releases if abs(x.at - at) <= near), key=lambda x: abs(x.at - at), default=None
    )
    edit = next((each for each in reversed(edits) if abs(each.at - at) <= near), None)
    # A change is known only to its step, which may have begun before the release.
    is_in_step = release and at < release.at < utc(window.end_of(at.timestamp()))
    return LevelChange(
        release.at if release and is_in_step else at, label, before, after, release, edit
    )
