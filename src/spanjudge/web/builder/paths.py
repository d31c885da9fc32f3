"""Which paths lead to something in this payload?"""

import json
import re
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from spanjudge.evals.json_values import parse_json
from spanjudge.evals.paths import MAX_PATH_LENGTH

MAX_PATHS = 2000

_GLIMPSE = 160
_PLAIN_KEY = re.compile(r"[^\W\d]\w*")


def paths_in(payload: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Each with a glimpse of its value. The shortest come first, and are kept if there are many."""
    found: list[tuple[str, str]] = []
    waiting = deque(_steps("", payload))
    while waiting and len(found) < MAX_PATHS:
        path, value = waiting.popleft()
        if value is not None and len(path) <= MAX_PATH_LENGTH:
            found.append((path, glimpse(value)))
            waiting.extend(_steps(path, value))
    return found


def glimpse(value: Any) -> str:
    """One short line."""
    is_text = isinstance(value, str) and value.strip()
    text = value if is_text else json.dumps(value, ensure_ascii=False, default=str)
    return " ".join(text[:_GLIMPSE].split()) + ("…" if len(text) > _GLIMPSE else "")


def _steps(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            value = parse_json(value)
    if isinstance(value, Mapping):
        yield from ((_with_key(path, str(key)), inner) for key, inner in value.items())
    elif isinstance(value, list) and value:
        # Only the ends mean the same thing in the next payload, whose list has another length.
        yield f"{path}[0]", value[0]
        yield f"{path}[-1]", value[-1]
        if len(value) > 1 and all(isinstance(each, Mapping) for each in value):
            for key in value[0]:
                column = [each[key] for each in value if each.get(key) is not None]
                if column and not any(isinstance(each, Mapping | list) for each in column):
                    yield _with_key(f"{path}[*]", key), tuple(column)  # A tuple is not entered.


def _with_key(path: str, key: str) -> str:
    if _PLAIN_KEY.fullmatch(key):
        return f"{path}.{key}" if path else key
    escaped = key.replace("\\", "\\\\").replace("'", "\\'")
    return f"{path}['{escaped}']"
