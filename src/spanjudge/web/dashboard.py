"""A project's dashboard, and the cases behind a point of it."""

from functools import partial
from typing import Annotated, Literal, Self
from urllib.parse import urlencode

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import BaseModel, Field, ValidationError, model_validator

from spanjudge.api.charts import AskedCases, ChartMoment, ChartRange, Facet
from spanjudge.config import Duration, Problem
from spanjudge.features.alerts.state import read_alerts, read_firings
from spanjudge.features.charts.excerpts import excerpts_of
from spanjudge.features.charts.figures import Figure, estimate, timeline
from spanjudge.features.charts.overview import charted, read_chart, series_of, usual_range
from spanjudge.features.charts.versions import version_changes
from spanjudge.features.charts.windows import Window
from spanjudge.features.status.status import attachment_statuses
from spanjudge.features.time_ranges import Moment, viewer_zone
from spanjudge.runtime.context import Context
from spanjudge.store.engine import failures, projects, rollups
from spanjudge.store.engine.rollups import DAY
from spanjudge.store.engine.series import NO_VALUE
from spanjudge.web.cards import Card, colours_of, iso
from spanjudge.web.readings import Measure, scored
from spanjudge.web.rendering import render
from spanjudge.web.tones import Tones
from spanjudge.web.urls import PROJECT

RANGES = {"1h": 3600, "6h": 6 * 3600, "24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY}
MAX_CHARTS = 60

_FIRINGS_SHOWN = 3
_FAILURES_SHOWN = 20
_FAILURES_SEARCHED = 1000


class View(BaseModel):
    """All of it is in the address, so a refresh, a link and the back button keep it."""

    last: Annotated[Duration, Field(gt=0, le=3660 * DAY)] | None = None
    since: Moment | None = None
    until: ChartMoment | None = None
    split: Facet = ""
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
            return window_up_to(now, seconds)
        until = self.until.timestamp() if self.until else now
        since = self.since.timestamp() if self.since else until - seconds
        return Window.around(since, until, viewer_zone.get())


def window_up_to(now: float, seconds: float) -> Window:
    return Window.around(now + 1 - seconds, now + 1, viewer_zone.get())


def _address(request: Request, **changes: object) -> str:
    """This page's own, with other values. An empty one takes its parameter out."""
    query = {key: x for key, x in (dict(request.query_params) | changes).items() if x}
    return f"?{urlencode(query)}"


def dashboard_pages(context: Context) -> APIRouter:
    router = APIRouter()

    @router.get(PROJECT)
    async def dashboard(request: Request, project: str, view: Annotated[View, Query()]) -> Response:
        async with context.database.read() as tx:
            catalog, extent = await context.catalog.current(tx), await rollups.extent(tx, project)
            traffic = next((x for x in await projects.read(tx) if x.name == project), None)
            if not (traffic or extent or catalog.of_project(project)):
                raise HTTPException(404, f"no project is named '{project}'")
            seconds = view.last or usual_range(extent, tx.now)
            window = view.window(tx.now, seconds)
            found = await series_of(tx, catalog, project, window.since, window.until)
            wanted = [charted(catalog, *series) for series in list(found)[:MAX_CHARTS]]
            charts = [await read_chart(tx, each, window, view.split) for each in wanted]
            cards, colours = [], colours_of(charts)
            for chart in charts:
                own = chart.of.attachment
                versions = await version_changes(tx, catalog, own, window) if own else []
                if chart.whole or own:
                    cards.append(Card(chart, window, view.split, colours, versions))
            statuses = await attachment_statuses(tx, catalog)
            alerts = await read_alerts(tx, catalog, project)
            fired = await read_firings(tx, project, _FIRINGS_SHOWN + len(alerts))
        return render(
            request,
            "charts/dashboard.html",
            project=project,
            traffic=traffic,
            view=view,
            ranges=RANGES,
            seconds=None if view.since or view.until else seconds,
            window=window,
            facets=sorted(set().union(*found.values(), [view.split]) - {""}),
            cards=cards,
            alerts=alerts,
            resolved=[each for each in fired if each.resolved_at][:_FIRINGS_SHOWN],
            left_out=max(len(found) - MAX_CHARTS, 0),
            shadows=[x.spec.name for x in catalog.of_project(project) if x.spec.shadow],
            statuses={each.name: each for each in statuses if each.project == project},
            latest=extent and window_up_to(extent[1] - 1, usual_range(extent, extent[1])),
            address=partial(_address, request),
            iso=iso,
            scored=scored,
        )

    @router.get(f"{PROJECT}/cases")
    async def cases(
        request: Request, project: str, asked: Annotated[AskedCases, Query()]
    ) -> Response:
        facet, between = asked.split if asked.value else "", asked.in_utc()
        async with context.database.read() as tx:
            of = await asked.charted(tx, context, project)
            found = await asked.cases(tx, of)
            figures = await estimate(tx, of.series, of.output, *asked.seconds(), facet)
            lines = await timeline(tx, of.series, of.output, Window.around(*asked.seconds()))
            failed = await failures.newest(tx, of.series, *between, _FAILURES_SEARCHED)
            tones = Tones(await context.catalog.current(tx), project)
            excerpts = await excerpts_of(tx, context.topology, project, found.data)
        own = [x for x in failed if not facet or x.facets.get(facet, NO_VALUE) == asked.value]
        return render(
            request,
            "charts/cases.html",
            project=project,
            asked=asked,
            series=of.series,
            attachment=of.attachment,
            direction=of.output.direction,
            figure=figures.get(asked.value, Figure()),
            measure=Measure.of(lines[0] if lines else None, of.output),
            cases=found,
            excerpts=excerpts,
            failures=own[:_FAILURES_SHOWN],
            tones=tones,
            address=partial(_address, request),
            scored=scored,
        )

    return router
