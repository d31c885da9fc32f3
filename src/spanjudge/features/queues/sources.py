"""What a queue can be opened from, and the targets that each of those yields."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Iterable
from contextlib import aclosing
from functools import partial
from typing import Annotated, Any, NamedTuple, Self

from pydantic import (
    Field,
    ModelWrapValidatorHandler,
    PrivateAttr,
    StringConstraints,
    model_validator,
)

from spanjudge.catalog import CatalogSnapshot
from spanjudge.config import StrictModel
from spanjudge.engine.annotations.verdicts import dimension_fields
from spanjudge.extraction import Payload
from spanjudge.features.alerts.status import AlertEvidence, find_evidence
from spanjudge.features.charts.cases import CasesQuery, list_cases
from spanjudge.features.search.search import Search, SearchCriteria
from spanjudge.features.search.targets import DetailedSummary, TargetSummary
from spanjudge.features.time_ranges import Moment
from spanjudge.runtime.context import Context
from spanjudge.runtime.errors import InvalidRequestError, NotFoundError
from spanjudge.selection import FilterError, compile_filter
from spanjudge.store.columns import utc
from spanjudge.store.engine import annotations, run_history
from spanjudge.store.engine.annotations import Annotation
from spanjudge.store.engine.rollups import MINUTE
from spanjudge.store.engine.series import FIELD_OF_DIMENSION, METADATA_PREFIX
from spanjudge.store.engine.targets import Target
from spanjudge.store.features import alerts
from spanjudge.store.features.search import TraceOrSession

MAX_ITEMS = 1000

_MAX_PAGES = 10
"""Each is a search's request, and so takes about a second at most."""
_FIRINGS_SEARCHED = 5000
_RANKED_BY = {"latency": "latency_ms", "tokens": "token_count_total", "cost": "total_cost"}
_AnnotationId = Annotated[str, StringConstraints(pattern="^(span|trace|session)-[0-9]{1,18}$")]


class SearchSource(SearchCriteria, extra="forbid"):
    target: TraceOrSession = "trace"
    _times: dict[str, str] = PrivateAttr(default_factory=dict)

    @model_validator(mode="wrap")
    @classmethod
    def _keep_times_as_given(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """`24h` is the same search a minute later."""
        search = validate(given)
        if isinstance(given, dict):
            names = (each for each in ("since", "until") if getattr(search, each))
            search._times = {name: str(given[name]).strip() for name in names}
        return search

    def conditions(self) -> dict[str, Any]:
        given = self.model_dump(exclude={"target"}) | self._times | {"filter": self.filter.strip()}
        return {name: value for name, value in given.items() if value not in (None, "")}


class ThemeSource(StrictModel):
    """As the route `series/themes` gives them."""

    title: Annotated[str, StringConstraints(max_length=1000)] = ""
    annotation_ids: Annotated[list[_AnnotationId], Field(min_length=1, max_length=10 * MAX_ITEMS)]


class FiringSource(StrictModel):
    name: str
    since: Moment | None = None
    """The `since` of one of the times that the alert fired. By default the latest is meant."""


class SourceMatch(NamedTuple):
    target: Target
    label: str | None = None
    """That of the annotation through which it was found."""


class SourceMatches(NamedTuple):
    found: list[SourceMatch]
    """In the order of reviewing."""
    is_cut: bool = False


class QueueSource(NamedTuple):
    identity: object
    """Equal for the same search, theme or firing."""
    title: str
    detail: str | None
    """All that may quote a span or name a user."""
    name: str | None
    """Of the annotation that it is about."""
    find: Callable[[str | None, int, Collection[str]], Awaitable[SourceMatches]]
    """Takes the name of the verdicts to review, how many are enough, and target keys to omit."""


def is_verdict_name(catalog: CatalogSnapshot, project: str, name: str | None) -> bool:
    writer = catalog.writer_of(project, name or "")
    return writer is not None and not writer.spec.shadow


def judged_target(annotation: Annotation) -> Target:
    """What a lifted verdict is about, or else the annotation's own target."""
    about = annotation.metadata if annotation.is_verdict else {}
    return annotation.target.narrowed_to(about.get("source_trace_id"), about.get("source_span_id"))


def of_search(context: Context, project: str, source: SearchSource) -> QueueSource:
    try:
        read = compile_filter(source.filter, source.target, with_part_annotations=True)
    except FilterError as error:
        raise InvalidRequestError(f"filter: {error}") from None

    async def find(verdicts: str | None, enough: int, omitted: Collection[str]) -> SourceMatches:
        search = Search(context, project, source.target, source, 0, with_cost=False)
        found: list[SourceMatch] = []
        async with aclosing(_pages(search, enough + len(omitted))) as pages:
            async for matches, has_more in pages:
                within = (x for each in matches for x in _within(project, source, each, verdicts))
                found += (each for each in within if each.target.key not in omitted)
                if len(found) > enough or not has_more:
                    return SourceMatches(found, has_more)
        return SourceMatches(found, is_cut=True)

    conditions, names = source.conditions(), list(read.annotation_names)
    return QueueSource(
        (source.target, conditions),
        f"{'A search of' if conditions else 'All'} {source.target}s",
        ", ".join(f"{name}: {value}" for name, value in conditions.items()) or None,
        source.annotation or (names[0] if len(names) == 1 else None),
        find,
    )


async def of_theme(context: Context, project: str, source: ThemeSource) -> QueueSource:
    async with context.database.read() as tx:
        stored = await annotations.by_ids(tx, source.annotation_ids)
    by_id = {each.id: each for each in stored if each.project == project}
    if not (members := [by_id[each] for each in source.annotation_ids if each in by_id]):
        raise NotFoundError(f"project {project!r} has none of the theme's annotations")

    async def find(*_: object) -> SourceMatches:
        return SourceMatches(_targets_of(members))

    name = members[0].name
    return QueueSource(sorted(by_id), f"A theme of {name}", source.title or None, name, find)


async def of_firing(context: Context, project: str, source: FiringSource) -> QueueSource:
    async with context.database.read() as tx:
        fired = await alerts.newest_firings(tx, project, _FIRINGS_SEARCHED)
    named = (each for each in fired if each.definition["name"] == source.name)
    firing = next((x for x in named if source.since in (None, utc(x.since))), None)
    evidence = firing and await find_evidence(context, firing.alert_id, firing.since)
    if not (firing and evidence):
        when = " at that time" if source.since else ""
        raise NotFoundError(f"no alert {source.name[:100]!r} of {project!r} has fired{when}")
    spec = evidence.spec
    until = max(evidence.until or evidence.now + MINUTE, firing.since) + 1
    times = {"since": utc(firing.since), "until": utc(until)}
    has_failed = spec.when == "failing" and evidence.attachment
    find = _scored if evidence.source else _failed if has_failed else _traffic
    return QueueSource(
        (firing.alert_id, firing.since),
        f"The alert {spec.name}",
        firing.summary,
        spec.watch if evidence.source else None,
        lambda *_: find(context, evidence, times),
    )


async def _scored(
    context: Context, evidence: AlertEvidence, times: dict[str, Any]
) -> SourceMatches:
    """The cases to which the alert links, the worst first."""
    spec = evidence.spec
    series = {"name": spec.watch, "source": evidence.source, "where": spec.slice}
    query = CasesQuery.model_validate(series | times | spec.worst_cases)
    query = query.model_copy(update={"limit": MAX_ITEMS})  # More than a page may list.
    cases = await list_cases(context, spec.project, query)
    return SourceMatches(_targets_of(cases.data), cases.is_cut or len(cases.data) == MAX_ITEMS)


async def _failed(
    context: Context, evidence: AlertEvidence, times: dict[str, Any]
) -> SourceMatches:
    """The targets of the runs with a failed attempt, to which the alert links."""
    project = evidence.spec.project
    async with context.database.read() as tx:
        attachment = (await context.catalog.current(tx)).named(project, evidence.attachment or "")
        runs = await run_history.newest(tx, attachment.id, "errors", None, MAX_ITEMS, **times)
    found = []
    for run in runs:
        session_id = None if run["trace_id"] else run["session_id"]
        ids = (run["trace_id"], run["span_id"], session_id)
        found.append(SourceMatch(Target(project, run["target_type"], *ids)))
    return SourceMatches(found, len(runs) == MAX_ITEMS)


async def _traffic(
    context: Context, evidence: AlertEvidence, times: dict[str, Any]
) -> SourceMatches:
    """The newest traces of the alert's slice and range, the most extreme first."""
    spec, metric = evidence.spec, evidence.spec.traffic or ""
    has_errors = metric == "error_rate" and not spec.is_downward
    criteria = SearchCriteria(filter="error_count > 0" if has_errors else "", **times)
    keys = context.topology.of_project(spec.project).metadata_keys
    details = {"dimensions": partial(_dimensions, keys)}
    search = Search(context, spec.project, "trace", criteria, 0, details=details)
    found, is_cut = list[TargetSummary](), False
    async with aclosing(_pages(search, MAX_ITEMS)) as pages:
        async for matches, has_more in pages:
            read = (each for each in matches if isinstance(each, DetailedSummary))
            found += (each for each in read if spec.slice.matches(each.details["dimensions"]))
            is_cut = has_more
            if len(found) >= MAX_ITEMS:
                break
    if figure := _RANKED_BY.get(metric.partition("_")[0]):
        found.sort(key=lambda each: getattr(each, figure) or 0, reverse=not spec.is_downward)
    return SourceMatches([SourceMatch(Target(spec.project, "trace", x.id)) for x in found], is_cut)


def _dimensions(metadata_keys: Any, payload: Payload) -> dict[str, str | None]:
    fields = dimension_fields(payload, metadata_keys)
    declared = {METADATA_PREFIX + key: value for key, value in fields["dimensions"].items()}
    return {name: fields[field] for name, field in FIELD_OF_DIMENSION.items()} | declared


async def _pages(
    search: Search, wanted: int
) -> AsyncGenerator[tuple[list[TargetSummary], bool], None]:
    """Yields each page's matches, and whether older traffic is left."""
    cursor = None
    for _ in range(_MAX_PAGES):
        page = await search.page(cursor, min(wanted + 1, MAX_ITEMS))
        yield page.data, (cursor := page.next_cursor) is not None
        if cursor is None:
            return


def _within(
    project: str, source: SearchSource, match: TargetSummary, verdicts: str | None
) -> list[SourceMatch]:
    """The match itself, or the targets of those of its verdicts that the search asks for."""
    if verdicts is None:
        ids: dict[str, Any] = {f"{source.target}_id": match.id}
        return [SourceMatch(Target(project, source.target, **ids))]
    own = [each for each in match.annotations if each.is_verdict and each.name == verdicts]
    # If none fits, the search was met by a person's label or by another annotation.
    fitting = [each for each in own if source.annotation == verdicts and _fits(each, source)]
    return _targets_of(fitting or own)


def _fits(verdict: Annotation, source: SearchSource) -> bool:
    score, low, high = verdict.score, source.min_score, source.max_score
    return (
        (source.label is None or source.label.casefold() == (verdict.label or "").casefold())
        and (low is None or (score is not None and score >= low))
        and (high is None or (score is not None and score <= high))
    )


def _targets_of(found: Iterable[Annotation]) -> list[SourceMatch]:
    return [SourceMatch(judged_target(each), each.label) for each in found]
