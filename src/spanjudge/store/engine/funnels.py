"""The funnels: each attachment's targets, counted by their latest state."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import BigInteger, func, select

from spanjudge.store.schema.engine import funnel_counts
from spanjudge.store.shards import SUM, Sharded
from spanjudge.store.transaction import Transaction


class FunnelState(StrEnum):
    SAMPLED_OUT = "sampled_out"
    FILTERED_OUT = "filtered_out"
    PENDING = "pending"
    SUCCEEDED = "succeeded"
    SKIPPED = "skipped"
    FAILED = "failed"

    __hash__ = str.__hash__  # An enum's own is written in Python, and counting calls it often.


class FunnelBucket(NamedTuple):
    """Where in the funnel one target is counted."""

    state: FunnelState
    reason: str = ""


SAMPLED_OUT = FunnelBucket(FunnelState.SAMPLED_OUT)
NOT_KEPT = FunnelBucket(FunnelState.SAMPLED_OUT, "not kept")
FILTERED_OUT = FunnelBucket(FunnelState.FILTERED_OUT)
PENDING = FunnelBucket(FunnelState.PENDING)
SUCCEEDED = FunnelBucket(FunnelState.SUCCEEDED)


@dataclass
class Funnel:
    seen: int = 0
    sampled_out: int = 0
    filtered_out: int = 0
    pending: int = 0
    succeeded: int = 0
    skipped: int = 0
    failed: int = 0
    reasons: dict[str, dict[str, int]] = field(
        default_factory=lambda: {FunnelState.SKIPPED.value: {}, FunnelState.FAILED.value: {}}
    )
    approximate: bool | None = None
    """True if `seen` and `sampled_out` count traces that were not kept, repeats included."""


class FunnelDeltas:
    """What one transaction changes. `seen` is never stored: it is the sum of the states."""

    def __init__(self) -> None:
        self.changes: Counter[tuple[int, FunnelBucket]] = Counter()

    def move(
        self,
        attachment_id: int,
        before: FunnelBucket | None,
        after: FunnelBucket | None,
        count: int = 1,
    ) -> None:
        if before is not None:
            self.changes[attachment_id, before] -= count
        if after is not None:
            self.changes[attachment_id, after] += count


_KEYS = ("attachment_id", "state", "reason")
_COUNTS = Sharded(funnel_counts, _KEYS, {"count": SUM})


async def apply(tx: Transaction, deltas: FunnelDeltas) -> None:
    changed = sorted(each for each in deltas.changes.items() if each[1])
    await _COUNTS.add(tx, [(key, str(state), reason, x) for (key, (state, reason)), x in changed])


async def read(tx: Transaction) -> dict[int, Funnel]:
    """Returns the funnels by attachment id. An attachment that has seen nothing has none."""
    funnels: dict[int, Funnel] = {}
    keys, total = [funnel_counts.c[name] for name in _KEYS], func.sum(funnel_counts.c["count"])
    query = select(*keys, total.cast(BigInteger)).group_by(*keys).having(total != 0)
    for attachment_id, state, reason, count in await tx.rows(query):
        funnel = funnels.setdefault(attachment_id, Funnel())
        funnel.seen += count
        setattr(funnel, state, getattr(funnel, state) + count)
        if (state, reason) == NOT_KEPT:
            funnel.approximate = True
        elif reason:
            funnel.reasons[state][reason] = count
    return funnels
