"""The model of an alert: which annotations, runs or traffic to watch, and when to fire."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FiniteFloat,
    WithJsonSchema,
    model_validator,
)

from spanjudge.catalog.models.fields import AnnotationName, Label, Name
from spanjudge.config import Duration, StrictModel
from spanjudge.config.projects import ProjectName
from spanjudge.config.validation import AnyCase, OneOrMany
from spanjudge.store.features.traffic_metrics import ROW_DIMENSIONS
from spanjudge.store.slices import Slice

Condition = Literal[
    "below", "above", "drops", "rises", "no_data", "failing", "paused", "over_budget"
]
SCORE_CONDITIONS = ("below", "above", "drops", "rises")
RUN_CONDITIONS = ("failing", "paused", "over_budget")

TRAFFIC_PREFIX = "traffic."
TRAFFIC_TOTALS = ("traces", "tokens", "cost")
TRAFFIC_METRICS = (
    *TRAFFIC_TOTALS,
    *("error_rate", "latency_p50_ms", "latency_p95_ms", "tokens_per_trace", "cost_per_trace"),
)

_HOUR, _DAY = 3600, 86_400
_APPLIES_TO: Mapping[str, tuple[str, ...]] = {
    "label": SCORE_CONDITIONS,
    "where": (*SCORE_CONDITIONS, "no_data"),
    "threshold": ("below", "above", "failing"),
    "by": ("drops", "rises"),
    "baseline": ("drops", "rises"),
    "window": (*SCORE_CONDITIONS, "no_data", "failing"),
}


def _value_as_text(value: Any) -> Any:
    if isinstance(value, float):
        raise ValueError("write it in quotes, since as a number 1.10 is the same as 1.1")
    return "" if value is None else str(value).lower() if isinstance(value, bool) else value


def _checked_slice(given: dict[str, list[str]]) -> dict[str, list[str]] | None:
    pairs = ((dimension, each) for dimension, values in given.items() for each in values or [""])
    return Slice.checked(pairs).by_dimension() or None


_Values = Annotated[
    list[Annotated[str, BeforeValidator(_value_as_text)]],
    OneOrMany,
    WithJsonSchema({"type": ["string", "number", "boolean", "array"]}),
]


class AlertSpec(StrictModel):
    project: ProjectName
    """The project."""
    name: Name
    """Unique in the project."""
    watch: AnnotationName
    """An attachment, feedback, or a figure such as `traffic.error_rate`."""
    when: Annotated[Condition, AnyCase]
    """The condition."""
    label: Label | None = None
    """Watches this label's share, not the mean score."""
    where: Annotated[dict[str, _Values], AfterValidator(_checked_slice)] | None = None
    """Watches a slice, such as `{environment: prod}`."""
    threshold: FiniteFloat | None = None
    """For `below` and `above`. For `failing`, a share of runs, by default 0.1."""
    by: Annotated[FiniteFloat, Field(gt=0)] | None = None
    """The least change that matters. For scores, by default 0.2 standard deviations."""
    window: Annotated[Duration, Field(ge=60, le=7 * _DAY)] | None = None
    """How far back to look. By default 24h for scores, otherwise 1h."""
    baseline: Annotated[Duration, Field(le=90 * _DAY)] | None = None
    """How much earlier traffic to compare with. By default 7d."""
    notify: Annotated[list[str], OneOrMany] | None = None
    """Webhooks. By default, all that the project may use."""
    enabled: bool = True
    """`false` turns it off."""

    @model_validator(mode="after")
    def _keys_fit_condition(self) -> Self:
        for key, conditions in _APPLIES_TO.items():
            if getattr(self, key) is not None and self.when not in conditions:
                raise ValueError(f"{key} is for {', '.join(conditions)}, and not for {self.when}")
        if self.threshold is None and self.when in ("below", "above"):
            raise ValueError(f"`when: {self.when}` needs a threshold")
        is_share = self.label is not None or self.when == "failing" or self.traffic == "error_rate"
        if is_share and not 0 <= (self.threshold or 0) < 1:
            raise ValueError("the threshold is a share from 0 to under 1, so write 25% as 0.25")
        return self

    @model_validator(mode="after")
    def _fits_traffic(self) -> Self:
        if not self.traffic:
            return self
        if self.when not in SCORE_CONDITIONS:
            hint = "for none at all, watch traffic.traces with `when: below` and `threshold: 1`"
            raise ValueError(f"traffic takes {', '.join(SCORE_CONDITIONS)}; {hint}")
        if self.label is not None:
            raise ValueError("traffic has no labels")
        if self.traffic in TRAFFIC_TOTALS:
            # A sample that misses a small slice would look like a slice with no traffic.
            if self.is_downward and not set(self.where or ()).issubset(ROW_DIMENSIONS):
                raise ValueError(f"to watch a total fall, slice by {', '.join(ROW_DIMENSIONS)}")
            if self.threshold is None and self.baseline_seconds < max(self.window_seconds, _DAY):
                raise ValueError("a total's baseline must be at least 1d, and at least its window")
        return self

    @property
    def traffic(self) -> str | None:
        """The figure of the traffic that it watches, if it watches no annotation."""
        return next((x for x in TRAFFIC_METRICS if self.watch == TRAFFIC_PREFIX + x), None)

    @property
    def slice(self) -> Slice:
        return Slice((key, each) for key, values in (self.where or {}).items() for each in values)

    @property
    def subject(self) -> str:
        """What it watches, as its messages name it."""
        return f"{self.watch!r} (where {self.slice})" if self.where else repr(self.watch)

    @property
    def window_seconds(self) -> float:
        return self.window or (
            _DAY if self.when in SCORE_CONDITIONS and not self.traffic else _HOUR
        )

    @property
    def baseline_seconds(self) -> float:
        return 7 * _DAY if self.baseline is None else self.baseline

    @property
    def worst_cases(self) -> dict[str, str]:
        """The parameters that list the cases which are at fault first."""
        if self.label is None:
            return {"order": "lowest" if self.is_downward else "highest"}
        return {} if self.is_downward else {"label": self.label}

    @property
    def is_downward(self) -> bool:
        return self.when in ("below", "drops")
