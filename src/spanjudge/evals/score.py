"""Score, the result of an evaluation, and the conversion of a function's return value to one."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, Literal, Self, SupportsFloat, get_args

from spanjudge.evals.errors import EvaluationError, NotApplicableError
from spanjudge.evals.json_values import TooDeepError, as_text, plain_json

Kind = Literal["code", "llm", "human"]
Direction = Literal["maximize", "minimize"]

_KINDS = get_args(Kind)
_DIRECTIONS = (*get_args(Direction), None)

MAX_LABEL = 200
MAX_EXPLANATION = 65_536

_RESULT_KEYS = frozenset({"score", "label", "explanation", "metadata"})
_RESULT_SHAPES = "a bool, a number, a label, (score, label, explanation), or a dict of those"


@dataclass(frozen=True, slots=True)
class Score:
    """One verdict: a label, a number, or both. `direction` says which way is better."""

    name: str
    label: str | None = None
    score: float | None = None
    explanation: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict, hash=False)
    kind: Kind = "code"
    direction: Direction | None = None

    def __post_init__(self) -> None:
        # A single NaN would spoil every mean that it enters.
        if self.score is not None and not _is_finite(self.score):
            raise ValueError(f"the score of {self.name!r} must be a finite number")
        if self.kind not in _KINDS:
            raise ValueError(f"kind must be one of {_KINDS}, not {self.kind!r}")
        if self.direction not in _DIRECTIONS:
            raise ValueError(f"direction must be one of {_DIRECTIONS}, not {self.direction!r}")


class Scores(list[Score]):
    """The scores of one evaluation, and the reason for each criterion that has none."""

    failures: Mapping[str, EvaluationError] = MappingProxyType({})
    """The criteria whose result was unusable."""
    skipped: Mapping[str, str] = MappingProxyType({})
    """The criteria that do not apply to this input."""
    are_criteria = False

    @classmethod
    def of_criteria(cls, results: Mapping[str, Score | EvaluationError]) -> Self:
        """Raises the first failure if no criterion has a score, or else that none applies."""
        scores = cls(each for each in results.values() if isinstance(each, Score))
        errors = {x: each for x, each in results.items() if isinstance(each, EvaluationError)}
        skipped = {x: str(each) for x, each in errors.items() if type(each) is NotApplicableError}
        scores.failures = {x: each for x, each in errors.items() if x not in skipped}
        scores.skipped, scores.are_criteria = skipped, True
        if not scores:
            raise next(iter((scores.failures or errors).values()))
        return scores

    def describe_missing(self) -> str:
        """A line for each criterion that has no score."""
        failed = (f"{name} failed: {error}" for name, error in self.failures.items())
        return "\n".join([*failed, *(f"{x} was skipped: {why}" for x, why in self.skipped.items())])

    def full_name(self, owner: str, name: str) -> str:
        """`OWNER.NAME` for a criterion or one of several scores, and otherwise the owner's name."""
        return f"{owner}.{name}" if self.are_criteria or len(self) > 1 else owner


def _is_finite(number: float) -> bool:
    try:
        return math.isfinite(number)
    except (TypeError, OverflowError):
        return False


def score_of(name: str, result: Any) -> Score:
    """Convert what an evaluator's function returned into a Score.

    Raises NotApplicableError for None, and EvaluationError for an unsupported result.
    """
    if result is None:
        raise NotApplicableError(
            "the evaluator returned nothing", reason="the evaluator did not apply"
        )
    if isinstance(result, Score):
        return result
    if isinstance(result, str):
        return _score(name, label=result)
    if isinstance(result, tuple | list):
        return _of_sequence(name, result)
    if isinstance(result, Mapping):
        if unknown := result.keys() - _RESULT_KEYS:
            # The keys may have come from a span, so they are not in the message.
            raise _invalid(
                "the result has keys other than score, label, explanation and metadata; "
                "to return several scores, give the evaluator criteria",
                detail=", ".join(sorted(map(str, unknown)))[:1000],
            )
        return _score(name, **result)
    if isinstance(result, SupportsFloat):
        return _score(name, score=result)
    raise _invalid(f"the result is of type {type(result).__name__}; return {_RESULT_SHAPES}")


def scores_of_criteria(names: Collection[str], result: Any) -> Scores:
    """Convert a dict that has a result for each criterion. Raises EvaluationError."""
    if result is not None and not isinstance(result, Mapping):
        raise _invalid(f"the result must be a dict with the keys {', '.join(names)}")
    results: dict[str, Score | EvaluationError] = {}
    for name in names:
        try:
            if result is not None and name not in result:
                raise _invalid(f"the result has no key {name!r}")
            results[name] = replace(score_of(name, result and result[name]), name=name)
        except EvaluationError as error:
            results[name] = error
    return Scores.of_criteria(results)


def _of_sequence(name: str, items: Sequence[Any]) -> Score:
    """A result that starts with a label has no score. One that starts with a bool has both."""
    if items and isinstance(items[0], str):
        items = (None, *items)
    elif len(items) == 2 and isinstance(_native(items[0]), bool):
        items = (items[0], None, items[1])
    if not 1 <= len(items) <= 3:
        raise _invalid("a tuple or list must be (score, label, explanation), or the start of that")
    return _score(name, *items)


def _score(
    name: str, score: Any = None, label: Any = None, explanation: Any = None, metadata: Any = None
) -> Score:
    score, label = _native(score), _native(label)
    if label is None and isinstance(score, bool):
        label = score
    if isinstance(label, bool):
        score = label if score is None else score
        label = str(label).lower()
    if score is None and label is None:
        raise _invalid("the result has neither a score nor a label")
    if not isinstance(metadata, Mapping | None):
        raise _invalid("the result's metadata must be a dict")
    try:
        return Score(
            name,
            None if label is None else _label(label),
            None if score is None else _number(score),
            None if explanation is None else as_text(explanation),
            plain_json(metadata) if metadata else {},
        )
    except TooDeepError as error:
        raise _invalid(f"the result {error}") from None


def _native(value: Any) -> Any:
    """Convert a NumPy boolean or number to Python's own."""
    return value.item() if getattr(value, "shape", None) == () else value


def _number(score: Any) -> float:
    if not isinstance(score, SupportsFloat):
        raise _invalid(f"the score must be a number, not of type {type(score).__name__}")
    try:
        number = float(score)
    except (OverflowError, TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise _invalid("the score is not a finite number")
    return number


def _label(label: Any) -> str:
    if not isinstance(label, str):
        raise _invalid(f"the label must be text, not of type {type(label).__name__}")
    if not label.strip():
        raise _invalid("the label is blank")
    if len(label) > MAX_LABEL:
        raise _invalid(f"the label is over {MAX_LABEL} characters; make it the explanation")
    return as_text(label)


def _invalid(message: str, detail: str = "") -> EvaluationError:
    return EvaluationError(message, reason="the result was not a score", detail=detail)
