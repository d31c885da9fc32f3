"""The built-in `levenshtein_distance`, the edit distance between two texts."""

from rapidfuzz.distance import Levenshtein, Postfix, Prefix

from spanjudge.evals.errors import EvaluationError

# The work grows with the product of the lengths, and cannot be interrupted once it has begun.
MAX_CHARACTER_PAIRS = 100_000 * 100_000


def levenshtein_distance(expected: str, actual: str, case_sensitive: bool = True) -> int:
    """The fewest insertions, deletions and replacements of characters between two texts."""
    if not case_sensitive:
        expected, actual = expected.casefold(), actual.casefold()
    expected, actual = _differing_middles(expected, actual)
    if len(expected) * len(actual) > MAX_CHARACTER_PAIRS:
        raise EvaluationError(
            f"the texts differ over {len(expected):,} and {len(actual):,} characters, and the "
            f"product may be at most {MAX_CHARACTER_PAIRS:,}; map a shorter part of them"
        )
    return Levenshtein.distance(expected, actual)


def _differing_middles(one: str, other: str) -> tuple[str, str]:
    start = Prefix.similarity(one, other)
    one, other = one[start:], other[start:]
    end = Postfix.similarity(one, other)
    return one[: len(one) - end], other[: len(other) - end]
