"""What do `init` and `schema` take?"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


class FileKind(StrEnum):
    CATALOG = "catalog"
    TOPOLOGY = "topology"


@app.command()
def init(
    folder: Annotated[
        Path,
        typer.Argument(
            metavar="FOLDER", help="Where to write them.  [default: here]", file_okay=False
        ),
    ] = Path(),
    project: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="Your app's openinference.project.name, or else its service.name."
        ),
    ] = "support-bot",
) -> None:
    """Write a commented starter catalog and topology.

    A file that is already there is kept. The starter calls no model.
    """
    from spanjudge.cli.init import write_starter

    raise typer.Exit(write_starter(folder, project))


@app.command()
def schema(
    kind: Annotated[FileKind, typer.Argument(metavar="catalog|topology", case_sensitive=False)],
) -> None:
    """Print the JSON Schema of a catalog or a topology."""
    from spanjudge.cli.schema import schema_text

    print(schema_text(kind.value), end="")
