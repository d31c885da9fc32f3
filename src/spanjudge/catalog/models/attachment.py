"""An attachment: which traffic an evaluator judges, with what input, and at what cost."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from spanjudge.catalog.models.fields import AnyCase, InputMappingSpec, Name, OutputSpec
from spanjudge.catalog.models.mask import Masking
from spanjudge.catalog.models.trigger import TriggerSpec
from spanjudge.config import Duration, StrictModel
from spanjudge.config.topology import ProjectName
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
    """A payload field that is found by searching the tree."""

    spans: str = ""
    """A span filter."""
    pick: Annotated[Literal["first", "last", "all"], AnyCase] = "last"
    path: str = "output"


class BudgetSpec(StrictModel):
    """The most that a judge may use in a day, which begins at 00:00 UTC."""

    usd_per_day: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    tokens_per_day: Annotated[int, Field(ge=0, lt=2**62)] | None = None
    calls_per_day: Annotated[int, Field(ge=0, lt=2**62)] | None = None

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if not self.model_dump(exclude_none=True):
            raise ValueError("needs usd_per_day, tokens_per_day or calls_per_day")
        return self


class AttachmentSpec(StrictModel):
    """An evaluator attached to a project."""

    project: ProjectName
    name: Name
    """The annotation's name, unique in the project."""
    evaluator: Name
    target: Level
    annotate: Level | None = None
    """Where the verdict goes: the target, or the trace or session that holds it."""
    enabled: bool = True
    shadow: bool = False
    """On trial: its annotations are listed only when asked for, and are not charted or sent."""
    filter: str = ""
    trigger: TriggerSpec | None = None
    """It judges only the targets that have such an annotation."""
    sampling_rate: Annotated[float, Field(ge=0, le=1), BeforeValidator(_fraction)] = 1.0
    cohort: str = ""
    """Attachments with the same cohort sample the same targets."""
    idle: Duration | None = None
    """The quiet after which a target is ready: by default 10s for a trace, 5m for a session."""
    root_wait: Duration = 300
    """The quiet after which a trace with no root is ready."""
    max_wait: Annotated[Duration, Field(gt=0)] = 3600
    """How often a target that never goes quiet is judged."""
    input_mapping: InputMappingSpec = InputMappingSpec()
    extraction: dict[str, SearchSpec] = {}
    """More fields for the payload, by name."""
    mask: Masking = None
    """What to hide in the parameters before the evaluator gets them."""
    output: OutputSpec | None = None
    """Overrides those keys of the evaluator's output that it gives."""
    budget: BudgetSpec | None = None
    """For a judge. By default $10 and 10,000 calls a day."""
    tracing: bool | None = None
    """Whether each evaluation is traced. By default a judge's are, and no other's."""

    @field_validator("annotate")
    @classmethod
    def _only_upwards(cls, annotate: TargetType, info: ValidationInfo) -> TargetType:
        target = info.data.get("target", "span")
        if _NARROW_TO_WIDE.index(annotate) < _NARROW_TO_WIDE.index(target):
            raise ValueError(f"a verdict on a {target} cannot be put on a {annotate}")
        return annotate

    def quiet_needed(self, has_root: bool = True) -> float:
        idle = DEFAULT_IDLE[self.target] if self.idle is None else self.idle
        return idle if has_root else max(idle, self.root_wait)
