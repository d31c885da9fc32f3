"""Which rows does the mapping have, and what does each make of a real payload?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from spanjudge.catalog.attachments import PAYLOAD_FIELDS
from spanjudge.evals import InputMapping, MappingError, Missing, Parameter
from spanjudge.web.builder.paths import glimpse


@dataclass
class MappingRow:
    parameter: Parameter
    is_field: bool
    """Whether payloads have a field of its name."""
    only_in: Sequence[int] = ()
    """If the draft does not use it, the saved versions of the prompt that do."""
    mapping: InputMapping | None = None
    """Of this one alone, so that a fault in another row does not hide its value."""
    problem: str | None = None
    doubt: str | None = None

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
            "fallback": glimpse(self.parameter.default) if has_default else None,
            "onlyIn": self.only_in,
        }

    def value_in(self, payload: Mapping[str, Any]) -> str | None:
        bound = self.mapping.bind(payload) if self.mapping else None
        if bound is None or isinstance(bound, Missing):
            return None
        return None if self.only_in and bound[self.name] is None else glimpse(bound[self.name])


def variables_of(
    parameters: Mapping[str, Parameter],
    saved_variables: Mapping[str, list[int]],
    attachment: Mapping[str, Any],
) -> Iterator[MappingRow]:
    """After the draft's own come those that a candidate or a rollback needs mapped."""
    fields = [
        *PAYLOAD_FIELDS.get(attachment.get("target", ""), ()),
        *attachment.get("extraction", ()),
    ]
    given = {name for section in attachment["input_mapping"].values() for name in section}
    others = {
        name: Parameter(name, required=False)
        for name in saved_variables
        if name not in parameters and (name in given or name not in fields)
    }
    for name, parameter in {**parameters, **others}.items():
        variable = MappingRow(
            parameter, name in fields, saved_variables[name] if name in others else ()
        )
        paths, literals = (
            {name: mapped[name]}
            if name in (mapped := attachment["input_mapping"].get(x, {}))
            else {}
            for x in ("path_mapping", "literal_mapping")
        )
        try:
            mapping = InputMapping({name: parameter}, paths, literals)
            variable.doubt = next(map(str, mapping.check_against(fields)), None)
            variable.mapping = mapping
        except MappingError as error:
            unbound = (
                f"a {attachment.get('target')} has no field '{name}'; give it a path or a literal"
            )
            said = str(error).removeprefix(f"parameter {name!r}").lstrip(": ")
            variable.problem = said if error.location else unbound
        yield variable
