"""Arguments of the `dataset` commands."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from spanjudge.cli.commands.options import (
    AsJson,
    DatasetName,
    JsonLiterals,
    Literals,
    Pairs,
    TopologyFile,
    Yes,
)

app = typer.Typer(help="Keep examples for experiments.")

_SEVERAL = "Repeat it for an object of several."


class ExportFormatOption(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"


@app.command("list")
def list_datasets(as_json: AsJson = False, topology: TopologyFile = None) -> None:
    """Show each dataset's size and evaluators."""
    from spanjudge.cli import datasets, execution

    execution.run_in_context(topology, datasets.list_datasets, as_json)


@app.command("import")
def import_file(
    name: DatasetName,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="CSV or JSON Lines.")],
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="COLUMN", help=f"What holds the input. {_SEVERAL}"),
    ] = None,
    outputs: Annotated[
        list[str] | None,
        typer.Option("--output", metavar="COLUMN", help=f"What holds the output. {_SEVERAL}"),
    ] = None,
    encoding: Annotated[
        str, typer.Option(metavar="NAME", help="Excel also writes windows-1252 and utf-16.")
    ] = "UTF-8",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the examples, and save nothing.")
    ] = False,
    topology: TopologyFile = None,
) -> None:
    """Add a file's examples: all of them or none. Other columns go into the metadata."""
    from spanjudge.cli import datasets, execution
    from spanjudge.features.datasets.import_export import ColumnMapping

    columns = ColumnMapping(inputs or (), outputs or ())
    execution.run(datasets.import_file(name, file, columns, encoding, topology, dry_run=dry_run))


@app.command()
def export(
    name: DatasetName,
    file_format: Annotated[
        ExportFormatOption,
        typer.Option("--format", metavar="jsonl|csv", help="JSON Lines, or CSV."),
    ] = ExportFormatOption.JSONL,
    topology: TopologyFile = None,
) -> None:
    """Print the examples, in a form that `import` reads back unchanged."""
    from spanjudge.cli import datasets, execution

    execution.run_in_context(topology, datasets.export, name, file_format.value)


@app.command()
def add(
    name: DatasetName,
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="ID", help="Spans, traces or sessions.")
    ] = None,
    project: Annotated[
        str | None, typer.Option(metavar="P", help="Search this project, in place of giving ids.")
    ] = None,
    condition: Annotated[
        str, typer.Option("--filter", metavar="F", help="Such as \"'refund' in input\".")
    ] = "",
    since: Annotated[str, typer.Option(metavar="T", help="How long ago, such as 6h or 7d.")] = "",
    sessions: Annotated[
        bool, typer.Option("--sessions", help="Search sessions, not traces.")
    ] = False,
    limit: Annotated[int, typer.Option(metavar="N", min=1, help="How many of the newest.")] = 100,
    topology: TopologyFile = None,
) -> None:
    """Add stored traffic, by its ids or by a filter."""
    from spanjudge.cli import datasets, execution

    choice = {"dataset": name, "ids": ids, "project": project}
    search = {
        "search": {"filter": condition, "since": since},
        "target": "session" if sessions else None,
    }
    execution.run_in_context(topology, datasets.add, choice | search, limit)


@app.command()
def bind(
    name: DatasetName,
    evaluator: Annotated[
        str, typer.Argument(metavar="EVALUATOR", help="A saved one, or a built-in.")
    ],
    local_name: Annotated[
        str | None, typer.Option("--as", metavar="NAME", help="Its name in this dataset.")
    ] = None,
    paths: Annotated[
        Pairs,
        typer.Option(
            "--map", metavar="PARAMETER=PATH", help="Such as actual=output. May be repeated."
        ),
    ] = None,
    literals: Literals = None,
    json_literals: JsonLiterals = None,
    prompt_version: Annotated[
        int | None, typer.Option(metavar="N", help="Of a judge.  [default: the one it follows]")
    ] = None,
    output: Annotated[
        str | None, typer.Option(metavar="JSON", help="Overrides keys of its output.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace the dataset's evaluator of that name.")
    ] = False,
    topology: TopologyFile = None,
) -> None:
    """Have the dataset's experiments use an evaluator."""
    from spanjudge.cli import datasets, execution

    own = {
        "name": local_name or evaluator,
        "evaluator": evaluator,
        "prompt_version": prompt_version,
    }
    mapping = datasets.MappingOptions(paths, literals, json_literals)
    execution.run_in_context(topology, datasets.bind, name, own, mapping, output, replace)


@app.command()
def unbind(
    name: DatasetName,
    local_name: Annotated[str, typer.Argument(metavar="NAME", help="Its name in this dataset.")],
    topology: TopologyFile = None,
) -> None:
    """Take an evaluator off the dataset."""
    from spanjudge.cli import datasets, execution

    execution.run_in_context(topology, datasets.unbind, name, local_name)


@app.command()
def remove(name: DatasetName, yes: Yes = False, topology: TopologyFile = None) -> None:
    """Remove a dataset, with its examples and experiments."""
    from spanjudge.cli import datasets, execution

    execution.run_in_context(topology, datasets.remove, name, yes)
