"""The state of a filter while it runs on one target, and the limits on its work."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from spanjudge.extraction import TracePayload

# Work is counted and not timed, so that every replica decides the same for the same target.
MAX_STEPS = 2_000_000
MAX_TRACE_STEPS = 10 * MAX_STEPS
"""The limit for a span filter over all the spans of one trace."""
CHARACTERS_PER_STEP = 64

Annotations = Mapping[str, dict[str, Any]]
"""The target's annotations by name, each with its `label`, `score` and `explanation`."""
PartAnnotations = Mapping[tuple[str | None, str | None], Annotations]
"""The annotations of the spans and traces within a target, by trace id and span id."""


class FilterWorkError(Exception):
    """A filter would take too long on one target. It would do so again, so do not retry."""


@dataclass(slots=True)
class FilterSubject:
    """A span, trace or session that a filter reads. `trace` is a span's trace, or the trace."""

    payload: Mapping[str, Any]
    trace: TracePayload | None = None


class FilterScope(FilterSubject):
    """The target that a filter runs on, with the loop variables and the steps that are left."""

    __slots__ = ("annotations", "part_annotations", "steps_left", "variables")

    def __init__(
        self,
        payload: Mapping[str, Any],
        trace: TracePayload | None,
        annotations: Annotations | None = None,
    ) -> None:
        self.payload = payload
        self.trace = trace
        self.annotations = annotations or {}
        self.part_annotations: PartAnnotations = {}
        self.steps_left = MAX_STEPS
        self.variables: dict[int, Any] = {}

    def spend(self, steps: int) -> None:
        self.steps_left -= steps
        if self.steps_left < 0:
            raise FilterWorkError(
                f"the filter needs more than {MAX_STEPS:,} steps on this target; "
                "avoid a loop within a loop, or put a cheap condition before it"
            )

    def spend_on_text(self, *texts: str) -> None:
        self.spend(sum(map(len, texts)) // CHARACTERS_PER_STEP)


Closure = Callable[[FilterScope], Any]
"""A compiled expression. It returns None for a value that is unknown."""
