"""The annotations behind a figure, the worst first."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from spanjudge.evals import Output
from spanjudge.features.charts.figures import estimate, is_pass_or_fail
from spanjudge.features.charts.overview import Charted
from spanjudge.store import Transaction
from spanjudge.store.engine.annotations import Annotation
from spanjudge.store.engine.rollups import DAY
from spanjudge.store.engine.series import Series
from spanjudge.store.features import charts
from spanjudge.store.features.charts import Order

SEARCHED = (1000, 50_000)
"""How many of the worst are searched for those that are wanted: at first, and at most."""

_USUAL_SECONDS = 30 * DAY
"""How far back the traffic goes that tells a rare result from a common one."""
_BAD_LABELS = {
    *("bad", "dislike", "down", "error", "fail", "failed", "failure", "hallucinated", "harmful"),
    *("incorrect", "invalid", "irrelevant", "negative", "rude", "thumbs_down", "toxic"),
    *("unhelpful", "unsafe", "wrong", "\N{THUMBS DOWN SIGN}"),
}
_GOOD_LABELS = {
    *("correct", "good", "helpful", "like", "ok", "pass", "passed", "polite", "positive"),
    *("relevant", "safe", "success", "thumbs_up", "up", "valid", "\N{THUMBS UP SIGN}"),
}


@dataclass(frozen=True)
class Cases:
    data: list[Annotation]
    order: Order
    is_cut: bool
    """The search ended at its limit, so a shorter range may show more."""
    labels: list[str] = field(default_factory=list)
    """The order of the labels, if the series has no scores to go by."""


async def find_cases(
    tx: Transaction,
    of: Charted,
    between: tuple[datetime, datetime],
    order: Order | None,
    wanted: Mapping[str, str],
    limit: int,
) -> Cases:
    """`wanted` may have a `label`, and the value of any facet. No `order` means the worst first."""
    series, (since, until) = of.series, (each.timestamp() for each in between)
    order = order or await _worst_end(tx, of, between)
    labels = [] if order == "newest" else await _ranked_labels(tx, of, since, until, order)
    search = partial(charts.first_in_order, tx, series, between, wanted=wanted, limit=limit)
    first = partial(_first, series=series, order=order, labels=labels, limit=limit)
    # Sorting a month takes seconds. If the worst result is known, its newest cases will do.
    found: list[Annotation] = []
    if labels:
        found, _ = await search(
            "newest", searched=SEARCHED[0], wanted={"label": labels[0], **wanted}
        )
    elif order != "newest" and await is_pass_or_fail(tx, series, since, until):
        found, _ = await search("newest", searched=SEARCHED[0], score=float(order == "highest"))
    if len(worst := first(found)) == limit:
        return Cases(worst, order, False, labels)
    for searched in SEARCHED:
        found, is_cut = await search(
            "newest" if labels else order, searched=searched, labels=labels
        )
        if not is_cut:
            break
    return Cases(first(found), order, is_cut, labels)


async def _worst_end(tx: Transaction, of: Charted, between: tuple[datetime, datetime]) -> Order:
    """By the direction; with none, by what the labels mean; and otherwise a low score is bad."""
    direction = of.output.direction
    newest: list[Annotation] = []
    if direction is None:
        search = partial(charts.first_in_order, tx, of.series, between, "newest", {})
        newest, _ = await search(searched=SEARCHED[0], limit=20)
    if newest and of.series.attachment:  # Code may give its score a direction.
        direction = newest[0].metadata.get("direction")
    if direction:
        return "highest" if direction == "minimize" else "lowest"
    pairs = [(x.label, x.score) for x in newest] + [x[:2] for x in of.output.choices]
    scores = {label: score for label, score in pairs if label and score is not None}
    if scores and scores.keys() <= {"true", "false"} and of.series.attachment:
        # A check may look for a virtue or for a fault, and things mostly go well.
        since, until = (each.timestamp() for each in between)
        usual = (await estimate(tx, of.series, Output(), since - _USUAL_SECONDS, until)).get("")
        return "lowest" if usual and usual.score and usual.score.value > 0.5 else "highest"
    ranked = sorted(scores, key=scores.__getitem__)
    return "highest" if ranked and _merit(ranked[-1]) < _merit(ranked[0]) else "lowest"


async def _ranked_labels(
    tx: Transaction, of: Charted, since: float, until: float, order: Order
) -> list[str]:
    """Empty if there are scores. `lowest` begins with the bad labels, and then the rare ones."""
    figure = (await estimate(tx, of.series, of.output, since, until)).get("")
    if figure is None or figure.score:
        return []
    usual = (await estimate(tx, of.series, of.output, since - _USUAL_SECONDS, until))[""].labels
    scores = {each.label: each.score or 0 for each in of.output.choices}
    # The direction has turned `order` already, which is right only for labels that have scores.
    sign = -1 if of.output.direction == "minimize" else 1

    def rank(label: str) -> tuple[float, ...]:
        return scores.get(label, 0), sign * _merit(label), sign * usual[label].count

    present = (label for label, share in figure.labels.items() if share.count)
    return sorted(present, key=rank, reverse=order == "highest")


def _merit(label: str) -> int:
    word = label.casefold().replace(" ", "_").replace("-", "_")
    return (word in _GOOD_LABELS) - (word in _BAD_LABELS)


def _first(
    found: list[Annotation], series: Series, order: Order, labels: Sequence[str], limit: int
) -> list[Annotation]:
    places = {label: place for place, label in enumerate(labels)}

    def rank(each: Annotation) -> tuple[float, ...]:
        sign = {"lowest": 1, "highest": -1, "newest": 0}[order]
        score = math.inf if each.score is None and sign else sign * (each.score or 0)
        return score, places.get(each.label or "", len(places)), -each.traffic_time.timestamp()

    return sorted((each for each in found if Series.of(each) == series), key=rank)[:limit]
