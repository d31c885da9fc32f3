"""Estimates how much an attachment would judge, and at what cost. No model is called."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from statistics import fmean, pvariance

from spanjudge.catalog import Attachment
from spanjudge.config import Topology
from spanjudge.engine.evaluation.binding import BoundTarget, bind_target
from spanjudge.engine.targets.decisions import Decision
from spanjudge.engine.targets.payloads import PayloadCutError
from spanjudge.evals import EvaluationError, InputMapping, Missing
from spanjudge.evals.judges.chat import Usage
from spanjudge.evals.spend import Spend
from spanjudge.features.charts.intervals import Z_95
from spanjudge.features.lookup import notes_on_dropped_spans
from spanjudge.features.preview.targets import PreviewTarget, containers_of, scan_targets
from spanjudge.runtime.context import Context
from spanjudge.selection import FilterWorkError
from spanjudge.store import Transaction
from spanjudge.store.engine import traffic
from spanjudge.store.engine.spending import DAY
from spanjudge.store.features import estimates
from spanjudge.store.features.estimates import TraceRange

# The builder asks for a day's figures at every pause in typing, so they read less.
_TRACES_READ_FOR_A_DAY = 200
_TRACES_READ_FOR_A_RANGE = 1000
_TRACES_TIMED = 100_000
_TRACES_AT_ONCE = 100
_BYTES_READ = 64 * 2**20
_SHORTEST_WINDOW = 60

Interval = tuple[float, float]


@dataclass(frozen=True)
class CostEstimate:
    """From traces spread over a day or a range, scaled up to all of it."""

    examined: int
    """Targets that were read, whatever the sampling rate."""
    matched: int
    """The examined targets that pass the filter."""
    resolved: dict[str, float]
    """For each parameter, the share of the matched targets that give it a value."""
    matches: float
    """Targets that would be sampled in and pass the filter."""
    evaluations: float
    """The matches that would not be skipped."""
    tokens: float | None
    usd: float | None
    """Null unless it is a judge whose model has a price."""
    traces: int
    traces_read: int
    evaluations_interval: Interval
    """The 95% interval. It has no width if every trace was read."""
    usd_interval: Interval | None
    usd_at_output_limit: float | None
    """The cost if every reply were as long as it may be. Null once real replies show the length."""
    accuracy: str = ""
    """How rough the figures are, in words."""
    seconds_observed: float | None = None
    """For a day's figures, how much traffic they are scaled from."""
    not_kept: str | None = None
    """Says so if some of the project's traffic was not stored, and so is not counted here."""


@dataclass
class _ContainerCost:
    """What one trace or session would cost if it were sampled in."""

    is_sampled: bool = False
    size: int = 0
    matches: int = 0
    likely: Spend = field(default_factory=Spend)
    """`likely.calls` counts evaluations, whether or not a judge makes them."""
    longest: Spend = field(default_factory=Spend)


class _Sample:
    """The matches and costs in the traces that have been read so far."""

    def __init__(self, attachment: Attachment, traces: int, reply_tokens: float | None) -> None:
        self.attachment = attachment
        self.traces = traces
        self.reply_tokens = reply_tokens
        self.traces_read = 0
        self.examined = 0
        self.mappings = _mapping_by_parameter(attachment)
        self.resolved: Counter[str] = Counter()
        self.costs: dict[str, _ContainerCost] = defaultdict(_ContainerCost)

    def add(self, candidates: Iterator[PreviewTarget]) -> None:
        for each in candidates:
            self.examined += 1
            cost = self.costs[each.loaded.target.sampling_id]
            cost.size = each.loaded.size
            if each.filter_result is Decision.RUN:
                cost.is_sampled = each.is_sampled
                cost.matches += 1
                self._add_match(cost, each)

    def _add_match(self, cost: _ContainerCost, match: PreviewTarget) -> None:
        try:
            fields = match.fields()
            self.resolved.update(
                n for n, m in self.mappings.items() if not isinstance(m.bind(fields), Missing)
            )
            bound = bind_target(self.attachment, match.loaded, match.annotations)
            if not isinstance(bound, BoundTarget):
                return
            if not (judge := self.attachment.judge):
                cost.likely += Spend(calls=1)
                return
            short = judge.estimate(bound.arguments)
        except (EvaluationError, FilterWorkError, PayloadCutError):
            return  # It would be skipped or fail, at no cost.
        written = round(self.reply_tokens or short.output_tokens)
        cost.likely += judge.llm.spend_of(Usage(short.input_tokens, written))
        cost.longest += judge.llm.spend_of(Usage(short.input_tokens, judge.max_output_tokens))


async def estimate_day(tx: Transaction, attachment: Attachment, topology: Topology) -> CostEstimate:
    project, now_ns, day_ns = attachment.spec.project, int(tx.now * 1e9), DAY * 10**9
    _, newest_ns = await estimates.extent(tx, TraceRange(project, 0, now_ns), 1)
    # Traffic that stopped over a day ago is measured up to its end.
    end_ns = newest_ns + 1 if newest_ns is not None and now_ns - newest_ns > day_ns else now_ns
    window = TraceRange(project, max(end_ns - day_ns, 0), end_ns)
    traces, oldest_ns = await estimates.extent(tx, window, _TRACES_TIMED)
    seconds = (end_ns - (oldest_ns or end_ns)) / 1e9
    if traces == _TRACES_TIMED:
        seconds = max(seconds, 0.001)
    elif (await estimates.extent(tx, TraceRange(project, 0, window.since_ns), 1))[0]:
        seconds = DAY
    else:
        seconds = max(seconds, _SHORTEST_WINDOW)
    sample = await _read_sample(tx, attachment, topology, window, traces, _TRACES_READ_FOR_A_DAY)
    return replace(await _scaled(tx, sample, DAY / seconds), seconds_observed=seconds)


async def estimate_backfill(
    context: Context, attachment: Attachment, since_ns: int, until_ns: int
) -> CostEstimate:
    """The estimate is an upper bound, since existing verdicts may be reused."""
    window, most = TraceRange(attachment.spec.project, since_ns, until_ns), _TRACES_READ_FOR_A_RANGE
    async with context.database.read() as tx:
        traces = await traffic.count_traces(tx, *window)
        sample = await _read_sample(tx, attachment, context.topology, window, traces, most)
        return await _scaled(tx, sample, is_exact=sample.traces_read == traces)


async def _read_sample(
    tx: Transaction,
    attachment: Attachment,
    topology: Topology,
    window: TraceRange,
    traces: int,
    most: int,
) -> _Sample:
    """Reads in rounds that each span the window, so that it can stop early if traces are large."""
    reply_tokens = None
    if judge := attachment.judge:
        version = attachment.resolved.prompt_version
        reply_tokens = await estimates.mean_reply_tokens(tx, attachment.id, judge.name, version)
    sample = _Sample(attachment, traces, reply_tokens)
    rows = await estimates.traces_at(tx, window, _spread(traces, min(most, traces)))
    for batch in _rounds(rows):
        if sum(each.size for each in sample.costs.values()) > _BYTES_READ:
            break
        containers = await containers_of(tx, attachment, batch)
        async for _ in scan_targets(tx, attachment, containers, topology, sample.add):
            pass
        sample.traces_read += len(batch)
    return sample


def _spread(total: int, count: int) -> list[int]:
    """One rank from each of `count` equal stretches.

    A fixed stride could fall in step with the traffic. The seed keeps the figures steady.
    """
    rng, ends = random.Random(0), (total * n // max(count, 1) for n in range(count + 1))
    return [rng.randint(start + 1, end) for start, end in pairwise(ends)]


def _rounds(rows: list[int]) -> Iterator[list[int]]:
    """Each round takes one row at random from every run of neighbours."""
    rng, count = random.Random(0), math.ceil(len(rows) / _TRACES_AT_ONCE)
    runs = [rows[start : start + count] for start in range(0, len(rows), count or 1)]
    places = [rng.sample(range(count), count) for _ in runs]
    for n in range(count):
        yield [run[own[n]] for run, own in zip(runs, places, strict=True) if own[n] < len(run)]


async def _scaled(
    tx: Transaction, sample: _Sample, times: float = 1, *, is_exact: bool = False
) -> CostEstimate:
    """`times` scales the window up. An exact estimate counts what is in fact sampled in."""
    costs = [each for each in sample.costs.values() if each.is_sampled or not is_exact]
    rate = 1 if is_exact else sample.attachment.spec.sampling_rate
    read, traces, judge = sample.traces_read, sample.traces, sample.attachment.judge
    scale = times * rate * traces / read if read else 0
    matched = sum(each.matches for each in sample.costs.values())
    likely = sum((each.likely for each in costs), Spend())
    longest = sum((each.longest for each in costs), Spend())
    usd = likely.usd if judge and matched else None

    def interval(values: list[float]) -> Interval:
        low, high = _interval_of_total(values, read, traces, rate)
        return times * low, times * high

    estimate = CostEstimate(
        sample.examined,
        matched,
        {name: sample.resolved[name] / matched for name in sample.mappings if matched},
        sum(each.matches for each in costs) * scale,
        likely.calls * scale,
        likely.tokens * scale if judge else None,
        None if usd is None else usd * scale,
        traces,
        read,
        interval([each.likely.calls for each in costs]),
        interval([each.likely.usd or 0 for each in costs]) if usd else None,
        longest.usd * scale if longest.usd and sample.reply_tokens is None else None,
        not_kept=next(iter(await notes_on_dropped_spans(tx, sample.attachment.spec.project)), None),
    )
    return replace(estimate, accuracy=" ".join(_describe_accuracy(estimate)))


def _interval_of_total(values: list[float], read: int, traces: int, rate: float) -> Interval:
    """The interval of the sum over all traces, at that sampling rate. `values` may omit zeros."""
    seen, unread = sum(values), traces - read
    if not (unread and read):
        return rate * seen, rate * seen
    # As Agresti and Coull do: two imagined traces at each end, so that no sample is certain.
    top = max(values, default=0) or 1
    padded = [*values, *[0.0] * (read - len(values) + 2), top, top]
    from_reading = rate**2 * pvariance(padded) * traces * unread / len(padded)
    from_sampling = rate * (1 - rate) * traces * fmean(each * each for each in padded)
    centre = rate * (seen + unread * fmean(padded))
    margin = Z_95 * math.sqrt(from_reading + from_sampling)
    least = seen if rate == 1 else 0
    return max(centre - margin, least), min(centre + margin, seen + unread * top)


def _describe_accuracy(estimate: CostEstimate) -> Iterator[str]:
    if estimate.traces_read < estimate.traces:
        low, high = estimate.evaluations_interval
        likely = f"{math.floor(low):,} to {math.ceil(high):,} evaluations"
        if estimate.usd_interval:
            least, most = estimate.usd_interval
            prices = dict.fromkeys((f"${least:,.2f}", f"${max(most, 0.01):,.2f}"))
            likely += f", for {' to '.join(prices)}"
        yield (
            f"This is scaled from {estimate.traces_read:,} of {estimate.traces:,} traces, "
            f"spread over the whole time. The 95% interval is {likely}."
        )
    if (limit := estimate.usd_at_output_limit or 0) >= 0.01:
        yield f"It assumes short replies; a model that reasons at length could cost ${limit:,.2f}."


def _mapping_by_parameter(attachment: Attachment) -> dict[str, InputMapping]:
    """A mapping of its own for each parameter that is read from the payload."""
    given = attachment.spec.input_mapping
    paths = given.path_mapping
    return {
        name: InputMapping(
            {name: replace(parameter, required=True)}, {name: paths[name]} if name in paths else {}
        )
        for name, parameter in attachment.evaluator.parameters.items()
        if name not in given.literal_mapping and (parameter.required or name in paths)
    }
