"""The arguments and options that commands in several modules take."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

TopologyFile = Annotated[
    Path | None,
    typer.Option(
        "--topology",
        envvar="SPANJUDGE_TOPOLOGY",
        metavar="FILE",
        help="The YAML file that names the database, sources and providers.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the estimate, and start nothing.")]
Wait = Annotated[bool, typer.Option(help="Wait for the end, and show progress.")]
DatasetName = Annotated[str, typer.Argument(metavar="DATASET", help="The dataset's name.")]
SINCE_HELP = "The start, as in 2026-03-14T09:00Z, or 6h for six hours ago."
Until = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="The end, in the same form as --since.  [default: now]"),
]
Project = Annotated[
    str | None,
    typer.Option("--project", metavar="PROJECT", help="The project, if several could be meant."),
]
OnlyProject = Annotated[
    str | None, typer.Option("--project", metavar="PROJECT", help="Look only in this project.")
]
Where = Annotated[
    list[str] | None,
    typer.Option(
        metavar="DIMENSION:VALUE",
        help="Use only traffic with this value, as in environment:prod. May be repeated.",
    ),
]
AttachmentName = Annotated[
    str,
    typer.Argument(
        metavar="ATTACHMENT",
        help="The attachment's name, or PROJECT/NAME if several projects have it.",
    ),
]
_gate_option = partial(typer.Option, rich_help_panel="Gate options")
Require = Annotated[
    list[str] | None,
    _gate_option(
        metavar="'NAME>=N'",
        help="Exit with status 3 unless the score's mean is at least N, or with <=, at most N. "
        "NAME:LABEL is a label's share. May be repeated.",
    ),
]
AllowSkipped = Annotated[
    list[str] | None,
    _gate_option(
        metavar="TEXT",
        help="Leave out skips whose reason contains this text. Other skips count as the worst "
        "score. May be repeated.",
    ),
]
MinScored = Annotated[
    int | None,
    _gate_option(metavar="N", min=1, help="Fail a requirement that has fewer scores than this."),
]
GiveUpAfter = Annotated[
    int | None,
    _gate_option(
        metavar="SECONDS",
        min=1,
        max=10**9,
        help="Stop waiting when all calls have failed for this long.  [default: 120 for a gate]",
    ),
]
JunitFile = Annotated[
    Path | None, _gate_option("--junit", metavar="FILE", help="Write the checks as JUnit XML.")
]
MarkdownFile = Annotated[
    Path | None,
    _gate_option("--markdown", metavar="FILE", help="Write a Markdown summary for a pull request."),
]
Pairs = list[str] | None
"""An option that is repeated, each time as NAME=VALUE."""
Literals = Annotated[
    Pairs,
    typer.Option(
        "--literal", metavar="NAME=TEXT", help="Set a parameter to this text. May be repeated."
    ),
]
JsonLiterals = Annotated[
    Pairs,
    typer.Option(
        "--literal-json", metavar="NAME=JSON", help="Set a parameter to this JSON. May be repeated."
    ),
]
