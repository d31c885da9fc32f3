"""Which stored span, trace or session does a posted annotation belong to?"""

from collections.abc import Sequence
from typing import Any

from spanjudge.engine.targets.annotations import AnyRow
from spanjudge.store import Transaction
from spanjudge.store.columns import traffic_time, utc
from spanjudge.store.engine import fragments, traffic
from spanjudge.store.engine.annotations import Annotation
from spanjudge.store.engine.targets import session_key
from spanjudge.store.engine.traffic import SessionRow, TraceRow
from spanjudge.store.features.early_feedback import Feedback


class AmbiguousTargetError(Exception):
    pass


async def place(tx: Transaction, entry: Feedback) -> Annotation | None:
    kind, target_id = entry.target_type, entry.target_id
    found = [row for row in await _holders(tx, entry) if entry.project in (None, row.project)]
    if not found:
        return None
    if len(found) > 1:
        keys = "project or trace_id" if kind == "span" else "project"
        raise AmbiguousTargetError(
            f"{len(found)} {kind}s have the id {target_id!r}; give its {keys}"
        )
    row = found[0]
    if isinstance(row, SessionRow):
        ids = {"session_id": row.session_id}
        (session,) = await traffic.session_targets(tx, [row])
        traces = await traffic.load(tx, TraceRow, (part.trace_row for part in session.parts[:1]))
    else:
        ids = {"trace_id": row.trace_id.hex()} | ({"span_id": target_id} if kind == "span" else {})
        traces = [row]
    began = traffic_time(traces[0].start_ns if traces else 0, utc(row.last_arrival))
    given: dict[str, Any] = ids | entry.said
    return Annotation(project=row.project, target_type=kind, traffic_time=began, **given)


async def _holders(tx: Transaction, entry: Feedback) -> Sequence[AnyRow]:
    if entry.target_type == "session":
        return await traffic.find(tx, SessionRow, session_key(entry.target_id))
    if entry.target_type == "trace":
        return await traffic.find(tx, TraceRow, bytes.fromhex(entry.target_id))
    span_id = bytes.fromhex(entry.target_id)
    if entry.trace_id is None:
        return await fragments.traces_with_span(tx, span_id)
    traces = await traffic.find(tx, TraceRow, bytes.fromhex(entry.trace_id))
    return [trace for trace in traces if span_id in traffic.split_ids(trace.span_ids)]
