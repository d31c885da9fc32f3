"""What `find_themes` returns, and the error with which its steps give up."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

TextSource = Literal["explanation", "input"]
Trend = Literal["new", "growing"]
Progress = Callable[[str], None]
"""Takes a line that says how far a download has come."""


class ThemesUnavailableError(Exception):
    """Its message is one line that names the cause and the remedy."""


class ModelPendingError(ThemesUnavailableError):
    """The model is still being fetched."""


@dataclass(frozen=True)
class ThemeExample:
    annotation_id: str
    trace_id: str | None
    span_id: str | None
    session_id: str | None
    text: str
    """The explanation or the input, masked and shortened."""


@dataclass(frozen=True)
class Theme:
    title: str
    count: int
    """How many of the sampled failures belong to it."""
    share: float
    """Its share of all failures, from 0 to 1, with sampling weights."""
    trend: Trend | None
    """Null unless it is clearly more frequent than in the baseline. It is `new` if, besides, none
    of the baseline's sampled failures belongs to it."""
    source: TextSource
    examples: list[ThemeExample]
    annotation_ids: list[str]
    """All its members, the most typical first."""
    trace_ids: list[str]
    session_ids: list[str]
    """The members that are sessions. Their first traces are among `trace_ids`."""


@dataclass(frozen=True)
class Themes:
    themes: list[Theme] = field(default_factory=list)
    """The largest first."""
    ungrouped: int = 0
    """The sampled failures that are in no theme."""
    note: str | None = None
    """Why themes or their titles are missing, and what to do about it."""
    is_pending: bool = False
    """The model is being fetched, and `note` says how far that is. Ask again in a moment."""
    is_complete: bool = True
    """False if a step could not be taken, so that asking again may give more."""
