"""The page of one attachment."""

from typing import Literal

from fastapi import APIRouter, Request, Response

from spanjudge.api.paging import RowCursor
from spanjudge.config import format_duration
from spanjudge.engine.runner.judge_traces import judge_project
from spanjudge.features.charts.series import ChartMoment
from spanjudge.features.dashboards import read_attachment_overview
from spanjudge.runtime.context import Context
from spanjudge.store.engine.runs import RunStatus
from spanjudge.web.rendering import render
from spanjudge.web.score_colours import ScoreColours
from spanjudge.web.urls import PROJECT
from spanjudge.web.versions import versions_page


def attachment_pages(context: Context) -> APIRouter:
    router = APIRouter()

    @router.get(f"{PROJECT}/attachments/{{name:text}}")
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
            idle=format_duration(found.attachment.spec.quiet_needed()),
            judge_project=judge_project(project, name),
            only=status,
            between={"since": since and since.isoformat(), "until": until and until.isoformat()},
            cursor=cursor,
            versions=versions_page(found.history, version),
            score_colours=ScoreColours(await context.current_catalog(), project),
        )

    return router
