"""The first page: each project's traffic and scores, and the health of the whole."""

import shlex
from dataclasses import dataclass

from fastapi import APIRouter, Request, Response

from spanjudge.catalog import CatalogSnapshot
from spanjudge.engine.runner.judge_traces import is_judge_project
from spanjudge.features.alerts.state import read_alerts
from spanjudge.features.charts.overview import charted, read_chart, series_of, usual_range
from spanjudge.features.status.status import read_status
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.columns import to_json
from spanjudge.store.engine import rollups
from spanjudge.store.engine.projects import Project
from spanjudge.web.cards import Card
from spanjudge.web.dashboard import MAX_CHARTS, window_up_to
from spanjudge.web.readings import scored
from spanjudge.web.rendering import render

MAX_PROJECTS = 30
"""With scores. The others are only listed."""


@dataclass(frozen=True)
class ProjectSummary:
    name: str
    traffic: Project | None
    seconds: int
    cards: list[Card]


def project_pages(context: Context) -> APIRouter:
    router = APIRouter()

    @router.get("/")
    async def projects(request: Request) -> Response:
        status = await read_status(context)
        traffic = {each.name: each for each in status.projects}
        attached = {each.project for each in status.attachments}
        names = sorted(traffic.keys() | attached, key=lambda name: (name not in attached, name))
        own = [name for name in names if not is_judge_project(name)]
        async with context.database.read() as tx:
            catalog = await context.catalog.current(tx)
            shown = [await _summary(tx, catalog, x, traffic.get(x)) for x in own[:MAX_PROJECTS]]
            alerts = await read_alerts(tx, catalog)
        topology = context.topology
        awaited = [name for name in own if name in attached]
        service = awaited[0] if awaited else "my-app"
        return render(
            request,
            "charts/projects.html",
            health=status,
            summaries=shown,
            alerts=alerts,
            others=own[MAX_PROJECTS:],
            judges=list(filter(is_judge_project, names)),
            traffic=traffic,
            statuses={(each.project, each.name): each for each in status.attachments},
            awaited=awaited,
            service={"in_shell": shlex.quote(service), "in_python": to_json(service)},
            address=(topology.public_url or str(request.base_url)).rstrip("/"),
            needs_key=topology.needs_key(topology.http.host),
            topic=topology.kafka and topology.kafka.topic,
            scored=scored,
        )

    return router


async def _summary(
    tx: Transaction, catalog: CatalogSnapshot, name: str, traffic: Project | None
) -> ProjectSummary:
    seconds = usual_range(await rollups.extent(tx, name), tx.now)
    window = window_up_to(tx.now, seconds)
    found = list(await series_of(tx, catalog, name, window.since, window.until))[:MAX_CHARTS]
    charts = [await read_chart(tx, charted(catalog, *series), window) for series in found]
    cards = [Card(each, window) for each in charts if each.whole or each.of.attachment]
    return ProjectSummary(name, traffic, seconds, cards)
