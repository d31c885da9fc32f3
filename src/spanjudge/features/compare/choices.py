"""Finds what a project has to compare: its default range, and the values of a dimension."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from spanjudge.catalog import CatalogSnapshot
from spanjudge.config.durations import parse_duration
from spanjudge.features.charts.series import find_series
from spanjudge.features.charts.summaries import covering_ranges, read_rows
from spanjudge.features.compare.query import DEFAULT_SECONDS, TIME, CompareOptions
from spanjudge.features.lookup import require_project
from spanjudge.features.traffic_metrics.sampling import read_sample
from spanjudge.runtime.context import Context
from spanjudge.runtime.errors import InvalidRequestError
from spanjudge.store import Transaction
from spanjudge.store.engine.rollups import MINUTE, OTHER, round_down, round_up
from spanjudge.store.engine.series import BUILT_IN_DIMENSIONS, METADATA_PREFIX, NO_VALUE
from spanjudge.store.features import rollup_totals, traffic_metrics
from spanjudge.store.features.traffic_metrics import ROW_DIMENSIONS, TraceScope

MAX_LISTED = 50

_HANDOVER_SECONDS = 5 * MINUTE
_LENGTHS = (("1d", "2d"), ("1h", "2h"), ("5m", "10m"), ("7d", "14d"))


@dataclass(frozen=True)
class CompareChoices:
    dimensions: list[str]
    values: list[str]
    """Those of the chosen dimension. By default the first is B, and the second is A."""


async def read_choices(context: Context, project: str, options: CompareOptions) -> CompareChoices:
    async with context.database.read() as tx:
        scope = await whole_scope(tx, await context.catalog.current(tx), project, options)
        first, _ = await traffic_metrics.extent(tx, project, tx.now) or (0, 0)
    declared = (METADATA_PREFIX + x for x in context.topology.of_project(project).metadata_keys)
    dimensions = list(dict.fromkeys(["version", TIME, *BUILT_IN_DIMENSIONS, *declared, options.by]))
    if options.by == TIME:
        # First come the lengths for which the project is old enough to have a baseline.
        lengths = sorted(_LENGTHS, key=lambda x: parse_duration(x[0]) * 1.5 > tx.now - first)
        ranges = [each for one, two in lengths for each in (f"{one}..", f"{two}..{one}")]
        return CompareChoices(dimensions, ranges)
    values = await list_values(context, scope, options.by)
    if options.by == "version" and len(values) > 2:
        values = list(
            dict.fromkeys([values[0], *await _beside(context, scope, values[0]), *values])
        )
    return CompareChoices(dimensions, values)


async def _beside(context: Context, scope: TraceScope, version: str) -> list[str]:
    """The busiest versions since just before this one began. One that was withdrawn is not."""
    own = scope.where.narrowed("version", version)
    async with context.database.scan() as tx:
        first, _ = await traffic_metrics.extent(tx, scope.project, scope.until, own) or (0, 0)
        scope = scope._replace(since=max(scope.since, first - _HANDOVER_SECONDS))
        found = await traffic_metrics.values_of(tx, scope, "version", 3)
    return [each for each in found if each != NO_VALUE]


async def whole_scope(
    tx: Transaction, catalog: CatalogSnapshot, project: str, options: CompareOptions
) -> TraceScope:
    """The range and the slice that hold both sides, widened to whole minutes."""
    await require_project(tx, catalog, project)
    scored = await rollup_totals.extent(tx, project)
    until = options.until.timestamp() if options.until else tx.now + 1
    if options.since:
        since = options.since.timestamp()
    else:
        _, latest = await traffic_metrics.extent(tx, project, until) or scored or (0, until)
        since = max(min(latest, until) - DEFAULT_SECONDS, 0)
    if since >= until:
        raise InvalidRequestError("since must be before until")
    return TraceScope(project, round_down(since, MINUTE), round_up(until, MINUTE), options.where)


async def list_values(context: Context, scope: TraceScope, dimension: str) -> list[str]:
    """The newest versions, by their first trace, or the commonest values of another dimension."""
    counts: Counter[str] = Counter()
    if dimension in ROW_DIMENSIONS:
        async with context.database.scan() as tx:
            newest = dimension == "version"
            found = await traffic_metrics.values_of(tx, scope, dimension, MAX_LISTED, newest=newest)
        if found:
            return _named(found)
    else:
        sample = await read_sample(context, scope, dimension)
        counts.update(each.group for each in sample.traces)
    async with context.database.scan() as tx:  # Scores are kept for longer than traces.
        catalog = await context.catalog.current(tx)
        ranges = covering_ranges(int(scope.since), int(scope.until))
        for series in await find_series(tx, catalog, scope.project, scope.since, scope.until):
            for row in await read_rows(tx, series, ranges, dimension, where=scope.where):
                counts[row.value] += row.sums.total
    return _named([value for value, _ in counts.most_common(MAX_LISTED)])


def _named(values: Sequence[str]) -> list[str]:
    return sorted((each for each in values if each != OTHER), key=lambda each: each == NO_VALUE)
