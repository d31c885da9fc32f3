"""Says why a series fails in a range: its drivers, and the themes of its failures."""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from weakref import WeakKeyDictionary

from spanjudge.features.insights.drivers import Driver, DriverFindings, find_drivers
from spanjudge.features.insights.recent_results import RecentResults
from spanjudge.features.insights.sampling import (
    Samples,
    SampleSize,
    SamplingPlan,
    WhyQuery,
    draw_samples,
    plan_samples,
)
from spanjudge.features.insights.themes import TextSource, Themes, find_themes
from spanjudge.features.insights.themes.results import Progress
from spanjudge.features.slices import Slice, how_to_declare, undeclared_keys
from spanjudge.runtime.context import Context
from spanjudge.store.columns import utc
from spanjudge.store.engine import erasures, rollups
from spanjudge.store.features import rollup_totals

__all__ = [
    "DriverReport",
    "WhyQuery",
    "default_since",
    "read_drivers",
    "read_themes",
    "strongest_driver",
]

_DEFAULT_SECONDS = 7 * rollups.DAY
_QUICK_SIZE = SampleSize(failures=300, passes=500, baseline_failures=150, baseline_passes=250)
_QUICK_BYTES = 64 * 2**20
_QUICK_READING_SECONDS = 1


@dataclass(frozen=True)
class DriverReport(DriverFindings):
    name: str
    source: str
    since: datetime
    until: datetime
    baseline_since: datetime
    baseline_until: datetime
    rule: str
    """What counts as a failure, and why."""
    summary: str
    """One line: that drivers are associations, or why there are none."""


class _ProcessState:
    def __init__(self) -> None:
        self.results = RecentResults()
        self.searching = asyncio.Lock()
        """One search runs at a time, so that many viewers cannot crowd out intake."""


_states: WeakKeyDictionary[Context, _ProcessState] = WeakKeyDictionary()


async def default_since(context: Context, project: str, until: datetime | None) -> datetime:
    """A week before the project's latest score, so that traffic which has ended is found too."""
    async with context.database.read() as tx:
        _, latest = await rollup_totals.extent(tx, project) or (0, tx.now)
    end = min(latest, tx.now, until.timestamp() if until else latest)
    return utc(max(end - _DEFAULT_SECONDS, 0))


async def read_drivers(context: Context, project: str, query: WhyQuery) -> DriverReport:
    state, plan, key, samples = await _shared_samples(context, project, query)

    async def search() -> DriverFindings:
        async with state.searching:
            return await find_drivers(context, samples.current, samples.baseline)

    found = await state.results.get((key, "drivers"), search)
    declared = context.topology.of_project(project).metadata_keys
    return DriverReport(
        **vars(found),
        name=query.name,
        source=plan.subject.series.source,
        since=plan.populations[0].since,
        until=plan.populations[0].until,
        baseline_since=plan.populations[1].since,
        baseline_until=plan.populations[1].until,
        rule=samples.rule,
        summary=_summary(found, samples, query.where, project, declared),
    )


async def read_themes(
    context: Context,
    project: str,
    query: WhyQuery,
    by: TextSource = "explanation",
    progress: Progress | None = None,
) -> Themes:
    """With `progress` it waits for the model to be fetched, and without it may be pending."""
    state, _, key, (_, current, baseline) = await _shared_samples(context, project, query)
    find = partial(
        find_themes, context, current, baseline, project=project, by=by, progress=progress
    )
    if not (found := await state.results.get((key, by), find)).is_complete:
        state.results.forget((key, by))
    return found


async def strongest_driver(context: Context, project: str, query: WhyQuery) -> Driver | None:
    """Works from a smaller sample, and reads spans for a second at most."""
    plan, _ = await _plan(context, project, query)
    _, current, baseline = await _draw(context, plan, _QUICK_SIZE)
    found = await find_drivers(context, current, baseline, _QUICK_BYTES, _QUICK_READING_SECONDS)
    return next(iter(found.drivers), None)


async def _shared_samples(
    context: Context, project: str, query: WhyQuery
) -> tuple[_ProcessState, SamplingPlan, Hashable, Samples]:
    state = _states.setdefault(context, _ProcessState())
    plan, key = await _plan(context, project, query)
    samples = await state.results.get(key, partial(_draw, context, plan, SampleSize()))
    return state, plan, key, samples


async def _plan(context: Context, project: str, query: WhyQuery) -> tuple[SamplingPlan, Hashable]:
    """Also returns a key for the results, which a new score, an edit or an erasure changes.

    It holds no times, so "the last 24 hours" keeps its key while the same scores are in it.
    """
    async with context.database.scan() as tx:
        catalog = await context.catalog.current(tx)
        plan = await plan_samples(tx, catalog, project, query)
        erased_at = await erasures.latest_by_kind(tx)
    contents = (tuple(each.items()) for each in (*plan.sizes, erased_at))
    return plan, (
        plan.subject.series,
        query.label,
        query.bad,
        query.where,
        catalog.revision,
        *contents,
    )


async def _draw(context: Context, plan: SamplingPlan, size: SampleSize) -> Samples:
    async with context.database.scan() as tx:
        return await draw_samples(tx, plan, size)


def _summary(
    found: DriverFindings, samples: Samples, where: Slice, project: str, declared: list[str]
) -> str:
    if found.drivers:
        return "Drivers are associations. They say where it fails, and do not prove a cause."
    if not found.examined:
        if keys := undeclared_keys(where.by_dimension(), declared):
            return how_to_declare(project, keys[0])
        if where:
            return f"There are no scores in this range with {' and '.join(where.parameters())}."
        return "There are no scores in this range."
    if not samples.current.failures:
        return "There are no failures in this range."
    return "Nothing stands out: no condition fails more often than chance would explain."
