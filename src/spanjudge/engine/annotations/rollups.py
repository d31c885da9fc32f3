"""Updates the rollups for a change: each cluster is subtracted as it was, and added as it is."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from spanjudge.engine.annotations.clusters import ClusterMember, MinuteBucket, RollupDeltas
from spanjudge.engine.annotations.large_clusters import (
    MAX_SMALL_CLUSTER,
    change_cluster,
    store_cluster,
)
from spanjudge.evals.errors import BLOCKED
from spanjudge.store import Transaction
from spanjudge.store.engine import cluster_sums, rollups
from spanjudge.store.engine.annotation_writes import AnnotationChanges
from spanjudge.store.engine.annotations import IDENTIFIER_PREFIX, Annotation
from spanjudge.store.engine.failures import Failure
from spanjudge.store.engine.rollups import (
    DAY,
    LARGEST_SCORE,
    LONGEST_LABEL,
    LOWEST_RATE,
    MAX_VALUES,
    MINUTE,
    OTHER,
    AdmittedValues,
    SeriesDay,
    round_down,
)
from spanjudge.store.engine.series import USER, Dimensions, Series, dimensions_of, hash_key
from spanjudge.store.engine.targets import TargetType


class _Cluster(NamedTuple):
    day: SeriesDay
    kind: TargetType
    key: str
    is_single: bool
    """True for an attachment's verdict on a trace or session, whose cluster has no other member."""

    @property
    def id(self) -> int:
        return hash_key(*self.day[0], self.day[1], self.kind, self.key)


@dataclass(slots=True)
class _Members:
    before: list[Annotation] = field(default_factory=list)
    after: list[Annotation] = field(default_factory=list)


async def roll_up(
    tx: Transaction,
    changes: AnnotationChanges,
    failed: Sequence[Failure] = (),
    no_longer_failed: Sequence[Failure] = (),
) -> None:
    """Call this after the annotations are written or removed. With no change, it runs no SQL."""
    clusters: dict[_Cluster, _Members] = defaultdict(_Members)
    for annotation in filter(_is_charted, changes.removed):
        clusters[_cluster_of(annotation)].before.append(annotation)
    for annotation in filter(_is_charted, changes.written):
        clusters[_cluster_of(annotation)].after.append(annotation)
    failures = [(each.day, each, 1) for each in failed]
    failures += [(each.day, each, -1) for each in no_longer_failed]
    changed_days = {cluster.day for cluster in clusters} | {day for day, _, _ in failures}
    if not changed_days:
        return
    growing_days = {cluster.day for cluster, members in clusters.items() if members.after}
    growing_days |= {day for day, _, sign in failures if sign > 0}

    locked = await rollups.lock_days(tx, changed_days, create=growing_days)
    days = {key: _LockedDay(admitted) for key, admitted in locked.items()}
    await _add_clusters(tx, {x: each for x, each in clusters.items() if x.day in days}, days)
    for key, failure, sign in failures:
        if day := days.get(key):
            bucket = day.bucket(failure.traffic_time, tuple(failure.facets.items()))
            day.deltas.add_failure(bucket, sign, is_blocked=failure.reason == BLOCKED)
    admitted = {key: day.admitted for key, day in days.items() if day.has_new_values}
    await rollups.save_admitted(tx, admitted)
    rows = (day.deltas.rows(series.key) for (series, _), day in days.items())
    await rollups.add(tx, {key: sums for each in rows for key, sums in each.items()})


async def _add_clusters(
    tx: Transaction, clusters: dict[_Cluster, _Members], days: dict[SeriesDay, "_LockedDay"]
) -> None:
    ids = {cluster: cluster.id for cluster in clusters if not cluster.is_single}
    large = await cluster_sums.find_stored(tx, ids.values())
    await _read_other_members(tx, {x: clusters[x] for x, key in ids.items() if key not in large})
    for cluster, members in clusters.items():
        day, series = days[cluster.day], cluster.day[0]
        before, after = (list(map(day.member, x)) for x in (members.before, members.after))
        if ids.get(cluster) in large:
            day.deltas.add_rows(await change_cluster(tx, series.key, ids[cluster], before, after))
            continue
        day.deltas.add(before, -1)
        day.deltas.add(after, 1)
        if len(after) > MAX_SMALL_CLUSTER:
            await store_cluster(tx, series.key, ids[cluster], after)


async def _read_other_members(tx: Transaction, clusters: dict[_Cluster, _Members]) -> None:
    """Reads the members that did not change. The days are locked, so none is missed."""
    batches: dict[tuple[TargetType, SeriesDay], dict[_Cluster, _Members]] = defaultdict(dict)
    for cluster, members in clusters.items():
        batches[cluster.kind, cluster.day][cluster] = members
    for (kind, (series, day)), batch in batches.items():
        known = {(x.project, x.target_key, x.identifier) for m in batch.values() for x in m.after}
        keys = [cluster.key for cluster in batch]
        for other in await cluster_sums.annotations_of(tx, kind, series, day, keys, known):
            if own := batch.get(_cluster_of(other)):
                own.before.append(other)
                own.after.append(other)


def _is_charted(annotation: Annotation) -> bool:
    return not (annotation.stale or annotation.shadow)


def _cluster_of(annotation: Annotation) -> _Cluster:
    series, kind = Series.of(annotation), annotation.target_type
    is_single = (
        kind != "span" and annotation.identifier == f"{IDENTIFIER_PREFIX}{series.attachment}"
    )
    day = (series, round_down(annotation.traffic_time.timestamp(), DAY))
    return _Cluster(day, kind, annotation.trace_id or annotation.target_key, is_single)


class _LockedDay:
    """One series on one day. Its admitted values are checksums, so that erasing leaves no text."""

    def __init__(self, admitted: AdmittedValues) -> None:
        self.admitted = admitted
        self.has_new_values = False
        self.deltas = RollupDeltas()
        self._limited: dict[Dimensions, Dimensions] = {}

    def bucket(self, time: datetime, dimensions: Dimensions) -> MinuteBucket:
        if USER not in self.admitted and USER in dict(dimensions):
            # No user is admitted, but the key tells that the series can be split by them.
            self.admitted[USER], self.has_new_values = [], True
        dimensions = tuple(each for each in dimensions if each[0] != USER)
        if dimensions not in self._limited:
            self._limited[dimensions] = tuple((key, self._admit(key, x)) for key, x in dimensions)
        return MinuteBucket(round_down(time.timestamp(), MINUTE), self._limited[dimensions])

    def member(self, annotation: Annotation) -> ClusterMember:
        label, score = annotation.label, annotation.score
        rate = annotation.metadata["sampling_rate"] if annotation.is_verdict else 1
        return ClusterMember(
            self.bucket(annotation.traffic_time, dimensions_of(annotation)),
            self._admit("", label[:LONGEST_LABEL]) if label else "",
            score and max(min(score, LARGEST_SCORE), -LARGEST_SCORE),
            1 / max(rate, LOWEST_RATE),
        )

    def _admit(self, dimension: str, value: str) -> str:
        """Returns OTHER once MAX_VALUES are taken. Labels go under the empty dimension."""
        known = self.admitted.setdefault(dimension, [])
        if (checksum := rollups.checksum_of(value)) not in known:
            if len(known) >= MAX_VALUES:
                return OTHER
            known.append(checksum)
            self.has_new_values = True
        return value
