"""Implements the `spanjudge dataset` commands."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import typer
from pydantic import BaseModel, ValidationError

from spanjudge.cli.commands.options import Pairs
from spanjudge.cli.terminal import console, print_json, printable, table, warn
from spanjudge.config import load_topology
from spanjudge.features.datasets import import_export, storage
from spanjudge.features.datasets.from_traffic import TrafficSelection, add_matches, add_traffic
from spanjudge.features.datasets.import_export import MAX_FILE_BYTES, ColumnMapping, FileFormat
from spanjudge.features.experiments import bindings, listing
from spanjudge.features.experiments.specs import BindingSpec
from spanjudge.runtime.context import Context, open_context
from spanjudge.runtime.errors import InvalidRequestError
from spanjudge.store.preconditions import ANY, UNCONDITIONAL, Precondition, StaleEditError

Model = TypeVar("Model", bound=BaseModel)

_ONLY_NEW = Precondition(none_match=frozenset([ANY]))


def validate_fields(model: type[Model], fields: Mapping[str, Any]) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise InvalidRequestError.of(error) from None


class MappingOptions(NamedTuple):
    paths: Pairs
    literals: Pairs
    json_literals: Pairs

    def as_fields(self) -> dict[str, Any]:
        given = _parse_pairs(self.json_literals)
        values = {
            name: _parse_json_option(text, f"--literal-json {name}") for name, text in given.items()
        }
        return {
            "path_mapping": _parse_pairs(self.paths),
            "literal_mapping": _parse_pairs(self.literals) | values,
        }


def _parse_pairs(pairs: Pairs) -> dict[str, str]:
    if malformed := [pair for pair in pairs or () if "=" not in pair]:
        raise InvalidRequestError(f"write {malformed[0]!r} as PARAMETER=VALUE")
    return {name.strip(): value for name, value in (x.split("=", 1) for x in pairs or ())}


def _parse_json_option(text: str, option: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise InvalidRequestError(f"{option} is not valid JSON: {error}") from None


async def list_datasets(context: Context, as_json: bool) -> None:
    found = await listing.bindings_by_dataset(context.database)
    if as_json:
        return print_json(list(found))
    rows = [
        (each.name, each.examples, each.labelled, ", ".join(x.name for x in bound))
        for each, bound in found.items()
    ]
    none = "There are no datasets. Make one with `spanjudge dataset import` or `add`."
    return console().print(
        table(["dataset", "examples", "labelled", "evaluators"], rows) if rows else none
    )


async def import_file(
    name: str,
    file: Path,
    columns: ColumnMapping,
    encoding: str,
    topology: Path | None,
    *,
    dry_run: bool,
) -> int:
    parsed = _read_file(file, columns, encoding)
    if dry_run:
        if parsed.total_lines:
            warn(storage.describe_totals(parsed.total_lines), "note")
        sys.stdout.buffer.write(import_export.serialize_examples(parsed.examples, "jsonl"))
        return 0
    async with open_context(load_topology(topology)) as context:
        print(await import_export.add_file(context.database, name, parsed))
    return 0


def _read_file(file: Path, columns: ColumnMapping, encoding: str) -> import_export.ParsedFile:
    try:
        with file.open("rb") as opened:
            body = opened.read(MAX_FILE_BYTES + 1)
        if len(body) > MAX_FILE_BYTES:
            raise InvalidRequestError(f"a file may be {MAX_FILE_BYTES // 2**20} MiB at most")
        return import_export.parse_file(body, columns, encoding)
    except OSError as error:
        raise InvalidRequestError(f"{file}: {error.strerror}") from None
    except InvalidRequestError as error:
        raise InvalidRequestError(f"{file}: {error}") from None


async def export(context: Context, name: str, file_format: FileFormat) -> None:
    examples = await storage.read_examples(context.database, name)
    sys.stdout.buffer.write(import_export.serialize_examples(examples, file_format))


async def add(context: Context, fields: Mapping[str, Any], limit: int) -> None:
    selection, added = validate_fields(TrafficSelection, fields), None
    if selection.ids:
        print(await add_traffic(context, selection))
        return
    try:
        async for so_far in add_matches(context, selection, limit):
            added = so_far
    finally:  # What was added before a failure stays.
        if added:
            print(added)
    if added and added.next_cursor:
        warn(f"stopped at {limit:,} matches; raise --limit to search older traffic too", "note")


async def bind(
    context: Context,
    dataset: str,
    fields: Mapping[str, Any],
    mapping: MappingOptions,
    output: str | None,
    may_replace: bool,
) -> None:
    more = {
        "input_mapping": mapping.as_fields(),
        "output": _parse_json_option(output or "null", "--output"),
    }
    binding = validate_fields(BindingSpec, {**fields, **more})
    bound = await listing.list_bindings(context.database, dataset)
    try:
        expected = UNCONDITIONAL if may_replace or binding in bound else _ONLY_NEW
        await bindings.bind(context, dataset, binding, expected)
    except StaleEditError as error:
        advice = "Give this one another name with --as, or add --replace"
        raise InvalidRequestError(f"{error}. {advice}") from None
    print(f"Experiments on '{dataset}' will use '{binding.name}'.")


async def unbind(context: Context, dataset: str, name: str) -> None:
    await bindings.unbind(context, dataset, name)
    print(f"Experiments on '{dataset}' will no longer use '{name}'.")


async def remove(context: Context, name: str, yes: bool) -> None:
    found = await storage.read_dataset(context.database, name)
    what = printable(f"'{name}', with its {found.examples:,} examples and its experiments")
    if confirm_removal(what, yes):
        await storage.remove_dataset(context.database, name)
        print(f"Removed {what}.")


def confirm_removal(what: str, yes: bool) -> bool:
    if not yes and not sys.stdin.isatty():
        raise InvalidRequestError(f"add --yes to remove {what}")
    return yes or typer.confirm(f"Remove {what}?")
