"""Reads both sides of a comparison, and gives each series its difference and its verdict."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from spanjudge.catalog import CatalogSnapshot
from spanjudge.config import did_you_mean
from spanjudge.evals.score import Direction
from spanjudge.features.charts.intervals import Estimate
from spanjudge.features.charts.series import ChartSubject, find_series, version_changes
from spanjudge.features.charts.summaries import covering_ranges, read_rows
from spanjudge.features.charts.timelines import Window
from spanjudge.features.compare.choices import list_values, whole_scope
from spanjudge.features.compare.differences import Difference, difference_of, significant_by_holm
from spanjudge.features.compare.measures import (
    Measured,
    SeriesKind,
    SideData,
    measure_failures,
    measure_series,
    measure_traffic,
)
from spanjudge.features.compare.query import TIME, CompareOptions, CompareQuery
from spanjudge.features.slices import how_to_declare, undeclared_keys
from spanjudge.features.traffic_metrics.figures import figures_of
from spanjudge.features.traffic_metrics.sampling import read_sample
from spanjudge.features.traffic_metrics.units import Unit
from spanjudge.runtime.context import Context
from spanjudge.runtime.errors import InvalidRequestError, NotFoundError
from spanjudge.store import Transaction
from spanjudge.store.columns import utc
from spanjudge.store.engine import funnels
from spanjudge.store.engine.series import ATTACHMENT_PREFIX, METADATA_PREFIX
from spanjudge.store.features import charts, traffic_metrics
from spanjudge.store.features.traffic_metrics import TraceScope

ComparisonVerdict = Literal["better", "worse", "changed", "unclear"]

_UNNOTICED_MS = 20
"""A change in latency that no user notices, whatever share of the whole it is."""
MIN_EXPECTED_SCORES = 10


@dataclass(frozen=True)
class ComparedSeries:
    name: str
    """A label's share is `NAME:LABEL`."""
    source: str
    """`attachment:NAME`, the annotator kind of feedback, or `traffic`."""
    unit: Unit
    direction: Direction | None
    a: Estimate | None
    b: Estimate | None
    kind: SeriesKind
    """`failures` is the share of an attachment's runs that failed."""
    label: str | None
    difference: Difference | None
    """Null if a side has no data."""
    verdict: ComparisonVerdict
    """`changed` if the series has no direction, or if the change may be within the tolerance."""

    @property
    def is_feedback(self) -> bool:
        return self.kind == "score" and not self.source.startswith(ATTACHMENT_PREFIX)


@dataclass(frozen=True)
class ComparisonSide:
    value: str
    since: datetime
    until: datetime
    where: list[str]
    traces: int
    """An estimate, if a side is chosen by model or metadata and the traffic is large."""


@dataclass(frozen=True)
class Comparison:
    by: str
    a: ComparisonSide
    b: ComparisonSide
    data: list[ComparedSeries]
    unjudged: list[str]
    """Says where scores are missing that should be there, so that a pass would mean nothing."""
    notes: list[str]
    """What the verdicts leave out."""

    @property
    def worse(self) -> list[str]:
        return [each.name for each in self.data if each.verdict == "worse"]


async def compare(context: Context, project: str, query: CompareQuery) -> Comparison:
    """Raises NotFoundError if a side has no data, so that a mistyped value cannot pass."""
    async with context.database.read() as tx:
        catalog = await context.catalog.current(tx)
        whole = await whole_scope(tx, catalog, project, query)
        scopes = query.scopes(whole)
        since, until = int(min(x.since for x in scopes)), int(max(x.until for x in scopes))
        window = Window((since, until), until - since)
        subjects = await _subjects(tx, catalog, project, window)
        edits = await _edit_notes(tx, catalog, subjects, window)
        pending = await _count_pending(tx, subjects)
    a, b = [await _read_side(context, scope, subjects) for scope in scopes]
    sides = []
    for value, scope, side in zip((query.a, query.b), scopes, (a, b), strict=True):
        traces = round((await asyncio.to_thread(figures_of, side.traffic)).traces.value)
        if not (traces or any(side.sums.values())):
            raise NotFoundError(await _nothing_found(context, whole, query, value))
        during = (utc(scope.since), utc(scope.until))
        sides.append(ComparisonSide(value, *during, scope.where.parameters(), traces))
    measured = await asyncio.to_thread(list, _measure(subjects, a, b))
    data = compare_series(measured, query)
    unjudged = _unjudged(subjects, (a, b), sides)
    notes = [*_notes(subjects, data, query), *edits, *a.traffic.notes, *b.traffic.notes]
    if subjects and not any(each.kind == "score" for each in data):
        declared = context.topology.of_project(project).metadata_keys
        dimensions = (query.by, *query.where.by_dimension())
        if keys := undeclared_keys(dimensions, declared):
            notes += (how_to_declare(project, key) for key in keys)
            unjudged, pending = unjudged and [f"no score has {METADATA_PREFIX}{keys[0]}"], 0
        elif any(each.startswith(METADATA_PREFIX) for each in dimensions):
            notes.append("Scores from before a key was in metadata_keys need a backfill to get it.")
    if unjudged and pending:
        unjudged.append(f"scores are still pending ({pending:,} in the project)")
    return Comparison(query.by, sides[0], sides[1], data, unjudged, list(dict.fromkeys(notes)))


def compare_series(measured: Sequence[Measured], options: CompareOptions) -> list[ComparedSeries]:
    """Gives each series its difference and its verdict. Raises InvalidRequestError."""
    given: dict[str, Direction] = dict.fromkeys(options.maximize, "maximize")
    given |= dict.fromkeys(options.minimize, "minimize")
    names = [each.name for each in measured]
    for name in given.keys() - names:
        raise InvalidRequestError(f"no series is named '{name}'; {did_you_mean(name, names)}")
    for name in set(options.maximize) & set(options.minimize):
        raise InvalidRequestError(f"'{name}' cannot be both maximized and minimized")
    differences = [difference_of(x.a, x.b) if x.a and x.b else None for x in measured]
    data = []
    for own, difference, is_significant in zip(
        measured, differences, significant_by_holm(differences), strict=True
    ):
        own = own._replace(direction=given.get(own.name, own.direction))
        verdict = _verdict(own, difference, options) if difference and is_significant else "unclear"
        data.append(ComparedSeries(*own, difference, verdict))
    return data


def _verdict(own: Measured, difference: Difference, options: CompareOptions) -> ComparisonVerdict:
    """The verdict on a difference that is significant."""
    margin = 0.0
    if own.kind == "traffic" and own.unit != "share" and own.a:
        margin = max(options.tolerance * own.a.value, _UNNOTICED_MS if own.unit == "ms" else 0)
    nearest = difference.low if difference.value > 0 else difference.high
    return (
        "changed"
        if abs(nearest or 0) <= margin
        else verdict_by_direction(difference, own.direction)
    )


def verdict_by_direction(difference: Difference, direction: Direction | None) -> ComparisonVerdict:
    if direction is None:
        return "changed"
    return "better" if (difference.value > 0) == (direction == "maximize") else "worse"


async def _subjects(
    tx: Transaction, catalog: CatalogSnapshot, project: str, window: Window
) -> list[ChartSubject]:
    subjects = []
    for series in await find_series(tx, catalog, project, window.since, window.until):
        subject = ChartSubject.of(catalog, series)
        if series.attachment and not subject.output.direction:  # Code may give its score one.
            between = (utc(window.since), utc(window.until))
            newest, _ = await charts.first_in_order(
                tx, series, between, "newest", searched=1000, limit=1
            )
            direction = newest[0].metadata.get("direction") if newest else None
            subject = replace(subject, output=replace(subject.output, direction=direction))
        subjects.append(subject)
    return subjects


async def _edit_notes(
    tx: Transaction, catalog: CatalogSnapshot, subjects: Sequence[ChartSubject], window: Window
) -> list[str]:
    """A new prompt or evaluator can move a score that the application did not."""
    notes = []
    for attachment in (each.attachment for each in subjects if each.attachment):
        if changes := await version_changes(tx, catalog, attachment, window):
            edited = f"{attachment.spec.name} was edited in this range ({changes[-1].what})"
            notes.append(f"{edited}, so the sides may not have been scored alike.")
    return notes


async def _count_pending(tx: Transaction, subjects: Sequence[ChartSubject]) -> int:
    ids = {each.attachment.id for each in subjects if each.attachment}
    return sum(funnel.pending for key, funnel in (await funnels.read(tx)).items() if key in ids)


async def _read_side(
    context: Context, scope: TraceScope, subjects: Iterable[ChartSubject]
) -> SideData:
    traffic = by_row = await read_sample(context, scope)
    if scope != scope.by_row():  # This sample is larger, and the scores have their own dimensions.
        by_row = await read_sample(context, scope.by_row(), usage=False)
    sessions = {x.outline.trace_id.hex(): x.outline.session_key for x in by_row.traces}
    has_turns = any(key and turns > 1 for key, turns in Counter(sessions.values()).items())
    ranges = covering_ranges(int(scope.since), int(scope.until))
    async with context.database.scan() as tx:
        sums = {
            each.series: await read_rows(tx, each.series, ranges, "", where=scope.where)
            for each in subjects
        }
        scores = await traffic_metrics.scores_on(tx, scope, sessions) if has_turns else []
    return SideData(traffic, sums, sessions, scores, 1 / by_row.traces[0].weight if scores else 1)


def _measure(subjects: Sequence[ChartSubject], a: SideData, b: SideData) -> Iterator[Measured]:
    for subject in subjects:
        yield from measure_series(subject, a, b)
    # The several scores of one attachment fail together.
    for series in {x.series.source: x.series for x in subjects if x.series.attachment}.values():
        yield from measure_failures(series, a, b)
    yield from measure_traffic(a.traffic, b.traffic)


def _unjudged(
    subjects: Sequence[ChartSubject], data: Sequence[SideData], sides: Sequence[ComparisonSide]
) -> list[str]:
    judged = [x.series for x in subjects if x.attachment and x.attachment.spec.enabled]
    before, after = ({x: own.by_label(x)[""].total for x in judged} for own in data)
    a, b = sides
    if empty := [x.value for x, own in ((a, before), (b, after)) if own and not any(own.values())]:
        return [f"no attachment has scored {' or '.join(empty)}"]
    # A release that renames a span can slip past a filter, with no run to fail.
    expected = [x for x in judged if before[x] * b.traces >= MIN_EXPECTED_SCORES * max(a.traces, 1)]
    return [f"{each.name} has not scored {b.value}" for each in expected if not after[each]]


def _notes(
    subjects: Sequence[ChartSubject], data: Sequence[ComparedSeries], query: CompareQuery
) -> Iterator[str]:
    for each in data:
        if each.difference is None:
            yield f"{each.name} has no data for {query.b if each.a else query.a}."
    compared = {each.source for each in data if each.kind == "score"}
    for subject in subjects:
        if subject.attachment and subject.series.source not in compared:
            yield f"{subject.series.name} has no scores on either side."
    changed = [each for each in data if each.verdict == "changed"]
    if names := ", ".join(each.name for each in changed if not each.direction):
        yield f"With no direction, a change is neither better nor worse: {names}."
    if names := ", ".join(each.name for each in changed if each.direction):
        tolerance = f"{query.tolerance * 100:g}% or {_UNNOTICED_MS} ms"
        yield f"These changes are not clearly beyond the tolerance of {tolerance}: {names}."


async def _nothing_found(
    context: Context, whole: TraceScope, query: CompareQuery, value: str
) -> str:
    within = f" where {query.where}" if query.where else ""
    if query.by == TIME:
        return f"'{whole.project}' has no traffic or scores in the range '{value}'{within}"
    seen = ", ".join(await list_values(context, whole, query.by))
    period = " to ".join(f"{utc(each):%Y-%m-%d %H:%M}" for each in (whole.since, whole.until))
    missing = f"'{whole.project}' has no traffic or scores with the {query.by} '{value}'{within}"
    return f"{missing}, from {period} UTC. The values seen are: {seen or 'none'}"
