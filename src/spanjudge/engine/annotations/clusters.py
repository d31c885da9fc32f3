"""Works out what one cluster of annotations adds to the rollups.

A cluster is what was sampled together: a series' annotations of one trace or session on one day.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import add
from typing import NamedTuple, TypeVar

from spanjudge.store.engine.rollups import WIDTHS, RollupKey, Sums
from spanjudge.store.engine.series import Dimensions

_Key = TypeVar("_Key")
_Row = tuple[int, str, int, str]
"""A width, a dimension, a start and a value."""


class MinuteBucket(NamedTuple):
    """The minute and the dimensions that decide which rows an annotation is counted in."""

    minute: int
    dimensions: Dimensions


class ClusterMember(NamedTuple):
    bucket: MinuteBucket
    label: str
    """Empty if the annotation has none."""
    score: float | None
    weight: float


@dataclass(frozen=True, slots=True, eq=False)  # Hashing all its rows would be slow.
class _RowGroup:
    """Rows that all count the same members of a cluster."""

    rows: tuple[_Row, ...]
    buckets: frozenset[MinuteBucket]
    """The buckets of those members."""
    day_buckets: frozenset[MinuteBucket]
    """The cluster's buckets that have the rows' dimension value, at any time of the day."""


class RollupDeltas:
    """The changes to one series. Clusters of one shape are summed before they go to their rows."""

    def __init__(self) -> None:
        self._clusters: Counter[tuple[ClusterMember, ...]] = Counter()
        self._failures: Counter[tuple[MinuteBucket, bool]] = Counter()
        self._by_key: dict[RollupKey, Sequence[float]] = {}

    def add(self, cluster: Sequence[ClusterMember], sign: int) -> None:
        """Adds a whole cluster, or with a `sign` of -1 subtracts it."""
        if cluster:
            self._clusters[tuple(cluster)] += sign

    def add_failure(self, bucket: MinuteBucket, sign: int, *, is_blocked: bool) -> None:
        self._failures[bucket, is_blocked] += sign

    def add_rows(self, rows: Mapping[RollupKey, Sums]) -> None:
        for key, sums in rows.items():
            _add(self._by_key, key, sums)

    def rows(self, series: int) -> dict[RollupKey, Sequence[float]]:
        by_group: dict[tuple[_RowGroup, str], Sequence[float]] = {}
        for cluster, count in self._clusters.items():
            for key, sums in _sums_by_group(cluster) if count else ():
                _add(by_group, key, sums if count == 1 else [count * each for each in sums])
        for (bucket, is_blocked), count in self._failures.items():
            for group in _row_groups(frozenset([bucket])):
                _add(by_group, (group, ""), Sums(failed=count, blocked=count * is_blocked))
        rows = dict(self._by_key)
        for (group, label), total in by_group.items():
            for row in group.rows:
                _add(rows, RollupKey(series, *row, label), total)
        return rows


def _add(totals: dict[_Key, Sequence[float]], key: _Key, sums: Sequence[float]) -> None:
    before = totals.get(key)
    totals[key] = sums if before is None else list(map(add, before, sums))


def _sums_by_group(
    cluster: Sequence[ClusterMember],
) -> Iterator[tuple[tuple[_RowGroup, str], Sums]]:
    by_bucket: dict[MinuteBucket, list[ClusterMember]] = {}
    for member in cluster:
        by_bucket.setdefault(member.bucket, []).append(member)
    weights = {bucket: sum(x.weight for x in own) for bucket, own in by_bucket.items()}
    day_weights: dict[frozenset[MinuteBucket], float] = {}
    for group in _row_groups(frozenset(by_bucket)):
        members = [member for bucket in group.buckets for member in by_bucket[bucket]]
        if group.day_buckets not in day_weights:
            day_weights[group.day_buckets] = sum(weights[x] for x in group.day_buckets)
        for label, sums in _sums_by_label(members, day_weights[group.day_buckets]):
            yield (group, label), sums


@lru_cache(256)
def _row_groups(buckets: frozenset[MinuteBucket]) -> list[_RowGroup]:
    by_row: dict[_Row, set[MinuteBucket]] = {}
    by_value: dict[tuple[str, str], set[MinuteBucket]] = {}
    for bucket in buckets:
        for dimension, value in (("", ""), *bucket.dimensions):
            by_value.setdefault((dimension, value), set()).add(bucket)
            for width in WIDTHS:
                row = (width, dimension, bucket.minute - bucket.minute % width, value)
                by_row.setdefault(row, set()).add(bucket)
    day_buckets = {key: frozenset(each) for key, each in by_value.items()}
    groups: dict[tuple[frozenset[MinuteBucket], frozenset[MinuteBucket]], list[_Row]] = {}
    for row, own in by_row.items():
        groups.setdefault((frozenset(own), day_buckets[row[1], row[3]]), []).append(row)
    return [_RowGroup(tuple(rows), *key) for key, rows in groups.items()]


def _sums_by_label(
    members: Sequence[ClusterMember], day_weight: float
) -> Iterator[tuple[str, Sums]]:
    """The empty label has the sums of all the members."""
    scored, graded, all_w, w, y = 0, 0, 0.0, 0.0, 0.0
    labels: dict[str, list[float]] = {}
    for _, label, score, weight in members:
        all_w += weight
        if label:
            labels.setdefault(label, []).append(weight)
        if score is not None:
            scored += 1
            graded += score not in (0, 1)
            w += weight
            y += weight * score
    yield "", Sums.of_cluster(len(members), scored, graded, all_w, w, y, day_weight)
    for label, weights in labels.items():
        yield label, Sums.of_label(len(weights), sum(weights), all_w)
