"""Validation that the topology and the catalog share: strict models, short forms and problems."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, StringConstraints, model_validator
from pydantic_core import PydanticCustomError

Location = tuple[str | int, ...]


class ConfigError(Exception):
    """The configuration is refused as a whole. The message has one line for each problem."""


@dataclass(frozen=True)
class Problem:
    location: Location
    message: str

    def __str__(self) -> str:
        path = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in self.location)
        return f"{path.removeprefix('.')}: {self.message}" if path else self.message

    def under(self, *parent: str | int) -> "Problem":
        return Problem((*parent, *self.location), self.message)

    @classmethod
    def from_pydantic(cls, error: Mapping[str, Any]) -> "Problem":
        """Convert a pydantic error without quoting the value, which may be a password."""
        location, message = error["loc"], error["msg"].removeprefix("Value error, ")
        match error["type"]:
            case "unknown_key":
                location = (*location, error["ctx"]["key"])
            case "missing":
                message = "is required"
            case "model_type" | "dict_type" | "model_attributes_type":
                message = "expected keys with values, as in 'key: value'"
            case "list_type":
                message = "expected a list, with '- ' before each entry"
        return cls(location, message.replace("Input should be", "must be"))


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return the closest known word as a hint, or else a list of them all."""
    choices = sorted(known)
    if close := difflib.get_close_matches(word.lower(), choices, n=1):
        return f"did you mean '{close[0]}'?"
    return f"expected one of: {', '.join(choices)}"


class StrictModel(BaseModel):
    """Refuses unknown keys with a suggestion. A key with no value counts as left out."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for key in data:
            if key not in cls.model_fields:
                shown = str(key).encode(errors="replace").decode()  # JSON allows lone surrogates.
                context = {"key": shown, "hint": did_you_mean(shown, cls.model_fields)}
                raise PydanticCustomError("unknown_key", "unknown key; {hint}", context)
        return {key: value for key, value in data.items() if value is not None}


def _split_commas(value: Any) -> Any:
    """Accept comma-separated text for a list, which is how an environment variable gives one."""
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


def _any_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _one_or_many(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


CommaSeparated = BeforeValidator(_split_commas)
AnyCase = BeforeValidator(_any_case)
OneOrMany = BeforeValidator(_one_or_many)
NonEmptyText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
