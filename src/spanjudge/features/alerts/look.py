"""What does a condition get to see, and what does it answer?"""

from dataclasses import dataclass, field
from typing import Any

from spanjudge.catalog import Attachment
from spanjudge.catalog.models import AlertSpec
from spanjudge.store.features.alerts import AlertState

CHECK_SECONDS = 60
"""For all replicas together, since each further look is a further chance of a false alarm."""


@dataclass(frozen=True)
class AlertContext:
    spec: AlertSpec
    attachment: Attachment | None
    """None if it watches feedback."""
    before: AlertState
    """After an edit it is not firing here, so that the new condition is judged afresh."""
    created_at: float
    now: float


@dataclass(frozen=True)
class ConditionResult:
    is_firing: bool
    summary: str
    memo: dict[str, Any] = field(default_factory=dict)
    """Kept while it fires. `since` is the start of the traffic that is at fault."""
    holds_for: float = CHECK_SECONDS
    """The seconds until the next check."""

    @classmethod
    def unchanged(cls, state: AlertState) -> "ConditionResult":
        return cls(state.is_firing, state.summary, state.memo)
