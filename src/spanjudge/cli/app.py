"""Which commands are there, and what do they take?

Each imports its work only when it runs, so that `--help` is quick.
"""

import gc
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from spanjudge.cli.commands import (
    datasets,
    experiments,
    judge,
    keys,
    removal,
    sinks,
    starter,
    stored_traffic,
)
from spanjudge.cli.commands.options import AsJson, TopologyFile
from spanjudge.cli.help_text import show_arguments_plainly

app = typer.Typer(
    name="spanjudge",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="New here? Try `spanjudge demo`, and then `spanjudge init`.\n\n"
    "Exit status: 0; 1 if a run failed, input was unreadable or the database was "
    "unreachable; 2 for bad usage or configuration.",
)


class TargetOption(StrEnum):
    SPAN = "span"
    TRACE = "trace"
    SESSION = "session"


CatalogFile = Annotated[
    Path,
    typer.Argument(metavar="CATALOG", help="A YAML file of what to judge, as `init` writes."),
]
OtlpFiles = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE",
        help="OTLP requests in protobuf or JSON, files from the Collector, or folders of them.",
    ),
]
Port = Annotated[
    int | None,
    typer.Option(metavar="N", help="For the pages, the API and OTLP/HTTP.  [default: 4318]"),
]


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("spanjudge", version("spanjudge"))
        raise typer.Exit


@app.callback()
def spanjudge(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Score an LLM application's OpenTelemetry traces as they happen."""


@app.command()
def demo(
    port: Port = None,
    seconds: Annotated[
        float | None, typer.Option(metavar="N", min=0, help="Stop after this long.")
    ] = None,
    judge: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL",
            help="Add an LLM judge, for at most 100 calls on OPENAI_API_KEY and OPENAI_BASE_URL.",
        ),
    ] = None,
    browser: Annotated[
        bool, typer.Option(help="Open the dashboard, if this terminal is on a desktop.")
    ] = True,
) -> None:
    """Score live sample traffic, in a scratch database. Needs no key."""
    from spanjudge.cli import demo, running

    running.run(demo.demo(port, seconds, judge, browser))


@app.command()
def serve(
    topology: TopologyFile = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="CATALOG", help="Apply what changed in this catalog first."),
    ] = None,
    host: Annotated[
        str | None,
        typer.Option(metavar="H", help="The address to listen on.  [default: 127.0.0.1]"),
    ] = None,
    port: Port = None,
    workers: Annotated[
        int, typer.Option(metavar="N", min=1, max=64, help="Processes, to use more cores.")
    ] = 1,
) -> None:
    """Take in spans and score them, until stopped."""
    gc.disable()  # Importing makes much that stays, and next to no garbage.
    from spanjudge.cli import running, serve
    from spanjudge.cli.workers import serve_in_workers

    gc.freeze()
    gc.enable()
    if workers > 1:
        running.run(serve_in_workers(workers, topology, config, host, port))
    running.run(serve.serve(topology, config, host, port))


@app.command()
def apply(
    catalog: CatalogFile,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Save nothing.")] = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="Remove every entry that is not in the file.")
    ] = False,
    topology: TopologyFile = None,
) -> None:
    """Show how a catalog differs from the stored one, and save it."""
    from spanjudge.cli import editing, running

    running.run(editing.apply(catalog, topology, dry_run=dry_run, prune=prune))


@app.command()
def export(topology: TopologyFile = None) -> None:
    """Print the stored catalog as YAML."""
    from spanjudge.cli import editing, running

    running.run(editing.export(topology))


@app.command("eval")
def evaluate(catalog: CatalogFile, files: OtlpFiles, topology: TopologyFile = None) -> None:
    """Judge OTLP files to the end, touching no stored data.

    Annotations go to stdout as JSON Lines, and funnels to stderr. The exit status is 1 if a run
    failed or a file was unreadable, and 2 if no attachment's project is in the files.
    """
    from spanjudge.cli import offline, running

    running.run(offline.evaluate(catalog, files, topology))


@app.command()
def extract(
    files: OtlpFiles,
    target: Annotated[
        TargetOption,
        typer.Option(
            metavar="span|trace|session", case_sensitive=False, help="What each payload is of."
        ),
    ] = TargetOption.TRACE,
    topology: TopologyFile = None,
) -> None:
    """Print the payloads that evaluators would get, as JSON Lines."""
    from spanjudge.cli import offline, running

    running.run(offline.extract(target.value, files, topology))


@app.command()
def status(
    as_json: AsJson = False,
    topology: TopologyFile = None,
) -> None:
    """Show traffic, lag, funnels, spending and alerts."""
    from spanjudge.cli import running, status

    running.run(status.status(topology, as_json=as_json))


@app.command()
def doctor(topology: TopologyFile = None) -> None:
    """Check each part, and say how to mend what fails.

    The parts are the database, Kafka, providers, sinks and sandboxes. It spends nothing.
    """
    from spanjudge.cli import doctor, running

    running.run(doctor.doctor(topology))


app.add_typer(starter.app)
app.add_typer(stored_traffic.app)
app.add_typer(sinks.app, name="sinks")
app.add_typer(datasets.app)
app.add_typer(experiments.app)
app.add_typer(judge.app)
app.add_typer(removal.app)
app.add_typer(keys.app)
show_arguments_plainly(app)
