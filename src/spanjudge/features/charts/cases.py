"""Finds the cases behind a chart: its annotations, the worst first, with excerpts of their text."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, NamedTuple, Self

from pydantic import Field, model_validator

from spanjudge.config import Topology
from spanjudge.engine.targets.fragments import locate_fragments
from spanjudge.engine.targets.kinds import KINDS
from spanjudge.engine.targets.loading import LoadedTarget, load_group
from spanjudge.evals import Output
from spanjudge.features.charts.series import ChartSubject, SeriesQuery, reading
from spanjudge.features.charts.summaries import ScoreSummary, read_summaries
from spanjudge.features.charts.timelines import ChartLine, Window, read_lines
from spanjudge.features.slices import Slice
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.engine import annotations, failures, traffic
from spanjudge.store.engine.annotations import Annotation
from spanjudge.store.engine.failures import Failure
from spanjudge.store.engine.rollups import DAY, OTHER, WIDTHS, round_down, round_up
from spanjudge.store.engine.series import Series
from spanjudge.store.engine.targets import session_key
from spanjudge.store.engine.traffic import SessionRow, TraceRow
from spanjudge.store.features import charts, rollup_totals
from spanjudge.store.features.charts import CaseOrder
from spanjudge.store.features.rollup_totals import RollupRange

SEARCHED = (1000, 50_000)
"""How many of the worst annotations are searched for matches: at first, and at most."""
MAX_CASES = 200

_IDS = rf"^((span|trace|session)-[0-9]{{1,18}}(,|$)){{0,{MAX_CASES}}}$"
_FAILURES_SHOWN = 20
_EXCERPT_LENGTH = 300
_EXCERPT_SPANS = 300
_BASELINE_SECONDS = 30 * DAY
"""How much earlier traffic is used to tell a rare result from a common one."""
_BAD_LABELS = {
    *("bad", "dislike", "down", "error", "fail", "failed", "failure", "hallucinated", "harmful"),
    *("incorrect", "invalid", "irrelevant", "negative", "rude", "thumbs_down", "toxic"),
    *("unhelpful", "unsafe", "wrong", "\N{THUMBS DOWN SIGN}"),
}
_GOOD_LABELS = {
    *("correct", "good", "helpful", "like", "ok", "pass", "passed", "polite", "positive"),
    *("relevant", "safe", "success", "thumbs_up", "up", "valid", "\N{THUMBS UP SIGN}"),
}


class CasesQuery(SeriesQuery):
    value: str = ""
    """A value of the dimension that `split` names, or `(none)` for annotations that lack one."""
    label: str = ""
    order: CaseOrder | None = None
    limit: Annotated[int, Field(ge=1, le=MAX_CASES)] = 50
    ids: Annotated[str, Field(pattern=_IDS)] = ""
    """Annotations' ids, joined by commas. Only those are listed, and in that order."""

    @model_validator(mode="after")
    def _names_one_value(self) -> Self:
        if self.value and not self.split:
            raise ValueError("value needs split, which says what it is a value of")
        if OTHER in (self.value, self.label):
            raise ValueError(f"{OTHER} stands for many values; leave it out")
        return self

    @property
    def slice(self) -> Slice:
        return self.where.narrowed(self.split, self.value) if self.value else self.where


@dataclass(frozen=True)
class Cases:
    data: list[Annotation]
    order: CaseOrder
    is_cut: bool
    """The search ended at its limit, so a shorter range may show more."""
    labels: list[str] = field(default_factory=list)
    """The order of the labels, if the series has no scores."""


class Excerpt(NamedTuple):
    """The start of what was asked and answered. A built-in's verdict has no other text to show."""

    input: str
    output: str


@dataclass(frozen=True)
class CaseDetails:
    subject: ChartSubject
    cases: Cases
    excerpts: dict[str, Excerpt]
    """By annotation id, where the spans are still stored and are few enough to read."""
    summary: ScoreSummary
    whole: ChartLine | None
    failures: list[Failure]


async def list_cases(context: Context, project: str, query: CasesQuery) -> Cases:
    async with reading(context, "", query.slice) as tx:
        subject = ChartSubject.of_query(await context.catalog.current(tx), project, query)
        return await _find_cases(tx, subject, query)


async def read_case_details(context: Context, project: str, query: CasesQuery) -> CaseDetails:
    async with reading(context, "", query.slice) as tx:
        subject = ChartSubject.of_query(await context.catalog.current(tx), project, query)
        series, output = subject.series, subject.output
        cases = await _find_cases(tx, subject, query)
        summaries = await read_summaries(tx, series, output, *query.seconds(), where=query.slice)
        lines = await read_lines(tx, series, output, Window.around(*query.seconds()))
        failed = await failures.newest(tx, series, *query.in_utc(), query.slice, _FAILURES_SHOWN)
        excerpts = await _read_excerpts(tx, context.topology, project, cases.data)
    summary, whole = summaries.get("", ScoreSummary()), lines[0] if lines else None
    return CaseDetails(subject, cases, excerpts, summary, whole, failed)


async def _find_cases(tx: Transaction, subject: ChartSubject, query: CasesQuery) -> Cases:
    series, limit, (since, until) = subject.series, query.limit, query.seconds()
    if query.ids:
        ids = query.ids.split(",")
        own = (
            x
            for x in await annotations.by_ids(tx, list(filter(None, ids)))
            if Series.of(x) == series
        )
        by_id = {each.id: each for each in own}
        return Cases([by_id[each] for each in dict.fromkeys(ids) if each in by_id], "newest", False)
    order = query.order or (await worst_end(tx, subject, query))[0]
    labels = [] if order == "newest" else await ranked_labels(tx, subject, since, until, order)
    search = partial(
        charts.first_in_order,
        tx,
        series,
        query.in_utc(),
        where=query.slice,
        label=query.label,
        limit=limit,
    )
    first = partial(_first_in_order, series=series, order=order, labels=labels, limit=limit)
    # Sorting a month takes seconds. The few worst, and the newest with the next result, will do.
    found: list[Annotation] = []
    if labels:
        found, _ = await search("newest", searched=SEARCHED[0], label=query.label or labels[0])
    elif order != "newest":
        edge = await charts.score_at_rank(tx, series, query.in_utc(), order, SEARCHED[0])
        if edge is not None:
            found, _ = await search(order, searched=SEARCHED[0], before_score=edge)
            if len(first(found)) < limit:
                found += (await search("newest", searched=SEARCHED[0], score=edge))[0]
    if len(worst := first(found)) == limit:
        return Cases(worst, order, False, labels)
    index_order: CaseOrder = "newest" if labels else order
    for searched in SEARCHED:
        found, is_cut = await search(index_order, searched=searched, labels=labels)
        if not is_cut:
            break
    return Cases(first(found), order, is_cut, labels)


async def is_pass_or_fail(tx: Transaction, series: Series, since: float, until: float) -> bool:
    """Whether every score on those days is 0 or 1."""
    days = RollupRange(WIDTHS[-1], round_down(since, DAY), round_up(until, DAY))
    rows = await rollup_totals.read(tx, series, [days])
    return bool(rows) and not any(row.sums.graded for row in rows)


async def worst_end(
    tx: Transaction, subject: ChartSubject, query: SeriesQuery
) -> tuple[CaseOrder, str]:
    """Returns the order that puts bad scores first, and a sentence on why if that is a guess."""
    direction = subject.output.direction
    newest: list[Annotation] = []
    if direction is None:
        search = partial(charts.first_in_order, tx, subject.series, query.in_utc(), "newest")
        newest, _ = await search(searched=SEARCHED[0], limit=20)
    if newest and subject.series.attachment:  # Code may give its score a direction.
        direction = newest[0].metadata.get("direction")
    if direction:
        return "highest" if direction == "minimize" else "lowest", ""
    pairs = [(x.label, x.score) for x in newest] + [x[:2] for x in subject.output.choices]
    scores = {label: score for label, score in pairs if label and score is not None}
    if scores and scores.keys() <= {"true", "false"} and subject.series.attachment:
        # True may mean a pass or a fault. The rarer result is taken to be the bad one.
        since, until = query.seconds()
        found = await read_summaries(tx, subject.series, Output(), since - _BASELINE_SECONDS, until)
        baseline = found.get("")
        is_usual = baseline and baseline.score and baseline.score.value > 0.5
        return "lowest" if is_usual else "highest", "The rarer result is taken to be the bad one."
    if len(scores) == 1 and set(scores.values()) <= {0, 1}:  # The other result is too rare to see.
        scores[""] = 1 - next(iter(scores.values()))
    ranked = sorted(scores, key=scores.__getitem__)
    if ranked and (rise := sentiment(ranked[-1]) - sentiment(ranked[0])):
        return "highest" if rise < 0 else "lowest", "Its labels suggest which side is bad."
    return "lowest", "It has no direction, so low scores are taken to be bad."


async def ranked_labels(
    tx: Transaction, subject: ChartSubject, since: float, until: float, order: CaseOrder
) -> list[str]:
    """Ranks the labels of a series with no scores. `lowest` puts bad, then rare labels first."""
    read = partial(read_summaries, tx, subject.series, subject.output)
    summary = (await read(since, until)).get("")
    if summary is None or summary.score:
        return []
    baseline = (await read(since - _BASELINE_SECONDS, until))[""].labels
    scores = {each.label: each.score or 0 for each in subject.output.choices}
    # The direction has already reversed `order`, which is right only for labels that have scores.
    sign = -1 if subject.output.direction == "minimize" else 1

    def rank(label: str) -> tuple[float, ...]:
        return scores.get(label, 0), sign * sentiment(label), sign * baseline[label].count

    present = (label for label, share in summary.labels.items() if share.count)
    return sorted(present, key=rank, reverse=order == "highest")


def sentiment(label: str) -> int:
    word = label.casefold().replace(" ", "_").replace("-", "_")
    return (word in _GOOD_LABELS) - (word in _BAD_LABELS)


def _first_in_order(
    found: list[Annotation], series: Series, order: CaseOrder, labels: Sequence[str], limit: int
) -> list[Annotation]:
    places = {label: place for place, label in enumerate(labels)}

    def rank(each: Annotation) -> tuple[float, ...]:
        sign = {"lowest": 1, "highest": -1, "newest": 0}[order]
        score = math.inf if each.score is None and sign else sign * (each.score or 0)
        return score, places.get(each.label or "", len(places)), -each.traffic_time.timestamp()

    return sorted((each for each in found if Series.of(each) == series), key=rank)[:limit]


async def _read_excerpts(
    tx: Transaction, topology: Topology, project: str, cases: Sequence[Annotation]
) -> dict[str, Excerpt]:
    trace_ids = (bytes.fromhex(each.trace_id) for each in cases if each.trace_id)
    keys = (session_key(each.session_id) for each in cases if each.session_id)
    traces = [x for x in await traffic.find(tx, TraceRow, *trace_ids) if x.project == project]
    sessions = [x for x in await traffic.find(tx, SessionRow, *keys) if x.project == project]
    targets = [row.target() for row in traces] + await traffic.session_targets(tx, sessions)
    found: dict[str, Excerpt] = {}

    def read(group: Sequence[LoadedTarget]) -> None:
        for loaded in group:
            container = loaded.payload()
            for each in cases:
                if (each.trace_id or each.target_key) == loaded.target.key:
                    payload = KINDS[each.target_type].payload_within(container, each.target)
                    if payload is not None:
                        texts = ((payload[x] or "")[:_EXCERPT_LENGTH] for x in Excerpt._fields)
                        found[each.id] = Excerpt(*texts)

    for group in await locate_fragments(tx, targets, topology.limits):
        small = [x for x in group if 0 < x.span_count <= _EXCERPT_SPANS]
        await asyncio.to_thread(read, await load_group(tx, small, topology))
    return found
