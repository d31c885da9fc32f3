"""The identity of a span, trace or session, and the stored fragments that make it up."""

import hashlib
from typing import Literal, NamedTuple

TargetType = Literal["span", "trace", "session"]

MAX_TURNS = 5000
"""A session with more traces is not judged. Its id is most likely shared by many users."""


class Part(NamedTuple):
    """The fragments of one trace, from one revision to another.

    Each batch that brings new spans adds a fragment, and raises the trace's revision by one.
    """

    trace_row: int
    first_revision: int
    last_revision: int


class Target(NamedTuple):
    project: str
    type: TargetType
    trace_id: str | None = None
    span_id: str | None = None
    session_id: str | None = None
    """A span or trace has it too, where known, so that its verdict can go on the session."""
    revision: int = 1
    parts: tuple[Part, ...] = ()
    start_ns: int = 0
    """When its trace or session began; zero if that is not known."""
    has_lost_turns: bool = False
    """Whether a session's traces have expired. `parts` cannot tell once their rows are gone."""

    @property
    def is_too_long(self) -> bool:
        """If it is true, `parts` has only some of the session's turns."""
        return len(self.parts) > MAX_TURNS

    @property
    def sampling_id(self) -> str:
        return (self.session_id if self.type == "session" else self.trace_id) or ""

    @property
    def key(self) -> str:
        """The stored key: short, ASCII, and the same at every revision."""
        match self.type:
            case "span":
                return f"{self.trace_id}:{self.span_id}"
            case "trace":
                return f"{self.trace_id}"
        return "session:" + session_key(self.session_id or "").hex()

    def narrowed_to(self, trace_id: str | None, span_id: str | None) -> "Target":
        """The trace or span within it that has these ids. With neither, the target itself."""
        if not (trace_id or span_id):
            return self
        kind: TargetType = "span" if span_id else "trace"
        return Target(self.project, kind, trace_id or self.trace_id, span_id)

    def verdict_key(self, attachment_id: int) -> str:
        """Ties together all runs and annotations of one attachment on this target."""
        return f"{attachment_id}/{self.key}"


def session_key(session_id: str) -> bytes:
    return hashlib.sha256(session_id.encode(errors="replace")).digest()[:16]
