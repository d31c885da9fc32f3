"""`eval` and `extract`, which read files, or a command's traces, into a scratch database."""

import math
import os
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import aclosing
from dataclasses import asdict, replace
from pathlib import Path

from rich.progress import Progress

from spanjudge.catalog import Catalog, read_catalog
from spanjudge.cli.editing import apply_file
from spanjudge.cli.execution import FAILED, MISCONFIGURED
from spanjudge.cli.gate import GateOptions, StallReporter, failing_if_stdout_closes
from spanjudge.cli.logs import start_logging
from spanjudge.cli.signals import exiting_on_sigterm
from spanjudge.cli.status import funnel_report
from spanjudge.cli.terminal import console, print_json, progress_bars, warn
from spanjudge.cli.traced_command import check_program, exporter_environment, run_command
from spanjudge.config import ConfigError, load_topology
from spanjudge.engine.intake.intake import Intake
from spanjudge.features.gate.of_traffic import TrafficResults, sampled_attachments
from spanjudge.features.gate.requirements import Requirement
from spanjudge.features.gate.stalls import holdup_of_runs
from spanjudge.features.search.extract import (
    newest_failed_runs,
    stored_annotations,
    stored_payloads,
)
from spanjudge.features.search.payload_json import payload_json
from spanjudge.features.status.status import SystemStatus, list_projects, read_status
from spanjudge.features.traffic_hints.projects import traffic_hints
from spanjudge.otlp.files import UnreadableRequest
from spanjudge.otlp.signals import LOGS, TRACES
from spanjudge.runtime.context import Context
from spanjudge.sources.files import store_files
from spanjudge.store import Database
from spanjudge.store.engine.failures import Failure, of_criteria
from spanjudge.store.engine.projects import JUDGE_PREFIX
from spanjudge.store.engine.targets import TargetType
from spanjudge.topologies.offline import evaluate_stored, scratch_context

# These fields describe the scratch database. Without them, the same input prints the same.
_NOT_PRINTED = ("id", "run_id", "stale", "created_at", "updated_at", "author")
_FAILURES_SHOWN = 3
_PROJECTS_NAMED = 10
_HOLDUP_POLL_SECONDS = 0.5
_SECONDS_BEFORE_NOTE = 5
_SECONDS_BETWEEN_NOTES = 60
_NOTHING_SENT = (
    "the command sent no spans of the app. It must set up an OTLP exporter, with no endpoint "
    "written in its code, and flush it or shut it down before it exits"
)
_NOT_FLUSHED = (
    "the command sent only full batches of spans, so its last ones seem to be lost. It must flush "
    "its exporter before it exits; if it does, set OTEL_BSP_MAX_EXPORT_BATCH_SIZE=500"
)


async def evaluate(
    catalog_path: Path,
    paths: Sequence[Path],
    command: Sequence[str],
    topology: Path | None,
    gate: GateOptions,
    *,
    keeps_sampling: bool,
) -> int:
    gate.clear_reports([catalog_path, topology, *paths])
    rules, file = gate.rules(), read_catalog(catalog_path)
    if not file.catalog.attachments:
        raise ConfigError(f"{catalog_path} has no attachment")
    if command:
        check_program(command)
    # Alerts and datasets play no part, and may name webhooks or versions that only the server has.
    catalog = file.catalog.model_copy(update={"alerts": [], "datasets": []})
    start_logging()
    with exiting_on_sigterm(), failing_if_stdout_closes(gate.has_rules or bool(command)):
        if not keeps_sampling:
            catalog = _unsampled(catalog, rules.requirements, bool(command or rules.baseline))
        async with scratch_context(load_topology(topology)) as context:
            for note in (await apply_file(context, replace(file, catalog=catalog))).notes:
                warn(note, "note")
            results = await TrafficResults.of_catalog(context, rules.requirements)
            rules.check_names(results.scores)

            faults = await _store_traces_of(command, context, catalog) if command else []
            with progress_bars() as bars:
                if not await _read_files(context, paths, bars):
                    faults.append("some of the files could not be read")
                await _judge(context, bars, gate.stall_reporter(is_command=bool(command)))
            await results.read_inputs(context, of_all=bool(rules.baseline), as_titles=not paths)
            status = await _print_results(context, results)

        if mismatch := _project_mismatch(status, is_command=bool(command)):
            warn(mismatch, "error")
            gate.conclude(rules, results.scores, [*faults, mismatch], stderr=True)
            return FAILED if faults else MISCONFIGURED
        if not (status.projects or faults):
            warn("the files have no spans")
        outcome = gate.conclude(rules, results.scores, faults, stderr=True)
    has_unfinished_runs = any(x.funnel.failed or x.funnel.pending for x in status.attachments)
    return outcome or (FAILED if has_unfinished_runs and not rules else 0)


def _unsampled(catalog: Catalog, requirements: Sequence[Requirement], of_all: bool) -> Catalog:
    """A rate that suits production would leave most of a test suite unjudged."""
    if sampled := sampled_attachments(catalog, requirements, of_all=of_all):
        names = ", ".join(dict.fromkeys(each.name for each in sampled))
        warn(f"the gate ignores the sampling_rate of {names}; --sample keeps it", "note")
    in_full = {"sampling_rate": 1.0}
    specs = [x.model_copy(update=in_full) if x in sampled else x for x in catalog.attachments]
    return catalog.model_copy(update={"attachments": specs})


async def _store_traces_of(command: Sequence[str], context: Context, catalog: Catalog) -> list[str]:
    """Runs the command, stores what it sent, and returns the reasons why that is not all."""
    from spanjudge.cli.scratch_receiver import SpanSpool, receiving  # gRPC is slow to import.

    projects = {x.project for x in catalog.attachments if not x.project.startswith(JUDGE_PREFIX)}
    service = projects.pop() if len(projects) == 1 else None
    with tempfile.TemporaryDirectory(prefix="spanjudge-") as folder:
        spool = SpanSpool(context, Path(folder))
        async with receiving(spool) as urls:
            environment = exporter_environment(os.environ, urls[TRACES], urls[LOGS], service)
            failure = await run_command(command, environment)
        async for event in store_files(Intake(context), spool.files_of_the_app()):
            if isinstance(event, UnreadableRequest):
                spool.refusals[event.reason] = None
    faults = [failure] if failure else []
    faults += [f"some spans were refused: {x}" for x in list(spool.refusals)[:_FAILURES_SHOWN]]
    if spool.lacks_last_batch and not faults:
        faults.append(_NOT_FLUSHED)
    if not (faults or any(each.span_count for each in await list_projects(context.database))):
        faults.append(_NOTHING_SENT)
    for fault in faults:
        warn(fault, "error")
    return faults


async def _print_results(context: Context, results: TrafficResults) -> SystemStatus:
    failed: dict[str, Failure] = {}
    async with aclosing(stored_annotations(context.database)) as annotations:
        async for annotation in annotations:
            failed |= of_criteria([annotation])
            results.add(annotation)
            printed = {k: v for k, v in asdict(annotation).items() if k not in _NOT_PRINTED}
            print_json(printed | {"input_digest": results.digest_for(annotation)})
    sys.stdout.flush()
    status = await read_status(context, inspection_seconds=0)
    results.add_funnels(status.attachments)
    if _has_traffic_to_judge(status):
        console(stderr=True).print(funnel_report(status.attachments))
        await _show_failures(context.database)
        _show_failed_criteria(failed.values())
        await _show_traffic_hints(context)
        for warning in status.hints:
            warn(warning)
    return status


def _has_traffic_to_judge(status: SystemStatus) -> bool:
    return bool({x.name for x in status.projects} & {x.project for x in status.attachments})


def _project_mismatch(status: SystemStatus, *, is_command: bool) -> str | None:
    """A typo in a project's name must not look like a clean run."""
    if not status.projects or _has_traffic_to_judge(status):
        return None
    wanted = ", ".join(sorted({repr(each.project) for each in status.attachments}))
    found = ", ".join(repr(each.name) for each in status.projects[:_PROJECTS_NAMED])
    if not is_command:
        return f"the catalog's attachments are on {wanted}, but the files have {found}"
    return (
        f"the catalog's attachments are on {wanted}, but the command sent {found}; set the app's "
        "service.name or OTEL_SERVICE_NAME, or give the topology project_aliases"
    )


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


async def _judge(context: Context, bars: Progress, stalls: StallReporter) -> None:
    bar = bars.add_task("Judging", total=None)
    total, next_look, note_at = 0, 0.0, time.monotonic() + _SECONDS_BEFORE_NOTE

    async def keeps_waiting(pending: int, finished: int) -> bool:
        nonlocal total, next_look, note_at
        total = max(total, pending)
        bars.update(bar, total=total, completed=total - pending)
        if not pending or time.monotonic() < next_look:
            return True
        next_look = time.monotonic() + _HOLDUP_POLL_SECONDS
        if bars.disable and next_look > note_at:
            note_at = next_look + _SECONDS_BETWEEN_NOTES
            warn(f"judging: {finished:,} done, {pending:,} to go", "note")
        return stalls.keeps_waiting(finished, await holdup_of_runs(context))

    await evaluate_stored(context, keeps_waiting)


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
