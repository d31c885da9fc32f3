"""`demo`: starts the server and the sample app, and shows the newest scores in the terminal."""

import asyncio
import logging
import math
import os
import sys
import webbrowser
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import NoReturn

from rich.console import Console, Group, RenderableType
from rich.live import Live

from spanjudge.catalog import Catalog, read_catalog
from spanjudge.cli.demo.app import PROJECT, send_history, send_live
from spanjudge.cli.listening import PortInUseError, listen
from spanjudge.cli.logs import start_logging
from spanjudge.cli.serve import serving
from spanjudge.cli.signals import until_signalled
from spanjudge.cli.status import funnel_report
from spanjudge.cli.terminal import console, table
from spanjudge.config import Topology, load_topology
from spanjudge.config.projects import ProjectSettings
from spanjudge.features.alerts import checker
from spanjudge.features.search.annotations import AnnotationQuery, list_annotations
from spanjudge.features.status.status import read_status
from spanjudge.runtime.context import Context
from spanjudge.topologies.offline import scratch_topology
from spanjudge.web.urls import page_url

_SCORES_SHOWN = 5  # So that it all fits in 24 lines.
_FEW_PENDING = 30
_REDRAW_SECONDS = 0.5
_REPRINT_SECONDS = 3


async def run_demo(
    port: int | None, seconds: float | None, judge: str | None, browser: bool
) -> None:
    start_logging(level=logging.WARNING)
    logging.getLogger(checker.__name__).setLevel(logging.ERROR)  # The alert is meant to fire.
    catalog, output = read_catalog(Path(__file__).with_name("catalog.yaml")), console()
    with until_signalled():
        async with (
            scratch_topology(_topology(port)) as scratch,
            serving(scratch, catalog) as server,
        ):
            context = server.processors.context
            dashboard = server.url + page_url("projects", PROJECT)
            output.print(
                f"The dashboard is at {dashboard}\n"
                "A sample app has shipped a bad release. Follow the alert to see why.\n"
                "Ctrl-C stops it and deletes its data.\n"
            )
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds), asyncio.TaskGroup() as tasks:
                    await send_history(server.processors.intake)
                    if judge:  # Only now, so that the judge is not paid to score the history.
                        await context.editor.apply(_judge_catalog(judge))
                    tasks.create_task(send_live(server.url))
                    tasks.create_task(_add_alert(context))
                    if browser and output.is_terminal and _has_desktop():
                        Thread(target=webbrowser.open, args=[dashboard], daemon=True).start()
                    await _show_scores(context, output)
            if not output.is_terminal:
                output.print(await _render_scores(context))


async def _add_alert(context: Context) -> None:
    """A new alert is checked at once. One that was there from the start would wait for a minute."""
    pending = math.inf
    while pending > _FEW_PENDING:
        await asyncio.sleep(_REDRAW_SECONDS)
        pending = sum(each.funnel.pending for each in (await read_status(context)).attachments)
    alert = {"project": PROJECT, "name": "worse-answers", "watch": "answer_quality"}
    await context.editor.apply(Catalog.model_validate({"alerts": [alert | {"when": "drops"}]}))


def _has_desktop() -> bool:
    """Without a desktop, a text browser would take over the terminal."""
    has_display = any(os.environ.get(each) for each in ("DISPLAY", "WAYLAND_DISPLAY"))
    return (has_display or sys.platform in ("darwin", "win32")) and "SSH_TTY" not in os.environ


def _judge_catalog(model: str) -> Catalog:
    name = "answer_relevance"
    judge = {"name": name, "template": name, "model": model, "max_output_tokens": 1000}
    attachment: dict[str, object] = {"project": PROJECT, "name": name, "evaluator": name}
    attachment |= {"target": "trace", "idle": "1s", "sampling_rate": 0.05}
    attachment |= {"budget": {"calls_per_day": 100}}
    return Catalog.model_validate({"evaluators": [judge], "attachments": [attachment]})


def _topology(port: int | None) -> Topology:
    """Ignores the environment, which may name production. Takes any port if the usual is taken."""
    topology = load_topology(None, {}, port=port)
    if port is None:
        try:
            listen(topology.http.host, topology.http.port).close()
        except PortInUseError:
            topology = load_topology(None, {}, port=0)
    projects = {PROJECT: ProjectSettings(metadata_keys=["plan"])}
    return topology.model_copy(update={"projects": projects})


async def _show_scores(context: Context, output: Console) -> NoReturn:
    while not output.is_terminal:
        await asyncio.sleep(_REPRINT_SECONDS)
        output.print(await _render_scores(context), "")
    with Live(console=output, auto_refresh=False) as live:
        while True:
            live.update(await _render_scores(context), refresh=True)
            await asyncio.sleep(_REDRAW_SECONDS)


async def _render_scores(context: Context) -> RenderableType:
    newest = await list_annotations(context.database, PROJECT, AnnotationQuery(), _SCORES_SHOWN)
    scores = [
        (
            f"{each.updated_at:%T}",
            each.name,
            f"{each.target_type} {each.span_id or each.trace_id or each.session_id}",
            each.label or "",
            "" if each.score is None else f"{each.score:g}",
        )
        for each in newest
    ]
    attachments = (await read_status(context)).attachments
    paused = (f"{each.name} is paused: {each.paused.reason}" for each in attachments if each.paused)
    latest = table(["UTC", "annotation", "on", "label", "score"], scores)
    return Group(funnel_report(attachments), *paused, "", latest)
