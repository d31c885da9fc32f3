"""A project's dashboard, and the page of the cases behind a chart."""

from functools import partial
from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, HTTPException, Query, Request, Response

from spanjudge.features.charts.cases import CasesQuery, read_case_details
from spanjudge.features.dashboards import DashboardQuery, read_dashboard
from spanjudge.runtime.context import Context
from spanjudge.store.engine.rollups import DAY
from spanjudge.web.charts import ChartCard, ChartMetric, colours_of, iso_time
from spanjudge.web.rendering import render
from spanjudge.web.score_colours import ScoreColours
from spanjudge.web.urls import PROJECT

_RANGES = {"1h": 3600, "6h": 6 * 3600, "24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY}


class _PageQuery(DashboardQuery):
    """The page's whole state is in its URL, so a refresh, a link and the back button keep it."""

    view: Literal["charts", "tables"] = "charts"


def dashboard_pages(context: Context) -> APIRouter:
    router = APIRouter()

    @router.get(PROJECT)
    async def dashboard(
        request: Request, project: str, query: Annotated[_PageQuery, Query()]
    ) -> Response:
        if (found := await read_dashboard(context, project, query)) is None:
            raise HTTPException(404, f"no project is named '{project}'")
        colours = colours_of(chart for chart, _ in found.charts)
        return render(
            request,
            "charts/dashboard.html",
            **vars(found),
            project=project,
            query=query,
            ranges=_RANGES,
            cards=[
                ChartCard(chart, found.window, query.split, colours, versions)
                for chart, versions in found.charts
            ],
            url_with=partial(_url_with, request),
            iso_time=iso_time,
        )

    @router.get(f"{PROJECT}/cases")
    async def cases(
        request: Request, project: str, query: Annotated[CasesQuery, Query()]
    ) -> Response:
        found = await read_case_details(context, project, query)
        return render(
            request,
            "charts/cases.html",
            **vars(found),
            project=project,
            query=query,
            metric=ChartMetric.of(found.whole, found.subject.output),
            score_colours=ScoreColours(await context.current_catalog(), project),
            url_with=partial(_url_with, request),
        )

    return router


def _url_with(request: Request, **changes: object) -> str:
    """Returns this page's URL with some parameters changed. An empty value removes one."""
    query = {key: x for key, x in (dict(request.query_params) | changes).items() if x}
    return f"?{urlencode(query)}"
