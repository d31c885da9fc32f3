"""Compiles a user's regular expression with RE2, which matches any pattern in linear time."""

from functools import lru_cache
from typing import Any

import re2


@lru_cache(maxsize=1024)
def compile_pattern(pattern: str, *, captures: bool = True) -> Any:
    """The result matches bytes, and much faster without `captures`. Raises ValueError."""
    options = re2.Options()
    options.log_errors = False  # Otherwise RE2 writes a bad pattern to stderr.
    options.never_capture = not captures
    try:
        return re2.compile(pattern.encode(), options)
    except UnicodeError:
        cause = "not text"
    except re2.error as error:
        # After its colon, the message quotes the pattern, which may come from a span.
        cause = error.args[0].decode(errors="replace").partition(":")[0]
    raise ValueError(
        f"is not a valid pattern ({cause}); the syntax is RE2's, "
        "which has no lookaround and no backreferences"
    )
