"""The entries of `skip_if_empty`: a variable or a path into one, or several joined by `or`.

>>> is_empty("context or tool_calls[*].result", {"tool_calls": [{"result": None}]}.get)
True
"""

import re
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

from spanjudge.evals.errors import NotApplicableError
from spanjudge.evals.paths import compile_path

_VARIABLE = re.compile(r"[^.\[]*")


def variables_of(entry: str) -> list[str]:
    return [_variable_of(each) for each in _alternatives(entry)]


def restricted(entries: Iterable[str], variables: Container[str]) -> list[str]:
    """The entries without their alternatives that read another variable."""
    kept = ([x for x in _alternatives(each) if _variable_of(x) in variables] for each in entries)
    return [" or ".join(each) for each in kept if each]


def is_empty(entry: str, value_of: Callable[[str], Any]) -> bool:
    """Whether each of the entry's alternatives is empty. Raises PathError."""
    values = []
    for each in _alternatives(entry):
        value = value_of(variable := _variable_of(each))
        values.append(value if each == variable else compile_path(each).find({variable: value}))
    return all(map(_is_empty_value, values))


def empty_error(entry: str) -> NotApplicableError:
    names = [repr(each) for each in _alternatives(entry)]
    listed = " and ".join(names)
    reason = f"parameters {listed} are empty" if names[1:] else f"parameter {listed} is empty"
    return NotApplicableError(reason)


def _alternatives(entry: str) -> list[str]:
    return [each.strip() for each in entry.split(" or ")]


def _variable_of(alternative: str) -> str:
    return _VARIABLE.findall(alternative)[0]  # type: ignore[no-any-return]


def _is_empty_value(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, list | tuple | Mapping) and not value)
