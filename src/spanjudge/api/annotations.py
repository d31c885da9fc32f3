"""Routes that list annotations and take them from people and apps, also in Phoenix's format."""

from http import HTTPStatus
from typing import Annotated, Any, Generic, Self, TypeVar

from fastapi import APIRouter, Body, HTTPException, Query
from fastapi.responses import PlainTextResponse, StreamingResponse
from pydantic import (
    BaseModel,
    Field,
    FiniteFloat,
    JsonValue,
    StringConstraints,
    field_validator,
    model_validator,
)

from spanjudge.access import Permission, needs
from spanjudge.api.downloads import ColumnChoice, download
from spanjudge.api.paging import DEFAULT_LIMIT, Listing, Page, page_of
from spanjudge.api.parameters import PROJECT, Expected, Names
from spanjudge.config import StrictModel
from spanjudge.config.projects import ProjectName
from spanjudge.evals.score import MAX_EXPLANATION, MAX_LABEL
from spanjudge.features.feedback import manual
from spanjudge.features.feedback.authors import is_reserved
from spanjudge.features.feedback.posting import (
    AmbiguousTargetError,
    TooMuchEarlyFeedbackError,
    post_feedback,
)
from spanjudge.features.queues.reviewing import remove_label_copies
from spanjudge.features.search.annotation_export import export_annotations
from spanjudge.features.search.annotations import (
    AnnotationQuery,
    AnnotationSearch,
    SpanId,
    TraceId,
    cursor_after,
    list_annotations,
    span_annotations,
)
from spanjudge.features.search.export_formats import ExportFormat
from spanjudge.runtime.context import Context
from spanjudge.store.columns import to_json
from spanjudge.store.engine.annotations import (
    IDENTIFIER_PREFIX,
    Annotation,
    AnnotationResult,
    AnnotatorKind,
)
from spanjudge.store.engine.targets import Target, TargetType
from spanjudge.store.features.early_feedback import Feedback

Entry = TypeVar("Entry")
Trimmed = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]

_MAX_NAME = 100
_MAX_METADATA = 65_536
_MAX_SPANS = 100
_PHOENIX_VERSION = "12.0.0"
"""The oldest version of Phoenix that has all of the routes in `phoenix_routes`."""


class PostedResult(StrictModel):
    label: Annotated[str, StringConstraints(max_length=MAX_LABEL)] | None = None
    score: FiniteFloat | None = None
    explanation: Annotated[str, StringConstraints(max_length=MAX_EXPLANATION)] | None = None

    @model_validator(mode="after")
    def _is_not_empty(self) -> Self:
        if self.label is None and self.score is None and self.explanation is None:
            raise ValueError("needs a label, a score or an explanation")
        return self

    def parsed(self) -> AnnotationResult:
        return AnnotationResult(self.label, self.score, self.explanation)


class PostedAnnotation(StrictModel):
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
            raise ValueError(f"may be at most {_MAX_METADATA:,} characters as JSON")
        return metadata

    @field_validator("identifier")
    @classmethod
    def _not_an_attachment(cls, identifier: str) -> str:
        if identifier.startswith(IDENTIFIER_PREFIX):
            raise ValueError(f"must not begin with '{IDENTIFIER_PREFIX}', which attachments use")
        return identifier

    @model_validator(mode="after")
    def _not_a_reviewers(self) -> Self:
        if is_reserved(self.identifier, self.metadata):
            raise ValueError(
                f"the identifier {self.identifier!r} is reserved, since it would pass for a named "
                "author's, a queue's or a drawn label; choose another"
            )
        return self

    def feedback(self, kind: TargetType, target_id: str, trace_id: str | None = None) -> Feedback:
        given = self.model_dump(include={"name", "annotator_kind", "metadata", "identifier"})
        return Feedback(kind, target_id, given | self.result.model_dump(), self.project, trace_id)


class SpanFeedback(PostedAnnotation):
    span_id: SpanId
    trace_id: TraceId | None = None
    """With it, the span is found more quickly."""


class TraceFeedback(PostedAnnotation):
    trace_id: TraceId


class SessionFeedback(PostedAnnotation):
    session_id: str


class FeedbackBatch(StrictModel, Generic[Entry]):
    data: Annotated[list[Entry], Field(max_length=1000)]
    """They are saved together or not at all, before the answer."""


class SavedAnnotation(BaseModel, use_attribute_docstrings=True):
    id: str
    """It begins with `early-` if the target is not stored yet, and the entry waits for it."""


class PagedAnnotationQuery(AnnotationQuery):
    limit: Annotated[int, Field(ge=1, le=1000)] = DEFAULT_LIMIT


class AnnotationExportQuery(ColumnChoice, AnnotationSearch):
    pass


class ManualResult(PostedResult):
    """A person's result. Its label is trimmed, or a stray space would make another label."""

    label: Annotated[Trimmed, StringConstraints(max_length=MAX_LABEL)] | None = None


class ManualAnnotation(StrictModel):
    name: Annotated[Trimmed, StringConstraints(max_length=_MAX_NAME)]
    result: ManualResult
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

    @router.get("", response_model=Page[Annotation], name="list_annotations")
    @needs(Permission.READ)
    async def list_page(project: str, query: Annotated[PagedAnnotationQuery, Query()]) -> Any:
        """Lists the project's annotations, newest first.

        `name`, `identifier`, `annotator_kind`, `user` and `version` keep those that have the value.
        `annotator` is `human`, or `evaluator` for any other. `min_score` and `max_score` include
        their bounds, and a `trace_id` includes the trace's spans.
        """
        found = await list_annotations(context.database, project, query, query.limit + 1)
        return page_of(found, query.limit, cursor_after)

    @router.get(".{extension}", name="export_annotations")
    @needs(Permission.READ)
    async def export(
        project: str, extension: ExportFormat, query: Annotated[AnnotationExportQuery, Query()]
    ) -> StreamingResponse:
        """Downloads all annotations that the list has, as CSV or JSON Lines.

        A row has the list's fields, `attachment`, `sampling_rate`, `weight`, and `metadata.KEY` for
        each of the project's `metadata_keys`. The formats are those of the export of traces.
        """
        chunks = export_annotations(context, project, query, extension, query.columns)
        return await download("annotations", extension, chunks)

    @router.post("", status_code=HTTPStatus.CREATED)
    @needs(Permission.REVIEW)
    async def add_annotation(project: str, body: ManualAnnotation) -> SavedAnnotation:
        """Adds a person's `name` and `result` to a stored target. It replaces nothing.

        Give a `trace_id`, a `trace_id` with a `span_id`, or a `session_id`.
        """
        added = await manual.add(context, body.target(project), body.name, body.result.parsed())
        return SavedAnnotation(id=added)

    @router.put("/{annotation_id}/correction")
    @needs(Permission.REVIEW)
    async def correct_annotation(
        project: str,
        annotation_id: str,
        result: Annotated[ManualResult, Body(embed=True)],
        expected: Expected,
    ) -> SavedAnnotation:
        """Saves `result` as a person's correction of an evaluator's annotation.

        It replaces only the caller's own earlier correction.
        """
        saved = await manual.correct(context, project, annotation_id, result.parsed(), expected)
        return SavedAnnotation(id=saved)

    @router.delete("/{annotation_id}", status_code=HTTPStatus.NO_CONTENT)
    @needs(Permission.REVIEW)
    async def remove_annotation(project: str, annotation_id: str, expected: Expected) -> None:
        """Removes an annotation that no attachment wrote, and updates charts, triggers and sinks.

        A reviewer may remove their own, and an admin any.
        """
        await manual.remove(context, project, annotation_id, expected, remove_label_copies)

    return router


def phoenix_routes(context: Context) -> APIRouter:
    """The routes that take feedback and list it, in the format of Arize Phoenix."""
    router = APIRouter(tags=["Annotations"])

    async def save(entries: list[Feedback]) -> Listing[SavedAnnotation]:
        try:
            ids = await post_feedback(context, entries)
        except TooMuchEarlyFeedbackError as error:
            detail, headers = f"{error}; nothing was saved", {"Retry-After": "10"}
            raise HTTPException(HTTPStatus.TOO_MANY_REQUESTS, detail, headers) from None
        except AmbiguousTargetError as error:
            raise HTTPException(HTTPStatus.CONFLICT, f"{error}; nothing was saved") from None
        return Listing(data=[SavedAnnotation(id=each) for each in ids])

    @router.post("/v1/span_annotations")
    @needs(Permission.ANNOTATE, in_any_project=True)
    async def annotate_spans(body: FeedbackBatch[SpanFeedback]) -> Listing[SavedAnnotation]:
        """Takes feedback on spans. Feedback on a span that is not stored yet waits for it."""
        return await save([x.feedback("span", x.span_id, x.trace_id) for x in body.data])

    @router.post("/v1/trace_annotations")
    @needs(Permission.ANNOTATE, in_any_project=True)
    async def annotate_traces(body: FeedbackBatch[TraceFeedback]) -> Listing[SavedAnnotation]:
        """Takes feedback on traces. Feedback on a trace that is not stored yet waits for it."""
        return await save([each.feedback("trace", each.trace_id) for each in body.data])

    @router.post("/v1/session_annotations")
    @needs(Permission.ANNOTATE, in_any_project=True)
    async def annotate_sessions(body: FeedbackBatch[SessionFeedback]) -> Listing[SavedAnnotation]:
        """Takes feedback on sessions. Feedback on one that is not stored yet waits for it."""
        return await save([each.feedback("session", each.session_id) for each in body.data])

    @router.get("/arize_phoenix_version", response_class=PlainTextResponse)
    async def phoenix_version() -> str:
        """Phoenix's client checks the server's version before it annotates a session."""
        return _PHOENIX_VERSION

    @router.get(f"/v1{PROJECT}/span_annotations")
    @needs(Permission.READ)
    async def list_span_annotations(
        project: str,
        span_ids: Annotated[list[SpanId], Query(max_length=_MAX_SPANS)],
        include_annotation_names: Names = None,
        exclude_annotation_names: Names = None,
    ) -> Page[dict[str, Any]]:
        """Lists these spans' annotations for Phoenix's client, newest first and on one page."""
        wanted = (
            each
            for each in await span_annotations(context.database, project, span_ids)
            if each.name in (include_annotation_names or [each.name])
            and each.name not in (exclude_annotation_names or ())
        )
        return Page(data=list(map(_in_phoenix_shape, wanted)), next_cursor=None)

    return router


def _in_phoenix_shape(annotation: Annotation) -> dict[str, Any]:
    def picked(names: str) -> dict[str, Any]:
        return {name: getattr(annotation, name) for name in names.split()}

    own = picked("id span_id name annotator_kind identifier metadata created_at updated_at")
    return own | {"result": picked("label score explanation"), "source": "API", "user_id": None}
