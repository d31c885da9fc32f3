"""What does one cluster of annotations add to the rollups?

A cluster is what was sampled together: all that a series says of one trace or session on one day.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

from spanjudge.store.engine.rollups import WIDTHS, Cell, Sums
from spanjudge.store.engine.series import Facets

Key = TypeVar("Key")
Row = tuple[int, str, int, str]
"""A width, a facet, a start and a value."""


class RollupKey(NamedTuple):
    minute: int
    facets: Facets


class Member(NamedTuple):
    place: RollupKey
    label: str
    """Empty if it has none."""
    score: float | None
    weight: float


class Share(NamedTuple):
    """The rows that all count the same members of a cluster, who are named by their places."""

    rows: tuple[Row, ...]
    within: frozenset[RollupKey]
    at_any_time: frozenset[RollupKey]


class Tally:
    """The changes to one series. Clusters of one shape are summed before they go to their rows."""

    def __init__(self) -> None:
        self._sums: dict[tuple[Share, str], list[float]] = {}
        self._cells: dict[Cell, list[float]] = {}

    def add(self, members: Sequence[Member], sign: int) -> None:
        if not members:
            return
        by_place: dict[RollupKey, list[Member]] = {}
        for member in members:
            by_place.setdefault(member.place, []).append(member)
        weights = {place: sum(x.weight for x in there) for place, there in by_place.items()}
        wholes: dict[frozenset[RollupKey], float] = {}
        for share in _shares(frozenset(by_place)):
            within = [member for place in share.within for member in by_place[place]]
            if share.at_any_time not in wholes:
                wholes[share.at_any_time] = sum(weights[place] for place in share.at_any_time)
            for label, sums in _sums_of(within, wholes[share.at_any_time]):
                _add(self._sums, (share, label), sums, sign)

    def add_failure(self, place: RollupKey, sign: int, *, is_blocked: bool) -> None:
        for share in _shares(frozenset([place])):
            _add(self._sums, (share, ""), Sums(failed=1, blocked=int(is_blocked)), sign)

    def add_cells(self, cells: Mapping[Cell, Sums]) -> None:
        for cell, sums in cells.items():
            _add(self._cells, cell, sums, 1)

    def cells(self, series: int) -> dict[Cell, list[float]]:
        cells = dict(self._cells)
        for (share, label), sums in self._sums.items():
            for row in share.rows:
                _add(cells, Cell(series, *row, label), sums, 1)
        return cells


def _add(totals: dict[Key, list[float]], key: Key, sums: Sequence[float], sign: int) -> None:
    before = totals.get(key) or Sums()
    totals[key] = [old + sign * new for old, new in zip(before, sums, strict=True)]


@lru_cache(256)
def _shares(places: frozenset[RollupKey]) -> list[Share]:
    by_row: dict[Row, set[RollupKey]] = {}
    by_value: dict[tuple[str, str], set[RollupKey]] = {}
    for place in places:
        for facet, value in (("", ""), *place.facets):
            by_value.setdefault((facet, value), set()).add(place)
            for width in WIDTHS:
                row = (width, facet, place.minute - place.minute % width, value)
                by_row.setdefault(row, set()).add(place)
    wholes = {key: frozenset(each) for key, each in by_value.items()}
    alike: dict[tuple[frozenset[RollupKey], frozenset[RollupKey]], list[Row]] = {}
    for row, within in by_row.items():
        alike.setdefault((frozenset(within), wholes[row[1], row[3]]), []).append(row)
    return [Share(tuple(rows), *members) for members, rows in alike.items()]


def _sums_of(members: Sequence[Member], whole: float) -> Iterator[tuple[str, Sums]]:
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
    yield "", Sums.of_cluster(len(members), scored, graded, all_w, w, y, whole)
    for label, weights in labels.items():
        yield label, Sums.of_label(len(weights), sum(weights), all_w)
