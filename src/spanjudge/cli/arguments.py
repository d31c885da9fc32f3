"""Turns the text of commands' arguments into the values that features take."""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from spanjudge.catalog import CatalogState
from spanjudge.cli.commands.options import Pairs
from spanjudge.config import ConfigError, Problem, did_you_mean
from spanjudge.features.status.status import list_projects
from spanjudge.runtime.context import Context
from spanjudge.runtime.errors import InvalidRequestError, NotFoundError
from spanjudge.store.catalog import EntryKey
from spanjudge.store.engine.projects import JUDGE_PREFIX

Model = TypeVar("Model", bound=BaseModel)


def attachment_named(text: str, state: CatalogState) -> EntryKey:
    """`text` is NAME or PROJECT/NAME."""
    keys = [entry.key for entry, _ in state.present("attachment")]
    matches = [key for key in keys if text in (key.path, key.name)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        paths = ", ".join(key.path for key in matches)
        raise ConfigError(f"several attachments are named '{text}'; give one of: {paths}")
    names = {key.path if "/" in text else key.name for key in keys}
    hint = did_you_mean(text, names) if names else "there are none yet"
    raise ConfigError(f"no attachment is named '{text}'; {hint}")


async def only_project(context: Context, score: str | None = None) -> str:
    """The one project with an attachment that gives `score`, or else the database's only one."""
    attachments = (await context.current_catalog()).by_id.values()
    names = {x.spec.project for x in attachments if score in (x.spec.name, *x.outputs)}
    if not names:
        names = {x.name for x in await list_projects(context.database)}
        names |= {x.spec.project for x in attachments}
        names = {x for x in names if not x.startswith(JUDGE_PREFIX)}
    if not names:
        raise NotFoundError("there are no projects yet")
    if len(names) > 1:
        raise ConfigError(f"give --project, with one of: {', '.join(sorted(names))}")
    return names.pop()


def validate_fields(model: type[Model], fields: Mapping[str, Any]) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise InvalidRequestError.of(error) from None


def validate_options(model: type[Model], options: Mapping[str, Any]) -> Model:
    """For a model whose fields have the names of options, which the error then gives."""
    try:
        return model.model_validate(options)
    except ValidationError as error:
        raise ConfigError(f"--{Problem.from_pydantic(error.errors()[0])}") from None


def parse_mapping(paths: Pairs, literals: Pairs, json_literals: Pairs) -> dict[str, Any]:
    """The fields of an input mapping, from `--map`, `--literal` and `--literal-json`."""
    given = parse_pairs(json_literals)
    values = {name: parse_json(text, f"--literal-json {name}") for name, text in given.items()}
    return {"path_mapping": parse_pairs(paths), "literal_mapping": parse_pairs(literals) | values}


def parse_pairs(pairs: Pairs, form: str = "PARAMETER=VALUE") -> dict[str, str]:
    if malformed := [pair for pair in pairs or () if "=" not in pair]:
        raise InvalidRequestError(f"write {malformed[0]!r} as {form}")
    return {name.strip(): value for name, value in (x.split("=", 1) for x in pairs or ())}


def parse_json(text: str, option: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise InvalidRequestError(f"{option} is not valid JSON: {error}") from None
