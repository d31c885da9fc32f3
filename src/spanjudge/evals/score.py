"""Score, the result of an evaluation, and the conversion of a function's return value to one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

Kind = Literal["code", "llm", "human"]
Direction = Literal["maximize", "minimize"]

_KINDS = get_args(Kind)
_DIRECTIONS = (*get_args(Direction), None)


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


def _is_finite(number: float) -> bool:
    try:
        return math.isfinite(number)
    except (TypeError, OverflowError):
        return False
