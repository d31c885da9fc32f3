"""What cost estimates read: samples of a project's traces, and the length of a judge's replies."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Subquery, func, select

from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.schema.engine import runs, traces
from spanjudge.store.transaction import Transaction

_RUNS_SEARCHED = 20_000
"""Enough to reach past a backlog."""
_REPLIES_AVERAGED = 200


class TraceRange(NamedTuple):
    """The traces of a project that began in a range, and that have not expired."""

    project: str
    since_ns: int
    until_ns: int


async def extent(tx: Transaction, window: TraceRange, most: int) -> tuple[int, int | None]:
    """The number of its newest traces, up to `most`, and when the oldest of those began."""
    newest = _newest(window, most)
    (row,) = await tx.rows(select(func.count(), func.min(newest.c.start_ns)))
    return row[0], row[1]


async def traces_at(tx: Transaction, window: TraceRange, ranks: Sequence[int]) -> list[int]:
    """The row ids at these ranks, newest first. The newest trace has rank 1."""
    newest = _newest(window, max(ranks, default=0))
    order: tuple[Any, ...] = (newest.c.start_ns.desc(), newest.c.id.desc())
    ranked = select(newest.c.id, func.row_number().over(order_by=order).label("rank")).subquery()
    query = select(ranked.c.id).where(ranked.c.rank.in_(ranks)).order_by(ranked.c.rank)
    return [row.id for row in await tx.rows(query)]


async def mean_reply_tokens(
    tx: Transaction, attachment_id: int, evaluator: str, prompt_version: int | None
) -> float | None:
    """Over the attachment's recent verdicts from that prompt, reasoning included."""
    read = runs.c["id", "status", "calls", "evaluator", "prompt_version", "output_tokens"]
    own = select(*read).where(runs.c.attachment_id == attachment_id)
    recent = own.order_by(runs.c.id.desc()).limit(_RUNS_SEARCHED).subquery()
    query = select(recent.c.output_tokens).where(
        recent.c.status == RunStatus.SUCCEEDED,
        recent.c.calls == 1,  # A run with more may hold a timeout, booked at the output limit.
        recent.c.evaluator == evaluator,
        recent.c.prompt_version == prompt_version,
    )
    replies = query.order_by(recent.c.id.desc()).limit(_REPLIES_AVERAGED).subquery()
    mean = await tx.value(select(func.avg(replies.c.output_tokens)))
    return None if mean is None else float(mean)


def _newest(window: TraceRange, most: int) -> Subquery:
    column = traces.c
    query = select(column.id, column.start_ns).where(
        column.project == window.project,
        column.start_ns >= window.since_ns,
        column.start_ns < window.until_ns,
        column.expired_at.is_(None),
    )
    return query.order_by(column.start_ns.desc(), column.id.desc()).limit(most).subquery()
