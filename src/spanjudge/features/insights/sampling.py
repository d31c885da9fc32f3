"""Finds the series that a name stands for, and draws the samples of a range and its baseline."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, NamedTuple, Self

from pydantic import Field, model_validator

from spanjudge.catalog import CatalogSnapshot
from spanjudge.catalog.models.fields import MaskSpec
from spanjudge.config import did_you_mean
from spanjudge.evals.masking import Mask
from spanjudge.features.charts.series import ChartMoment, ChartRange, ChartSubject, series_of
from spanjudge.features.insights.failure_rules import BadSide, find_rule
from spanjudge.features.lookup import require_project
from spanjudge.features.slices import Slice, Where
from spanjudge.runtime.errors import NotFoundError
from spanjudge.store import Transaction
from spanjudge.store.engine import rollups
from spanjudge.store.engine.annotations import Annotation
from spanjudge.store.engine.series import Series
from spanjudge.store.engine.targets import Target
from spanjudge.store.features import insights, rollup_totals
from spanjudge.store.features.insights import Extent, Outcome, Population

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_END_OF_TIME = 2**34
_FEEDBACK_ORDER = ("HUMAN", "LLM", "CODE")


class WhyQuery(ChartRange):
    name: str
    """An attachment, or some feedback."""
    source: str = ""
    """Needed only if several series have the name. An attachment comes first, then people."""
    label: Annotated[str, Field(max_length=200)] = ""
    """The label of the failures. By default they are the bad side of the output."""
    bad: BadSide | None = None
    """Overrides which scores are bad. With `label`, `low` makes the other labels the failures."""
    where: Where = Field(default_factory=Slice)
    baseline_since: ChartMoment | None = None
    """By default the baseline is as long as the range."""
    baseline_until: ChartMoment | None = None
    """By default the baseline ends where the range begins."""

    @model_validator(mode="after")
    def _check_baseline(self) -> Self:
        since, until = self.baseline()
        if self.baseline_since and since >= until:
            raise ValueError("the baseline must begin before it ends")
        if since < self.until and self.since < until:
            raise ValueError("the baseline must not overlap the range")
        return self

    def baseline(self) -> tuple[datetime, datetime]:
        until = (self.baseline_until or self.since).astimezone(UTC)
        since = self.baseline_since or max(until - (self.until - self.since), _EPOCH)
        return since.astimezone(UTC), until


class SampleSize(NamedTuple):
    """Failures and passes are drawn apart, so that rare failures are well seen."""

    failures: int = 1000
    passes: int = 1500
    baseline_failures: int = 400
    baseline_passes: int = 600


@dataclass(frozen=True)
class SamplingPlan:
    """What samples are drawn from. Making it reads only an index."""

    subject: ChartSubject
    label: str
    bad: BadSide | None
    mask: Mask | None
    populations: tuple[Population, Population]
    """The range, and the baseline."""
    sizes: tuple[dict[str, Extent], dict[str, Extent]]


@dataclass(frozen=True, slots=True)
class SampledCase:
    annotation: Annotation
    weight: float
    """How many targets of the traffic it stands for."""

    @property
    def target(self) -> Target:
        """What was judged. A verdict may have been lifted from there to a trace or session."""
        own = self.annotation
        trace_id = own.trace_id or (own.metadata.get("source_trace_id") if own.is_verdict else None)
        if trace_id is None:
            return own.target
        span_id = own.about_span_id
        return Target(own.project, "span" if span_id else "trace", trace_id, span_id)


@dataclass(frozen=True)
class ScoredSample:
    """The annotations of one range. Both lists are shuffled, so the start of each is fair too."""

    failures: list[SampledCase]
    passes: list[SampledCase]
    mask: Mask | None = None
    """It holds for any text that is derived from the sample."""

    @property
    def failure_weight(self) -> float:
        return sum(each.weight for each in self.failures)

    @property
    def total_weight(self) -> float:
        return self.failure_weight + sum(each.weight for each in self.passes)


class Samples(NamedTuple):
    rule: str
    current: ScoredSample
    baseline: ScoredSample


async def plan_samples(
    tx: Transaction, catalog: CatalogSnapshot, project: str, query: WhyQuery
) -> SamplingPlan:
    subject = ChartSubject.of(catalog, await find_named_series(tx, catalog, project, query))
    ranges = (query.in_utc(), query.baseline())
    now, before = (Population(subject.series, *x, query.where) for x in ranges)
    sizes = (await insights.extents(tx, now), await insights.extents(tx, before))
    # Feedback has no mask of its own, and a driver shows more than its attachment read.
    masking = catalog.of_project(project)
    mask = MaskSpec.union([each.spec.mask for each in masking if each.spec.mask])
    return SamplingPlan(
        subject, query.label, query.bad, mask.compiled() if mask else None, (now, before), sizes
    )


async def draw_samples(tx: Transaction, plan: SamplingPlan, size: SampleSize) -> Samples:
    rule = await find_rule(
        tx, plan.subject, plan.populations[0], plan.sizes[0], plan.label, plan.bad
    )

    async def draw(index: int, outcome: Outcome, limit: int) -> list[SampledCase]:
        population, sizes = plan.populations[index], plan.sizes[index]
        drawn, share = await insights.draw(tx, population, sizes, outcome, limit)
        return [SampledCase(each, _weight(each) / share) for each in drawn]

    samples = []
    for index, (most_failures, most_passes) in enumerate((size[:2], size[2:])):
        failures = await draw(index, rule.failure, most_failures)
        passes = await draw(index, rule.success, most_passes)
        samples.append(ScoredSample(failures, passes, plan.mask))
    return Samples(rule.text, *samples)


def _weight(annotation: Annotation) -> float:
    rate: float = annotation.metadata["sampling_rate"] if annotation.is_verdict else 1
    return 1 / max(rate, rollups.LOWEST_RATE)


async def find_named_series(
    tx: Transaction, catalog: CatalogSnapshot, project: str, query: WhyQuery
) -> Series:
    """A series with scores on the days of the range comes before one without."""

    def is_meant(series: Series) -> bool:
        return series.name == query.name and query.source in ("", series.source)

    known = list(await rollup_totals.series_between(tx, project, *query.seconds()))
    if not any(map(is_meant, known)):
        known = list(await rollup_totals.series_between(tx, project, 0, _END_OF_TIME))
        known += (each for x in catalog.of_project(project) for each in series_of(x))
    if meant := list(filter(is_meant, known)):
        return min(meant, key=lambda x: -1 if x.attachment else _FEEDBACK_ORDER.index(x.source))
    for each in catalog.of_project(project):
        if each.spec.name == query.name and each.evaluator.criteria:
            criteria = ", ".join(each.outputs)
            raise NotFoundError(f"{project}/{query.name} has criteria; name one of: {criteria}")
    await require_project(tx, catalog, project)
    names = {each.name for each in known}
    hint = did_you_mean(query.name, names) if names else "it has none yet"
    if query.name in names:
        sources = sorted({each.source for each in known if each.name == query.name})
        hint = f"its source is {' or '.join(sources)}, and not {query.source}"
    raise NotFoundError(f"{project!r} has no attachment or feedback named {query.name!r}; {hint}")
