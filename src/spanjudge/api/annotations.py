"""Routes that list annotations, and that take them from people and apps."""

from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import Annotated, Any, Self, cast

from fastapi import APIRouter, Body, HTTPException, Query
from pydantic import (
    BaseModel,
    Field,
    FiniteFloat,
    JsonValue,
    StringConstraints,
    field_validator,
    model_validator,
)

from spanjudge.api.paging import DEFAULT_LIMIT, Listing, Page, page_of
from spanjudge.api.parameters import PROJECT
from spanjudge.api.preconditions import Expected
from spanjudge.config import StrictModel
from spanjudge.config.topology import ProjectName
from spanjudge.evals.score import MAX_EXPLANATION, MAX_LABEL
from spanjudge.features.feedback import manual
from spanjudge.features.feedback.placing import AmbiguousTargetError
from spanjudge.features.feedback.posting import FeedbackWriter, TooMuchEarlyFeedbackError
from spanjudge.features.review.labels import remove_example_of
from spanjudge.features.search.criteria import AnnotationCriteria
from spanjudge.runtime.context import Context
from spanjudge.store.columns import to_json, utc
from spanjudge.store.engine import annotations
from spanjudge.store.engine.annotations import (
    IDENTIFIER_PREFIX,
    Annotation,
    AnnotatorKind,
    Position,
)
from spanjudge.store.engine.targets import Target, TargetType
from spanjudge.store.features.early_feedback import Feedback

TraceId = Annotated[str, StringConstraints(pattern="^[0-9a-fA-F]{32}$", to_lower=True)]
SpanId = Annotated[str, StringConstraints(pattern="^[0-9a-fA-F]{16}$", to_lower=True)]
Trimmed = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]

_CURSOR = r"^\d{1,17}-(span|trace|session)-\d{1,18}$"
_MATCHED_EXACTLY = {
    "annotator_kind",
    "identifier",
    "target_type",
    "trace_id",
    "span_id",
    "session_id",
}
_MAX_NAME = 100
_MAX_METADATA = 65_536
_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)


class PostedResult(StrictModel):
    label: Annotated[str, StringConstraints(max_length=MAX_LABEL)] | None = None
    score: FiniteFloat | None = None
    explanation: Annotated[str, StringConstraints(max_length=MAX_EXPLANATION)] | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.label is None and self.score is None and self.explanation is None:
            raise ValueError("needs a label, a score or an explanation")
        return self


class Posted(StrictModel):
    name: Annotated[str, StringConstraints(min_length=1, max_length=_MAX_NAME)]
    annotator_kind: AnnotatorKind = "HUMAN"
    result: PostedResult
    metadata: dict[str, JsonValue] = {}
    identifier: Annotated[str, StringConstraints(max_length=200)] = ""
    """Posting the same name and identifier to the same target again replaces the annotation."""
    project: ProjectName | None = None
    """Needed only if several projects have the id."""

    @field_validator("metadata")
    @classmethod
    def _is_small(cls, metadata: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if len(to_json(metadata)) > _MAX_METADATA:
            raise ValueError(f"may be {_MAX_METADATA:,} characters as JSON")
        return metadata

    @field_validator("identifier")
    @classmethod
    def _not_an_attachment(cls, identifier: str) -> str:
        if identifier.startswith(IDENTIFIER_PREFIX):
            raise ValueError(f"must not begin with '{IDENTIFIER_PREFIX}', which attachments use")
        return identifier

    def feedback(self, kind: TargetType, target_id: str, trace_id: str | None = None) -> Feedback:
        said = self.model_dump(include={"name", "annotator_kind", "metadata", "identifier"})
        return Feedback(kind, target_id, said | self.result.model_dump(), self.project, trace_id)


class OnSpan(Posted):
    span_id: SpanId
    trace_id: TraceId | None = None


class OnTrace(Posted):
    trace_id: TraceId


class OnSession(Posted):
    session_id: str


class SpanAnnotations(StrictModel):
    data: Annotated[list[OnSpan], Field(max_length=1000)]


class TraceAnnotations(StrictModel):
    data: Annotated[list[OnTrace], Field(max_length=1000)]


class SessionAnnotations(StrictModel):
    data: Annotated[list[OnSession], Field(max_length=1000)]


class Saved(BaseModel):
    id: str
    """It begins with `early-` if the target is not stored yet, and the entry waits for it."""


class Listed(AnnotationCriteria):
    name: str | None = None
    annotator_kind: AnnotatorKind | None = None
    identifier: str | None = None
    target_type: TargetType | None = None
    trace_id: TraceId | None = None
    span_id: SpanId | None = None
    session_id: str | None = None
    shadow: bool = False
    """Shadow annotations are listed only if this is true."""
    limit: Annotated[int, Field(ge=1, le=1000)] = DEFAULT_LIMIT
    cursor: Annotated[str, Field(pattern=_CURSOR)] | None = None


class TypedResult(PostedResult):
    """From a person. It is trimmed, since a stray space would be charted as another label."""

    label: Annotated[Trimmed, StringConstraints(max_length=MAX_LABEL)] | None = None


class NewAnnotation(StrictModel):
    name: Annotated[Trimmed, StringConstraints(max_length=_MAX_NAME)]
    result: TypedResult
    trace_id: TraceId | None = None
    span_id: SpanId | None = None
    session_id: str | None = None

    @model_validator(mode="after")
    def _has_one_target(self) -> Self:
        if bool(self.trace_id) == bool(self.session_id) or (self.span_id and not self.trace_id):
            raise ValueError("give a trace_id, a trace_id with a span_id, or a session_id")
        return self

    def target(self, project: str) -> Target:
        kind: TargetType = "span" if self.span_id else "trace" if self.trace_id else "session"
        return Target(project, kind, self.trace_id, self.span_id, self.session_id)


def annotation_routes(context: Context) -> APIRouter:
    router = APIRouter(prefix=f"/v1{PROJECT}/annotations", tags=["Annotations"])

    @router.get("", response_model=Page[Annotation])
    async def list_annotations(project: str, asked: Annotated[Listed, Query()]) -> Any:
        """The most recently created first."""
        since, until = (utc(each / 1e9) for each in asked.nanoseconds())
        async with context.database.read() as tx:
            found = await annotations.newest(
                tx,
                project,
                limit=asked.limit + 1,
                before=_position_of(asked.cursor) if asked.cursor else None,
                shadow=asked.shadow,
                saying=asked.wanted_as(asked.name),
                since=asked.since and since,
                until=asked.until and until,
                **asked.model_dump(include=_MATCHED_EXACTLY),
            )
        return page_of(found, asked.limit, _cursor_of)

    @router.post("", status_code=HTTPStatus.CREATED)
    async def add_annotation(project: str, body: NewAnnotation) -> Saved:
        """A person's annotation on a stored target. It replaces no other."""
        result = annotations.AnnotationResult(**body.result.model_dump())
        return Saved(id=await manual.add(context, body.target(project), body.name, result))

    @router.put("/{annotation_id}/correction")
    async def correct_annotation(
        project: str,
        annotation_id: str,
        result: Annotated[TypedResult, Body(embed=True)],
        expected: Expected,
    ) -> Saved:
        """Saves a person's answer beside an evaluator's. It replaces an earlier correction."""
        said = annotations.AnnotationResult(**result.model_dump())
        return Saved(id=await manual.correct(context, project, annotation_id, said, expected))

    @router.delete("/{annotation_id}", status_code=HTTPStatus.NO_CONTENT)
    async def remove_annotation(project: str, annotation_id: str, expected: Expected) -> None:
        """Removes one that was posted. Charts, triggers and sinks follow."""
        await manual.remove(context, project, annotation_id, expected, remove_example_of)

    return router


def feedback_routes(context: Context) -> APIRouter:
    """In Arize Phoenix's shape."""
    router = APIRouter(prefix="/v1", tags=["Annotations"])

    async def save(entries: list[Feedback]) -> Listing[Saved]:
        try:
            return Listing(
                data=[Saved(id=each) for each in await FeedbackWriter(context).save(entries)]
            )
        except TooMuchEarlyFeedbackError as error:
            detail, headers = f"{error}; nothing was saved", {"Retry-After": "10"}
            raise HTTPException(HTTPStatus.TOO_MANY_REQUESTS, detail, headers) from None
        except AmbiguousTargetError as error:
            raise HTTPException(HTTPStatus.CONFLICT, f"{error}; nothing was saved") from None

    @router.post("/span_annotations")
    async def annotate_spans(body: SpanAnnotations) -> Listing[Saved]:
        return await save(
            [each.feedback("span", each.span_id, each.trace_id) for each in body.data]
        )

    @router.post("/trace_annotations")
    async def annotate_traces(body: TraceAnnotations) -> Listing[Saved]:
        return await save([each.feedback("trace", each.trace_id) for each in body.data])

    @router.post("/session_annotations")
    async def annotate_sessions(body: SessionAnnotations) -> Listing[Saved]:
        return await save([each.feedback("session", each.session_id) for each in body.data])

    return router


def _cursor_of(annotation: Annotation) -> str:
    created_at, kind, row_id = Position.of(annotation)
    return f"{(created_at - _EPOCH) // _MICROSECOND}-{kind}-{row_id}"


def _position_of(cursor: str) -> Position:
    microseconds, kind, row_id = cursor.split("-")
    return Position(_EPOCH + int(microseconds) * _MICROSECOND, cast(TargetType, kind), int(row_id))
