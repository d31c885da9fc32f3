"""Routes for a project's traffic metrics, and for comparing them and its scores."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Query

from spanjudge.access import Permission, needs
from spanjudge.api.parameters import PROJECT
from spanjudge.features.charts.timelines import Window
from spanjudge.features.compare.comparison import Comparison, compare
from spanjudge.features.compare.query import CompareQuery
from spanjudge.features.traffic_metrics import reports
from spanjudge.features.traffic_metrics.figures import TrafficLine
from spanjudge.features.traffic_metrics.reports import TrafficQuery, TrafficSummary, TrafficView
from spanjudge.runtime.context import Context
from spanjudge.store.columns import utc


@dataclass(frozen=True)
class TrafficTimeline:
    since: datetime
    until: datetime
    step_seconds: int
    whole: TrafficLine
    split: list[TrafficLine]
    notes: list[str]


def traffic_metric_routes(context: Context) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["Charts"])

    @router.get(f"{PROJECT}/traffic/estimate")
    @needs(Permission.READ)
    async def get_traffic(project: str, query: Annotated[TrafficQuery, Query()]) -> TrafficSummary:
        """Returns traces, errors, latency, tokens and cost. What is sampled has a 95% interval.

        `since`, `until`, `split` and `where` are as for `series/estimate`. A trace counts as an
        error if any span has the status `ERROR`, even if the app recovered. Cost is in US dollars.
        `notes` says what the figures leave out.
        """
        return await reports.summarise_traffic(context, project, query)

    @router.get(f"{PROJECT}/traffic/timeline")
    @needs(Permission.READ)
    async def get_traffic_timeline(
        project: str, query: Annotated[TrafficQuery, Query()]
    ) -> TrafficTimeline:
        """Returns the figures of `traffic/estimate`, in the steps of a series' timeline."""
        window = Window.around(*query.seconds(), query.since.tzinfo or UTC)
        view = TrafficView(project, window, query.split, query.where)
        found = await reports.chart_traffic(context, view)
        since, until = utc(window.since), utc(window.until)
        return TrafficTimeline(since, until, window.step, found.whole, found.split, found.notes)

    @router.get(f"{PROJECT}/compare")
    @needs(Permission.READ)
    async def get_comparison(project: str, query: Annotated[CompareQuery, Query()]) -> Comparison:
        """Compares two values of a dimension, or two ranges of time, in every score and metric.

        Each difference is B minus A. A side with no data is a 404.
        """
        return await compare(context, project, query)

    return router
