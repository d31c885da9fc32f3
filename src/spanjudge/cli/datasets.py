"""What do the commands on datasets do?"""

import json
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import typer
from pydantic import BaseModel, ValidationError

from spanjudge.cli.commands.options import Pairs
from spanjudge.cli.terminal import console, print_json, printable, table, warn
from spanjudge.config import load_topology
from spanjudge.features.datasets import editing
from spanjudge.features.datasets.choosing import TrafficSelection, add_matches, add_traffic
from spanjudge.features.datasets.files import MAX_FILE_BYTES, read_examples, write_examples
from spanjudge.features.datasets.records import Columns
from spanjudge.features.experiments import bindings
from spanjudge.features.experiments.specs import BindingSpec
from spanjudge.runtime.context import Context, open_context
from spanjudge.runtime.errors import InvalidRequestError
from spanjudge.store.features import datasets
from spanjudge.store.features.datasets import Example
from spanjudge.store.preconditions import ANY, UNCONDITIONAL, Precondition, StaleEditError

Model = TypeVar("Model", bound=BaseModel)

_ONLY_NEW = Precondition(none_match=frozenset([ANY]))


def checked(model: type[Model], fields: Mapping[str, Any]) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise InvalidRequestError.of(error) from None


class MappingOptions(NamedTuple):
    paths: Pairs
    literals: Pairs
    json_literals: Pairs

    def as_fields(self) -> dict[str, Any]:
        given = _by_name(self.json_literals)
        values = {name: _parsed(text, f"--literal-json {name}") for name, text in given.items()}
        return {
            "path_mapping": _by_name(self.paths),
            "literal_mapping": _by_name(self.literals) | values,
        }


def _by_name(pairs: Pairs) -> dict[str, str]:
    if odd := [pair for pair in pairs or () if "=" not in pair]:
        raise InvalidRequestError(f"write {odd[0]!r} as PARAMETER=VALUE")
    return {name.strip(): value for name, value in (x.split("=", 1) for x in pairs or ())}


def _parsed(text: str, option: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise InvalidRequestError(f"{option} is not valid JSON: {error}") from None


async def list_datasets(context: Context, as_json: bool) -> None:
    async with context.database.read() as tx:
        found = await datasets.find(tx)
        bound = {each.id: await bindings.bindings_of(tx, each.id) for each in found}
    if as_json:
        return print_json(found)
    rows = [
        (each.name, each.examples, each.labelled, ", ".join(x.name for x in bound[each.id]))
        for each in found
    ]
    none = "There are no datasets. Make one with `spanjudge dataset import` or `add`."
    return console().print(
        table(["dataset", "examples", "labelled", "evaluators"], rows) if rows else none
    )


async def import_file(
    name: str, file: Path, columns: Columns, encoding: str, topology: Path | None, *, dry_run: bool
) -> int:
    totals: list[int] = []
    examples = _read(file, columns, encoding, totals.append)
    if dry_run:
        if totals:
            warn(editing.describe_totals(totals), "note")
        sys.stdout.buffer.write(write_examples(examples, "jsonl"))
        return 0
    async with open_context(load_topology(topology)) as context:
        added = await editing.add_examples(context.database, name, examples)
    print(replace(added, total_lines=totals))
    return 0


def _read(
    file: Path, columns: Columns, encoding: str, on_total: Callable[[int], object]
) -> list[Example]:
    try:
        with file.open("rb") as opened:
            body = opened.read(MAX_FILE_BYTES + 1)
        if len(body) > MAX_FILE_BYTES:
            raise InvalidRequestError(f"a file may be {MAX_FILE_BYTES // 2**20} MiB at most")
        return read_examples(body, columns, encoding, on_total)
    except OSError as error:
        raise InvalidRequestError(f"{file}: {error.strerror}") from None
    except InvalidRequestError as error:
        raise InvalidRequestError(f"{file}: {error}") from None


async def export(context: Context, name: str, file_format: str) -> None:
    examples = await editing.all_examples(context.database, name)
    sys.stdout.buffer.write(write_examples(examples, "csv" if file_format == "csv" else "jsonl"))


async def add(context: Context, fields: Mapping[str, Any], limit: int) -> None:
    choice, added = checked(TrafficSelection, fields), None
    if choice.ids:
        print(await add_traffic(context, choice))
        return
    try:
        async for so_far in add_matches(context, choice, limit):
            added = so_far
    finally:  # What was added before a failure stays.
        if added:
            print(added)
    if added and added.next_cursor:
        warn(f"it stopped at {limit:,}, and older traffic may match too; raise --limit", "note")


async def bind(
    context: Context,
    dataset: str,
    fields: Mapping[str, Any],
    mapping: MappingOptions,
    output: str | None,
    may_replace: bool,
) -> None:
    more = {"input_mapping": mapping.as_fields(), "output": _parsed(output or "null", "--output")}
    binding = checked(BindingSpec, {**fields, **more})
    async with context.database.read() as tx:
        bound = await bindings.bindings_of(tx, (await editing.dataset_named(tx, dataset)).id)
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
    async with context.database.read() as tx:
        found = await editing.dataset_named(tx, name)
    what = printable(f"'{name}', with its {found.examples:,} examples and its experiments")
    if confirm_removal(what, yes):
        await editing.remove_dataset(context.database, name)
        print(f"Removed {what}.")


def confirm_removal(what: str, yes: bool) -> bool:
    if not yes and not sys.stdin.isatty():
        raise InvalidRequestError(f"add --yes to remove {what}")
    return yes or typer.confirm(f"Remove {what}?")
