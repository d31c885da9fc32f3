"""Finds what a project has to compare: its default range, and the values of a dimension."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from spanjudge.catalog import CatalogSnapshot
from spanjudge.config import did_you_mean
from spanjudge.features.charts.series import find_series
from spanjudge.features.charts.summaries import covering_ranges, read_rows
from spanjudge.features.compare.query import DEFAULT_SECONDS, TIME, CompareOptions
from spanjudge.features.slices import ALL_TRAFFIC
from spanjudge.features.traffic_metrics.sampling import read_sample
from spanjudge.runtime.context import Context
from spanjudge.runtime.errors import InvalidRequestError, NotFoundError
from spanjudge.store import Transaction
from spanjudge.store.engine import projects, rollups
from spanjudge.store.engine.rollups import MINUTE, OTHER, round_down, round_up
from spanjudge.store.engine.series import BUILT_IN_DIMENSIONS, METADATA_PREFIX, NO_VALUE
from spanjudge.store.features import traffic_metrics
from spanjudge.store.features.traffic_metrics import ROW_DIMENSIONS, TraceScope

MAX_LISTED = 50


@dataclass(frozen=True)
class CompareChoices:
    dimensions: list[str]
    values: list[str]
    """Those of the chosen dimension. By default the first is compared with the second."""


async def read_choices(context: Context, project: str, options: CompareOptions) -> CompareChoices:
    async with context.database.read() as tx:
        scope = await whole_scope(tx, await context.catalog.current(tx), project, options)
    declared = (METADATA_PREFIX + x for x in context.topology.of_project(project).metadata_keys)
    dimensions = list(dict.fromkeys(["version", TIME, *BUILT_IN_DIMENSIONS, *declared, options.by]))
    if options.by == TIME:
        return CompareChoices(dimensions, ["1d..", "2d..1d", "1h..", "2h..1h", "7d..", "14d..7d"])
    return CompareChoices(dimensions, await list_values(context, scope, options.by))


async def whole_scope(
    tx: Transaction, catalog: CatalogSnapshot, project: str, options: CompareOptions
) -> TraceScope:
    """The range and the slice that hold both sides, widened to whole minutes."""
    names = [each.name for each in await projects.read(tx)]
    scored = await rollups.extent(tx, project)
    if not (project in names or scored or catalog.of_project(project)):
        hint = did_you_mean(project, names) if names else "none has sent spans yet"
        raise NotFoundError(f"no project is named '{project}'; {hint}")
    until = options.until.timestamp() if options.until else tx.now + 1
    if options.since:
        since = options.since.timestamp()
    else:
        latest = await traffic_metrics.latest_start(tx, TraceScope(project, 0, until, ALL_TRAFFIC))
        since = max((latest or min(scored[1] if scored else until, until)) - DEFAULT_SECONDS, 0)
    if since >= until:
        raise InvalidRequestError("since must be before until")
    return TraceScope(project, round_down(since, MINUTE), round_up(until, MINUTE), options.where)


async def list_values(context: Context, scope: TraceScope, dimension: str) -> list[str]:
    """The commonest values. Versions are sorted by their first trace, the newest first."""
    counts: Counter[str] = Counter()
    if dimension in ROW_DIMENSIONS:
        async with context.database.read() as tx:
            found = await traffic_metrics.count_values(tx, scope, dimension, MAX_LISTED)
        if dimension == "version":
            found.sort(key=lambda each: -each.first_ns)
        if found:
            return _named([each.value for each in found])
    else:
        sample = await read_sample(context, scope, dimension)
        counts.update(each.group for each in sample.traces)
    async with context.database.read() as tx:  # Scores are kept for longer than traces.
        catalog = await context.catalog.current(tx)
        ranges = covering_ranges(int(scope.since), int(scope.until))
        for series in await find_series(tx, catalog, scope.project, scope.since, scope.until):
            for row in await read_rows(tx, series, ranges, dimension, where=scope.where):
                counts[row.value] += row.sums.total
    return _named([value for value, _ in counts.most_common(MAX_LISTED)])


def _named(values: Sequence[str]) -> list[str]:
    return sorted((each for each in values if each != OTHER), key=lambda each: each == NO_VALUE)
