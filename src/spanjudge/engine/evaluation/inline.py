"""Evaluates cheap built-ins where their payload is already in memory, with no queue or lease.

Only the plain case is settled here: a target's first verdict, with one score. Whatever is missing,
fails, is too large or replaces a verdict is queued, so that the runner alone gives those a meaning.
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from opentelemetry.trace import NoOpTracer

from spanjudge.catalog import Attachment, CatalogSnapshot
from spanjudge.engine.annotations.verdicts import SampleInfo, template_for
from spanjudge.engine.annotations.writing import write_verdicts
from spanjudge.engine.evaluation.binding import masked_arguments
from spanjudge.engine.evaluation.metrics import count_attempts
from spanjudge.evals import Missing
from spanjudge.extraction import Payload
from spanjudge.store import Transaction
from spanjudge.store.columns import utc
from spanjudge.store.engine import annotation_writes, funnels, inline_runs
from spanjudge.store.engine.annotations import InlineRun, Verdict
from spanjudge.store.engine.funnels import FunnelDeltas
from spanjudge.store.engine.runs import NewRun
from spanjudge.store.engine.targets import Target
from spanjudge.store.engine.traffic import ContainerRow, TraceRow

MAX_BYTES = 2**20
"""The most that a target's spans may hold. A larger target would hold up its stage."""

_NO_TRACER = NoOpTracer()
_NOT_STORED_YET = datetime.max.replace(tzinfo=UTC)


def evaluate(
    attachment: Attachment,
    target: Target,
    payload: Payload,
    fields: Mapping[str, Any],
    dimension_keys: Sequence[str],
) -> Verdict | None:
    """Returns None if the target must be queued. It never raises."""
    try:
        if isinstance(arguments := masked_arguments(attachment, fields), Missing):
            return None
        scores = attachment.evaluator.evaluate(arguments, tracer=_NO_TRACER)
        sample = SampleInfo(None, attachment.spec.sampling_rate, _NOT_STORED_YET)
        template = template_for(attachment, target, payload, arguments, sample, dimension_keys)
        return template.filled(scores) if len(scores) == 1 else None
    except Exception:  # The runner meets the same error, and records it.
        return None


def take_user_of_trace(verdict: Verdict, trace: ContainerRow) -> None:
    """Often only the root names the user, so a verdict on a span takes that of its trace's row."""
    assert isinstance(trace, TraceRow)
    (annotation,) = verdict.annotations
    annotation.user_id = trace.user_id or annotation.user_id


async def record(
    tx: Transaction,
    catalog: CatalogSnapshot,
    new: Sequence[NewRun],
    deltas: FunnelDeltas,
    under_way: Container[str] = (),
) -> tuple[list[Verdict], list[NewRun]]:
    """Writes the verdicts that came with new runs. Returns them, and the runs that must be queued.

    The caller holds the targets' rows. `under_way` has the verdict keys with an unfinished run.
    """
    keys = [run.verdict.key for run in new if run.verdict]
    if not keys:
        return [], list(new)
    judged_before = await annotation_writes.keys_with_verdicts(tx, keys)
    ids, now = iter(await inline_runs.new_ids(tx, len(keys))), utc(tx.now)
    written, to_queue = [], []
    for run in new:
        verdict = run.verdict
        if verdict is None or verdict.key in judged_before or verdict.key in under_way:
            to_queue.append(run)
            continue
        (annotation,) = verdict.annotations
        annotation.run_id, annotation.traffic_time = next(ids), min(annotation.traffic_time, now)
        inline_run = InlineRun(run.attachment_id, run.target.revision, run.target.session_id)
        written.append(Verdict(verdict.key, verdict.fingerprint, verdict.annotations, inline_run))
        deltas.move(run.attachment_id, funnels.PENDING, funnels.SUCCEEDED)
    await write_verdicts(tx, catalog, written=written, holds_traces=True)
    return written, to_queue


def update_metrics(catalog: CatalogSnapshot, committed: Iterable[Verdict]) -> None:
    scores: dict[int, list[Verdict]] = {}
    for each in committed:
        assert each.inline_run is not None
        key = each.inline_run.inline_attachment_id
        scores.setdefault(key, []).append(each)
    for key in scores.keys() & catalog.by_id.keys():
        count_attempts(catalog.by_id[key], {"scored": len(scores[key])}, scores[key])
