"""Adds stored spans, traces and sessions to a dataset, chosen by their ids or by a search."""

import asyncio
from collections.abc import AsyncIterator, Callable, Container, Sequence
from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from spanjudge.access import Permission, current_caller
from spanjudge.catalog.models import Name
from spanjudge.config import StrictModel
from spanjudge.config.validation import OneOrMany
from spanjudge.engine.targets.loading import LoadedTarget, load_targets
from spanjudge.engine.targets.payloads import PayloadCutError
from spanjudge.evals.examples import example_fields
from spanjudge.evals.json_values import TooDeepError, plain_json
from spanjudge.evals.judges.images import IMAGES, NOT_IN_EXAMPLE, images_argument
from spanjudge.extraction import Payload, SessionPayload
from spanjudge.extraction.images import images_of
from spanjudge.features.datasets.ownership import owner_for_traffic
from spanjudge.features.datasets.storage import (
    MAX_DATASET_BYTES,
    MAX_EXAMPLE_BYTES,
    AddedExamples,
    add_examples,
    dataset_too_large,
)
from spanjudge.features.lookup import UnknownIdError, find_id
from spanjudge.features.search.search import CURSOR, Search, SearchCriteria
from spanjudge.runtime.context import Context
from spanjudge.runtime.errors import InvalidRequestError
from spanjudge.selection import FilterError, FilterWorkError
from spanjudge.store.engine.targets import Target, TargetType
from spanjudge.store.engine.traffic import target_of
from spanjudge.store.features.datasets import Example, ExampleSource

MAX_BATCH_SIZE = 1000

_MAX_SEARCH_PAGES = 20
# The metadata gets these payload fields, because the ready-made judges read them.
_JUDGE_FIELDS = ("context", "conversation", "tool_calls", "available_tools")
# A judge with `images` then skips the example, and does not take it for one that has none.
_NO_IMAGES = [f"[{NOT_IN_EXAMPLE}]"]

ExampleTransform = Callable[[Example, LoadedTarget, Payload], Example]


class TrafficSelection(StrictModel):
    dataset: Name
    """The dataset is created if it is new."""
    project: str | None = None
    """Where the traffic is. It also owns a new dataset, unless an admin of all projects asks."""
    ids: Annotated[list[str], OneOrMany, Field(max_length=MAX_BATCH_SIZE)] = []
    """Ids of spans, traces or sessions. Without ids, the project is searched."""
    skip_unknown: bool = False
    """Leaves out the ids that are not stored. By default one of them refuses the request."""
    search: SearchCriteria = SearchCriteria()
    target: Literal["trace", "session"] | None = None
    """What to search for, by default traces. With ids, which type is meant if two share an id."""
    limit: Annotated[int, Field(ge=1, le=MAX_BATCH_SIZE)] = 100
    cursor: Annotated[str | None, Field(pattern=CURSOR)] = None
    """The `next_cursor` of the last response, to continue from there."""
    output_is_expected: bool = False
    """Says that the outputs are right. By default an example has no expected answer."""

    @model_validator(mode="after")
    def _has_ids_or_search(self) -> Self:
        if (self.search != SearchCriteria() or self.cursor) if self.ids else not self.project:
            raise ValueError("give either ids, or a project to search")
        return self


async def add_traffic(context: Context, selection: TrafficSelection) -> AddedExamples:
    if selection.project:
        current_caller().require(Permission.EDIT, selection.project)
    if selection.ids:
        return await _add_by_id(context, selection, selection.ids, selection.target)
    kind = selection.target or "trace"
    try:
        search = Search(context, selection.project or "", kind, selection.search)
    except FilterError as error:
        raise InvalidRequestError(f"filter: {error}") from None
    ids, cursor, scanned = list[str](), selection.cursor, 0
    for _ in range(_MAX_SEARCH_PAGES):
        page = await search.page(cursor, selection.limit - len(ids))
        ids += [each.id for each in page.data]
        cursor, scanned = page.next_cursor, scanned + page.scanned
        if cursor is None or len(ids) == selection.limit:
            break
    if not (ids or cursor or selection.cursor):
        raise InvalidRequestError(f"nothing matches in {scanned:,} traces of {selection.project!r}")
    added = await _add_by_id(context, selection, ids, kind)
    return replace(added, next_cursor=cursor)


async def add_matches(
    context: Context, selection: TrafficSelection, limit: int
) -> AsyncIterator[AddedExamples]:
    """Adds up to `limit` matches in batches, and yields the running total after each batch."""
    added = replaced = left_out = 0
    while (wanted := limit - added - replaced - left_out) > 0:
        selection = selection.model_copy(update={"limit": min(wanted, MAX_BATCH_SIZE)})
        batch = await add_traffic(context, selection)
        added, replaced = added + batch.added, replaced + batch.replaced
        left_out += batch.left_out
        yield AddedExamples(batch.dataset, added, replaced, left_out, next_cursor=batch.next_cursor)
        if batch.next_cursor is None:
            return
        selection = selection.model_copy(update={"cursor": batch.next_cursor})


async def _add_by_id(
    context: Context, selection: TrafficSelection, ids: Sequence[str], kind: TargetType | None
) -> AddedExamples:
    """An unknown id raises UnknownIdError if the user gave it, and is otherwise left out."""
    ids, targets = list(dict.fromkeys(ids)), []
    async with context.database.read() as tx:
        for each in ids:
            try:
                matches = await find_id(tx, each, selection.project)
            except UnknownIdError:
                if selection.ids and not selection.skip_unknown:
                    raise
                continue
            # A trace and a session may share the id.
            found = min(matches, key=lambda match: match.type != kind)
            container = await target_of(tx, found.row)
            targets.append(
                container._replace(type="span", span_id=found.id) if found.span_id else container
            )
    source = selection.project or next((each.project for each in targets), None)
    added = await add_targets(
        context,
        selection.dataset,
        targets,
        output_is_expected=selection.output_is_expected,
        project=source and owner_for_traffic(source),
    )
    return replace(added, left_out=added.left_out + len(ids) - len(targets))


async def add_targets(
    context: Context,
    dataset: str,
    targets: Sequence[Target],
    transform: ExampleTransform | None = None,
    literal_keys: Container[str] = (),
    *,
    output_is_expected: bool = False,
    project: str | None = None,
) -> AddedExamples:
    """Adds an example for each target that is stored in full and is small enough."""
    # Images would soon fill a dataset, so they are kept only if some judge could be sent them.
    evaluators = (await context.current_catalog()).state.present("evaluator")
    keeps_images = any(definition.get("images") for _, definition in evaluators)

    def examples_in(group: Sequence[LoadedTarget]) -> list[Example]:
        whole = (x for x in group if x.is_whole and not x.cut and not x.target.is_too_long)
        found = (_example_from_target(each, transform, keeps_images) for each in whole)
        answered = (_with_expected(each, output_is_expected) for each in found if each)
        return [each for each in answered if each.size <= MAX_EXAMPLE_BYTES]

    examples, size = [], 0
    async with context.database.read() as tx:
        async for group in load_targets(tx, targets, context.topology):
            found = await asyncio.to_thread(examples_in, group)
            examples += found
            if (size := size + sum(each.size for each in found)) > MAX_DATASET_BYTES:
                raise dataset_too_large()
    left_out = len(targets) - len(examples)
    return await add_examples(
        context.database,
        dataset,
        examples,
        left_out,
        literal_keys,
        is_traffic=True,
        project=project,
    )


def _example_from_target(
    loaded: LoadedTarget, transform: ExampleTransform | None, keeps_images: bool
) -> Example | None:
    target = loaded.target
    try:
        payload = loaded.payload()
        traces = payload["traces"] if isinstance(payload, SessionPayload) else ()
        ids = (target.trace_id, target.span_id, target.session_id or payload["session_id"])
        user_id = (loaded.reader.trace(loaded) if target.span_id else payload).user_id
        trace_ids = [each["trace_id"] for each in traces]
        source = ExampleSource(target.project, target.type, *ids, trace_ids, user_id)
        kept = {name: payload[name] for name in _JUDGE_FIELDS if payload.get(name)}
        if "tool_calls" not in payload["metadata"]:
            kept.setdefault("tool_calls", [])  # That no tool was called is a fact to check.
        content = plain_json([payload["input"], payload["output"], {**payload["metadata"], **kept}])
        example = Example(content[0], content[1], content[2], source=source)
        # A dataset of labels gets from `transform` all that its judge reads.
        if not transform and (transcript := payload.get("transcript")):
            longer = _with(example, "transcript", transcript)
            example = longer if longer.size <= MAX_EXAMPLE_BYTES else example
        if images := _images_in(payload):
            example = _with(example, IMAGES, images if keeps_images else _NO_IMAGES)
        example = transform(example, loaded, payload) if transform else example
    except (TooDeepError, FilterWorkError, PayloadCutError):
        return None
    is_too_large = example.size > MAX_EXAMPLE_BYTES and IMAGES in example.metadata
    return _with(example, IMAGES, _NO_IMAGES) if is_too_large else example


def _with_expected(example: Example, output_is_expected: bool) -> Example:
    """The app may have recorded an expected answer in the metadata or the input."""
    if output_is_expected:
        return replace(example, expected=example.output)
    fields = example_fields({"input": example.input, "metadata": example.metadata})
    return replace(example, expected=fields["expected"])


def _images_in(payload: Payload) -> list[str]:
    try:
        return images_argument(images_of(payload))
    except PayloadCutError:
        return _NO_IMAGES


def _with(example: Example, field: str, value: object) -> Example:
    return replace(example, metadata=example.metadata | {field: value})
