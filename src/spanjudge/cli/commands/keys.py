"""What do they take? Each imports its work only when it runs."""

from enum import StrEnum
from typing import Annotated

import typer

from spanjudge.cli.commands.options import AsJson, TopologyFile

app = typer.Typer(
    name="keys", help="Make, list and revoke the keys that guard a server.", no_args_is_help=True
)


class KeyRoleOption(StrEnum):
    INGEST = "ingest"
    READ = "read"
    ADMIN = "admin"


@app.command()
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
    from spanjudge.cli import keys, running

    running.run(keys.create(name, role.value, topology))


@app.command("list")
def list_keys(as_json: AsJson = False, topology: TopologyFile = None) -> None:
    """Show each key's name, role and dates."""
    from spanjudge.cli import keys, running

    running.run(keys.show(topology, as_json=as_json))


@app.command()
def revoke(
    key: Annotated[str, typer.Argument(metavar="KEY", help="Its name, its id or the key itself.")],
    topology: TopologyFile = None,
) -> None:
    """End a key and its logins, in every replica within seconds."""
    from spanjudge.cli import keys, running

    running.run(keys.revoke(key, topology))
