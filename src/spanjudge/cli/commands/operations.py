"""Arguments of the `keys`, `sinks` and `dead-letters` commands, for whoever operates a server."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from spanjudge.cli.commands.options import AsJson, TopologyFile

keys_app = typer.Typer(help="Make, list and revoke the keys that guard a server.")
sinks_app = typer.Typer(help="Retry or forget what waits for a sink or a webhook.")
dead_letters_app = typer.Typer(help="List, save and replay what could not be used.")

DestinationName = Annotated[
    str, typer.Argument(metavar="NAME", help="Its name; sink/NAME or webhook/NAME if both have it.")
]
LetterIds = Annotated[
    list[int] | None,
    typer.Argument(
        metavar="ID", min=0, max=2**63 - 1, help="From `list`. Without any, all of them."
    ),
]


class KeyRoleOption(StrEnum):
    INGEST = "ingest"
    READ = "read"
    ADMIN = "admin"


@keys_app.command()
def create(
    role: Annotated[
        KeyRoleOption,
        typer.Option(
            metavar="ingest|read|admin",
            case_sensitive=False,
            help="ingest sends spans and annotations, read sees everything, and admin does all.",
        ),
    ],
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="Who or what will hold it.")
    ] = None,
    topology: TopologyFile = None,
) -> None:
    """Make a key and print it. It cannot be shown again."""
    from spanjudge.cli import execution, keys

    execution.run_in_context(topology, keys.create, name, role.value)


@keys_app.command("list")
def list_keys(as_json: AsJson = False, topology: TopologyFile = None) -> None:
    """Show each key's name, role and dates."""
    from spanjudge.cli import execution, keys

    execution.run_in_context(topology, keys.show, as_json)


@keys_app.command()
def revoke(
    key: Annotated[str, typer.Argument(metavar="KEY", help="Its name, its id or the key itself.")],
    topology: TopologyFile = None,
) -> None:
    """End a key and its logins, in every replica within seconds."""
    from spanjudge.cli import execution, keys

    execution.run_in_context(topology, keys.revoke, key)


@sinks_app.command()
def retry(name: DestinationName, topology: TopologyFile = None) -> None:
    """Send again the messages that it refused."""
    from spanjudge.cli import execution, sinks

    execution.run(sinks.retry(name, topology))


@sinks_app.command()
def forget(name: DestinationName, topology: TopologyFile = None) -> None:
    """Stop keeping messages for it, and delete those that wait."""
    from spanjudge.cli import execution, sinks

    execution.run(sinks.forget(name, topology))


@dead_letters_app.command("list")
def list_letters(
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=1_000_000, help="How many.")] = 50,
    as_json: AsJson = False,
    topology: TopologyFile = None,
) -> None:
    """Show the newest, each with its place and its cause."""
    from spanjudge.cli import dead_letters, execution

    execution.run(dead_letters.show(limit, topology, as_json=as_json))


@dead_letters_app.command()
def save(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where to write them.")],
    ids: LetterIds = None,
    topology: TopologyFile = None,
) -> None:
    """Write each to a file, just as it came."""
    from spanjudge.cli import dead_letters, execution

    execution.run(dead_letters.save(folder, ids, topology))


@dead_letters_app.command()
def replay(ids: LetterIds = None, topology: TopologyFile = None) -> None:
    """Take them in again. Those that still cannot be used stay."""
    from spanjudge.cli import dead_letters, execution

    execution.run(dead_letters.replay(ids, topology))
