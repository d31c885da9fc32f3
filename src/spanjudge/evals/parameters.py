"""An evaluator's parameters, and the coercion of values to their types."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, get_args, get_origin

from spanjudge.evals.json_values import as_text


@dataclass(frozen=True, slots=True)
class Parameter:
    """One input of an evaluator.

    `type` is `str`, `bool`, `list[str]`, or `object` for anything. `check` is given the coerced
    value and raises ValueError if it is unusable. Its message follows the parameter's name
    ("has no word in it") and must not quote the value, which may come from a span.
    """

    name: str
    type: Any = object
    required: bool = True
    default: Any = None
    check: Callable[[Any], object] | None = None

    def coerce(self, value: Any) -> Any:
        """Convert a value to this parameter's type. A ValueError never quotes the value."""
        if convert := _CONVERSIONS.get(self.type):
            value = convert(value)
        if self.check:
            self.check(value)
        return value


def parameters_of(function: Callable[..., Any]) -> dict[str, Parameter]:
    """Read a function's parameters. `Annotated[str, check]` gives a parameter a check."""
    parameters = {}
    for name, declared in inspect.signature(function, eval_str=True).parameters.items():
        if declared.kind in (declared.VAR_POSITIONAL, declared.VAR_KEYWORD):
            continue
        hint, check = declared.annotation, None
        if get_origin(hint) is Annotated:
            hint, *notes = get_args(hint)
            check = next(filter(callable, notes), None)
        required = declared.default is declared.empty
        parameters[name] = Parameter(
            name,
            type=object if hint in (declared.empty, Any) else hint,
            required=required,
            default=None if required else declared.default,
            check=check,
        )
    return parameters


_BOOLEAN_WORDS = {
    **dict.fromkeys(["true", "yes", "on", "1"], True),
    **dict.fromkeys(["false", "no", "off", "0"], False),
}


def _as_boolean(value: Any) -> bool:
    if isinstance(value, bool):
        return value
    # Forms and attributes carry booleans as text, and bool("false") is true.
    if (answer := _BOOLEAN_WORDS.get(as_text(value).strip().lower())) is None:
        raise ValueError("must be true or false")
    return answer


def _as_texts(value: Any) -> list[str]:
    """Blank entries are dropped, because every text contains one."""
    if isinstance(value, str):
        value = [entry.strip() for entry in value.split(",")]
    elif isinstance(value, int | float):
        value = [value]
    elif not isinstance(value, list | tuple | set | frozenset):
        raise ValueError("must be a list, or comma-separated text")
    return [text for entry in value if entry is not None and (text := as_text(entry)).strip()]


_CONVERSIONS: dict[Any, Callable[[Any], Any]] = {
    str: as_text,
    bool: _as_boolean,
    list[str]: _as_texts,
}
