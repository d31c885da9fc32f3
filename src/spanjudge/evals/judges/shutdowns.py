"""The dates on which OpenAI has announced that its models shut down.

They come from the installed `openai` package, so upgrading that package updates them.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

# The package has the dates only in this module's docstring, as a list of `"name", "name": ...`.
_MODELS_MODULE = "openai/types/shared/chat_model.py"
_ANNOUNCEMENT = re.compile(r'((?:"[^"\s]+",?\s*)+):\s+Announced\s+shutdown\s+date:\s+([\d-]{10})')


def listed_shutdown_date(model: str) -> date | None:
    """The model's name may have a gateway's prefix, as in `openai/gpt-6-luna`."""
    return _listed().get(model.lower().rpartition("openai/")[2])


def date_in(value: Any) -> date | None:
    """The date that an ISO date or time begins with."""
    with suppress(ValueError):
        return date.fromisoformat(str(value)[:10])
    return None


@cache
def _listed() -> Mapping[str, date | None]:
    with suppress(OSError):
        source = Path(str(distribution("openai").locate_file(_MODELS_MODULE))).read_text("utf-8")
        return {
            name: date_in(day)
            for names, day in _ANNOUNCEMENT.findall(source.partition('"""')[2])
            for name in re.findall(r'"([^"]+)"', names)
        }
    return {}
