"""The work of `backfill`: starts, follows and lists backfills, or judges one id."""

import asyncio
import itertools
import sys

import typer

from spanjudge.catalog import Attachment
from spanjudge.catalog.attachments import describe_budget
from spanjudge.cli.execution import FAILED
from spanjudge.cli.explain import describe
from spanjudge.cli.opening import note_if_no_spans
from spanjudge.cli.preview import describe_estimate, dollars
from spanjudge.cli.terminal import (
    print_lines,
    print_table,
    progress_bars,
    warn,
)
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
from spanjudge.runtime.context import Context
from spanjudge.store.engine.funnels import FunnelState
from spanjudge.store.features.backfills import BackfillStage

_POLL_SECONDS = 0.3
_POLLS_BEFORE_A_HINT = 20
_NO_WORKER = "nothing has happened yet; is `spanjudge serve` running on this database?"


async def start(
    context: Context,
    attachment: Attachment,
    period: TimeRange,
    *,
    dry_run: bool,
    yes: bool,
    wait: bool,
) -> int:
    spec, window = attachment.spec, period.nanoseconds()
    estimate = await estimate_backfill(context, attachment, *window)
    print(f"From {period.since:%F %T %Z} to {period.until:%F %T %Z}:", end=" ")
    if not estimate.traces:
        print("there are no traces, so there is nothing to backfill.")
        await note_if_no_spans(context, spec.project)
        return 0
    print(f"{describe_estimate(estimate, spec.target)}. Verdicts that are up to date cost nothing.")
    if estimate.accuracy:
        print(estimate.accuracy)
    if attachment.budget:
        print(f"It uses what live traffic leaves of {describe_budget(attachment.budget)}.")
    if attachment.limit_note:
        print(attachment.limit_note)
    asks = attachment.judge and not yes and sys.stdin.isatty()
    if dry_run or (asks and not typer.confirm("Start it?")):
        return 0
    backfill_id = await start_backfill(context, spec.project, spec.name, *window)
    print(
        f"Started backfill {backfill_id}. It goes on without this command; --cancel stops it.",
        flush=True,
    )
    if not wait:
        return 0
    progress = await _watch(context, backfill_id)
    print(f"Backfill {backfill_id} is {progress.status}: {_outcomes(progress)}.")
    is_cancelled = progress.status is BackfillStage.CANCELLED
    return FAILED if is_cancelled or progress.runs.get(FunnelState.FAILED) else 0


async def _watch(context: Context, backfill_id: int) -> BackfillProgress:
    warned, polls = set(), 0
    with progress_bars() as bars:
        bar = bars.add_task("Scanning traces")
        while (now := await read_progress(context, backfill_id)).status is BackfillStage.RUNNING:
            bars.update(bar, total=now.traces, completed=now.scanned, description=_outcomes(now))
            polls += 1
            is_idle = polls > _POLLS_BEFORE_A_HINT and not now.scanned
            if (cause := _NO_WORKER if is_idle else now.waiting_for) and cause not in warned:
                warned.add(cause)
                warn(cause)
            await asyncio.sleep(_POLL_SECONDS)
    return now


async def judge_one(
    context: Context, attachment: Attachment, text: str, *, dry_run: bool, wait: bool
) -> int:
    spec = attachment.spec
    if not dry_run:
        target = await find_target(context, spec.project, text)
        await run_one(context, spec.project, spec.name, target)
    for polls in itertools.count():
        explanation = (await explain(context, text, spec.project))[0]
        (own,) = (each for each in explanation.attachments if each.name == spec.name)
        if dry_run or not wait or FunnelState.PENDING not in own.counts:
            break
        if polls == _POLLS_BEFORE_A_HINT:
            warn(own.findings[0].why)
        await asyncio.sleep(_POLL_SECONDS)
    print_lines(describe(explanation, only=spec.name))
    return FAILED if FunnelState.FAILED in own.counts else 0


async def show(context: Context, attachment: Attachment, *, cancel: bool) -> None:
    project, name = attachment.spec.project, attachment.spec.name
    for each in await list_backfills(context, project, name) if cancel else ():
        await cancel_backfill(context, each.id)
    rows = [
        (x.id, x.status, f"{x.since:%F %T}", f"{x.until:%F %T}", x.scanned, x.traces, _outcomes(x))
        for x in await list_backfills(context, project, name)
    ]
    headings = ["id", "status", "since (UTC)", "until", "scanned", "traces", "runs"]
    print_table(headings, rows, "It has no backfills. Start one with --since.")


def _outcomes(progress: BackfillProgress) -> str:
    parts = [f"{count:,} {status}" for status, count in sorted(progress.runs.items())]
    parts += [] if progress.cost is None else [dollars(progress.cost)]
    return ", ".join(parts) or "no runs"
