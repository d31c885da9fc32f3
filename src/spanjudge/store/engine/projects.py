"""The projects that have sent spans, with their counts."""

import hashlib
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import BigInteger, func, select

from spanjudge.otlp.split import MAX_PROJECT_NAME
from spanjudge.store.columns import utc
from spanjudge.store.compiled import Prepared
from spanjudge.store.schema.engine import projects
from spanjudge.store.shards import GREATEST, SUM, Sharded
from spanjudge.store.transaction import Transaction

JUDGE_PREFIX = "judge:"
"""Begins the name of each project that holds a judge's own traces."""

_WITHOUT_SPANS = Prepared(
    lambda _: (
        select(projects.c.name)
        .group_by(projects.c.name)
        .having(func.max(projects.c.span_count + projects.c.spans_let_go) == 0)
    )
)
_SUMMED = ("span_count", "trace_count", "spans_let_go")
_COUNTS = Sharded(projects, ["name"], dict.fromkeys(_SUMMED, SUM) | {"last_stored_at": GREATEST})


@dataclass(frozen=True)
class Project:
    name: str
    span_count: int
    trace_count: int
    spans_let_go: int
    """The spans that `keep: sampled` has dropped."""
    last_stored_at: datetime


def judge_project(project: str, attachment: str) -> str:
    """The project of an attachment's traces. It is never the watched one, so no loop can form.

    Access follows from the name, so the watched project stays whole, and the last colon ends it.
    A slash stands for each colon of the attachment's name, which has no slash of its own.
    """
    stem = f"{JUDGE_PREFIX}{project}:"
    name = stem + attachment.replace(":", "/")
    if len(name) <= MAX_PROJECT_NAME:
        return name
    kept = max(MAX_PROJECT_NAME - 16, len(stem))
    return name[:kept] + hashlib.sha256(name.encode()).hexdigest()[:16]


def watched_project(name: str) -> str | None:
    """The project whose judge's traces are in this one. None if it holds no judge's traces."""
    if not name.startswith(JUDGE_PREFIX):
        return None
    return name.removeprefix(JUDGE_PREFIX).rpartition(":")[0] or None


def owner_among(names: Container[str], project: str | None) -> str | None:
    """The project if it is among the names, or else the one there whose judges' traces it holds."""
    while project is not None and project not in names:
        project = watched_project(project)
    return project


def is_within(names: Container[str], project: str | None) -> bool:
    return owner_among(names, project) is not None


async def count_traffic(
    tx: Transaction, spans: Counter[str], traces: Counter[str], dropped: Counter[str]
) -> None:
    rows = [(x, spans[x], traces[x], dropped[x], utc(tx.now)) for x in sorted({*spans, *dropped})]
    await _COUNTS.add(tx, rows)


async def read(tx: Transaction) -> list[Project]:
    name, sums = projects.c.name, (func.sum(projects.c[x]).cast(BigInteger) for x in _SUMMED)
    query = select(name, *sums, func.max(projects.c.last_stored_at))
    return [Project(*row) for row in await tx.rows(query.group_by(name).order_by(name))]


async def without_spans(tx: Transaction) -> set[str]:
    """Returns the projects to which only log records have come."""
    return {row.name for row in await _WITHOUT_SPANS.run(tx)}
