"""What do they take? Each imports its work only when it runs."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from spanjudge.cli.commands.options import AsJson, TopologyFile

app = typer.Typer()
letters = typer.Typer(no_args_is_help=True, help="List, save and replay what could not be used.")
app.add_typer(letters, name="dead-letters")

LetterIds = Annotated[
    list[int] | None,
    typer.Argument(
        metavar="ID", min=0, max=2**63 - 1, help="From `list`. Without any, all of them."
    ),
]


class Erasable(StrEnum):
    TRACE = "trace"
    SESSION = "session"
    PROJECT = "project"


@app.command()
def erase(
    kind: Annotated[
        Erasable, typer.Argument(metavar="trace|session|project", case_sensitive=False)
    ],
    name: Annotated[str, typer.Argument(metavar="ID", help="Its id, or the project's name.")],
    project: Annotated[str | None, typer.Option(metavar="P", help="Erase it only here.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    topology: TopologyFile = None,
) -> None:
    """Erase a trace, a session or a project. All that was derived from it goes too."""
    from spanjudge.cli import erase, running

    running.run(erase.erase(kind.value, name, project, topology, dry_run=dry_run, yes=yes))


@letters.command("list")
def list_letters(
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=1_000_000, help="How many.")] = 50,
    as_json: AsJson = False,
    topology: TopologyFile = None,
) -> None:
    """Show the newest, each with its place and its cause."""
    from spanjudge.cli import dead_letters, running

    running.run(dead_letters.show(limit, topology, as_json=as_json))


@letters.command()
def save(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where to write them.")],
    ids: LetterIds = None,
    topology: TopologyFile = None,
) -> None:
    """Write each to a file, just as it came."""
    from spanjudge.cli import dead_letters, running

    running.run(dead_letters.save(folder, ids, topology))


@letters.command()
def replay(ids: LetterIds = None, topology: TopologyFile = None) -> None:
    """Take them in again. Those that still cannot be used stay."""
    from spanjudge.cli import dead_letters, running

    running.run(dead_letters.replay(ids, topology))
