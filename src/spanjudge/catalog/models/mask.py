"""What an attachment hides from its evaluator."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, StringConstraints

from spanjudge.catalog.models.fields import OneOrMany
from spanjudge.config import StrictModel, did_you_mean
from spanjudge.evals.masking import Mask, check_pattern

_MASKED_KINDS = ("emails", "cards", "keys")
_MAX_PATTERNS = 50

Pattern = Annotated[str, StringConstraints(max_length=1000), AfterValidator(check_pattern)]


class MaskSpec(StrictModel):
    """The kinds of data to hide from an evaluator."""

    emails: bool = True
    cards: bool = True
    """Numbers of 13 to 19 digits that pass the Luhn check."""
    keys: bool = True
    """API keys, tokens and passwords."""
    patterns: Annotated[list[Pattern], OneOrMany] = []
    """Regular expressions for more text to hide, in RE2's syntax."""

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
            raise ValueError(
                f"'{name}' is not a kind of data to mask; {did_you_mean(name, _MASKED_KINDS)}"
            )
    return {kind: kind in names for kind in _MASKED_KINDS}


def _limit_patterns(mask: MaskSpec | None) -> MaskSpec | None:
    if mask and len(mask.patterns) > _MAX_PATTERNS:
        raise ValueError(f"has {len(mask.patterns):,} patterns, and may have {_MAX_PATTERNS}")
    return mask


Masking = Annotated[
    MaskSpec | None, BeforeValidator(_expand_short_mask), AfterValidator(_limit_patterns)
]
"""A mask as a user writes it. A mask that joins several of these has no limit on patterns."""
