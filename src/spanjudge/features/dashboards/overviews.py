"""Reads what the list of projects, a project's dashboard and an attachment's page show."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from spanjudge.catalog import Attachment, CatalogSnapshot
from spanjudge.catalog.attachments import is_written_by
from spanjudge.config import Duration, Problem
from spanjudge.features.alerts.status import AlertFiring, AlertStatus, read_alerts, read_firings
from spanjudge.features.backfill.backfill import BackfillProgress, progress_of
from spanjudge.features.charts.releases import Release, read_releases
from spanjudge.features.charts.series import (
    Chart,
    ChartMoment,
    ChartRange,
    ChartSubject,
    VersionChange,
    find_series,
    may_scan,
    read_chart,
    reading,
    version_changes,
)
from spanjudge.features.charts.timelines import Window
from spanjudge.features.explain.reasons import RunRecord
from spanjudge.features.lookup import granted_projects
from spanjudge.features.slices import ALL_TRAFFIC, Dimension, Slice, Where
from spanjudge.features.status.attachments import AttachmentStatus, statuses_of_project
from spanjudge.features.time_ranges import Moment, viewer_zone
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.catalog import CatalogEntry, EntryKey, history
from spanjudge.store.engine import projects, run_history
from spanjudge.store.engine.projects import Project
from spanjudge.store.engine.rollups import DAY
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.engine.series import METADATA_PREFIX, Series
from spanjudge.store.features import backfills, rollup_totals, traffic_metrics
from spanjudge.store.features.traffic_metrics import TraceScope

_MAX_CHARTS = 60
_FIRINGS_SHOWN = 3
_RUNS_SHOWN = 20
_BACKFILLS_SHOWN = 5
_SHORT_RANGES = (3600, 6 * 3600)
_REFRESH_SECONDS = 3
_REST_PER_SECOND = 5
"""A dashboard that is slow to read, as a large slice is, waits longer between its updates."""


class DashboardQuery(BaseModel):
    """The page's whole state is in its URL, so a refresh, a link and the back button keep it."""

    last: Annotated[Duration, Field(gt=0, le=3660 * DAY)] | None = None
    since: Moment | None = None
    until: ChartMoment | None = None
    split: Dimension = ""
    where: Where = Field(default_factory=Slice)
    view: Literal["charts", "tables"] = "charts"

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        try:
            if self.since:
                ChartRange(**self.model_dump(include={"since", "until"}, exclude_none=True))
        except ValidationError as error:
            raise ValueError(Problem.from_pydantic(error.errors()[0]).message) from None
        return self

    def window(self, now: float, seconds: float) -> Window:
        if not (self.since or self.until):
            return _window_up_to(now, seconds)
        until = self.until.timestamp() if self.until else now
        since = self.since.timestamp() if self.since else until - seconds
        return Window.around(since, until, viewer_zone.get())


@dataclass(frozen=True)
class Dashboard:
    traffic: Project | None
    window: Window
    last_seconds: float | None
    """The length of the range, if it ends now."""
    latest_window: Window | None
    """A range that has the project's latest scores or, if it has none, its latest traces."""
    has_scores: bool
    charts: list[tuple[Chart, list[VersionChange]]]
    releases: list[Release]
    left_out: int
    """The series beyond the most that are charted."""
    dimensions: list[str]
    statuses: dict[str, AttachmentStatus]
    shadows: list[str]
    alerts: list[AlertStatus]
    resolved: list[AlertFiring]
    refresh_seconds: int
    kept_seconds: float | None
    """How long annotations are kept, if the figures need some that may be older."""


@dataclass(frozen=True)
class ProjectOverview:
    name: str
    last_seconds: int
    window: Window
    charts: list[Chart]


@dataclass(frozen=True)
class AttachmentOverview:
    attachment: Attachment
    health: AttachmentStatus
    history: list[CatalogEntry]
    runs: list[RunRecord]
    next_cursor: int | None
    alerts: list[AlertStatus]
    backfills: list[BackfillProgress]


async def read_dashboard(context: Context, project: str, query: DashboardQuery) -> Dashboard | None:
    """Returns None for a project with no traffic, scores or attachments, unless it is granted."""
    began, kept = time.monotonic(), context.topology.retention.annotations
    async with reading(context, query.split, query.where) as tx:
        catalog, extent = await context.catalog.current(tx), await rollup_totals.extent(tx, project)
        traffic = next((x for x in await projects.read(tx) if x.name == project), None)
        if not (traffic or extent or catalog.of_project(project) or project in granted_projects()):
            return None
        shown = extent or await traffic_metrics.extent(tx, project, tx.now + 1)
        seconds = query.last or _default_range(shown, tx.now)
        window = query.window(tx.now, seconds)
        series = await find_series(tx, catalog, project, window.since, window.until)
        dimensions = set().union(*series.values(), [query.split])
        scope = TraceScope(project, window.since, window.until, ALL_TRAFFIC)
        if of_traces := await traffic_metrics.recent_dimensions(tx, scope):
            declared = context.topology.of_project(project).metadata_keys
            dimensions |= {*of_traces, "model", *(METADATA_PREFIX + key for key in declared)}
        charts = []
        for chart in await _read_charts(tx, catalog, series, window, query.split, query.where):
            own = chart.subject.attachment
            charts.append((chart, await version_changes(tx, catalog, own, window) if own else []))
        alerts = await read_alerts(tx, catalog, project)
        firings = await read_firings(tx, project, _FIRINGS_SHOWN + len(alerts))
        rest = _REST_PER_SECOND * (time.monotonic() - began)
        is_past_retention = extent and max(window.since, extent[0]) < tx.now - kept
        lacks_some = is_past_retention and may_scan(query.split, query.where)
        return Dashboard(
            traffic=traffic,
            window=window,
            last_seconds=None if query.since or query.until else seconds,
            latest_window=shown and _window_up_to(shown[1] - 1, _default_range(shown, shown[1])),
            has_scores=extent is not None,
            charts=charts,
            releases=await read_releases(tx, project, window.since, window.until),
            left_out=max(len(series) - _MAX_CHARTS, 0),
            dimensions=sorted(dimensions - {""}),
            statuses=await statuses_of_project(tx, catalog, project),
            shadows=[x.spec.name for x in catalog.of_project(project) if x.spec.shadow],
            alerts=alerts,
            resolved=[each for each in firings if each.resolved_at][:_FIRINGS_SHOWN],
            refresh_seconds=max(math.ceil(rest), _REFRESH_SECONDS),
            kept_seconds=kept if lacks_some else None,
        )


async def read_project_overviews(context: Context, names: Sequence[str]) -> list[ProjectOverview]:
    overviews = []
    async with context.database.read() as tx:
        catalog = await context.catalog.current(tx)
        for name in names:
            seconds = _default_range(await rollup_totals.extent(tx, name), tx.now)
            window = _window_up_to(tx.now, seconds)
            series = await find_series(tx, catalog, name, window.since, window.until)
            charts = await _read_charts(tx, catalog, series, window)
            overviews.append(ProjectOverview(name, seconds, window, charts))
    return overviews


async def read_attachment_overview(
    context: Context,
    project: str,
    name: str,
    *,
    status: RunStatus | Literal["errors"] | None,
    before_id: int | None,
    since: datetime | None,
    until: datetime | None,
) -> AttachmentOverview:
    """The keyword arguments choose the runs that are listed."""
    async with context.database.read() as tx:
        catalog = await context.catalog.current(tx)
        attachment = catalog.named(project, name)
        runs = await run_history.newest(
            tx, attachment.id, status, before_id, _RUNS_SHOWN + 1, since=since, until=until
        )
        alerts = await read_alerts(tx, catalog, project)
        started = await backfills.newest(tx, _BACKFILLS_SHOWN, attachment_id=attachment.id)
        return AttachmentOverview(
            attachment=attachment,
            health=(await statuses_of_project(tx, catalog, project))[name],
            history=await history(tx, EntryKey("attachment", project, name)),
            runs=[RunRecord.of(each) for each in runs[:_RUNS_SHOWN]],
            next_cursor=runs[_RUNS_SHOWN - 1]["id"] if len(runs) > _RUNS_SHOWN else None,
            alerts=[each for each in alerts if is_written_by(each.watch, name)],
            backfills=[await progress_of(tx, each) for each in started],
        )


async def _read_charts(
    tx: Transaction,
    catalog: CatalogSnapshot,
    series: Iterable[Series],
    window: Window,
    dimension: str = "",
    where: Slice = ALL_TRAFFIC,
) -> list[Chart]:
    """A series with nothing in the window is left out, unless it is an attachment's."""
    subjects = [ChartSubject.of(catalog, each) for each in list(series)[:_MAX_CHARTS]]
    charts = [await read_chart(tx, each, window, dimension, where) for each in subjects]
    return [each for each in charts if each.whole or each.subject.attachment]


def _default_range(extent: tuple[int, int] | None, now: float) -> int:
    """Returns a day in seconds, or less for a project so new that its chart would be a sliver."""
    age = now - extent[0] if extent else 0
    return next((each for each in _SHORT_RANGES if age <= each), DAY)


def _window_up_to(now: float, seconds: float) -> Window:
    return Window.around(now + 1 - seconds, now + 1, viewer_zone.get())
