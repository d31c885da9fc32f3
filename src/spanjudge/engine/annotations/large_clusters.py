"""Rollups of a cluster with many members, such as a trace with thousands of judged spans.

The rollups hold squares of a cluster's sums, so a change needs the sums of the whole cluster. A
small cluster's members are read again for that. A large cluster's sums are stored.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import add, attrgetter

from spanjudge.engine.annotations.clusters import ClusterMember, RollupDeltas
from spanjudge.store import Transaction
from spanjudge.store.engine import cluster_sums
from spanjudge.store.engine.cluster_sums import LinearSums
from spanjudge.store.engine.rollups import WIDTHS, RollupKey, Sums

MAX_SMALL_CLUSTER = 50
"""A cluster's sums are stored once it has more members than this."""

_linear_fields = attrgetter(*LinearSums._fields)

_ClusterSums = Mapping[RollupKey, LinearSums]


async def change_cluster(
    tx: Transaction,
    series: int,
    cluster: int,
    before: Sequence[ClusterMember],
    after: Sequence[ClusterMember],
) -> dict[RollupKey, Sums]:
    """Replaces some members of a stored cluster. Returns what to add to the rollups."""
    if not (change := _linear_change(series, before, after)):
        return {}
    old = await cluster_sums.read(tx, cluster, change)
    changed = {
        key: LinearSums(*map(add, old.get(key, LinearSums()), sums)) for key, sums in change.items()
    }
    new = {key: sums for key, sums in (old | changed).items() if sums.total > 0}
    old_weights, weights = _day_weights(old), _day_weights(new)
    growth = {value: weights[value] - x for value, x in old_weights.items() if weights[value] != x}
    await cluster_sums.add_reach(tx, cluster, growth)
    await cluster_sums.save(tx, cluster, changed)
    # Both sides use the new weights, since `add_reach` has applied the difference.
    was, now = _as_rollups(old, weights), _as_rollups(new, weights)
    pairs = ((key, was.get(key, Sums()), now.get(key, Sums())) for key in old | new)
    return {key: Sums(*(b - a for a, b in zip(*pair, strict=True))) for key, *pair in pairs}


async def store_cluster(
    tx: Transaction, series: int, cluster: int, members: Sequence[ClusterMember]
) -> None:
    await cluster_sums.save(tx, cluster, _linear_change(series, (), members))


def _linear_change(
    series: int, before: Sequence[ClusterMember], after: Sequence[ClusterMember]
) -> _ClusterSums:
    deltas = RollupDeltas()
    deltas.add(before, -1)
    deltas.add(after, 1)
    rows = ((key, _linear_fields(Sums._make(x))) for key, x in deltas.rows(series).items())
    return {key: LinearSums(*sums) for key, sums in rows if any(sums)}


def _day_weights(rows: _ClusterSums) -> dict[tuple[str, str], float]:
    """The cluster's weight over the whole day, by dimension and value."""
    weights: dict[tuple[str, str], float] = defaultdict(float)
    for key, sums in rows.items():
        if key.width == WIDTHS[-1] and not key.label:
            weights[key.facet, key.value] += sums.all_w
    return weights


def _as_rollups(
    rows: _ClusterSums, weights: Mapping[tuple[str, str], float]
) -> dict[RollupKey, Sums]:
    found = {}
    for key, (total, scored, graded, all_w, w, y) in rows.items():
        if key.label:
            row = rows.get(key._replace(label=""), LinearSums())
            found[key] = Sums.of_label(total, y, row.all_w)
        else:
            day_weight = weights[key.facet, key.value]
            found[key] = Sums.of_cluster(total, scored, graded, all_w, w, y, day_weight)
    return found
