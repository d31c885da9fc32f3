"""Field types that several models share: names, labels, input mappings, outputs and masks."""

import unicodedata
from collections.abc import Container, Sequence
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FiniteFloat,
    JsonValue,
    StringConstraints,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from spanjudge.config import StrictModel, did_you_mean
from spanjudge.config.projects import ProjectName
from spanjudge.config.validation import AnyCase, OneOrMany
from spanjudge.evals import Choice, Criterion, Direction, Output, choices_of
from spanjudge.evals.masking import Mask, check_pattern
from spanjudge.evals.output import check_criteria

_BOUNDS = ("min", "max", "threshold")

_MASKED_KINDS = ("emails", "cards", "keys")
_MAX_PATTERNS = 50

Pattern = Annotated[str, StringConstraints(max_length=1000), AfterValidator(check_pattern)]


def _fit_for_urls(name: str) -> str:
    has_control = any(unicodedata.category(each) in ("Cc", "Cs", "Zl", "Zp") for each in name)
    if "/" in name or has_control or not name.strip("."):
        raise ValueError("must be printable and have no '/', since it is used in URLs")
    return name


def _boolean_as_text(value: Any) -> Any:
    """YAML reads a bare `true`, which is a label of the built-ins, as a boolean."""
    return str(value).lower() if isinstance(value, bool) else value


Name = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=100),
    AfterValidator(_fit_for_urls),
]
Label = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1),
    BeforeValidator(_boolean_as_text),
    WithJsonSchema({"type": ["string", "number", "boolean"]}),
]
AnnotationName = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)
]
SHARED = "*"
"""The `project` that makes an owned entry a shared one, since leaving the key out does not."""
Owner = Annotated[
    ProjectName | None,
    Field(
        description='Its owner, or `"*"` to share it.',
        exclude_if=lambda project: project is None,
    ),
]


class InputMappingSpec(StrictModel):
    """By default, a parameter gets the payload's field of the same name."""

    path_mapping: dict[str, str] = {}
    """Maps parameters to paths into the payload."""
    literal_mapping: dict[str, JsonValue] = {}
    """Maps parameters to fixed values."""

    def restricted_to(self, parameters: Container[str]) -> "InputMappingSpec":
        """A copy without the paths and literals of names that are not among the parameters."""
        paths, literals = self.path_mapping.items(), self.literal_mapping.items()
        return InputMappingSpec(
            path_mapping={name: path for name, path in paths if name in parameters},
            literal_mapping={name: value for name, value in literals if name in parameters},
        )


class OutputSpec(StrictModel):
    """An evaluator answers with a label or a number."""

    choices: list[JsonValue] | dict[str, JsonValue] | None = None
    """Labels, or a map from label to score or to `[score, description]`."""
    min: FiniteFloat | None = None
    """The lowest number."""
    max: FiniteFloat | None = None
    """The highest number."""
    threshold: FiniteFloat | None = None
    """Divides good from bad. By default, the middle."""
    direction: Annotated[Direction, AnyCase] | None = None
    """Which way is better."""
    explanation: bool | None = None
    """`false` asks a judge for no reasons."""

    @field_validator("choices", mode="before")
    @classmethod
    def _normalized(cls, given: Any) -> Any:
        choices = choices_of(given)
        if all(each.score is None and each.description is None for each in choices):
            return [each.label for each in choices]
        return {each.label: _value_of(each) for each in choices}

    @model_validator(mode="after")
    def _compiles(self) -> Self:
        self.compiled()
        return self

    def overridden_by(self, other: "OutputSpec | None") -> "OutputSpec":
        """Keys that `other` leaves out are kept, unless it swaps choices and numbers."""
        own = self.model_dump(exclude_none=True)
        given = other.model_dump(exclude_none=True) if other else {}
        dropped = _BOUNDS if "choices" in given else ("choices",) if given.keys() & _BOUNDS else ()
        return OutputSpec(**{key: own[key] for key in own if key not in dropped} | given)

    def compiled(self) -> Output:
        return Output(**self._compiled_fields())

    def _compiled_fields(self) -> dict[str, Any]:
        given = self.model_dump(exclude_none=True)
        return given | {"choices": choices_of(given["choices"]) if self.choices else ()}

    @classmethod
    def of(cls, output: Output) -> Self:
        choices = {each.label: [each.score, each.description] for each in output.choices}
        given = {key: getattr(output, key) for key in (*_BOUNDS, "direction")}
        explanation = None if output.explanation else False
        return cls.model_validate(given | {"choices": choices or None, "explanation": explanation})


class CriterionSpec(OutputSpec):
    """One of an evaluator's several outputs. Its annotation is named `ATTACHMENT.CRITERION`."""

    description: Annotated[str, StringConstraints(max_length=10_000)] = ""
    """The question that a judge is asked."""
    skip_if_empty: Annotated[list[str], OneOrMany] = []
    """Skips the criterion if one of these parameters is empty."""

    def compiled(self) -> Criterion:
        given = self._compiled_fields()
        return Criterion(skip_if_empty=tuple(given.pop("skip_if_empty")), **given)

    @classmethod
    def of_criterion(cls, criterion: Criterion) -> Self:
        own = {"description": criterion.description, "skip_if_empty": [*criterion.skip_if_empty]}
        return cls.of(criterion).model_copy(update=own)


def _checked_names(criteria: dict[str, Any]) -> dict[str, Any]:
    check_criteria(criteria)
    return criteria


CriterionNames = AfterValidator(_checked_names)


def _value_of(choice: Choice) -> Any:
    return choice.score if choice.description is None else [choice.score, choice.description]


class MaskSpec(StrictModel):
    """`true`, a list of the kinds to hide, or these keys."""

    emails: bool = True
    """Email addresses."""
    cards: bool = True
    """Payment card numbers."""
    keys: bool = True
    """API keys, tokens and passwords."""
    patterns: Annotated[list[Pattern], OneOrMany] = []
    """Regular expressions, in RE2's syntax."""

    @classmethod
    def union(cls, masks: Sequence["MaskSpec"]) -> Self | None:
        """A mask that hides all that any of these does."""
        if not masks:
            return None
        kinds = {kind: any(getattr(each, kind) for each in masks) for kind in _MASKED_KINDS}
        return cls(**kinds, patterns=sorted({x for each in masks for x in each.patterns}))

    def compiled(self) -> Mask:
        return Mask(self.emails, self.cards, self.keys, self.patterns)


def _expand_short_mask(value: Any) -> Any:
    """`true` is all three kinds, and a list is only those that it names."""
    if isinstance(value, bool):
        return {} if value else None
    if not isinstance(value, str | list):
        return value
    given = value.split(",") if isinstance(value, str) else value
    names = [str(each).strip().lower() for each in given]
    for name in names:
        if name not in _MASKED_KINDS:
            hint = did_you_mean(name, _MASKED_KINDS)
            raise ValueError(f"'{name}' is not a kind of data to mask; {hint}")
    return {kind: kind in names for kind in _MASKED_KINDS}


def _limit_patterns(mask: MaskSpec | None) -> MaskSpec | None:
    if mask and len(mask.patterns) > _MAX_PATTERNS:
        raise ValueError(f"has {len(mask.patterns):,} patterns, and may have {_MAX_PATTERNS}")
    return mask


Masking = Annotated[
    MaskSpec | None, BeforeValidator(_expand_short_mask), AfterValidator(_limit_patterns)
]
"""A mask as a user writes it. A mask that joins several of these has no limit on patterns."""
