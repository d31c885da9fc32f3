"""The first page: each project's traffic and scores, and the health of the system."""

import shlex

from fastapi import APIRouter, Request, Response

from spanjudge.engine.runner.judge_traces import is_judge_project
from spanjudge.features.dashboards import read_project_overviews
from spanjudge.features.status.status import read_status
from spanjudge.runtime.context import Context
from spanjudge.store.columns import to_json
from spanjudge.web.charts import ChartCard
from spanjudge.web.rendering import render

MAX_PROJECTS = 30
"""The most projects whose scores are shown. The others are only listed."""


def project_pages(context: Context) -> APIRouter:
    router = APIRouter()

    @router.get("/")
    async def projects(request: Request) -> Response:
        status = await read_status(context)
        traffic = {each.name: each for each in status.projects}
        attached = {each.project for each in status.attachments}
        names = sorted(traffic.keys() | attached, key=lambda name: (name not in attached, name))
        own = [name for name in names if not is_judge_project(name)]
        overviews = await read_project_overviews(context, own[:MAX_PROJECTS])
        topology = context.topology
        awaited = [name for name in own if name in attached]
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
            service={"in_shell": shlex.quote(service), "in_python": to_json(service)},
            address=(topology.public_url or str(request.base_url)).rstrip("/"),
            needs_key=topology.needs_key(topology.http.host),
            topic=topology.kafka and topology.kafka.topic,
        )

    return router
