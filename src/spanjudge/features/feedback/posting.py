"""Saves posted feedback as annotations on the span, trace or session that it names.

Feedback whose target is not stored yet is early. It waits in a table of its own, and the target
is looked up again at growing intervals, so that intake has no work to do for it.
"""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from itertools import product
from typing import Any

from spanjudge.features.feedback.dimensions import TargetStates, read_targets, save_feedback
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.columns import to_json, traffic_time, utc
from spanjudge.store.engine import annotation_writes, dead_letters, fragments, traffic
from spanjudge.store.engine.annotations import Annotation
from spanjudge.store.engine.dead_letters import DeadLetter
from spanjudge.store.engine.targets import session_key
from spanjudge.store.engine.traffic import ContainerRow, SessionRow, TraceRow
from spanjudge.store.features import early_feedback
from spanjudge.store.features.early_feedback import EarlyFeedback, Feedback, FeedbackKey

POLL_SECONDS = 1.0
SOURCE = "feedback"
"""The `source` of the dead letters that hold feedback."""

_LOOKUPS_PER_STEP = 100
_MAX_DELAY_SECONDS = 300


class AmbiguousTargetError(Exception):
    """Several stored targets have the id that some feedback names."""


class TooMuchEarlyFeedbackError(Exception):
    pass


async def post_feedback(context: Context, entries: Sequence[Feedback]) -> list[str]:
    """Saves all entries or none, and returns their ids. An early entry's begins with `early-`."""
    async with context.database.read() as tx:
        resolved = [await resolve_feedback(tx, entry) for entry in entries]
        states = await read_targets(tx, context.topology, list(filter(None, resolved)))
    return await context.database.write(partial(_save, context, entries, resolved, states))


async def restore_feedback(context: Context, entry: Feedback) -> bool:
    """Posts a dead letter's entry again. Returns False if newer feedback has superseded it."""
    async with context.database.read() as tx:
        resolved = await resolve_feedback(tx, entry)
        states = await read_targets(tx, context.topology, [resolved] if resolved else [])

    async def save_unless_superseded(tx: Transaction) -> bool:
        waiting = {x.feedback.key for x in await early_feedback.lock_same_subject(tx, [entry])}
        if entry.key in waiting or (resolved and waiting & _equivalent_keys(entry, resolved)):
            return False
        if resolved and await annotation_writes.would_replace(tx, resolved):
            return False
        await _save(context, [entry], [resolved], states, tx)
        return True

    return await context.database.write(save_unless_superseded)


async def _save(
    context: Context,
    entries: Sequence[Feedback],
    resolved: Sequence[Annotation | None],
    states: TargetStates,
    tx: Transaction,
) -> list[str]:
    pairs = list(zip(entries, resolved, strict=True))
    # An older entry that still waits must not be joined later, and overwrite the new one.
    replaced = {key for entry, found in pairs if found for key in _equivalent_keys(entry, found)}
    waiting = await early_feedback.lock_same_subject(tx, entries)
    await early_feedback.remove(tx, (x.id for x in waiting if x.feedback.key in replaced))
    early_ids = await early_feedback.add(tx, [entry for entry, found in pairs if not found])
    if early_ids:
        totals, limits = await early_feedback.totals(tx), context.topology.early_feedback
        if totals.entries > limits.max_entries or totals.size > limits.max_bytes:
            raise TooMuchEarlyFeedbackError(
                f"a target is not stored yet, and no more feedback can wait: the limits are "
                f"{limits.max_entries:,} entries and {limits.max_bytes.human_readable()}"
            )
    saved = iter(await save_feedback(tx, context, list(filter(None, resolved)), states))
    early = (f"early-{each}" for each in early_ids)
    return [next(saved if annotation else early) for annotation in resolved]


def _equivalent_keys(entry: Feedback, resolved: Annotation) -> set[FeedbackKey]:
    """Feedback for one annotation may be waiting with or without its project and trace id."""
    return set(product([entry.subject], ("", resolved.project), ("", resolved.trace_id or "")))


async def resolve_feedback(tx: Transaction, entry: Feedback) -> Annotation | None:
    """The entry as an annotation, or None if its target is not stored. Raises if several are."""
    kind, target_id = entry.target_type, entry.target_id
    found = [row for row in await _rows_with_id(tx, entry) if entry.project in (None, row.project)]
    if not found:
        return None
    if len(found) > 1:
        keys = "project or trace_id" if kind == "span" else "project"
        raise AmbiguousTargetError(
            f"{len(found)} {kind}s have the id {target_id!r}; give its {keys}"
        )
    row = found[0]
    ids = {f"{row.TYPE}_id": row.public_id} | ({"span_id": target_id} if kind == "span" else {})
    began = traffic_time((await traffic.target_of(tx, row)).start_ns, utc(row.last_arrival))
    given: dict[str, Any] = ids | entry.said
    return Annotation(project=row.project, target_type=kind, traffic_time=began, **given)


async def _rows_with_id(tx: Transaction, entry: Feedback) -> Sequence[ContainerRow]:
    if entry.target_type == "session":
        return await traffic.find(tx, SessionRow, session_key(entry.target_id))
    if entry.target_type == "trace":
        return await traffic.find(tx, TraceRow, bytes.fromhex(entry.target_id))
    span_id = bytes.fromhex(entry.target_id)
    if entry.trace_id is None:
        return await fragments.traces_with_span(tx, span_id)
    traces = await traffic.find(tx, TraceRow, bytes.fromhex(entry.trace_id))
    return [trace for trace in traces if span_id in traffic.split_ids(trace.span_ids)]


async def join_early_feedback(context: Context) -> bool:
    """Looks up the targets of the early feedback that is due. Returns whether more may be due."""
    lookups: dict[int, Annotation | AmbiguousTargetError | None] = {}
    async with context.database.read() as tx:
        due = await early_feedback.due(tx, _LOOKUPS_PER_STEP)
        for each in due:
            try:
                lookups[each.id] = await resolve_feedback(tx, each.feedback)
            except AmbiguousTargetError as error:
                lookups[each.id] = error
        resolved = [each for each in lookups.values() if isinstance(each, Annotation)]
        states = await read_targets(tx, context.topology, resolved)
    if due:
        await context.database.write(partial(_join, context, due, lookups, states))
    return len(due) == _LOOKUPS_PER_STEP


async def _join(
    context: Context,
    due: Sequence[EarlyFeedback],
    lookups: dict[int, Annotation | AmbiguousTargetError | None],
    states: TargetStates,
    tx: Transaction,
) -> None:
    """Saves each entry whose target was found, and postpones or dead-letters the others."""
    locked = await early_feedback.lock_same_subject(tx, (each.feedback for each in due))
    unchanged = [each for each in locked if each in due]
    joined, letters, later = [], {}, {}
    posted_at: dict[FeedbackKey, float] = {}
    for each in sorted(unchanged, key=lambda each: each.posted_at):
        result, deadline = lookups[each.id], each.posted_at + context.topology.early_feedback.keep
        if isinstance(result, Annotation):
            joined.append(result)
            posted_at |= dict.fromkeys(_equivalent_keys(each.feedback, result), each.posted_at)
        elif result is None and tx.now < deadline:
            later[each.id] = min(tx.now + _retry_delay(each, tx.now), deadline)
        else:
            letters[repr(each.feedback.key).encode()] = _dead_letter(each.feedback, result)
    await early_feedback.postpone(tx, later)
    superseded = {x.id for x in locked if x.posted_at < posted_at.get(x.feedback.key, 0)}
    await early_feedback.remove(tx, {x.id for x in unchanged if x.id not in later} | superseded)
    await save_feedback(tx, context, joined, states)
    await dead_letters.replace(tx, letters)


def _retry_delay(early: EarlyFeedback, now: float) -> float:
    """The delay has no cap for a span id with no trace id, since that lookup can use no index."""
    is_scan = early.feedback.target_type == "span" and not early.feedback.trace_id
    delay = max(now - early.posted_at, POLL_SECONDS) / 2
    return delay if is_scan else min(delay, _MAX_DELAY_SECONDS)


def _dead_letter(entry: Feedback, error: Exception | None) -> DeadLetter:
    cause = error or f"no {entry.target_type} with the id {entry.target_id[:200]!r} came"
    reason = f"{entry.said['name']!r} was not joined: {cause}"
    return DeadLetter(SOURCE, reason, to_json(asdict(entry)).encode())
