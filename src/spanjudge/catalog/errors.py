"""What can be wrong with an edit of the catalog, or with the name of an entry."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from spanjudge.config import Problem, did_you_mean
from spanjudge.store.catalog import (
    EntryKey,
)


class InvalidCatalogError(Exception):
    """Each problem's location is within what was given: an entry, or a whole catalog."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = list(problems)

    @classmethod
    def of(cls, message: str, *location: str | int) -> "InvalidCatalogError":
        return cls(Problem(location, message))


class UnknownEntryError(LookupError):
    def __init__(self, key: EntryKey, known: Sequence[str] = ()) -> None:
        message = f"there is no {key}"
        if key.kind == "attachment":
            message = f"project {key.scope!r} has no attachment {key.name!r}"
        super().__init__(f"{message}; {did_you_mean(key.name, known)}" if known else message)


@dataclass
class CheckResult:
    problems: list[Problem] = field(default_factory=list)
    """Any one of these refuses the whole edit."""
    warnings: list[Problem] = field(default_factory=list)
    """What is allowed but probably a mistake."""
    notes: list[str] = field(default_factory=list)
