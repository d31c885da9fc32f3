"""Expires old traces: their spans first, and much later the row that remembers each.

While the row lasts, a repeat of its spans changes nothing, and a late span is known to belong to
a trace that is no longer whole. So the row stays for as long as it has an annotation.
"""

from collections.abc import Iterator, Sequence

from spanjudge.catalog import LiveCatalog
from spanjudge.engine.targets.decisions import stored_in
from spanjudge.engine.targets.kinds import SPAN, TRACE
from spanjudge.store import Transaction
from spanjudge.store.engine import traffic
from spanjudge.store.engine.traffic import SessionRow, TraceRow
from spanjudge.store.features import backfills, retention
from spanjudge.store.features.backfills import Backfill, BackfillStage

_ALL = 2**31 - 1


async def expire_spans(
    catalog: LiveCatalog, tx: Transaction, trace_rows: Sequence[int], cutoff: float
) -> int:
    """All of a trace's spans go together, unless a wait, a run or a backfill needs them."""
    locked = await retention.lock_idle(tx, TraceRow, trace_rows, cutoff)
    stored = await retention.with_spans(tx, trace_rows)  # Another replica may have been first.
    traces = [each for each in locked if each.id in stored]
    keys = {each.id: (each.project, each.session_key) for each in traces if each.session_key}
    sessions = await traffic.lock(tx, SessionRow, keys.values())
    judged = await retention.with_open_runs(tx, list(sessions.values()))
    # A session that has lost spans already will not be judged again, and so needs none.
    busy = {
        key: each
        for key, each in sessions.items()
        if not each.expired_at and (each.id in judged or each.due_at is not None)
    }
    needed = await retention.with_open_runs(tx, traces)
    # A session that gets turns for longer than spans are kept may never end, so it keeps none.
    needed.update(
        trace.id
        for trace in traces
        if (session := busy.get((trace.project, trace.session_key or b"")))
        and session.last_arrival - trace.last_arrival < tx.now - cutoff
    )
    attachments = (await catalog.current(tx)).by_id
    for backfill in await backfills.newest(tx, _ALL, status=BackfillStage.RUNNING):
        if attachment := attachments.get(backfill.attachment_id):
            own = (each for each in traces if each.project == attachment.spec.project)
            by_session = attachment.spec.target == "session"
            needed.update(each.id for each in own if _will_read(backfill, each, by_session))
    expired = [each.id for each in traces if each.id not in needed]
    await retention.remove_spans(tx, expired)
    await retention.mark_expired(tx, TraceRow, expired)
    touched = {keys.get(trace_row) for trace_row in expired}
    await retention.mark_expired(
        tx, SessionRow, (x.id for k, x in sessions.items() if k in touched)
    )
    return len(expired)


def _will_read(backfill: Backfill, trace: TraceRow, by_session: bool) -> bool:
    """A session that begins within the range may end after it."""
    is_within = bool(trace.session_key) if by_session else trace.start_ns < backfill.until_ns
    return is_within and trace.start_ns >= backfill.reached_ns


async def remove_traces(tx: Transaction, ids: Sequence[int], cutoff: float) -> int:
    rows = await retention.lock_idle(tx, TraceRow, ids, cutoff)
    return await _remove_unless_needed(tx, rows, await retention.with_spans(tx, ids))


async def remove_sessions(tx: Transaction, ids: Sequence[int], cutoff: float) -> int:
    rows = await retention.lock_idle(tx, SessionRow, ids, cutoff)
    return await _remove_unless_needed(tx, rows, await retention.with_traces(tx, rows))


async def _remove_unless_needed(
    tx: Transaction, rows: Sequence[TraceRow] | Sequence[SessionRow], kept: set[int]
) -> int:
    if not rows:
        return 0
    kept |= await retention.with_annotations(tx, rows)
    turns = (x for x in rows if isinstance(x, TraceRow) and x.session_key and x.id not in kept)
    owners = {key: trace.id for trace in turns for key in _verdict_keys(trace)}
    kept |= {owners[key] for key in await retention.lifted_to_sessions(tx, owners)}
    kept |= await retention.with_open_runs(tx, rows)
    expired = [row.id for row in rows if row.id not in kept]
    await retention.remove_containers(tx, type(rows[0]), expired)
    return len(expired)


def _verdict_keys(trace: TraceRow) -> Iterator[str]:
    for decisions in (*stored_in(trace, TRACE), *stored_in(trace, SPAN)):
        yield from (
            x.verdict_key(decisions.attachment_id) for x in decisions.kind.targets_in(trace)
        )
