"""Arguments of `explain`, `preview`, `backfill` and `erase`."""

from enum import StrEnum
from typing import Annotated

import typer

from spanjudge.cli.commands.options import AsJson, AttachmentName, DryRun, TopologyFile, Wait

_WHEN = "How long ago, such as 6h or 7d, or a time such as 2026-03-14T09:00Z."


class ErasureKindOption(StrEnum):
    TRACE = "trace"
    SESSION = "session"
    PROJECT = "project"


def explain(
    target_id: Annotated[str, typer.Argument(metavar="ID", help="A span, trace or session id.")],
    project: Annotated[
        str | None, typer.Option(metavar="P", help="Look only in this project.")
    ] = None,
    as_json: AsJson = False,
    topology: TopologyFile = None,
) -> None:
    """Say what each attachment decided about an id, and why."""
    from spanjudge.cli import execution, explain

    execution.run(explain.explain(target_id, project, topology, as_json=as_json))


def preview(
    attachment: Annotated[
        str,
        typer.Argument(
            metavar="ATTACHMENT|CATALOG",
            help="A saved attachment's name or PROJECT/NAME; or an unsaved catalog file.",
        ),
    ],
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="Only this attachment of the catalog."),
    ] = None,
    ids: Annotated[
        list[str] | None,
        typer.Option(
            "--id", metavar="ID", help="A span, trace or session to use. May be repeated."
        ),
    ] = None,
    limit: Annotated[
        int, typer.Option(metavar="N", min=0, max=100, help="How many recent targets to use.")
    ] = 3,
    evaluate: Annotated[
        bool, typer.Option(help="Call the evaluator. A judge's calls count against its budget.")
    ] = True,
    as_json: AsJson = False,
    topology: TopologyFile = None,
) -> None:
    """Try an attachment on stored traffic, with its daily cost.

    It stores no annotation. For the cost alone, which calls no model, give --limit 0.
    """
    from spanjudge.cli import execution, preview

    options = preview.PreviewArguments(ids or [], limit, evaluate, as_json)
    execution.run(preview.preview(attachment, name, options, topology))


def backfill(
    attachment: AttachmentName,
    since: Annotated[str | None, typer.Option(metavar="T", help=_WHEN)] = None,
    until: Annotated[
        str | None, typer.Option(metavar="T", help="Written as --since is.  [default: now]")
    ] = None,
    target_id: Annotated[
        str | None,
        typer.Option("--id", metavar="ID", help="Judge this alone, whatever the rate and filter."),
    ] = None,
    dry_run: DryRun = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before spending.")] = False,
    wait: Wait = True,
    cancel: Annotated[bool, typer.Option("--cancel", help="Stop its running backfills.")] = False,
    topology: TopologyFile = None,
) -> None:
    """Judge stored traffic. With no --since or --id, list the attachment's backfills.

    A running `spanjudge serve` does the work, within the budget and behind live traffic.
    """
    from spanjudge.cli import backfill, execution

    if sum((since is not None, target_id is not None, cancel)) > 1 or (until and not since):
        raise typer.BadParameter("give one of --since (with or without --until), --id and --cancel")
    options = backfill.BackfillOptions(since, until, target_id, dry_run, yes, wait, cancel)
    execution.run(backfill.backfill(attachment, options, topology))


def erase(
    kind: Annotated[
        ErasureKindOption, typer.Argument(metavar="trace|session|project", case_sensitive=False)
    ],
    name: Annotated[str, typer.Argument(metavar="ID", help="Its id, or the project's name.")],
    project: Annotated[str | None, typer.Option(metavar="P", help="Erase it only here.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    topology: TopologyFile = None,
) -> None:
    """Erase a trace, a session or a project. All that was derived from it goes too."""
    from spanjudge.cli import erase, execution

    execution.run(erase.erase(kind.value, name, project, topology, dry_run=dry_run, yes=yes))
