"""The sums of the scores that have no value for a facet: the whole series less its values.

Counts and means come out exact. So do intervals, unless a trace has several scores, whose squared
sums do not subtract. There the spread is taken to be at least that of the whole series.
"""

import math
from collections.abc import Sequence
from operator import sub

from spanjudge.store.engine.rollups import Moments, Summed, Sums
from spanjudge.store.engine.series import NO_VALUE


def remainder(whole: Sequence[Summed], by_value: Sequence[Summed]) -> list[Summed]:
    """Both have one row for each start, value and label."""
    left = {(row.start, row.label): row.sums for row in whole}
    totals = {row.start: row.sums for row in whole if not row.label}
    for row in by_value:
        if (key := (row.start, row.label)) in left:
            left[key] = Sums(*map(sub, left[key], row.sums))
    found = []
    for row in whole:
        sums = left[row.start, row.label]
        if sums.total > 0:
            if not _has_single_scores(total := totals[row.start]):
                sums = _widened(sums, row, left[row.start, ""], total)
            found.append(row._replace(value=NO_VALUE, sums=sums))
        elif sums.failed > 0:
            found.append(row._replace(value=NO_VALUE, rows=0, sums=sums.failures()))
    return found


def _has_single_scores(total: Sums) -> bool:
    """The two sides are equal only if each cluster is one annotation, and all weigh the same."""
    return math.isclose(total.all_ww * total.total, total.all_w**2)


def _widened(sums: Sums, row: Summed, total: Sums, whole_total: Sums) -> Sums:
    own, whole = sums.moments(), row.sums.moments()
    if row.label:
        own, whole = sums.share_of(total), row.sums.share_of(whole_total)
    if min(own.w, own.ww, whole.w, whole.ww) <= 0:
        return sums
    mean, variance = own.y / own.w, max(_variance(own), _variance(whole))
    return sums._replace(wy=mean * own.ww, yy=(mean * mean + variance) * own.ww)


def _variance(moments: Moments) -> float:
    mean = moments.y / moments.w
    return (moments.yy - 2 * mean * moments.wy) / moments.ww + mean * mean
