"""The `demo`, `serve`, `status` and `doctor` commands."""

import gc
from pathlib import Path
from typing import Annotated

import typer

from spanjudge.cli.commands import open_context_for
from spanjudge.cli.commands.options import AsJson, TopologyFile

Port = Annotated[
    int | None,
    typer.Option(
        metavar="N", help="The port for the pages, the API and OTLP/HTTP.  [default: 4318]"
    ),
]


async def demo(
    port: Port = None,
    seconds: Annotated[
        float | None, typer.Option(metavar="N", min=0, help="Stop after this many seconds.")
    ] = None,
    judge: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL",
            help="Add an LLM judge with this model. It makes at most 100 calls, using "
            "OPENAI_API_KEY and OPENAI_BASE_URL.",
        ),
    ] = None,
    browser: Annotated[
        bool, typer.Option(help="Open the dashboard, if this terminal is on a desktop.")
    ] = True,
) -> None:
    """Score live sample traffic, in a scratch database. Needs no key."""
    from spanjudge.cli.demo.command import run_demo

    await run_demo(port, seconds, judge, browser)


def serve(
    topology: TopologyFile = None,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="CATALOG", help="Apply the changes in this catalog file before starting."
        ),
    ] = None,
    host: Annotated[
        str | None,
        typer.Option(
            "--host", metavar="HOST", help="The address to listen on.  [default: 127.0.0.1]"
        ),
    ] = None,
    port: Port = None,
    workers: Annotated[
        int, typer.Option(metavar="N", min=1, max=64, help="The number of processes to run.")
    ] = 1,
) -> None:
    """Receive spans and score them, until stopped."""
    gc.disable()  # Imports create many lasting objects and almost no garbage.
    from spanjudge.cli import execution, serve
    from spanjudge.cli.init import note_unread_topology
    from spanjudge.cli.workers import serve_in_workers

    gc.freeze()
    gc.enable()
    if topology is None:
        note_unread_topology()
    if workers > 1:
        execution.run(serve_in_workers(workers, topology, config, host, port))
    execution.run(serve.serve(topology, config, host, port))


async def status(as_json: AsJson = False, topology: TopologyFile = None) -> None:
    """Show traffic, lag, funnels, spending and alerts."""
    from spanjudge.cli.status import print_status
    from spanjudge.cli.terminal import print_json
    from spanjudge.features.status.status import read_status

    async with open_context_for(topology) as context:
        current = await read_status(context, inspection_seconds=10)
    return print_json(current) if as_json else print_status(context.database.name, current)


async def doctor(topology: TopologyFile = None) -> int:
    """Check each part, and say how to fix what fails.

    The parts are the database, Kafka, providers, sinks and sandboxes. It spends nothing.
    """
    from spanjudge.cli.doctor import check_all

    return await check_all(topology)
