"""The model of an attachment: which traffic an evaluator judges, with what input and budget."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    FiniteFloat,
    ValidationInfo,
    field_validator,
    model_validator,
)

from spanjudge.catalog.models.fields import (
    AnnotationName,
    InputMappingSpec,
    Label,
    Masking,
    Name,
    OutputSpec,
)
from spanjudge.config import Duration, StrictModel
from spanjudge.config.budget import BudgetSpec
from spanjudge.config.projects import ProjectName
from spanjudge.config.validation import AnyCase, OneOrMany
from spanjudge.store.engine.targets import TargetType

DEFAULT_IDLE: dict[TargetType, float] = {"span": 10, "trace": 10, "session": 300}
_NARROW_TO_WIDE = ("span", "trace", "session")


def _fraction(value: Any) -> Any:
    if isinstance(value, str) and value.strip().endswith("%"):
        raise ValueError("must be a number from 0 to 1, so write 25% as 0.25")
    if isinstance(value, bool):
        raise ValueError("must be a number from 0 to 1")
    return value


Level = Annotated[TargetType, AnyCase]


class SearchSpec(StrictModel):
    """An extra payload field, whose value is found by searching the spans of the target."""

    spans: str = ""
    """A filter that finds the spans."""
    pick: Annotated[Literal["first", "last", "all"], AnyCase] = "last"
    """Which to take."""
    path: str = "output"
    """The value's path in each."""


class TriggerSpec(StrictModel):
    """The annotation that a target must have to be judged. One annotation must meet every key."""

    annotation: AnnotationName
    """The name of feedback, or of another attachment."""
    label: Annotated[list[Label], OneOrMany] = []
    """One label or several."""
    score_below: FiniteFloat | None = None
    """Its score must be lower."""
    score_above: FiniteFloat | None = None
    """Its score must be higher."""

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        below, above = self.score_below, self.score_above
        if below is not None and above is not None and above >= below:
            raise ValueError(f"no score is both above {above:g} and below {below:g}")
        return self

    def is_met_by(self, name: str, label: str | None, score: float | None) -> bool:
        below, above = self.score_below, self.score_above
        return (
            name == self.annotation
            and (not self.label or (label or "").casefold() in map(str.casefold, self.label))
            and (below is None or (score is not None and score < below))
            and (above is None or (score is not None and score > above))
        )

    def __str__(self) -> str:
        wanted = [f"the label {' or '.join(map(repr, self.label))}"] if self.label else []
        bounds = (("above", self.score_above), ("below", self.score_below))
        wanted += [f"a score {side} {bound:g}" for side, bound in bounds if bound is not None]
        return f"an annotation {self.annotation!r}" + f" with {' and '.join(wanted)}" * bool(wanted)


class AttachmentSpec(StrictModel):
    """An evaluator attached to a project."""

    project: ProjectName
    """The spans' `openinference.project.name`, or else `service.name`."""
    name: Name
    """The annotation's name, unique in the project."""
    evaluator: Name
    """A built-in or saved evaluator."""
    target: Level
    """What is judged."""
    annotate: Level | None = None
    """Puts the verdict on what holds the target."""
    enabled: bool = True
    """`false` stops new runs."""
    shadow: bool = False
    """Keeps verdicts out of lists, charts and sinks."""
    filter: str = ""
    """Judges only the targets that match."""
    trigger: TriggerSpec | None = None
    """Judges only targets with such an annotation."""
    sampling_rate: Annotated[float, Field(ge=0, le=1), BeforeValidator(_fraction)] = 1.0
    """The share to judge, from 0 to 1."""
    cohort: str = ""
    """Attachments of one cohort sample the same targets."""
    idle: Duration | None = None
    """How long a target must be quiet. By default 10s, or 5m for sessions."""
    root_wait: Duration = 300
    """The same, for a trace with no root span."""
    max_wait: Annotated[Duration, Field(gt=0)] = 3600
    """How often a target that never goes quiet is judged."""
    input_mapping: InputMappingSpec = InputMappingSpec()
    """The evaluator's input."""
    extraction: dict[str, SearchSpec] = {}
    """More payload fields, by name."""
    mask: Masking = None
    """What to hide from the evaluator."""
    output: OutputSpec | None = None
    """Overrides keys of the evaluator's output."""
    budget: BudgetSpec | None = None
    """By default 10,000 calls and $10 (with no known price, 5,000,000 tokens)."""
    tracing: bool | None = None
    """Whether evaluations are traced. By default, only a judge's."""

    @field_validator("annotate")
    @classmethod
    def _not_narrower_than_target(cls, annotate: TargetType, info: ValidationInfo) -> TargetType:
        target = info.data.get("target", "span")
        if _NARROW_TO_WIDE.index(annotate) < _NARROW_TO_WIDE.index(target):
            raise ValueError(f"a verdict on a {target} cannot be put on a {annotate}")
        return annotate
