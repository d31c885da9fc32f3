"""The periods in which `keep: sampled` dropped spans, and the sample that was kept in each."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from sqlalchemy import bindparam, func, select

from spanjudge.store.compiled import Prepared
from spanjudge.store.schema.engine import unkept_periods
from spanjudge.store.shards import GREATEST, Sharded
from spanjudge.store.transaction import Transaction

column = unkept_periods.c


class KeptSample(NamedTuple):
    rates: Mapping[str, float]
    """The highest rate of each cohort, among the attachments on spans and traces."""
    waits_for_root: bool
    """With an attachment on sessions, a trace is dropped only together with its root."""


class DropPeriod(NamedTuple):
    sample: KeptSample
    since: float
    latest_ns: int


_OF_PROJECT = Prepared(
    lambda _: (
        select(column.sample, func.min(column.since), func.max(column.latest_ns))
        .where(column.project == bindparam("project"))
        .group_by(column.sample)
    )
)
_EXTENDED = Sharded(
    unkept_periods,
    ("project", "digest"),
    {"sample": "{old}", "since": "{old}", "latest_ns": GREATEST},
)


async def periods(tx: Transaction, projects: Iterable[str]) -> dict[str, list[DropPeriod]]:
    return {
        project: [
            DropPeriod(KeptSample(*json.loads(sample)), *times)
            for sample, *times in await _OF_PROJECT.run(tx, project=project)
        ]
        for project in projects
    }


async def all_periods(tx: Transaction) -> dict[str, list[DropPeriod]]:
    return await periods(tx, (x for (x,) in await tx.rows(select(column.project).distinct())))


async def extend(tx: Transaction, latest: Mapping[str, tuple[KeptSample, int]]) -> None:
    """`latest` has, by project, its sample and the latest start of a span that was dropped."""
    rows = []
    for project, (sample, latest_ns) in sorted(latest.items()):
        text = json.dumps(sample, sort_keys=True)
        rows.append((project, hashlib.sha256(text.encode()).hexdigest(), text, tx.now, latest_ns))
    await _EXTENDED.add(tx, rows)
