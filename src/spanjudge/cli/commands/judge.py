"""Arguments of the `judge` commands."""

from typing import Annotated

import typer

from spanjudge.cli.commands.options import AsJson, AttachmentName, DryRun, TopologyFile, Yes

app = typer.Typer(help="Test a judge against people's labels, and promote it.")

Version = Annotated[
    int, typer.Argument(metavar="VERSION", min=1, max=2**31 - 1, help="Of its prompt.")
]
Versions = Annotated[
    list[int] | None,
    typer.Argument(
        metavar="VERSION",
        min=1,
        max=2**31 - 1,
        help="Of its prompt.  [default: the live one and the newest]",
    ),
]


@app.command()
def agreement(
    attachment: AttachmentName,
    versions: Versions = None,
    only_drawn: Annotated[
        bool, typer.Option("--only-drawn", help="Count only labels from the review page.")
    ] = False,
    as_json: AsJson = False,
    topology: TopologyFile = None,
) -> None:
    """Show how far versions of its prompt agree with people. Calls no model."""
    from spanjudge.cli import execution, judge

    execution.run_in_context(
        topology, judge.agreement, attachment, versions or [], only_drawn, as_json
    )


@app.command("test")
def try_versions(
    attachment: AttachmentName,
    versions: Versions = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    topology: TopologyFile = None,
) -> None:
    """Compare versions on the labelled examples. Each first judges those that it has not."""
    from spanjudge.cli import execution, judge

    execution.run_in_context(topology, judge.test, attachment, versions or [], dry_run, yes)


@app.command()
def dataset(
    attachment: AttachmentName,
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="DATASET", help="Where to keep them.  [default: PROJECT.NAME.labels]"
        ),
    ] = None,
    topology: TopologyFile = None,
) -> None:
    """Keep the labelled verdicts as examples. These outlast their spans."""
    from spanjudge.cli import execution, judge

    execution.run_in_context(topology, judge.dataset, attachment, name)


@app.command()
def promote(attachment: AttachmentName, version: Version, topology: TopologyFile = None) -> None:
    """Make a version the live one, for every attachment of the judge."""
    from spanjudge.cli import execution, judge

    execution.run_in_context(topology, judge.promote, attachment, version)


@app.command()
def back(attachment: AttachmentName, topology: TopologyFile = None) -> None:
    """Move back to the version that was live before."""
    from spanjudge.cli import execution, judge

    execution.run_in_context(topology, judge.promote, attachment, None)


@app.command()
def shadow(
    attachment: AttachmentName,
    version: Annotated[
        int | None, typer.Argument(metavar="VERSION", min=1, help="Of its prompt.")
    ] = None,
    end: Annotated[bool, typer.Option("--end", help="Stop the one in shadow.")] = False,
    topology: TopologyFile = None,
) -> None:
    """Have a version judge the same traffic too. Its verdicts are hidden."""
    from spanjudge.cli import execution, judge

    if end == (version is not None):
        raise typer.BadParameter("give either a version or --end")
    execution.run_in_context(topology, judge.shadow, attachment, version)
