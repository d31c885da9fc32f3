"""`eval` and `extract`, which read OTLP files into a scratch database."""

import math
import sys
from collections.abc import Iterable, Sequence
from contextlib import aclosing
from dataclasses import asdict, replace
from pathlib import Path

from rich.progress import Progress

from spanjudge.catalog import read_catalog
from spanjudge.cli.editing import apply_file
from spanjudge.cli.execution import FAILED, MISCONFIGURED
from spanjudge.cli.logs import start_logging
from spanjudge.cli.status import funnel_report
from spanjudge.cli.terminal import console, print_json, progress_bars, warn
from spanjudge.config import ConfigError, load_topology
from spanjudge.engine.intake.intake import Intake
from spanjudge.features.search.exports import payload_json
from spanjudge.features.search.extract import (
    newest_failed_runs,
    stored_annotations,
    stored_payloads,
)
from spanjudge.features.status.status import SystemStatus, read_status
from spanjudge.features.traffic_hints.projects import traffic_hints
from spanjudge.otlp.files import UnreadableRequest
from spanjudge.runtime.context import Context
from spanjudge.sources.files import store_files
from spanjudge.store import Database
from spanjudge.store.engine.failures import Failure, of_criteria
from spanjudge.store.engine.targets import TargetType
from spanjudge.topologies.offline import evaluate_stored, scratch_context

# These fields describe the scratch database. Without them, the same input prints the same.
_NOT_PRINTED = ("id", "run_id", "stale", "created_at", "updated_at")
_FAILURES_SHOWN = 3
_PROJECTS_NAMED = 10


async def evaluate(catalog_path: Path, paths: Sequence[Path], topology: Path | None) -> int:
    file = read_catalog(catalog_path)
    if not file.catalog.attachments:
        raise ConfigError(f"{catalog_path} has no attachment")
    # Alerts watch live traffic, and may name webhooks that only the server has.
    file = replace(file, catalog=file.catalog.model_copy(update={"alerts": []}))
    start_logging()
    async with scratch_context(load_topology(topology)) as context:
        for note in (await apply_file(context, file)).notes:
            warn(note, "note")
        with progress_bars() as bars:
            all_read = await _read_files(context, paths, bars)
            await _judge(context, bars)
        failed: dict[str, Failure] = {}
        async with aclosing(stored_annotations(context.database)) as annotations:
            async for annotation in annotations:
                failed |= of_criteria([annotation])
                print_json({k: v for k, v in asdict(annotation).items() if k not in _NOT_PRINTED})
        status = await read_status(context, inspection_seconds=0)
        if not {x.name for x in status.projects} & {x.project for x in status.attachments}:
            return _nothing_to_judge(status, all_read=all_read)
        console(stderr=True).print(funnel_report(status.attachments))
        await _show_failures(context.database)
        _show_failed_criteria(failed.values())
        await _show_traffic_hints(context)
    for warning in status.hints:
        warn(warning)
    any_failed = any(each.funnel.failed or each.paused for each in status.attachments)
    return FAILED if any_failed or failed or not all_read else 0


def _nothing_to_judge(status: SystemStatus, *, all_read: bool) -> int:
    """A typo in a project's name must not look like a clean run."""
    if not status.projects:
        if all_read:
            warn("the files have no spans")
        return 0 if all_read else FAILED
    wanted = ", ".join(sorted({repr(each.project) for each in status.attachments}))
    found = ", ".join(repr(each.name) for each in status.projects[:_PROJECTS_NAMED])
    warn(f"the catalog's attachments are on {wanted}, but the files have {found}", "error")
    return MISCONFIGURED if all_read else FAILED


async def extract(target: TargetType, paths: Sequence[Path], topology: Path | None) -> int:
    async with scratch_context(load_topology(topology)) as context:
        with progress_bars() as bars:
            all_read = await _read_files(context, paths, bars)
        printed = False
        async for located, payload in stored_payloads(context, target):
            cut = {"cut": located.cut} if located.cut else {}
            more = {"project": located.target.project, **cut}
            chunks = payload_json(context, located, payload, more)
            async for chunk in chunks:
                sys.stdout.buffer.write(chunk.encode())
            sys.stdout.buffer.write(b"\n")
            printed = True
        await _show_traffic_hints(context)
    if all_read and not printed:
        warn("no span has a session id" if target == "session" else "there are no spans to show")
    return 0 if all_read else FAILED


async def _read_files(context: Context, paths: Sequence[Path], bars: Progress) -> bool:
    files = [file for path in paths for file in _files_at(path)]
    bar = bars.add_task("Reading files", total=len(files))
    all_read = True
    async for event in store_files(Intake(context), files):
        if isinstance(event, UnreadableRequest):
            warn(f"{event.where}: {event.reason}", "error")
            all_read = False
        else:
            bars.advance(bar)
    return all_read


def _files_at(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(each for each in path.rglob("[!.]*") if each.is_file())


async def _judge(context: Context, bars: Progress) -> None:
    bar = bars.add_task("Judging", total=None)
    total = 0

    def show(pending: int) -> None:
        nonlocal total
        total = max(total, pending)
        bars.update(bar, total=total, completed=total - pending)

    await evaluate_stored(context, show)


async def _show_traffic_hints(context: Context) -> None:
    for hint in await traffic_hints(context, math.inf, all_arrived=True):
        warn(hint)


def _show_failed_criteria(failed: Iterable[Failure]) -> None:
    by_name: dict[str, list[Failure]] = {}
    for each in failed:
        by_name.setdefault(f"{each.attachment}.{each.criterion}", []).append(each)
    for name, [first, *others] in by_name.items():
        target = first.span_id or first.trace_id or first.session_id
        more = f" and {len(others):,} more" if others else ""
        warn(f"{name} failed on {target}{more}: {first.reason}", "error")


async def _show_failures(database: Database) -> None:
    """The runs are about to be deleted, so this is the only place to see their errors."""
    for name, run in await newest_failed_runs(database, _FAILURES_SHOWN):
        kind = run["target_type"]
        warn(f"{name} failed on {kind} {run[f'{kind}_id']}: {run['error']}", "error")
