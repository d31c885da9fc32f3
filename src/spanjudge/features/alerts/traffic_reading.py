"""Reads the traces that an alert on traffic watches, and has its condition checked on them."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

from spanjudge.catalog.models import AlertSpec
from spanjudge.catalog.models.alert import TRAFFIC_TOTALS
from spanjudge.features.alerts.conditions import CHECK_SECONDS, AlertContext, ConditionResult
from spanjudge.features.alerts.traffic_conditions import (
    WindowTotal,
    check_observations,
    check_total,
)
from spanjudge.features.traffic_metrics.sampling import (
    Measure,
    Observation,
    TrafficSample,
    read_sample,
)
from spanjudge.runtime.context import Context
from spanjudge.store.engine import watermarks
from spanjudge.store.engine.rollups import DAY, MINUTE, round_up
from spanjudge.store.features import alerts
from spanjudge.store.features.traffic_metrics import ROW_DIMENSIONS, TraceScope

_MEASURES: Mapping[str | None, Measure] = {
    "error_rate": "error",
    "latency_p50_ms": "latency_ms",
    "latency_p95_ms": "latency_ms",
    "tokens": "tokens",
    "tokens_per_trace": "tokens",
    "cost": "cost",
    "cost_per_trace": "cost",
}
_MAX_EARLIER_DAYS = 14
_REUSE_PER_SECOND = 100
"""A baseline is reused for this many times as long as it took to read."""

_Baseline = TypeVar("_Baseline")


class _KeptBaseline(NamedTuple):
    expires_at: float
    value: Any


class TrafficAlerts:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._baselines: dict[str, _KeptBaseline] = {}

    async def check(self, alert: AlertContext) -> ConditionResult:
        """Opens its own transactions."""
        spec = alert.spec
        if spec.traffic in TRAFFIC_TOTALS:
            return await self._check_total(alert)
        since = alert.now - spec.window_seconds

        async def observe(since: float, until: float) -> list[Observation]:
            return _observations(spec, await self._read(spec, since, until))

        observed = await observe(since, alert.now + MINUTE)
        if spec.threshold is None:
            read = partial(observe, since - spec.baseline_seconds, since)
            observed += await self._baseline(alert, read)
        result = await asyncio.to_thread(check_observations, alert, observed)
        return replace(result, next_check_seconds=CHECK_SECONDS)

    async def _check_total(self, alert: AlertContext) -> ConditionResult:
        spec, until, window = alert.spec, alert.now, alert.spec.window_seconds
        async with self._context.database.read() as tx:
            first = await alerts.first_traffic(tx, spec.project) or math.inf
            if spec.is_downward:  # Traces that are still on their way are no fall.
                behind = (each.time for each in await watermarks.of_sources(tx) if each.lag)
                until = min([until, *behind]) - MINUTE
        if until < alert.now - MINUTE - window:
            return ConditionResult.unchanged(alert.before)
        first = max(first, alert.now - self._kept_seconds(spec))  # An expired day would read as 0.

        async def read_earlier() -> list[WindowTotal]:
            apart = round_up(window, DAY)
            shifts = range(apart, int(spec.baseline_seconds) + 1, apart)[:_MAX_EARLIER_DAYS]
            ends = [until - each for each in shifts if until - each - window >= first]
            return [_total(spec, await self._read(spec, end - window, end)) for end in ends]

        sample = await self._read(spec, until - window, until)
        earlier = await self._baseline(alert, read_earlier) if spec.threshold is None else []
        return check_total(alert, _total(spec, sample), earlier, int(until - window), sample.notes)

    def _kept_seconds(self, spec: AlertSpec) -> float:
        """For how long all that the total is read from is kept."""
        is_in_rows = spec.traffic == "traces" and set(spec.where or ()).issubset(ROW_DIMENSIONS)
        retention = self._context.topology.retention
        return retention.runs if is_in_rows else retention.spans

    async def _read(self, spec: AlertSpec, since: float, until: float) -> TrafficSample:
        scope = TraceScope(spec.project, since, until, spec.slice)
        needs_spans = _MEASURES.get(spec.traffic) in ("tokens", "cost")
        return await read_sample(self._context, scope, usage=needs_spans)

    async def _baseline(
        self, alert: AlertContext, read: Callable[[], Awaitable[_Baseline]]
    ) -> _Baseline:
        self._baselines = {key: x for key, x in self._baselines.items() if x.expires_at > alert.now}
        if (key := alert.spec.model_dump_json()) not in self._baselines:
            began, value = time.monotonic(), await read()
            seconds = min(
                _REUSE_PER_SECOND * (time.monotonic() - began), alert.spec.window_seconds / 4
            )
            self._baselines[key] = _KeptBaseline(alert.now + seconds, value)
        return cast(_Baseline, self._baselines[key].value)


def _observations(spec: AlertSpec, sample: TrafficSample) -> list[Observation]:
    """Leaves out a trace that is still running, since it may yet fail."""
    finished = [each for each in sample.traces if each.is_finished]
    return replace(sample, traces=finished).observations(_MEASURES[spec.traffic])


def _total(spec: AlertSpec, sample: TrafficSample) -> WindowTotal:
    if spec.traffic != "traces":
        return WindowTotal.of(_observations(spec, sample))
    if sample.counts is None:
        return WindowTotal.of([Observation(1, each.weight) for each in sample.traces])
    count = sum(each.traces for each in sample.counts)
    return WindowTotal(count, count)
