"""The built-in `contains`, which looks for words in a text."""

from typing import Annotated


def _has_a_word(words: list[str]) -> None:
    if not words:
        raise ValueError("has no word in it; give a list, or comma-separated text")


def contains(
    words: Annotated[list[str], _has_a_word],
    text: str,
    case_sensitive: bool = False,
    require_all: bool = False,
) -> bool:
    """Whether a text contains any, or all, of some words or phrases."""
    if not case_sensitive:
        words, text = [word.casefold() for word in words], text.casefold()
    found = (word in text for word in words)
    return all(found) if require_all else any(found)
