"""The page of one attachment."""

from typing import Literal

from fastapi import APIRouter, Request, Response

from spanjudge.api.charts import ChartMoment
from spanjudge.api.entries import find_versions
from spanjudge.api.paging import RowCursor
from spanjudge.catalog.chains import is_written_by
from spanjudge.config import format_duration
from spanjudge.engine.runner.judge_traces import judge_project
from spanjudge.features.alerts.state import read_alerts
from spanjudge.features.backfill.progress import progress_of
from spanjudge.features.explain.findings import RunRecord
from spanjudge.features.status.status import attachment_statuses
from spanjudge.runtime.context import Context
from spanjudge.store.catalog import EntryKey
from spanjudge.store.engine import run_history, runs
from spanjudge.store.features import backfills
from spanjudge.web.rendering import render
from spanjudge.web.tones import Tones
from spanjudge.web.urls import PROJECT
from spanjudge.web.versions import versions_page

RUNS = 20
BACKFILLS = 5


def attachment_pages(context: Context) -> APIRouter:
    router = APIRouter()

    @router.get(f"{PROJECT}/attachments/{{name:text}}")
    async def attachment(
        request: Request,
        project: str,
        name: str,
        status: runs.RunStatus | Literal["errors"] | None = None,
        since: ChartMoment | None = None,
        until: ChartMoment | None = None,
        cursor: RowCursor = None,
        version: int | None = None,
    ) -> Response:
        async with context.database.read() as tx:
            catalog = await context.catalog.current(tx)
            found = catalog.named(project, name)
            statuses = await attachment_statuses(tx, catalog)
            history = await find_versions(tx, EntryKey("attachment", project, name))
            newest = await run_history.newest(
                tx, found.id, status, cursor, RUNS + 1, since=since, until=until
            )
            alerts = await read_alerts(tx, catalog, project)
            started = await backfills.newest(tx, BACKFILLS, attachment_id=found.id)
            progress = [await progress_of(tx, each) for each in started]
        return render(
            request,
            "attachment/page.html",
            project=project,
            attachment=found,
            health=next(x for x in statuses if (x.project, x.name) == (project, name)),
            idle=format_duration(found.spec.quiet_needed()),
            judge_project=judge_project(project, name),
            runs=[RunRecord.of(each) for each in newest[:RUNS]],
            alerts=[each for each in alerts if is_written_by(each.watch, name)],
            only=status,
            between={"since": since and since.isoformat(), "until": until and until.isoformat()},
            cursor=cursor,
            next_cursor=newest[RUNS - 1]["id"] if len(newest) > RUNS else None,
            backfills=progress,
            versions=versions_page(history, version),
            tones=Tones(catalog, project),
        )

    return router
