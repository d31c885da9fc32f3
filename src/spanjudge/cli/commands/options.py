"""The arguments and options that commands in several modules take."""

from pathlib import Path
from typing import Annotated

import typer

TopologyFile = Annotated[
    Path | None,
    typer.Option(
        "--topology",
        envvar="SPANJUDGE_TOPOLOGY",
        metavar="FILE",
        help="A YAML file of the database, sources and providers. Give each command the same one.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print it as JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only estimate.")]
Wait = Annotated[bool, typer.Option(help="Show progress until it ends.")]
DatasetName = Annotated[str, typer.Argument(metavar="DATASET", help="The dataset's name.")]
AttachmentName = Annotated[
    str,
    typer.Argument(metavar="ATTACHMENT", help="Its name, or PROJECT/NAME if several have it."),
]
Pairs = list[str] | None
"""An option that is repeated, each time as NAME=VALUE."""
Literals = Annotated[
    Pairs, typer.Option("--literal", metavar="NAME=TEXT", help="Fixed text. May be repeated.")
]
JsonLiterals = Annotated[
    Pairs,
    typer.Option("--literal-json", metavar="NAME=JSON", help="A fixed number, list or other JSON."),
]
