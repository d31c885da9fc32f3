"""The rows of the builder's input mapping, and the payload paths that it offers for them."""

import json
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from spanjudge.catalog.attachments import PAYLOAD_FIELDS
from spanjudge.evals import InputMapping, MappingError, Missing, Parameter
from spanjudge.evals.json_values import parse_json
from spanjudge.evals.judges.images import IMAGES
from spanjudge.evals.paths import MAX_PATH_LENGTH

MAX_PATHS = 2000

_EXCERPT_LENGTH = 160
_PLAIN_KEY = re.compile(r"[^\W\d]\w*")


@dataclass
class MappingRow:
    """One parameter of the evaluator, and where it gets its value."""

    parameter: Parameter
    is_field: bool
    """Whether payloads have a field with the parameter's name."""
    only_in: Sequence[int] = ()
    """The saved versions of the prompt that use the variable, if the draft does not."""
    mapping: InputMapping | None = None
    """The mapping of this parameter alone, so that a fault in another row hides no value."""
    problem: str | None = None
    warning: str | None = None

    @property
    def name(self) -> str:
        return self.parameter.name

    def as_row(self) -> dict[str, Any]:
        takes = {str: "text", bool: "boolean", list[str]: "texts"}.get(self.parameter.type, "any")
        has_default = not self.parameter.required and not self.only_in
        return {
            "name": self.name,
            "takes": takes,
            "isField": self.is_field,
            "fallback": excerpt(self.parameter.default) if has_default else None,
            "onlyIn": self.only_in,
        }

    def value_in(self, payload: Mapping[str, Any]) -> str | None:
        bound = self.mapping.bind(payload) if self.mapping else None
        if bound is None or isinstance(bound, Missing):
            return None
        return None if self.only_in and bound[self.name] is None else excerpt(bound[self.name])


def mapping_rows(
    parameters: Mapping[str, Parameter],
    saved_variables: Mapping[str, list[int]],
    attachment: Mapping[str, Any],
) -> Iterator[MappingRow]:
    """The draft's own parameters, then the variables that a candidate or a rollback needs."""
    target, given = attachment["target"], attachment["input_mapping"]
    fields = [*PAYLOAD_FIELDS.get(target, ()), *attachment.get("extraction", ())]
    if IMAGES in parameters and not parameters[IMAGES].required:
        fields.append(IMAGES)
    mapped = {name for section in given.values() for name in section}
    others = {
        name: Parameter(name, required=False)
        for name in saved_variables
        if name not in parameters and (name in mapped or name not in fields)
    }
    for name, parameter in {**parameters, **others}.items():
        row = MappingRow(parameter, name in fields, saved_variables[name] if name in others else ())
        sections = (given.get(each, {}) for each in ("path_mapping", "literal_mapping"))
        paths, literals = ({name: each[name]} if name in each else {} for each in sections)
        try:
            mapping = InputMapping({name: parameter}, paths, literals)
            row.warning = next(map(str, mapping.check_against(fields)), None)
            row.mapping = mapping
        except MappingError as error:
            unbound = f"a {target} has no field '{name}'; give it a path or a literal"
            cause = str(error).removeprefix(f"parameter {name!r}").lstrip(": ")
            row.problem = cause if error.location else unbound
        yield row


def paths_in(payload: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Paths to values, each with an excerpt. The shortest come first, and survive the limit."""
    found: list[tuple[str, str]] = []
    waiting = deque(_children("", payload))
    while waiting and len(found) < MAX_PATHS:
        path, value = waiting.popleft()
        if value is not None and len(path) <= MAX_PATH_LENGTH:
            found.append((path, excerpt(value)))
            waiting.extend(_children(path, value))
    return found


def excerpt(value: Any) -> str:
    """The start of the value, on one short line."""
    is_text = isinstance(value, str) and value.strip()
    text = value if is_text else json.dumps(value, ensure_ascii=False, default=str)
    return " ".join(text[:_EXCERPT_LENGTH].split()) + ("…" if len(text) > _EXCERPT_LENGTH else "")


def _children(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            value = parse_json(value)
    if isinstance(value, Mapping):
        yield from ((_with_key(path, str(key)), inner) for key, inner in value.items())
    elif isinstance(value, list) and value:
        # Only the first and last items mean the same in a payload whose list has another length.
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
