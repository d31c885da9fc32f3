"""Revisits the targets whose annotations have changed, for the attachments that read those.

Trace rows are locked before annotations, so this cannot happen in the transaction that writes the
annotation. That one queues a revisit. Here the target is made to wait again, and readiness decides.
A revisit says only where to look, so repeats and their order do not matter.
"""

from collections.abc import Iterator, Sequence
from functools import partial

from spanjudge.engine.readiness.batch import ReadinessBatch, Reopening
from spanjudge.engine.readiness.readiness import decide_rows, within_one_batch
from spanjudge.engine.readiness.reopening import SpanLookahead, reopen
from spanjudge.engine.targets.decisions import Decision, Decisions
from spanjudge.engine.targets.selection import Sampler, TargetAnnotations, awaits_trigger
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.engine import revisits, traffic, watermarks
from spanjudge.store.engine.revisits import Revisit
from spanjudge.store.engine.targets import Target, session_key
from spanjudge.store.engine.traffic import ContainerRow, SessionRow, TraceRow

POLL_SECONDS = 1.0

_REVISITS_PER_STEP = 250
_REFUSED = (Decision.FILTERED_OUT, Decision.FILTER_FAILED)


async def process_revisits(context: Context) -> bool:
    """Works off some of the queue, and returns whether there was any."""
    async with context.database.read() as tx:
        if not await revisits.any_waiting(tx):
            return False
    lookahead = SpanLookahead(context)
    if moved := await lookahead.write(partial(_revisit, context, lookahead)):
        context.scheduler.runs_queued.set()
    return moved


async def _revisit(context: Context, lookahead: SpanLookahead, tx: Transaction) -> bool:
    if not (taken := await revisits.take(tx, _REVISITS_PER_STEP)):
        return False
    catalog = await context.catalog.current(tx)
    if not (attachment := catalog.active(taken[0].attachment_id, taken[0].target_type)):
        return True
    sampled = [x for x in taken if Sampler(x.target.sampling_id).is_in(attachment)]
    locked = await _lock(tx, sampled)
    rows = within_one_batch([row for row in locked if row.id not in lookahead.unreadable])
    put_off = {row.public_id for row in locked} - {row.public_id for row in rows}
    await revisits.queue(tx, (x for x in sampled if x.target.sampling_id in put_off))
    changed = {each.target.key: each.target for each in sampled}
    # Feedback reaches any stored target. A verdict does not, or history would run up a bill.
    by_feedback = {x.target.key for x in taken if x.is_feedback and attachment.spec.trigger}
    reopening = Reopening(attachment.id, by_feedback=by_feedback)
    filters = lookahead.filters
    batch = ReadinessBatch(catalog, await watermarks.of_sources(tx), filters, reopening)
    in_rows = lookahead.decisions(attachment, rows, batch.deltas)
    annotations = await TargetAnnotations.read(tx, [(attachment, changed.values())])

    def may_change(decisions: Decisions, container: Target) -> Iterator[int]:
        row = decisions.row
        touched = {i: x for i, x in enumerate(decisions.kind.targets_in(row)) if x.key in changed}
        with_run = {i: x for i, x in touched.items() if decisions[i] is Decision.RUN}
        result = with_run and filters.get(row, container, attachment, with_run, annotations)
        for index, target in touched.items():
            if index in with_run:  # A target that still passes keeps its run, unless it read them.
                is_refused = result and result.decisions.get(index) in _REFUSED
                if is_refused or attachment.passes_annotations:
                    yield index
            elif awaits_trigger(attachment, annotations.on(target)):
                continue
            elif decisions[index] in _REFUSED or target.key in by_feedback:
                yield index

    for decisions, container in zip(in_rows, await traffic.targets_of(tx, rows), strict=True):
        if indexes := list(may_change(decisions, container)):
            await reopen(
                tx, attachment, decisions, indexes, batch.reopened, even_with_open_runs=True
            )
    await decide_rows(tx, batch, rows)
    return bool(rows) or not put_off


async def _lock(tx: Transaction, taken: Sequence[Revisit]) -> Sequence[ContainerRow]:
    sessions = [(x.project, session_key(x.session_id)) for x in taken if x.session_id is not None]
    traces = [(x.project, bytes.fromhex(x.trace_id)) for x in taken if x.trace_id]
    if sessions:
        return list((await traffic.lock(tx, SessionRow, sessions)).values())
    return list((await traffic.lock(tx, TraceRow, traces)).values())
