"""The `dataset` commands."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from spanjudge.cli.commands import open_context_for
from spanjudge.cli.commands.options import (
    SINCE_HELP,
    AsJson,
    DatasetName,
    JsonLiterals,
    Literals,
    Pairs,
    TopologyFile,
    Yes,
)

app = typer.Typer(help="Keep examples for experiments.")

_SEVERAL = "Repeat it to make an object."

_example_option = partial(typer.Option, rich_help_panel="Example options")
_Input = Annotated[
    str | None, _example_option("--input", metavar="TEXT", help="The input, as text.")
]
_InputJson = Annotated[str | None, _example_option(metavar="JSON", help="The input, as JSON.")]
_Output = Annotated[str | None, _example_option(metavar="TEXT", help="The app's output, as text.")]
_OutputJson = Annotated[
    str | None, _example_option(metavar="JSON", help="The app's output, as JSON.")
]
_Expected = Annotated[
    str | None, _example_option(metavar="TEXT", help="The right answer, as text.")
]
_ExpectedJson = Annotated[
    str | None, _example_option(metavar="JSON", help="The right answer, as JSON.")
]
_Metadata = Annotated[
    Pairs, _example_option(metavar="KEY=TEXT", help="Set one key of the metadata. May be repeated.")
]
_AllMetadata = Annotated[
    str | None, _example_option(metavar="JSON", help="Set all of the metadata.")
]
_Label = Annotated[
    str | None, _example_option(metavar="TEXT", help="The label that a judge should give.")
]
_Owner = Annotated[
    str | None,
    typer.Option(
        "--project",
        metavar="PROJECT",
        help="The project that owns a new dataset.  [default: shared]",
    ),
]
_OutputIsExpected = Annotated[
    bool, typer.Option("--output-is-expected", help="Take the output as the right answer.")
]


@app.command("list")
async def list_datasets(as_json: AsJson = False, topology: TopologyFile = None) -> None:
    """Show each dataset's size and evaluators."""
    from spanjudge.cli.terminal import print_json, print_table
    from spanjudge.features.experiments.bindings import bindings_by_dataset

    async with open_context_for(topology) as context:
        found = await bindings_by_dataset(context.database)
    if as_json:
        print_json(list(found))
        return
    headings = ["dataset", "examples", "labelled", "evaluators", "project"]
    rows: list[list[object]] = [
        [x.name, x.examples, x.labelled, ", ".join(each.name for each in bound), x.project or ""]
        for x, bound in found.items()
    ]
    shown = slice(None if any(each.project for each in found) else -1)
    if_empty = "There are no datasets. Make one with `spanjudge dataset import` or `add`."
    print_table(headings[shown], [row[shown] for row in rows], if_empty)


@app.command("import")
async def import_file(
    name: DatasetName,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A CSV or JSON Lines file.")],
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="COLUMN", help=f"The column with the input. {_SEVERAL}"),
    ] = None,
    outputs: Annotated[
        list[str] | None,
        typer.Option("--output", metavar="COLUMN", help=f"The column with the output. {_SEVERAL}"),
    ] = None,
    expected: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN",
            help="The column with the right answer.  [default: `expected`, or else the output]",
        ),
    ] = None,
    encoding: Annotated[
        str,
        typer.Option(metavar="NAME", help="The file's encoding, such as windows-1252 or utf-16."),
    ] = "UTF-8",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the examples, and save nothing.")
    ] = False,
    project: _Owner = None,
    topology: TopologyFile = None,
) -> None:
    """Add all of a file's examples, or none. Extra columns go into the metadata."""
    from spanjudge.cli.terminal import warn
    from spanjudge.features.datasets import import_export, storage
    from spanjudge.features.datasets.import_export import MAX_FILE_BYTES
    from spanjudge.features.datasets.records import ColumnMapping
    from spanjudge.runtime.errors import InvalidRequestError

    try:
        with file.open("rb") as opened:
            body = opened.read(MAX_FILE_BYTES + 1)
        if len(body) > MAX_FILE_BYTES:
            raise InvalidRequestError(f"a file may be {MAX_FILE_BYTES // 2**20} MiB at most")
        columns = ColumnMapping(inputs or (), outputs or (), expected or ())
        parsed = import_export.parse_file(body, columns, encoding)
    except OSError as error:
        raise InvalidRequestError(f"{file}: {error.strerror}") from None
    except InvalidRequestError as error:
        raise InvalidRequestError(f"{file}: {error}") from None
    if dry_run:
        if parsed.total_lines:
            warn(storage.describe_totals(parsed.total_lines), "note")
        sys.stdout.buffer.write(import_export.serialize_examples(parsed.examples, "jsonl"))
        return
    async with open_context_for(topology, may_create=True) as context:
        print(await import_export.add_file(context.database, name, parsed, project))


@app.command()
async def export(
    name: DatasetName,
    file_format: Annotated[
        Literal["jsonl", "csv"],
        typer.Option("--format", metavar="jsonl|csv", help="The format to print."),
    ] = "jsonl",
    topology: TopologyFile = None,
) -> None:
    """Print the examples in a format that `import` reads."""
    from spanjudge.features.datasets import import_export, storage

    async with open_context_for(topology) as context:
        examples = await storage.read_examples(context.database, name)
    sys.stdout.buffer.write(import_export.serialize_examples(examples, file_format))


@app.command()
async def add(
    name: DatasetName,
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="ID", help="Ids of spans, traces or sessions.")
    ] = None,
    project: Annotated[
        str | None,
        typer.Option(
            "--project", metavar="PROJECT", help="Search this project, in place of giving ids."
        ),
    ] = None,
    condition: Annotated[
        str,
        typer.Option(
            "--filter", metavar="FILTER", help="Add only what matches, as in \"'refund' in input\"."
        ),
    ] = "",
    since: Annotated[str, typer.Option(metavar="TIME", help=SINCE_HELP)] = "",
    sessions: Annotated[
        bool, typer.Option("--sessions", help="Search sessions, not traces.")
    ] = False,
    limit: Annotated[
        int, typer.Option(metavar="N", min=1, help="Add at most this many matches, newest first.")
    ] = 100,
    output_is_expected: _OutputIsExpected = False,
    topology: TopologyFile = None,
) -> None:
    """Add stored traffic, by its ids or by a filter."""
    from spanjudge.cli.arguments import validate_fields
    from spanjudge.cli.terminal import warn
    from spanjudge.features.datasets.from_traffic import TrafficSelection, add_matches, add_traffic

    fields = {
        "dataset": name,
        "ids": ids,
        "project": project,
        "search": {"filter": condition, "since": since},
        "target": "session" if sessions else None,
        "output_is_expected": output_is_expected,
    }
    selection, added = validate_fields(TrafficSelection, fields), None
    async with open_context_for(topology) as context:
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


@app.command()
async def show(
    name: DatasetName,
    example_id: Annotated[
        int | None,
        typer.Argument(
            metavar="ID", min=0, max=2**63 - 1, help="Print only this example, in full."
        ),
    ] = None,
    limit: Annotated[
        int,
        typer.Option(metavar="N", min=1, help="List only the last N examples. --json prints all."),
    ] = 100,
    as_json: AsJson = False,
    topology: TopologyFile = None,
) -> None:
    """List the examples, with the ids that `edit` takes."""
    from spanjudge.cli.terminal import print_json, print_table, warn
    from spanjudge.evals.json_values import as_text
    from spanjudge.features.datasets import storage

    async with open_context_for(topology) as context:
        if example_id is not None:
            print_json(await storage.read_example(context.database, name, example_id))
            return
        examples = await storage.read_examples(context.database, name)
    if as_json:
        print_json(examples)
        return

    def brief(value: Any) -> str:
        text = "-" if value is None else " ".join(as_text(value)[:200].split())
        return text if len(text) <= 40 else f"{text[:39]}…"

    rows = [
        (str(x.id), x.version, *map(brief, (x.input, x.output, x.expected, x.label)))
        for x in examples[-limit:]
    ]
    headings = ["id", "version", "input", "output", "expected", "label"]
    print_table(headings, rows, "The dataset has no examples.")
    if len(examples) > limit:
        warn(f"these are the last {limit:,} of {len(examples):,}; raise --limit for more", "note")


@app.command("add-example")
async def add_example(
    name: DatasetName,
    given: _Input = None,
    input_json: _InputJson = None,
    output: _Output = None,
    output_json: _OutputJson = None,
    expected: _Expected = None,
    expected_json: _ExpectedJson = None,
    metadata: _Metadata = None,
    metadata_json: _AllMetadata = None,
    label: _Label = None,
    project: _Owner = None,
    topology: TopologyFile = None,
) -> None:
    """Add an example that you write."""
    from spanjudge.cli.example_options import edit_from_options
    from spanjudge.features.datasets import storage
    from spanjudge.store.features.datasets import Example

    texts = {"input": given, "output": output, "expected": expected, "label": label}
    values = {"input": input_json, "output": output_json, "expected": expected_json}
    edit = edit_from_options(texts, values | {"metadata": metadata_json}, metadata, {})
    example = edit.applied_to(Example(None))
    async with open_context_for(topology, may_create=True) as context:
        print(await storage.add_examples(context.database, name, [example], project=project))


@app.command()
async def edit(
    name: DatasetName,
    example_id: Annotated[
        int,
        typer.Argument(metavar="ID", min=0, max=2**63 - 1, help="The example's id, from `show`."),
    ],
    given: _Input = None,
    input_json: _InputJson = None,
    output: _Output = None,
    output_json: _OutputJson = None,
    expected: _Expected = None,
    expected_json: _ExpectedJson = None,
    output_is_expected: _OutputIsExpected = False,
    metadata: _Metadata = None,
    metadata_json: _AllMetadata = None,
    label: _Label = None,
    if_version: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Change the example only if it is at this version."),
    ] = None,
    topology: TopologyFile = None,
) -> None:
    """Change an example. Experiments keep the version that they used."""
    from spanjudge.cli.example_options import edit_from_options
    from spanjudge.features.datasets import editing, storage
    from spanjudge.store.preconditions import Precondition

    texts = {"input": given, "output": output, "expected": expected, "label": label}
    values = {"input": input_json, "output": output_json, "expected": expected_json}
    values["metadata"] = metadata_json
    async with open_context_for(topology) as context:
        old = await storage.read_example(context.database, name, example_id)
        change = edit_from_options(texts, values, metadata, old.metadata, output_is_expected)
        unchanged = Precondition(frozenset([str(if_version or old.version)]))
        new = await editing.edit_example(context.database, name, example_id, change, unchanged)
    outcome = "was like that already, and stays" if new.version == old.version else "is now"
    print(f"Example {new.id} {outcome} at version {new.version}.")


@app.command()
async def bind(
    name: DatasetName,
    evaluator: Annotated[
        str, typer.Argument(metavar="EVALUATOR", help="The name of a saved or built-in evaluator.")
    ],
    local_name: Annotated[
        str | None,
        typer.Option(
            "--as",
            metavar="NAME",
            help="The score's name in this dataset.  [default: the evaluator's]",
        ),
    ] = None,
    paths: Annotated[
        Pairs,
        typer.Option(
            "--map",
            metavar="PARAMETER=PATH",
            help="Read a parameter from a path, as in actual=output. May be repeated.",
        ),
    ] = None,
    literals: Literals = None,
    json_literals: JsonLiterals = None,
    prompt_version: Annotated[
        int | None,
        typer.Option(metavar="N", help="The version of a judge's prompt.  [default: the live one]"),
    ] = None,
    output: Annotated[
        str | None, typer.Option(metavar="JSON", help="Override keys of the evaluator's output.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace the dataset's evaluator of that name.")
    ] = False,
    topology: TopologyFile = None,
) -> None:
    """Have the dataset's experiments use an evaluator."""
    from spanjudge.catalog.models import BindingSpec
    from spanjudge.cli.arguments import parse_json, parse_mapping, validate_fields
    from spanjudge.features.experiments import bindings
    from spanjudge.runtime.errors import InvalidRequestError
    from spanjudge.store.preconditions import ANY, UNCONDITIONAL, Precondition, StaleEditError

    fields = {
        "name": local_name or evaluator,
        "evaluator": evaluator,
        "prompt_version": prompt_version,
        "input_mapping": parse_mapping(paths, literals, json_literals),
        "output": parse_json(output or "null", "--output"),
    }
    binding = validate_fields(BindingSpec, fields)
    only_new = Precondition(none_match=frozenset([ANY]))
    async with open_context_for(topology) as context:
        bound = await bindings.list_bindings(context.database, name)
        expected = UNCONDITIONAL if replace or binding in bound else only_new
        try:
            await bindings.bind(context, name, binding, expected)
        except StaleEditError as error:
            advice = "Give this one another name with --as, or add --replace"
            raise InvalidRequestError(f"{error}. {advice}") from None
    print(f"Experiments on '{name}' will use '{binding.name}'.")


@app.command()
async def unbind(
    name: DatasetName,
    local_name: Annotated[
        str, typer.Argument(metavar="NAME", help="The score's name in this dataset.")
    ],
    topology: TopologyFile = None,
) -> None:
    """Take an evaluator off the dataset."""
    from spanjudge.features.experiments import bindings

    async with open_context_for(topology) as context:
        await bindings.unbind(context, name, local_name)
    print(f"Experiments on '{name}' will no longer use '{local_name}'.")


@app.command()
async def assign(
    name: DatasetName,
    project: Annotated[
        str | None,
        typer.Option("--project", metavar="PROJECT", help="The project to give the dataset to."),
    ] = None,
    shared: Annotated[
        bool, typer.Option("--shared", help="Share the dataset with all projects.")
    ] = False,
    topology: TopologyFile = None,
) -> None:
    """Give a dataset to a project, or share it with all."""
    from spanjudge.cli.arguments import validate_fields
    from spanjudge.features.datasets.assigning import DatasetAssignment, assign_dataset

    if shared == (project is not None):
        raise typer.BadParameter("give either --project or --shared")
    wanted = validate_fields(DatasetAssignment, {"project": project})
    async with open_context_for(topology) as context:
        owner = (await assign_dataset(context, name, wanted.project)).project
    print(f"'{name}' belongs to {owner!r}." if owner else f"'{name}' is shared.")


@app.command()
async def remove(name: DatasetName, yes: Yes = False, topology: TopologyFile = None) -> None:
    """Remove a dataset, with its examples and experiments."""
    from spanjudge.cli.terminal import confirm_removal, printable
    from spanjudge.features.datasets import storage

    async with open_context_for(topology) as context:
        found = await storage.read_dataset(context.database, name)
        what = printable(f"'{name}', with its {found.examples:,} examples and its experiments")
        if confirm_removal(what, yes):
            await storage.remove_dataset(context, name)
            print(f"Removed {what}.")
