"""The list of projects, a project's dashboard, the cases of a chart, and an attachment's page."""

import shlex
from functools import partial
from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, HTTPException, Query, Request, Response

from spanjudge.access import Permission, current_caller, needs
from spanjudge.api.paging import RowCursor
from spanjudge.config import format_duration
from spanjudge.engine.runner.judge_traces import is_judge_project
from spanjudge.engine.targets.quiet_period import quiet_period
from spanjudge.features.charts.cases import CasesQuery, read_case_details
from spanjudge.features.charts.series import ChartMoment
from spanjudge.features.dashboards.overviews import (
    Dashboard,
    DashboardQuery,
    read_attachment_overview,
    read_dashboard,
    read_project_overviews,
)
from spanjudge.features.lookup import granted_projects
from spanjudge.features.review.corrected_scores import corrected_for_chart
from spanjudge.features.status.status import read_status
from spanjudge.features.traffic_metrics.reports import TrafficView, poll_traffic
from spanjudge.runtime.context import Context
from spanjudge.store import ObjectStoreError
from spanjudge.store.columns import to_json
from spanjudge.store.engine.projects import judge_project
from spanjudge.store.engine.rollups import DAY
from spanjudge.store.engine.runs import RunStatus
from spanjudge.web.charts import ChartCard, ChartMetric, colours_of, iso_time
from spanjudge.web.rendering import render
from spanjudge.web.score_colours import ScoreColours
from spanjudge.web.traffic_charts import TrafficCard, traffic_charts
from spanjudge.web.urls import PROJECT, api_url
from spanjudge.web.versions import versions_page

MAX_PROJECTS = 30
"""The most projects whose scores are shown. The others are only listed."""

_RANGES = {"1h": 3600, "6h": 6 * 3600, "24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY}


class CasesPageQuery(CasesQuery):
    alert: str = ""
    """With `alert_since`, the firing whose link led here. `in_project.html` reads both."""
    alert_since: str = ""


def dashboard_pages(context: Context) -> APIRouter:
    router, topology = APIRouter(), context.topology

    @router.get("/")
    @needs(Permission.READ, in_any_project=True)
    async def projects(request: Request) -> Response:
        status = await read_status(context)
        traffic = {each.name: each for each in status.projects}
        attached = {each.project for each in status.attachments}
        caller, expected = current_caller(), attached | granted_projects()
        names = sorted(traffic.keys() | expected, key=lambda name: (name not in attached, name))
        own = [name for name in names if not is_judge_project(name)]
        overviews = await read_project_overviews(context, own[:MAX_PROJECTS])
        awaited = [name for name in own if name in expected]
        service = awaited[0] if awaited else "my-app"
        return render(
            request,
            "charts/projects.html",
            health=status,
            overviews=[(x, [ChartCard(chart, x.window) for chart in x.charts]) for x in overviews],
            alerts=status.alerts,
            others=own[MAX_PROJECTS:],
            judges=list(filter(is_judge_project, names)),
            traffic=traffic,
            statuses={(each.project, each.name): each for each in status.attachments},
            awaited=awaited,
            editable={name for name in own if caller.may(Permission.EDIT, name)},
            service={"in_shell": shlex.quote(service), "in_python": to_json(service)},
            address=(topology.public_url or str(request.base_url)).rstrip("/"),
            needs_key=topology.needs_key(topology.http.host),
            topic=caller.sees_all and topology.kafka and topology.kafka.topic,
        )

    @router.get(PROJECT)
    @needs(Permission.READ)
    async def dashboard(
        request: Request, project: str, query: Annotated[DashboardQuery, Query()]
    ) -> Response:
        if (found := await read_dashboard(context, project, query)) is None:
            raise HTTPException(404, f"no project is named '{project}'")
        view = TrafficView(project, found.window, query.split, query.where)
        try:
            traffic, traffic_problem = await poll_traffic(context, view), None
        except ObjectStoreError as error:  # The scores are still shown.
            traffic, traffic_problem = None, str(error)
        during = (found.window.since, found.window.until)
        corrected = {
            chart.subject.series: await corrected_for_chart(context, chart.subject, *during)
            for chart, _ in ([] if query.where else found.charts)
        }
        of_traffic = traffic_charts(project, traffic)
        colours = colours_of([*(chart for chart, _ in found.charts), *of_traffic[:1]])
        return render(
            request,
            "charts/dashboard.html",
            **vars(found),
            project=project,
            query=query,
            ranges=_RANGES,
            corrected=corrected,
            cards=[
                ChartCard(
                    chart, found.window, query.split, colours, versions, query.where, found.releases
                )
                for chart, versions in found.charts
            ],
            traffic_read=traffic,
            traffic_problem=traffic_problem,
            traffic_cards=[
                TrafficCard(
                    chart,
                    traffic.window,
                    query.split,
                    colours,
                    where=query.where,
                    releases=found.releases,
                    figures=traffic.whole.overall,
                )
                for chart in of_traffic
                if traffic
            ],
            url_with=partial(_url_with, request),
            iso_time=iso_time,
            estimate_url=_estimate_url(project, found),
        )

    @router.get(f"{PROJECT}/cases")
    @needs(Permission.READ)
    async def cases(
        request: Request, project: str, query: Annotated[CasesPageQuery, Query()]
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


def attachment_pages(context: Context) -> APIRouter:
    router = APIRouter()

    @router.get(f"{PROJECT}/attachments/{{name:text}}")
    @needs(Permission.READ)
    async def attachment(
        request: Request,
        project: str,
        name: str,
        status: RunStatus | Literal["errors"] | None = None,
        since: ChartMoment | None = None,
        until: ChartMoment | None = None,
        cursor: RowCursor = None,
        version: int | None = None,
    ) -> Response:
        found = await read_attachment_overview(
            context, project, name, status=status, before_id=cursor, since=since, until=until
        )
        return render(
            request,
            "attachment/page.html",
            **vars(found),
            project=project,
            idle=format_duration(quiet_period(found.attachment.spec)),
            judge_project=judge_project(project, name),
            only=status,
            between={"since": since and since.isoformat(), "until": until and until.isoformat()},
            cursor=cursor,
            versions=versions_page(found.history, version),
            score_colours=ScoreColours(await context.current_catalog(), project),
        )

    return router


def _estimate_url(project: str, dashboard: Dashboard) -> str:
    """The route whose splits suggest values for a slice: of the largest series, or of traffic."""
    times = {"since": iso_time(dashboard.window.since), "until": iso_time(dashboard.window.until)}
    counts = {x.subject.series: x.whole.overall.count for x, _ in dashboard.charts if x.whole}
    if not counts:
        return api_url("projects", project, "traffic", "estimate", **times)
    _, name, source = max(counts, key=counts.__getitem__)
    return api_url("projects", project, "series", "estimate", name=name, source=source, **times)


def _url_with(request: Request, **changes: object) -> str:
    """Returns this page's URL with some parameters changed. An empty value removes one."""
    given = {key: request.query_params.getlist(key) for key in request.query_params}
    return f"?{urlencode({key: x for key, x in (given | changes).items() if x}, doseq=True)}"
