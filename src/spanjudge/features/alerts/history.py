"""Which rollups does an alert on scores read?"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import get_args

from spanjudge.evals import Output
from spanjudge.features.alerts.evidence import History
from spanjudge.features.alerts.look import AlertContext
from spanjudge.features.charts.figures import output_of, scale_of
from spanjudge.features.charts.intervals import SHARE
from spanjudge.store import Transaction
from spanjudge.store.engine import rollups
from spanjudge.store.engine.annotations import AnnotatorKind
from spanjudge.store.engine.rollups import MINUTE, WIDTHS, Moments, Stretch, Summed
from spanjudge.store.engine.series import ATTACHED, Series

_BASELINE_WIDTH = WIDTHS[1]
_NOTHING = Moments(0, 0, 0, 0, 0)


def series_of(look: AlertContext) -> list[Series]:
    """A person's correction has the attachment's name too, but is no part of its scores."""
    project, name = look.spec.project, look.spec.watch
    if look.attachment:
        return [Series(project, name, ATTACHED + look.attachment.spec.name)]
    return [Series(project, name, kind) for kind in get_args(AnnotatorKind)]


async def read_minutes(tx: Transaction, look: AlertContext, since: float) -> list[Summed]:
    stretch = Stretch(MINUTE, _floor(since, MINUTE), _floor(look.now, MINUTE) + MINUTE)
    found = [await rollups.read(tx, each, [stretch], "", MINUTE) for each in series_of(look)]
    return [row for rows in found for row in rows]


async def read_history(tx: Transaction, look: AlertContext) -> History:
    spec = look.spec
    window = _floor(look.now - spec.window_seconds, _BASELINE_WIDTH)
    rows = await read_minutes(tx, look, window)
    if spec.threshold is None:
        earlier = Stretch(_BASELINE_WIDTH, int(window - spec.baseline_seconds), window)
        for series in series_of(look):
            rows += await rollups.read(tx, series, [earlier], "", None)  # They start at zero.

    rows.sort(key=lambda row: row.start)
    starts = [row.start for row in rows]
    newest_first = (_moments(row, spec.label) for row in reversed(rows))
    since = list(accumulate(newest_first, _added, initial=_NOTHING))[::-1]
    totals = [row for row in rows if not row.label]
    output = output_of(look.attachment) if look.attachment else Output()
    is_binary = not any(row.sums.graded for row in totals)
    return History(
        _floor(look.now, MINUTE),
        lambda start: since[bisect_left(starts, start)],
        since[0],
        scale_of(output, is_binary) if spec.label is None else SHARE,
        _overlap(totals),
    )


def _moments(row: Summed, label: str | None) -> Moments:
    """A label's share has its weights in the row of all annotations, and the rest in its own."""
    sums = row.sums
    if label is None:
        return _NOTHING if row.label else sums.moments()
    if not row.label:
        return Moments(sums.all_w, sums.all_ww, 0, 0, 0)
    is_wanted = row.label.casefold() == label.casefold()
    return Moments(0, 0, sums.y, sums.wy, sums.yy) if is_wanted else _NOTHING


def _added(one: Moments, other: Iterable[float]) -> Moments:
    return Moments(*map(sum, zip(one, other, strict=True)))


def _overlap(totals: Sequence[Summed]) -> float:
    """A trace that lasts is summed in parts, which are not independent."""
    squares = sum(row.sums.all_ww for row in totals)
    return max(sum(row.sums.reach for row in totals) / squares, 1) if squares > 0 else 1


def _floor(time: float, width: int) -> int:
    return int(time // width) * width
