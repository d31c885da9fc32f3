"""What a write expects to replace, so that an edit from an outdated page or program is refused.

Call `Precondition.check` inside the transaction that writes, with the value that is stored now.
"""

import hashlib
import json
from dataclasses import dataclass

ANY = "*"


class StaleEditError(Exception):
    """What is stored is not what the writer expected. Nothing was saved."""


def entity_tag(value: object) -> str:
    """A version number stands for itself. Any other value, such as a definition, is digested."""
    if isinstance(value, int):
        return str(value)
    text = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Precondition:
    """The entity tags of HTTP's `If-Match` and `If-None-Match`."""

    match: frozenset[str] | None = None
    none_match: frozenset[str] = frozenset()

    def check(self, subject: str, current: object) -> None:
        """`current` is None if nothing is stored. `subject` is as in "the tag 'live'"."""
        tags = set() if current is None else {ANY, entity_tag(current)}
        if tags & self.none_match:
            raise StaleEditError(f"{subject} already exists; nothing was saved")
        if self.match is not None and not tags & self.match:
            what = "no longer exists" if current is None else "was changed after you read it"
            raise StaleEditError(f"{subject} {what}; nothing was saved")


UNCONDITIONAL = Precondition()
