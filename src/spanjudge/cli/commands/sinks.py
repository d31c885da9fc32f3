"""What do they take? Each imports its work only when it runs."""

from typing import Annotated

import typer

from spanjudge.cli.commands.options import TopologyFile

app = typer.Typer(no_args_is_help=True, help="Retry or forget what waits for a sink or a webhook.")

Name = Annotated[
    str, typer.Argument(metavar="NAME", help="Its name; sink/NAME or webhook/NAME if both have it.")
]


@app.command()
def retry(name: Name, topology: TopologyFile = None) -> None:
    """Send again the messages that it refused."""
    from spanjudge.cli import running, sinks

    running.run(sinks.retry(name, topology))


@app.command()
def forget(name: Name, topology: TopologyFile = None) -> None:
    """Stop keeping messages for it, and delete those that wait."""
    from spanjudge.cli import running, sinks

    running.run(sinks.forget(name, topology))
