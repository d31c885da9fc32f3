"""The labels or range that an evaluator may return. A result outside them is a failure."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, get_args

from spanjudge.evals.errors import EvaluationError
from spanjudge.evals.score import Direction, Score

MAX_CHOICES = 100
MAX_CRITERIA = 20

_CRITERION_NAME = re.compile(r"[^\W\d][\w-]{0,49}")
# These are keys of a reply, and end paths such as `annotations.quality.label`.
_RESERVED_NAMES = ("label", "score", "explanation")

Choices = Sequence[str] | Mapping[str, Any]
"""A list of labels, or a mapping from label to a score or to `(score, description)`."""


class Choice(NamedTuple):
    label: str
    score: float | None = None
    description: str | None = None


@dataclass(frozen=True, slots=True)
class Output:
    """Categorical if it has choices, numeric if it has a bound or threshold, else unrestricted."""

    choices: tuple[Choice, ...] = ()
    min: float | None = None
    max: float | None = None
    threshold: float | None = None
    """The score that divides good from bad. A score equal to it is good."""
    direction: Direction | None = None
    explanation: bool = True
    """Whether a judge is asked to explain its label."""

    def __post_init__(self) -> None:
        if self.choices and self.is_numeric:
            raise ValueError("give either choices, or min, max and threshold")
        if self.direction not in (*get_args(Direction), None):
            raise ValueError("direction must be maximize or minimize")
        given = [each for each in (self.min, self.threshold, self.max) if each is not None]
        if given != sorted(given):
            raise ValueError("min, threshold and max must be in ascending order")

    @property
    def is_numeric(self) -> bool:
        return (self.min, self.max, self.threshold) != (None, None, None)

    @property
    def middle(self) -> float | None:
        """Halfway between `min` and `max`, if it has both."""
        return None if self.min is None or self.max is None else (self.min + self.max) / 2

    def conform(self, score: Score) -> Score:
        """Check a score, and add the direction and its choice's number. Raises EvaluationError."""
        if self.choices:
            choice = self._choice_of(score)
            number = score.score if choice.score is None else choice.score
            score = replace(score, label=choice.label, score=number)
        elif self.is_numeric:
            if score.label in ("true", "false") and not self._takes_booleans:
                raise EvaluationError("the output is a number, but the result is a boolean")
            self.check_bounds(score.score)
        return replace(score, direction=self.direction) if self.direction else score

    @property
    def _takes_booleans(self) -> bool:
        """They count as 0 and 1, which mean nothing on a scale such as 1 to 5."""
        return self.min is None or self.min <= 0

    def _choice_of(self, score: Score) -> Choice:
        if score.label is None:
            matches = [each for each in self.choices if each.score == score.score is not None]
        else:
            matches = [each for each in self.choices if each.label == score.label]
        if len(matches) != 1:
            labels = ", ".join(each.label for each in self.choices)
            raise EvaluationError(f"the result is not one of the choices: {labels}")
        return matches[0]

    def check_bounds(self, number: float | None) -> None:
        """Raises EvaluationError."""
        if number is None:
            raise EvaluationError("the output is numeric, but the result has no score")
        if self.min is not None and number < self.min:
            raise EvaluationError(f"the score {number:g} is below the minimum of {self.min:g}")
        if self.max is not None and number > self.max:
            raise EvaluationError(f"the score {number:g} is above the maximum of {self.max:g}")


@dataclass(frozen=True, slots=True)
class Criterion(Output):
    """One of several outputs of an evaluator, each of which gives a score of its own."""

    description: str = ""
    """The question that a judge is asked."""
    skip_if_empty: tuple[str, ...] = ()
    """A judge's parameters that, when empty, mean that this criterion does not apply."""

    @property
    def _takes_booleans(self) -> bool:
        return self.min is None or self.max is None


def check_criteria(names: Collection[str]) -> None:
    """Raises ValueError with a message for the user."""
    if not 1 <= len(names) <= MAX_CRITERIA:
        raise ValueError(f"needs from 1 to {MAX_CRITERIA} criteria")
    for name in names:
        if not _CRITERION_NAME.fullmatch(name):
            rule = "up to 50 letters, digits, '_' and '-', and start with a letter"
            raise ValueError(f"a criterion's name must have {rule}, unlike {name[:60]!r}")
        if name.lower() in _RESERVED_NAMES:
            raise ValueError(f"a criterion cannot be named {name!r}; choose another name")
    if len({name.lower() for name in names}) < len(names):
        raise ValueError("two criteria have names that differ only in case")


def choices_of(given: Choices) -> tuple[Choice, ...]:
    """Parse the choices as a user wrote them. Raises ValueError with a message for the user."""
    if isinstance(given, str) or not isinstance(given, Sequence | Mapping):
        raise ValueError("must be a list of labels, or labels with their scores")
    entries = given.items() if isinstance(given, Mapping) else ((each, None) for each in given)
    choices = tuple(_choice(label, value) for label, value in entries)
    if not 2 <= len(choices) <= MAX_CHOICES:
        raise ValueError(f"needs from 2 to {MAX_CHOICES} labels")
    if len({each.label.casefold() for each in choices}) < len(choices):
        raise ValueError("has a label twice, or two that differ only in case")
    if len({each.score is None for each in choices}) > 1:
        raise ValueError("must give a score to every label, or to none")
    return choices


def _choice(label: Any, value: Any) -> Choice:
    if isinstance(label, bool | int):
        label = str(label).lower()
    if not isinstance(label, str) or not label.strip():
        raise ValueError("each label must be text that is not blank")
    if isinstance(value, Mapping) and value.keys() <= {"score", "description"}:
        value = (value.get("score"), value.get("description"))
    is_pair = isinstance(value, list | tuple) and len(value) == 2
    score, description = value if is_pair else (value, None)
    is_number = isinstance(score, int | float) and abs(score) < 1e300 and math.isfinite(score)
    if not (score is None or is_number) or not isinstance(description, str | None):
        raise ValueError(f"'{label}' needs a score, or a pair of score and description")
    return Choice(label.strip(), None if score is None else float(score), description)
