"""Routes that sum up scores: over a range, step by step, and down to the worst cases."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Query

from spanjudge.access import Permission, needs
from spanjudge.api.paging import Listing
from spanjudge.api.parameters import PROJECT
from spanjudge.features.alerts.status import AlertFiring, list_firings
from spanjudge.features.charts import cases, series
from spanjudge.features.charts.cases import Cases, CasesQuery
from spanjudge.features.charts.series import ChartRange, ChartSubject, SeriesQuery, SplitSummary
from spanjudge.features.charts.timelines import ChartLine, Window
from spanjudge.features.review.corrected_scores import CorrectedScore, corrected_for_chart
from spanjudge.features.time_ranges import Moment
from spanjudge.runtime.context import Context
from spanjudge.store.columns import utc


@dataclass(frozen=True)
class SeriesRecord:
    name: str
    source: str
    splits: list[str]


@dataclass(frozen=True)
class Timeline:
    since: datetime
    until: datetime
    step_seconds: int
    whole: ChartLine | None
    split: list[ChartLine]


@dataclass(frozen=True)
class SeriesEstimate(SplitSummary):
    corrected: CorrectedScore | None
    """What people would have given the reviewed traffic, if some of that is in the range.

    Null for a slice, and until a judge has 30 drawn labels.
    """


def chart_routes(context: Context) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["Charts"])

    @router.get(f"{PROJECT}/series")
    @needs(Permission.READ)
    async def list_series(
        project: str, query: Annotated[ChartRange, Query()]
    ) -> Listing[SeriesRecord]:
        """Lists what can be charted on those days, each series with its `source` and `splits`."""
        found = await series.list_series(context, project, query)
        return Listing(data=[SeriesRecord(x.name, x.source, sorted(found[x])) for x in found])

    @router.get(f"{PROJECT}/series/estimate")
    @needs(Permission.READ)
    async def get_estimate(project: str, query: Annotated[SeriesQuery, Query()]) -> SeriesEstimate:
        """Returns a series' mean and each label's share, with counts, failures and 95% intervals.

        `since` and `until` bound the traffic's time, to whole minutes. Each is an age such as `6h`,
        or a time. `split` is `model`, `service`, `environment`, `version`, `user` or
        `metadata.KEY`, and scores that have no value come under `(none)`. `failed` counts the
        targets whose run failed, and `blocked` those of them that a content filter stopped.
        """
        found = await series.summarise_series(context, project, query)
        subject = ChartSubject.of_query(await context.current_catalog(), project, query)
        corrected = (
            None if query.where else await corrected_for_chart(context, subject, *query.seconds())
        )
        return SeriesEstimate(found.overall, found.split, corrected)

    @router.get(f"{PROJECT}/series/timeline")
    @needs(Permission.READ)
    async def get_timeline(project: str, query: Annotated[SeriesQuery, Query()]) -> Timeline:
        """Returns a series' estimate in about 50 steps.

        The steps begin at round times in the offset of `since`. The range is widened to whole
        steps, or to whole days if the steps are longer. `changed_at` says where the level last
        changed.
        """
        window = Window.around(*query.seconds(), query.since.tzinfo or UTC)
        chart = await series.chart_series(context, project, query, window)
        return Timeline(utc(window.since), utc(window.until), window.step, chart.whole, chart.split)

    @router.get(f"{PROJECT}/series/cases")
    @needs(Permission.READ)
    async def list_cases(project: str, query: Annotated[CasesQuery, Query()]) -> Cases:
        """Lists the annotations behind a figure, by default the worst first.

        `is_cut` says that the range has too many scores to search them all.
        """
        return await cases.list_cases(context, project, query)

    @router.get(f"{PROJECT}/alert-history")
    @needs(Permission.READ)
    async def list_alert_history(
        project: str,
        before: Moment | None = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    ) -> Listing[AlertFiring]:
        """Lists the times that the project's alerts fired, newest first."""
        return Listing(data=await list_firings(context.database, project, limit, before))

    return router
