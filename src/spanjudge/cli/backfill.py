"""The `backfill` command, which starts, follows, lists and cancels backfills."""

import asyncio
import itertools
import sys
from pathlib import Path
from typing import NamedTuple

import typer
from pydantic import ValidationError

from spanjudge.catalog import Attachment
from spanjudge.catalog.attachments import describe_budget
from spanjudge.cli.attachment_names import attachment_named
from spanjudge.cli.execution import FAILED
from spanjudge.cli.explain import describe
from spanjudge.cli.preview import describe_estimate, dollars
from spanjudge.cli.terminal import console, printable, progress_bars, table, warn
from spanjudge.config import ConfigError, Problem, load_topology
from spanjudge.features.backfill.backfill import (
    BackfillProgress,
    cancel_backfill,
    list_backfills,
    read_progress,
    start_backfill,
)
from spanjudge.features.backfill.requeue import run_one
from spanjudge.features.explain.explain import explain
from spanjudge.features.lookup import find_target
from spanjudge.features.preview.estimate import estimate_backfill
from spanjudge.features.time_ranges import TimeRange
from spanjudge.runtime.context import Context, open_context
from spanjudge.store.engine.funnels import FunnelState
from spanjudge.store.features.backfills import BackfillStage

_POLL_SECONDS = 0.3
_POLLS_BEFORE_A_HINT = 20
_NO_WORKER = "nothing has happened yet; is `spanjudge serve` running on this database?"


class BackfillOptions(NamedTuple):
    since: str | None
    until: str | None
    target_id: str | None
    dry_run: bool
    yes: bool
    wait: bool
    cancel: bool


async def backfill(name: str, options: BackfillOptions, topology: Path | None) -> int:
    async with open_context(load_topology(topology)) as context:
        catalog = await context.current_catalog()
        key = attachment_named(name, catalog.state)
        attachment = catalog.named(key.scope, key.name)
        if options.target_id is not None:
            return await _run_one(context, attachment, options.target_id, options)
        if options.since is not None:
            return await _start(context, attachment, options)
        return await _list(context, attachment, cancel=options.cancel and not options.dry_run)


async def _start(context: Context, attachment: Attachment, options: BackfillOptions) -> int:
    try:
        period = TimeRange.model_validate({"since": options.since, "until": options.until})
    except ValidationError as error:
        raise ConfigError(f"--{Problem.from_pydantic(error.errors()[0])}") from None
    spec, window = attachment.spec, period.nanoseconds()
    estimate = await estimate_backfill(context, attachment, *window)
    print(f"From {period.since:%F %T %Z} to {period.until:%F %T %Z}:", end=" ")
    print(f"{describe_estimate(estimate, spec.target)}. Verdicts that are up to date cost nothing.")
    if estimate.accuracy:
        print(estimate.accuracy)
    if attachment.budget:
        print(f"It uses what live traffic leaves of {describe_budget(attachment.budget)}.")
    asks = attachment.judge and not options.yes and sys.stdin.isatty()
    if options.dry_run or (asks and not typer.confirm("Start it?")):
        return 0
    backfill_id = await start_backfill(context, spec.project, spec.name, *window)
    print(
        f"Started backfill {backfill_id}. It goes on without this command; --cancel stops it.",
        flush=True,
    )
    if not options.wait:
        return 0
    progress = await _watch(context, backfill_id)
    print(f"Backfill {backfill_id} is {progress.status}: {_outcomes(progress)}.")
    return (
        FAILED
        if progress.runs.get(FunnelState.FAILED) or progress.status is BackfillStage.CANCELLED
        else 0
    )


async def _watch(context: Context, backfill_id: int) -> BackfillProgress:
    told, polls = set(), 0
    with progress_bars() as bars:
        bar = bars.add_task("Scanning traces")
        while (
            progress := await read_progress(context, backfill_id)
        ).status is BackfillStage.RUNNING:
            bars.update(
                bar,
                total=progress.traces,
                completed=progress.scanned,
                description=_outcomes(progress),
            )
            polls += 1
            is_idle = polls > _POLLS_BEFORE_A_HINT and not progress.scanned
            if (cause := _NO_WORKER if is_idle else progress.waiting_for) and cause not in told:
                told.add(cause)
                warn(cause)
            await asyncio.sleep(_POLL_SECONDS)
    return progress


async def _run_one(
    context: Context, attachment: Attachment, text: str, options: BackfillOptions
) -> int:
    spec = attachment.spec
    if not options.dry_run:
        await run_one(
            context, spec.project, spec.name, await find_target(context, spec.project, text)
        )
    for polls in itertools.count():
        explanation = (await explain(context, text, spec.project))[0]
        (own,) = (each for each in explanation.attachments if each.name == spec.name)
        if options.dry_run or not options.wait or FunnelState.PENDING not in own.counts:
            break
        if polls == _POLLS_BEFORE_A_HINT:
            warn(own.findings[0].why)
        await asyncio.sleep(_POLL_SECONDS)
    print("\n".join(map(printable, describe(explanation, only=spec.name))))
    return FAILED if FunnelState.FAILED in own.counts else 0


async def _list(context: Context, attachment: Attachment, *, cancel: bool) -> int:
    project, name = attachment.spec.project, attachment.spec.name
    for each in await list_backfills(context, project, name) if cancel else ():
        await cancel_backfill(context, each.id)
    rows = [
        (x.id, x.status, f"{x.since:%F %T}", f"{x.until:%F %T}", x.scanned, x.traces, _outcomes(x))
        for x in await list_backfills(context, project, name)
    ]
    headings = ["id", "status", "since (UTC)", "until", "scanned", "traces", "runs"]
    console().print(
        table(headings, rows) if rows else "It has no backfills. Start one with --since."
    )
    return 0


def _outcomes(progress: BackfillProgress) -> str:
    parts = [f"{count:,} {status}" for status, count in sorted(progress.runs.items())]
    parts += [] if progress.cost is None else [dollars(progress.cost)]
    return ", ".join(parts) or "no runs"
