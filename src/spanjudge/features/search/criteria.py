"""What a search of traces or sessions, or a list of annotations, can ask for."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, FiniteFloat, StringConstraints, model_validator

from spanjudge.evals.score import MAX_LABEL
from spanjudge.features.time_ranges import Moment, nanoseconds_of
from spanjudge.otlp.spans import LATEST_TIME_NS
from spanjudge.store.engine.annotations import AnnotationFilter, Annotator


class AnnotationCriteria(BaseModel, use_attribute_docstrings=True):
    since: Moment | None = None
    """With `until`, it bounds the time at which the traffic began."""
    until: Moment | None = None
    annotator: Annotator | None = None
    label: Annotated[str, StringConstraints(max_length=MAX_LABEL)] | None = None
    """In any case."""
    min_score: FiniteFloat | None = None
    max_score: FiniteFloat | None = None

    @model_validator(mode="before")
    @classmethod
    def _blank_is_absent(cls, given: Any) -> Any:
        """A form sends its empty fields too."""
        if not isinstance(given, dict):
            return given
        return {name: value for name, value in given.items() if str(value).strip()}

    @model_validator(mode="after")
    def _can_match(self) -> Self:
        if self.since and self.until and self.since >= self.until:
            raise ValueError("since must be before until")
        least, most = self.min_score, self.max_score
        if least is not None and most is not None and least > most:
            raise ValueError("min_score must not be above max_score")
        return self

    def wanted_as(self, name: str | None) -> AnnotationFilter:
        return AnnotationFilter(name, self.label, self.min_score, self.max_score, self.annotator)

    def nanoseconds(self) -> tuple[int, int]:
        since = nanoseconds_of(self.since) if self.since else 0
        return since, nanoseconds_of(self.until) if self.until else LATEST_TIME_NS


class Criteria(AnnotationCriteria):
    filter: str = ""
    annotation: str | None = None
    """One annotation must have this name, with the annotator, label and score that are given."""

    @property
    def wanted(self) -> AnnotationFilter:
        return self.wanted_as(self.annotation)
