"""Reads a bounded sample of the traces in a range, beside exact counts where SQL can give them."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from spanjudge.config import format_duration
from spanjudge.features.traffic_metrics.usage import TraceUsage, read_usage
from spanjudge.runtime.context import Context
from spanjudge.store.engine import drop_periods
from spanjudge.store.engine.rollups import MAX_VALUES, OTHER
from spanjudge.store.engine.series import NO_VALUE
from spanjudge.store.features import traffic_metrics
from spanjudge.store.features.rollup_totals import Step
from spanjudge.store.features.traffic_metrics import (
    ROW_DIMENSIONS,
    TraceCount,
    TraceOutline,
    TraceScope,
)
from spanjudge.store.slices import Slice

MAX_SAMPLED = 20_000
"""About the most rows of traces that are read. They give the latencies."""
MAX_EXTRACTED = 5000
"""The most traces whose spans are read. They give tokens, cost, the model and metadata."""

_ROOT_WAIT_SECONDS = 300
"""A trace with no root is taken to be running until it has been quiet for this long."""

Measure = Literal["error", "latency_ms", "tokens", "cost"]


class SampledTrace(NamedTuple):
    outline: TraceOutline
    group: str
    """Its value of the split, or empty with no split."""
    weight: float
    """The number of traces that it stands for."""
    is_finished: bool = True
    usage: TraceUsage = TraceUsage()


class Observation(NamedTuple):
    value: float
    weight: float
    session: bytes | None = None
    start: float = 0
    """When the trace began, in seconds since 1970."""
    end: float = 0


_MEASURES: Mapping[Measure, Callable[[SampledTrace], float | None]] = {
    "error": lambda x: x.outline.error_count > 0,
    "latency_ms": lambda x: (
        (x.outline.end_ns - x.outline.start_ns) / 1e6 if x.is_finished else None
    ),
    "tokens": lambda x: x.usage.tokens,
    "cost": lambda x: x.usage.cost,
}


@dataclass
class TrafficSample:
    counts: list[TraceCount] | None
    """Exact. None if the split or the slice has a dimension that only spans hold."""
    traces: list[SampledTrace] = field(default_factory=list)
    extracted: list[SampledTrace] = field(default_factory=list)
    """The smaller sample whose spans were read."""
    notes: list[str] = field(default_factory=list)
    """What the figures leave out."""
    read_at: float = 0
    extraction_seconds: float = 0

    def observations(self, measure: Measure) -> list[Observation]:
        """Leaves out the traces that lack the measure, such as those that record no tokens."""
        traces = self.extracted if measure in ("tokens", "cost") else self.traces
        return [
            Observation(
                value,
                x.weight,
                x.outline.session_key,
                x.outline.start_ns / 1e9,
                x.outline.end_ns / 1e9,
            )
            for x in traces
            if (value := _MEASURES[measure](x)) is not None
        ]


async def read_sample(
    context: Context,
    scope: TraceScope,
    split: str = "",
    step: Step = None,
    *,
    usage: bool = True,
    in_background: bool = False,
) -> TrafficSample:
    """`step` cuts the counts. Without `usage`, spans are read only if a dimension needs them.

    With `in_background`, reading the spans gives way to the process's other work.
    """
    row_split = split if split in ROW_DIMENSIONS else ""
    span_where = Slice(set(scope.where) - set(scope.by_row().where))
    async with context.database.scan() as tx:
        values = await traffic_metrics.values_of(tx, scope, split, MAX_VALUES) if row_split else []
        counts = await traffic_metrics.count(tx, scope, row_split, values, step)
        sizes: Counter[str] = Counter()
        for each in counts:
            sizes[each.group] += each.traces
        rates = _rates(sizes, MAX_SAMPLED)
        outlines = await traffic_metrics.sample(tx, scope, row_split, rates)
        periods = (await drop_periods.periods(tx, [scope.project]))[scope.project]
    quiet_since = tx.now - _ROOT_WAIT_SECONDS
    traces = [
        SampledTrace(x, x.group, 1 / rates[x.group], x.has_root or x.last_arrival < quiet_since)
        for x in outlines
    ]
    sample = TrafficSample(counts, traces, read_at=tx.now)
    if usage or span_where or split != row_split:
        began, dimensions = time.monotonic(), [split, *span_where.by_dimension()]
        sample.extracted = await _extract(context, scope.project, traces, dimensions, in_background)
        sample.extraction_seconds = time.monotonic() - began
    if span_where or split != row_split:
        kept = [x for x in sample.extracted if span_where.matches(x.usage.dimensions)]
        sample.traces = sample.extracted = kept if split == row_split else _split(kept, split)
        sample.counts = None

    if any(each.latest_ns >= scope.since * 1e9 for each in periods):
        sample.notes.append(
            "`keep: sampled` has dropped traces, so counts and totals are of the kept traces alone."
        )
    if any(each.expired_at for each in outlines):
        sample.notes.append(
            "Traces whose spans have expired are left out of tokens and cost, "
            "and of any split or slice by model or metadata."
        )
        if scope.since < tx.now - (remembered := context.topology.retention.runs):
            sample.notes.append(
                f"After {format_duration(remembered)}, only traces with annotations are counted."
            )
    if any(x.usage.tokens and x.usage.cost is None for x in sample.extracted):
        sample.notes.append("Traces that called a model with no known price are left out of cost.")
    return sample


def _rates(sizes: Mapping[str, int], most: int) -> dict[str, float]:
    """Shares out the sample evenly, so that a small group such as a canary is read whole."""
    rates, left = {}, float(most)
    for done, (group, size) in enumerate(sorted(sizes.items(), key=lambda each: each[1])):
        taken = min(size, left / (len(sizes) - done))
        rates[group], left = taken / size, left - taken
    return rates


async def _extract(
    context: Context,
    project: str,
    traces: Iterable[SampledTrace],
    dimensions: Sequence[str],
    in_background: bool,
) -> list[SampledTrace]:
    """Takes the lowest positions of each group in turn, so that any first part is a fair sample."""
    groups: dict[str, list[SampledTrace]] = defaultdict(list)
    for each in sorted(traces, key=lambda x: x.outline.position):
        if each.is_finished and not each.outline.expired_at:
            groups[each.group].append(each)
    in_turn = [own[n] for n in range(MAX_EXTRACTED) for own in groups.values() if n < len(own)]
    outlines = [each.outline for each in in_turn[:MAX_EXTRACTED]]
    usages = await read_usage(context, project, outlines, dimensions, in_background=in_background)
    read = Counter(each.group for each in in_turn[: len(usages)])
    return [
        x._replace(usage=usage, weight=x.weight * len(groups[x.group]) / read[x.group])
        for x, usage in zip(in_turn, usages, strict=False)
    ]


def _split(traces: Sequence[SampledTrace], dimension: str) -> list[SampledTrace]:
    values = [each.usage.dimensions.get(dimension) or NO_VALUE for each in traces]
    kept = {NO_VALUE, *(value for value, _ in Counter(values).most_common(MAX_VALUES))}
    groups = (value if value in kept else OTHER for value in values)
    return [each._replace(group=group) for each, group in zip(traces, groups, strict=True)]
