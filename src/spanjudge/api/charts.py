"""Routes that sum up scores: over a window, step by step, and down to the worst cases."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Self

from fastapi import APIRouter, Query
from pydantic import AfterValidator, Field, model_validator

from spanjudge.api.paging import Listing
from spanjudge.api.parameters import PROJECT
from spanjudge.engine.annotations.rollups import OTHER
from spanjudge.features.alerts.state import AlertFiring, read_firings
from spanjudge.features.charts.cases import Cases, find_cases
from spanjudge.features.charts.figures import ChartLine, Figure, estimate
from spanjudge.features.charts.overview import Charted, charted, read_chart, series_of
from spanjudge.features.charts.windows import Window
from spanjudge.features.time_ranges import Moment, TimeRange
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.columns import utc
from spanjudge.store.engine.series import ATTACHED, BUILT_IN_FACETS, METADATA
from spanjudge.store.features.charts import Order


def _facet(facet: str) -> str:
    if facet and facet not in BUILT_IN_FACETS and not facet.startswith(METADATA):
        raise ValueError(f"must be {', '.join(BUILT_IN_FACETS)} or {METADATA}KEY")
    return facet


def _source(source: str) -> str:
    if source not in ("", "HUMAN", "LLM", "CODE") and not source.startswith(ATTACHED):
        raise ValueError(f"must be HUMAN, LLM, CODE or {ATTACHED}NAME")
    return source


def _within_years(moment: datetime) -> datetime:
    if not 1970 <= moment.year <= 2500:
        raise ValueError("must be between the years 1970 and 2500")
    return moment


Facet = Annotated[str, AfterValidator(_facet)]
ChartMoment = Annotated[Moment, AfterValidator(_within_years)]


class ChartRange(TimeRange):
    @model_validator(mode="after")
    def _can_be_charted(self) -> Self:
        if self.since.year < 1970 or self.until.year > 2500:
            raise ValueError("since and until must be between the years 1970 and 2500")
        return self

    def in_utc(self) -> tuple[datetime, datetime]:
        return self.since.astimezone(UTC), self.until.astimezone(UTC)

    def seconds(self) -> tuple[float, float]:
        return self.since.timestamp(), self.until.timestamp()


class Asked(ChartRange):
    name: str
    source: Annotated[str, AfterValidator(_source)] = ""
    """By default the attachment of that name. For posted annotations, their annotator kind."""
    split: Facet = ""

    async def charted(self, tx: Transaction, context: Context, project: str) -> Charted:
        catalog = await context.catalog.current(tx)
        of = charted(catalog, project, self.name, self.source)
        if not self.source and not of.attachment:
            catalog.named(project, self.name)  # Raises, and suggests a name.
        return of


class AskedCases(Asked):
    value: str = ""
    """Of the facet that `split` names, or `(none)` for the annotations that lack it."""
    label: str = ""
    order: Order | None = None
    limit: Annotated[int, Field(ge=1, le=200)] = 50

    @model_validator(mode="after")
    def _names_one_value(self) -> Self:
        if self.value and not self.split:
            raise ValueError("value needs split, which says what it is a value of")
        if OTHER in (self.value, self.label):
            raise ValueError(f"{OTHER} stands for many values; leave it out")
        return self

    async def cases(self, tx: Transaction, of: Charted) -> Cases:
        wanted = {key: x for key, x in ((self.split, self.value), ("label", self.label)) if x}
        return await find_cases(tx, of, self.in_utc(), self.order, wanted, self.limit)


@dataclass(frozen=True)
class SeriesRecord:
    name: str
    source: str
    splits: list[str]


@dataclass(frozen=True)
class Estimated:
    overall: Figure
    split: dict[str, Figure]


@dataclass(frozen=True)
class Timeline:
    since: datetime
    until: datetime
    step_seconds: int
    whole: ChartLine | None
    split: list[ChartLine]


def chart_routes(context: Context) -> APIRouter:
    database = context.database
    router = APIRouter(prefix="/v1", tags=["Charts"])

    @router.get(f"{PROJECT}/series")
    async def list_series(
        project: str, asked: Annotated[ChartRange, Query()]
    ) -> Listing[SeriesRecord]:
        """What can be charted on those days, and by what each can be split."""
        async with database.read() as tx:
            catalog = await context.catalog.current(tx)
            found = await series_of(tx, catalog, project, *asked.seconds())
        return Listing(data=[SeriesRecord(x.name, x.source, sorted(found[x])) for x in found])

    @router.get(f"{PROJECT}/series/estimate")
    async def get_estimate(project: str, asked: Annotated[Asked, Query()]) -> Estimated:
        """The mean and the labels' shares with their 95% intervals, to whole minutes."""
        async with database.read() as tx:
            of = await asked.charted(tx, context, project)
            about = (tx, of.series, of.output, *asked.seconds())
            split = await estimate(*about, asked.split) if asked.split else {}
            return Estimated((await estimate(*about)).get("", Figure()), split)

    @router.get(f"{PROJECT}/series/timeline")
    async def get_timeline(project: str, asked: Annotated[Asked, Query()]) -> Timeline:
        """The same in about 50 steps, which begin at round times in the time zone of `since`.

        The range is widened to whole steps, or to whole days if the steps are longer.
        """
        window = Window.around(*asked.seconds(), asked.since.tzinfo or UTC)
        async with database.read() as tx:
            of = await asked.charted(tx, context, project)
            chart = await read_chart(tx, of, window, asked.split)
        return Timeline(utc(window.since), utc(window.until), window.step, chart.whole, chart.split)

    @router.get(f"{PROJECT}/series/cases")
    async def list_cases(project: str, asked: Annotated[AskedCases, Query()]) -> Cases:
        """The annotations behind a figure, by default the worst first."""
        async with database.read() as tx:
            return await asked.cases(tx, await asked.charted(tx, context, project))

    @router.get(f"{PROJECT}/alert-history")
    async def list_alert_history(
        project: str,
        before: Moment | None = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    ) -> Listing[AlertFiring]:
        """The times that the project's alerts fired, newest first."""
        async with database.read() as tx:
            return Listing(data=await read_firings(tx, project, limit, before))

    return router
