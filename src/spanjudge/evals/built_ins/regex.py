"""The built-in `regex`. It uses RE2, which takes linear time for any pattern and text."""

from functools import lru_cache
from typing import Annotated, Any

import re2


@lru_cache(maxsize=128)
def _compiled(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False  # Otherwise RE2 writes a bad pattern to stderr.
    options.never_capture = True  # Only yes or no is needed, which is much faster.
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        # After its colon, the message quotes the pattern, which may come from a span.
        cause = error.args[0].decode(errors="replace").partition(":")[0]
        raise ValueError(
            f"is not a valid pattern ({cause}); the syntax is RE2's, "
            "which has no lookaround and no backreferences"
        ) from None


def regex(pattern: Annotated[str, _compiled], text: str, full_match: bool = False) -> bool:
    """Whether a regular expression matches somewhere in a text, or the whole of it."""
    compiled = _compiled(pattern)
    match = compiled.fullmatch if full_match else compiled.search
    return match(text.encode()) is not None
