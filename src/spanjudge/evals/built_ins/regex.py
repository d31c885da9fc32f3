"""The built-in `regex`, which matches a text with a regular expression."""

from functools import partial
from typing import Annotated

from spanjudge.evals.patterns import compile_pattern

_compiled = partial(compile_pattern, captures=False)


def regex(pattern: Annotated[str, _compiled], text: str, full_match: bool = False) -> bool:
    """Whether a regular expression matches somewhere in a text, or the whole of it."""
    compiled = _compiled(pattern)
    match = compiled.fullmatch if full_match else compiled.search
    return match(text.encode()) is not None
