"""Rollups of a cluster with many members, such as a trace with thousands of judged spans.

The rollups hold squares of a cluster's sums, so a change needs the sums of the whole cluster. A
small cluster's members are read again for that. A large cluster's sums are stored.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import add, attrgetter

from spanjudge.engine.annotations.tallying import Member, Tally
from spanjudge.store import Transaction
from spanjudge.store.engine import cluster_sums
from spanjudge.store.engine.cluster_sums import LinearSums
from spanjudge.store.engine.rollups import WIDTHS, Cell, Sums

LARGE = 50
"""A cluster's sums are stored once it has more members than this."""

_linear_fields = attrgetter(*LinearSums._fields)

Cells = Mapping[Cell, LinearSums]


async def change_cluster(
    tx: Transaction, series: int, cluster: int, before: Sequence[Member], after: Sequence[Member]
) -> dict[Cell, Sums]:
    """Replaces some members of a stored cluster. Returns what to add to the rollups."""
    if not (change := _linear_change(series, before, after)):
        return {}
    old = await cluster_sums.read(tx, cluster, change)
    changed = {
        cell: LinearSums(*map(add, old.get(cell, LinearSums()), sums))
        for cell, sums in change.items()
    }
    new = {cell: sums for cell, sums in (old | changed).items() if sums.total > 0}
    old_weights, weights = _weights(old), _weights(new)
    growth = {key: weights[key] - x for key, x in old_weights.items() if weights[key] != x}
    await cluster_sums.add_reach(tx, cluster, growth)
    await cluster_sums.save(tx, cluster, changed)
    # Both sides use the new weights, since `add_reach` has applied the difference.
    was, now = _as_rollups(old, weights), _as_rollups(new, weights)
    pairs = ((cell, was.get(cell, Sums()), now.get(cell, Sums())) for cell in old | new)
    return {cell: Sums(*(b - a for a, b in zip(*pair, strict=True))) for cell, *pair in pairs}


async def store_cluster(
    tx: Transaction, series: int, cluster: int, members: Sequence[Member]
) -> None:
    await cluster_sums.save(tx, cluster, _linear_change(series, (), members))


def _linear_change(series: int, before: Sequence[Member], after: Sequence[Member]) -> Cells:
    tally = Tally()
    tally.add(before, -1)
    tally.add(after, 1)
    cells = ((cell, _linear_fields(Sums._make(x))) for cell, x in tally.cells(series).items())
    return {cell: LinearSums(*sums) for cell, sums in cells if any(sums)}


def _weights(cells: Cells) -> dict[tuple[str, str], float]:
    """The cluster's weight over the whole day, by facet and value."""
    weights: dict[tuple[str, str], float] = defaultdict(float)
    for cell, sums in cells.items():
        if cell.width == WIDTHS[-1] and not cell.label:
            weights[cell.facet, cell.value] += sums.all_w
    return weights


def _as_rollups(cells: Cells, weights: Mapping[tuple[str, str], float]) -> dict[Cell, Sums]:
    found = {}
    for cell, (total, scored, graded, all_w, w, y) in cells.items():
        if cell.label:
            row = cells.get(cell._replace(label=""), LinearSums())
            found[cell] = Sums.of_label(total, y, row.all_w)
        else:
            whole = weights[cell.facet, cell.value]
            found[cell] = Sums.of_cluster(total, scored, graded, all_w, w, y, whole)
    return found
