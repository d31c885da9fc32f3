"""The commands that work on files: `init`, `schema`, `apply`, `export`, `eval` and `extract`."""

import shutil
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from spanjudge.cli.commands import open_context_for
from spanjudge.cli.commands.options import (
    AllowSkipped,
    GiveUpAfter,
    JunitFile,
    MarkdownFile,
    MinScored,
    Require,
    TopologyFile,
)

CatalogFile = Annotated[
    Path,
    typer.Argument(metavar="CATALOG", help="The YAML file that says what to judge."),
]
_OTLP_FILES = typer.Argument(
    metavar="FILE",
    help="Files or folders of traces, from OTLP, Jaeger, Tempo or the Python SDK's console.",
)
OtlpFiles = Annotated[list[Path], _OTLP_FILES]

COMMAND = "spanjudge.command"
"""The key under which `eval` finds the words after `--`."""
COMMAND_HINT = "A command goes after --, as in `spanjudge eval catalog.yaml -- pytest tests`."


def init(
    folder: Annotated[
        Path,
        typer.Argument(
            metavar="FOLDER",
            help="The folder to write to.  [default: the current one]",
            file_okay=False,
        ),
    ] = Path(),
    project: Annotated[
        str,
        typer.Option(
            "--project",
            metavar="PROJECT",
            help="Your app's openinference.project.name, or else its service.name.",
        ),
    ] = "support-bot",
) -> None:
    """Write a commented starter catalog and topology.

    A file that is already there is kept. The starter calls no model.
    """
    from spanjudge.cli.init import write_starter

    raise typer.Exit(write_starter(folder, project))


def schema(
    kind: Annotated[
        Literal["catalog", "topology"],
        typer.Argument(metavar="catalog|topology", case_sensitive=False, help="The kind of file."),
    ],
) -> None:
    """Print the JSON Schema of a catalog or a topology."""
    from spanjudge.cli.schema import schema_text

    print(schema_text(kind), end="")


async def apply(
    catalog: CatalogFile,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the changes, and save nothing.")
    ] = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="Remove every entry that is not in the file.")
    ] = False,
    project: Annotated[
        list[str] | None,
        typer.Option(
            "--project",
            metavar="PROJECT",
            help="Prune only this project's entries. May be repeated.",
        ),
    ] = None,
    topology: TopologyFile = None,
) -> None:
    """Save a catalog, and show what it changes."""
    from spanjudge.catalog import read_catalog
    from spanjudge.cli import editing
    from spanjudge.cli.terminal import print_lines

    if project and not prune:
        raise typer.BadParameter("it only limits --prune; add that", param_hint="--project")
    file = read_catalog(catalog)
    async with open_context_for(topology, may_create=not dry_run) as context:
        applied = await editing.apply_file(
            context, file, prune=prune, projects=project or (), dry_run=dry_run
        )
        await editing.warn_of_unknown_projects(context, file.catalog.attachments)
    changes = (line for change in applied.changes for line in editing.describe_change(change))
    print_lines([*changes, *applied.notes])
    outcome = "Dry run, so nothing was saved" if dry_run else f"Saved in {context.database.name}"
    print(f"{editing.summarise(applied.changes)}. {outcome}.")


async def export(topology: TopologyFile = None) -> None:
    """Print the stored catalog as YAML."""
    from spanjudge.catalog import dump_catalog

    async with open_context_for(topology) as context:
        state = await context.editor.state()
    sys.stdout.buffer.write(dump_catalog(state.as_catalog()).encode())


async def evaluate(
    invocation: typer.Context,
    catalog: CatalogFile,
    files: Annotated[list[Path] | None, _OTLP_FILES] = None,
    require: Require = None,
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Exit with status 3 if a score is worse than in this earlier output of `eval`.",
        ),
    ] = None,
    allow_skipped: AllowSkipped = None,
    min_scored: MinScored = None,
    give_up_after: GiveUpAfter = None,
    sample: Annotated[
        bool,
        typer.Option("--sample", help="Apply the sampling rates, which a gate otherwise ignores."),
    ] = False,
    junit: JunitFile = None,
    markdown: MarkdownFile = None,
    topology: TopologyFile = None,
) -> int:
    """Judge traces from files or a command, and store nothing.

    A command comes last, after --, as in `eval catalog.yaml -- pytest tests/agent`.

    Annotations go to stdout as JSON Lines, and all else to stderr. The exit status is 1 if a run
    or the command failed or a file was unreadable, 2 if no attachment's project is in the traces,
    and 3 if a requirement is not met.
    """
    from spanjudge.cli import offline
    from spanjudge.cli.gate import GateOptions

    command = invocation.meta.get(COMMAND, [])
    if not (files or command):
        invocation.fail("Name a FILE of traces, or a command after --.")
    if program := next(filter(_is_only_a_program, files or ()), None):
        invocation.fail(f"'{program}' is a program, and not a file here. {COMMAND_HINT}")
    gate = GateOptions(require, baseline, allow_skipped, junit, markdown, min_scored, give_up_after)
    return await offline.evaluate(
        catalog, files or [], command, topology, gate, keeps_sampling=sample
    )


def _is_only_a_program(path: Path) -> bool:
    return bool(shutil.which(path)) and not path.exists()


async def extract(
    files: OtlpFiles,
    target: Annotated[
        Literal["span", "trace", "session"],
        typer.Option(
            metavar="span|trace|session", case_sensitive=False, help="The kind of target to print."
        ),
    ] = "trace",
    topology: TopologyFile = None,
) -> int:
    """Print what evaluators would get, as JSON Lines."""
    from spanjudge.cli import offline

    return await offline.extract(target, files, topology)
