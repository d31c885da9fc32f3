"""Updates the rollups for a change: each cluster is subtracted as it was, and added as it is."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from spanjudge.engine.annotations.large_clusters import LARGE, change_cluster, store_cluster
from spanjudge.engine.annotations.tallying import Member, RollupKey, Tally
from spanjudge.evals.errors import BLOCKED
from spanjudge.store import Transaction
from spanjudge.store.engine import cluster_sums, rollups
from spanjudge.store.engine.annotation_writes import AnnotationChanges
from spanjudge.store.engine.annotations import IDENTIFIER_PREFIX, Annotation
from spanjudge.store.engine.failures import Failure
from spanjudge.store.engine.rollups import DAY, MINUTE, Admitted, SeriesDay
from spanjudge.store.engine.series import Facets, Series, facets_of, hashed
from spanjudge.store.engine.targets import TargetType

MAX_VALUES = 20
"""Of one facet, and of labels, in one series on one day. Later ones are counted together."""
OTHER = "(other)"
LONGEST_LABEL = 200

_LARGEST_SCORE = 1e100  # Its square still fits in a float.
_LOWEST_RATE = 1e-9


class _Cluster(NamedTuple):
    day: SeriesDay
    kind: TargetType
    key: str
    is_alone: bool
    """An attachment's verdict on a trace or session, which can have no other beside it."""

    @property
    def id(self) -> int:
        return hashed(*self.day[0], self.day[1], self.kind, self.key)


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
    """Call it once the annotations are written or removed. With no change it runs no statement."""
    clusters: dict[_Cluster, _Members] = defaultdict(_Members)
    for annotation in filter(_is_charted, changes.removed):
        clusters[_cluster_of(annotation)].before.append(annotation)
    for annotation in filter(_is_charted, changes.written):
        clusters[_cluster_of(annotation)].after.append(annotation)
    signed = [(each, 1) for each in failed] + [(each, -1) for each in no_longer_failed]
    failures = [((x.series, _start(x.traffic_time, DAY)), x, sign) for x, sign in signed]
    moves = [(cluster.day, bool(members.after)) for cluster, members in clusters.items()]
    moves += [(day, sign > 0) for day, _, sign in failures]
    if not moves:
        return

    locked = await rollups.lock_days(tx, {x for x, _ in moves}, {x for x, adds in moves if adds})
    days = {key: _Day(admitted) for key, admitted in locked.items()}
    await _tally_clusters(tx, {x: each for x, each in clusters.items() if x.day in days}, days)
    for key, failure, sign in failures:
        if day := days.get(key):
            place = day.place(failure.traffic_time, tuple(failure.facets.items()))
            day.tally.add_failure(place, sign, is_blocked=failure.reason == BLOCKED)
    await rollups.save_admitted(tx, {key: x.admitted for key, x in days.items() if x.has_grown})
    cells = (day.tally.cells(series.key) for (series, _), day in days.items())
    await rollups.add(tx, {cell: sums for each in cells for cell, sums in each.items()})


async def _tally_clusters(
    tx: Transaction, clusters: dict[_Cluster, _Members], days: dict[SeriesDay, "_Day"]
) -> None:
    ids = {cluster: cluster.id for cluster in clusters if not cluster.is_alone}
    large = await cluster_sums.stored(tx, ids.values())
    await _add_neighbours(tx, {x: clusters[x] for x, key in ids.items() if key not in large})
    for cluster, members in clusters.items():
        day, series = days[cluster.day], cluster.day[0]
        before, after = (list(map(day.member, x)) for x in (members.before, members.after))
        if ids.get(cluster) in large:
            day.tally.add_cells(await change_cluster(tx, series.key, ids[cluster], before, after))
            continue
        day.tally.add(before, -1)
        day.tally.add(after, 1)
        if len(after) > LARGE:
            await store_cluster(tx, series.key, ids[cluster], after)


async def _add_neighbours(tx: Transaction, clusters: dict[_Cluster, _Members]) -> None:
    """Reads the members that did not change. Under the days' locks, none is missed."""
    shared: dict[tuple[TargetType, SeriesDay], dict[_Cluster, _Members]] = defaultdict(dict)
    for cluster, members in clusters.items():
        shared[cluster.kind, cluster.day][cluster] = members
    for (kind, (series, day)), alike in shared.items():
        known = {(x.project, x.target_key, x.identifier) for m in alike.values() for x in m.after}
        keys = [cluster.key for cluster in alike]
        for other in await cluster_sums.annotations_of(tx, kind, series, day, keys, known):
            if own := alike.get(_cluster_of(other)):
                own.before.append(other)
                own.after.append(other)


def _is_charted(annotation: Annotation) -> bool:
    return not (annotation.stale or annotation.shadow)


def _cluster_of(annotation: Annotation) -> _Cluster:
    series, kind = Series.of(annotation), annotation.target_type
    is_alone = kind != "span" and annotation.identifier == f"{IDENTIFIER_PREFIX}{series.attachment}"
    day = (series, _start(annotation.traffic_time, DAY))
    return _Cluster(day, kind, annotation.trace_id or annotation.target_key, is_alone)


def _start(time: datetime, width: int) -> int:
    return int(time.timestamp() // width) * width


class _Day:
    """One series on one day. It keeps checksums of values, so that erasing leaves no text."""

    def __init__(self, admitted: Admitted) -> None:
        self.admitted = admitted
        self.has_grown = False
        self.tally = Tally()
        self._bounded: dict[Facets, Facets] = {}

    def place(self, time: datetime, facets: Facets) -> RollupKey:
        if facets not in self._bounded:
            self._bounded[facets] = tuple((key, self._admit(key, value)) for key, value in facets)
        return RollupKey(_start(time, MINUTE), self._bounded[facets])

    def member(self, annotation: Annotation) -> Member:
        label, score = annotation.label, annotation.score
        is_drawn = annotation.identifier.startswith(IDENTIFIER_PREFIX)
        rate = annotation.metadata["sampling_rate"] if is_drawn else 1
        return Member(
            self.place(annotation.traffic_time, facets_of(annotation)),
            self._admit("", label[:LONGEST_LABEL]) if label else "",
            score and max(min(score, _LARGEST_SCORE), -_LARGEST_SCORE),
            1 / max(rate, _LOWEST_RATE),
        )

    def _admit(self, facet: str, value: str) -> str:
        """Labels are admitted under the empty facet."""
        known = self.admitted.setdefault(facet, [])
        if (checksum := zlib.crc32(value.encode(errors="replace"))) not in known:
            if len(known) >= MAX_VALUES:
                return OTHER
            known.append(checksum)
            self.has_grown = True
        return value
