"""Lists the series that a project can chart, and reads one as a summary or as a chart."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from spanjudge.catalog import Attachment, CatalogSnapshot
from spanjudge.evals import Output
from spanjudge.evals.function import FunctionEvaluator
from spanjudge.features.charts.summaries import ScoreSummary, read_summaries
from spanjudge.features.charts.timelines import ChartLine, Window, read_lines
from spanjudge.features.slices import ALL_TRAFFIC, Dimension, Slice, Where
from spanjudge.features.time_ranges import Moment, TimeRange
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.catalog import EntryKey, history
from spanjudge.store.engine.rollups import DAY, WIDTHS
from spanjudge.store.engine.series import (
    ATTACHMENT_PREFIX,
    USER,
    Series,
)
from spanjudge.store.features import rollup_totals
from spanjudge.store.features.rollup_totals import RollupRange


def _check_source(source: str) -> str:
    if source not in ("", "HUMAN", "LLM", "CODE") and not source.startswith(ATTACHMENT_PREFIX):
        raise ValueError(f"must be HUMAN, LLM, CODE or {ATTACHMENT_PREFIX}NAME")
    return source


def _check_year(moment: datetime) -> datetime:
    if not 1970 <= moment.year <= 2500:
        raise ValueError("must be between the years 1970 and 2500")
    return moment


ChartMoment = Annotated[Moment, AfterValidator(_check_year)]


class ChartRange(TimeRange):
    @model_validator(mode="after")
    def _can_be_charted(self) -> Self:
        if self.since.year < 1970 or self.until.year > 2500:
            raise ValueError("since and until must be between the years 1970 and 2500")
        return self

    def seconds(self) -> tuple[float, float]:
        return self.since.timestamp(), self.until.timestamp()

    def in_utc(self) -> tuple[datetime, datetime]:
        return self.since.astimezone(UTC), self.until.astimezone(UTC)


class SeriesQuery(ChartRange):
    name: str
    source: Annotated[str, AfterValidator(_check_source)] = ""
    """By default the attachment of that name. For posted annotations, their annotator kind."""
    split: Dimension = ""
    where: Where = Field(default_factory=Slice)
    """`DIMENSION:VALUE`, which may be repeated. Values of one dimension are alternatives."""


@dataclass(frozen=True)
class ChartSubject:
    """A series, with what the catalog says about its scores."""

    series: Series
    attachment: Attachment | None
    """None for posted annotations, and once the attachment is removed."""
    output: Output
    """Feedback that has an attachment's name, such as a correction, uses that one's output."""

    @classmethod
    def of(cls, catalog: CatalogSnapshot, series: Series) -> Self:
        by_name = {each.spec.name: each for each in catalog.of_project(series.project)}
        own = by_name.get(series.attachment or "")
        writer = own if series.attachment else catalog.writer_of(series.project, series.name)
        return cls(series, own, output_of(writer, series.name))

    @classmethod
    def of_query(cls, catalog: CatalogSnapshot, project: str, query: SeriesQuery) -> Self:
        writer = catalog.writer_of(project, query.name)
        source = query.source or ATTACHMENT_PREFIX + (writer.spec.name if writer else query.name)
        subject = cls.of(catalog, Series(project, query.name, source))
        if not query.source and not subject.attachment:
            catalog.named(project, query.name)  # Raises, and suggests a name.
        return subject


@dataclass(frozen=True)
class Chart:
    subject: ChartSubject
    whole: ChartLine | None
    split: list[ChartLine]


@dataclass(frozen=True)
class SplitSummary:
    overall: ScoreSummary
    split: dict[str, ScoreSummary]


class VersionChange(NamedTuple):
    """A change in the way of scoring. It can cause a step in a chart that the app did not."""

    at: datetime
    what: str


def output_of(attachment: Attachment | None, name: str) -> Output:
    """The output of the attachment's annotation of that name."""
    if attachment is None:
        return Output()
    output = attachment.outputs.get(name) or attachment.resolved.output.compiled()
    evaluator = attachment.evaluator
    known = evaluator.result_range if isinstance(evaluator, FunctionEvaluator) else None
    # The interval of a count ends at zero.
    return known.complete(output) if known and not known.choices else output


def series_of(attachment: Attachment) -> list[Series]:
    spec = attachment.spec
    return [Series(spec.project, x, ATTACHMENT_PREFIX + spec.name) for x in attachment.outputs]


def may_scan(split: str, where: Slice) -> bool:
    """Whether figures may have to be summed from annotations, since the rollups lack them."""
    return bool(where) or split == USER


def reading(context: Context, split: str, where: Slice) -> AbstractAsyncContextManager[Transaction]:
    return context.database.scan() if may_scan(split, where) else context.database.read()


async def list_series(context: Context, project: str, during: ChartRange) -> dict[Series, set[str]]:
    async with context.database.read() as tx:
        return await find_series(tx, await context.catalog.current(tx), project, *during.seconds())


async def summarise_series(context: Context, project: str, query: SeriesQuery) -> SplitSummary:
    async with reading(context, query.split, query.where) as tx:
        subject = ChartSubject.of_query(await context.catalog.current(tx), project, query)
        read = partial(read_summaries, tx, subject.series, subject.output, *query.seconds())
        split = await read(query.split, query.where) if query.split else {}
        return SplitSummary((await read("", query.where)).get("", ScoreSummary()), split)


async def chart_series(context: Context, project: str, query: SeriesQuery, window: Window) -> Chart:
    async with reading(context, query.split, query.where) as tx:
        subject = ChartSubject.of_query(await context.catalog.current(tx), project, query)
        return await read_chart(tx, subject, window, query.split, query.where)


async def find_series(
    tx: Transaction, catalog: CatalogSnapshot, project: str, since: float, until: float
) -> dict[Series, set[str]]:
    """Returns each series with its dimensions. Attachments come first, even with no scores yet."""
    found = await rollup_totals.series_between(tx, project, since, until)
    for attachment in catalog.of_project(project):
        for series in () if attachment.spec.shadow else series_of(attachment):
            found.setdefault(series, set())
    # An evaluator that gives several scores has nothing but failures under its own name.
    several = {each.source for each in found if each.attachment not in (None, each.name)}
    days = RollupRange(WIDTHS[-1], int(since) - DAY, int(until))
    for series in list(found):
        if series.source in several and series.name == series.attachment:
            rows = await rollup_totals.read(tx, series, [days])
            if not any(row.sums.total for row in rows):
                del found[series]
    return dict(sorted(found.items(), key=lambda each: (each[0].attachment is None, each[0])))


async def read_chart(
    tx: Transaction,
    subject: ChartSubject,
    window: Window,
    dimension: str = "",
    where: Slice = ALL_TRAFFIC,
) -> Chart:
    read = partial(read_lines, tx, subject.series, subject.output, window, where=where)
    if not (whole := await read()):
        return Chart(subject, None, [])
    return Chart(subject, whole[0], await read(dimension) if dimension else [])


async def version_changes(
    tx: Transaction, catalog: CatalogSnapshot, attachment: Attachment, window: Window
) -> list[VersionChange]:
    """Returns the changes to the attachment and its current evaluator and prompt, in order."""
    spec, state, prompt = attachment.spec, catalog.state, attachment.resolved.prompt
    evaluator = EntryKey("evaluator", "", spec.evaluator)
    keys = [EntryKey("attachment", spec.project, spec.name), evaluator]
    if prompt:
        tag = (state.definition(evaluator) or {}).get("tag")
        keys.append(EntryKey("tag", prompt, tag) if tag else EntryKey("prompt", "", prompt))
    changes = []
    for key in keys:
        newest = state.entries.get(key)
        if newest is None or newest.version == 1 or newest.saved_at.timestamp() < window.since:
            continue
        for entry in (x for x in await history(tx, key) if x.project in (None, newest.project)):
            if entry.version > 1 and window.since <= entry.saved_at.timestamp() < window.until:
                what = f"{key.kind} v{entry.version}"
                if key.kind == "tag" and entry.definition:
                    what = f"prompt v{entry.definition['version']}"
                changes.append(VersionChange(entry.saved_at, what))
    return sorted(changes)
