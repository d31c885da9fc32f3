"""Reads a project's traffic as a summary or as charts. Charts that are polled share their work."""

import asyncio
import logging
import time
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple
from weakref import WeakKeyDictionary

from pydantic import Field

from spanjudge.features.charts.series import ChartRange
from spanjudge.features.charts.timelines import Window
from spanjudge.features.slices import Dimension, Slice, Where
from spanjudge.features.traffic_metrics.figures import (
    TrafficFigures,
    TrafficLine,
    figures_of,
    line_of,
    split_figures,
    split_lines,
)
from spanjudge.features.traffic_metrics.sampling import read_sample
from spanjudge.runtime.context import Context
from spanjudge.store import ObjectStoreError
from spanjudge.store.columns import utc
from spanjudge.store.features.traffic_metrics import TraceScope

logger = logging.getLogger(__name__)

_REST_FACTOR = 20
_TRACES_PER_REST_SECOND = 200
_USUAL_REST_SECONDS = 30
_POLL_SECONDS = 3
_PATIENCE_SECONDS = 0.15
"""How long the scores wait for the traffic, which otherwise comes with a later poll."""
_MAX_VIEWS = 32


class TrafficQuery(ChartRange):
    split: Dimension = ""
    where: Where = Field(default_factory=Slice)
    """`DIMENSION:VALUE`, which may be repeated. Values of one dimension are alternatives."""


@dataclass(frozen=True)
class TrafficSummary:
    overall: TrafficFigures
    split: dict[str, TrafficFigures]
    notes: list[str]
    """What the figures leave out, if anything."""


class TrafficView(NamedTuple):
    project: str
    window: Window
    split: str
    where: Slice


@dataclass(frozen=True)
class TrafficCharts:
    window: Window
    whole: TrafficLine
    split: list[TrafficLine]
    notes: list[str]
    read_at: datetime
    reading_seconds: float
    """The time that reading them again would take. Extraction is cached, and so not in it."""

    @property
    def rest_seconds(self) -> float:
        """For how long they are reused. Among thousands of traces, a few more do not show."""
        by_size = self.whole.overall.traces.value / _TRACES_PER_REST_SECOND
        return max(min(by_size, _USUAL_REST_SECONDS), self.reading_seconds * _REST_FACTOR)


async def summarise_traffic(context: Context, project: str, query: TrafficQuery) -> TrafficSummary:
    scope = TraceScope(project, *query.seconds(), query.where)
    sample = await read_sample(context, scope, query.split)
    split = await asyncio.to_thread(split_figures, sample) if query.split else {}
    return TrafficSummary(await asyncio.to_thread(figures_of, sample), split, sample.notes)


async def chart_traffic(
    context: Context, view: TrafficView, *, in_background: bool = False
) -> TrafficCharts:
    project, window, split, where = view
    began, edges = time.monotonic(), window.edges
    step = edges[:-1] if any(edge % window.step for edge in edges) else window.step
    scope = TraceScope(project, window.since, window.until, where)
    sample = await read_sample(context, scope, split, step, in_background=in_background)
    whole = await asyncio.to_thread(line_of, sample, edges)
    lines = await asyncio.to_thread(split_lines, sample, edges) if split else []
    seconds = time.monotonic() - began - sample.extraction_seconds
    return TrafficCharts(window, whole, lines, sample.notes, utc(sample.read_at), seconds)


@dataclass
class _PolledView:
    revision: int
    """The catalog's. An erasure raises it, and charts from before may name who was erased."""
    charts: TrafficCharts | None = None
    problem: str | None = None
    """Why the object store could not give the spans for the last reading."""
    fresh_until: float = 0
    reading: asyncio.Task[None] | None = None


_PolledViews = dict[TrafficView, _PolledView]
"""The one that was polled longest ago comes first."""

_polled: WeakKeyDictionary[Context, _PolledViews] = WeakKeyDictionary()


async def poll_traffic(context: Context, view: TrafficView) -> TrafficCharts | None:
    """Returns the latest charts, or None while the first are still being read.

    All who poll one view share one reading, which goes on in the background if it is slow.
    """
    views, revision = _polled.setdefault(context, {}), (await context.current_catalog()).revision
    for outdated in [key for key, each in views.items() if each.revision < revision]:
        del views[outdated]
    views[view] = own = views.pop(view, None) or _PolledView(revision, _step_before(views, view))
    if len(views) > _MAX_VIEWS and (forgotten := views.pop(next(iter(views)))).reading:
        forgotten.reading.cancel()

    async def read() -> None:
        try:
            own.charts, own.problem = await chart_traffic(context, view, in_background=True), None
            rest = own.charts.rest_seconds
        except ObjectStoreError as error:
            own.problem, rest = str(error), _POLL_SECONDS + error.retry_after
        except Exception:  # The scores are still shown, and a later poll tries again.
            logger.exception("reading the traffic of a dashboard failed")
            rest = _POLL_SECONDS * _REST_FACTOR
        own.fresh_until, own.reading = time.monotonic() + rest - _POLL_SECONDS, None

    if own.reading is None and time.monotonic() >= own.fresh_until:
        own.reading = asyncio.create_task(read())
        if own.charts is None or own.charts.reading_seconds < _PATIENCE_SECONDS / 4:
            await asyncio.wait([own.reading], timeout=_PATIENCE_SECONDS)
    if own.charts is None and own.problem:
        raise ObjectStoreError(own.problem)
    return own.charts


def _step_before(views: _PolledViews, view: TrafficView) -> TrafficCharts | None:
    """A range that ends now moves on by a step. Its last charts stand in until it is read."""
    window = view.window
    for other, own in reversed(views.items()):
        moves = (window.since - other.window.since, window.until - other.window.until)
        is_near = other.window.step == window.step and all(0 <= x <= window.step for x in moves)
        if is_near and other._replace(window=window) == view:
            return own.charts
    return None
