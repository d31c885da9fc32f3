"""The commands on stored traffic: `explain`, `preview`, `backfill` and `erase`."""

import sys
from collections.abc import Awaitable
from typing import Annotated, Literal

import typer

from spanjudge.cli.commands import open_context_for
from spanjudge.cli.commands.options import (
    SINCE_HELP,
    AsJson,
    AttachmentName,
    DryRun,
    OnlyProject,
    TopologyFile,
    Until,
    Wait,
    Yes,
)


async def explain(
    target_id: Annotated[str, typer.Argument(metavar="ID", help="A span, trace or session id.")],
    project: OnlyProject = None,
    as_json: AsJson = False,
    topology: TopologyFile = None,
) -> None:
    """Say what each attachment decided about an id, and why."""
    from spanjudge.cli.explain import describe
    from spanjudge.cli.terminal import print_json, print_lines
    from spanjudge.features.explain.explain import explain

    async with open_context_for(topology) as context:
        explanations = await explain(context, target_id, project)
    for explanation in explanations:
        if as_json:
            print_json(explanation)
        else:
            print_lines(describe(explanation))


async def preview(
    attachment: Annotated[
        str,
        typer.Argument(
            metavar="ATTACHMENT|CATALOG",
            help="A saved attachment's name or PROJECT/NAME, or a catalog file.",
        ),
    ],
    name: Annotated[
        str | None,
        typer.Option(
            "--name", metavar="NAME", help="Try only this attachment of the catalog file."
        ),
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
) -> int:
    """Try an attachment on stored traffic, with its daily cost.

    It stores no annotation. For the cost alone, which calls no model, give --limit 0.
    """
    from spanjudge.cli.editing import warn_of_unknown_projects
    from spanjudge.cli.execution import FAILED
    from spanjudge.cli.preview import describe, find_attachments
    from spanjudge.cli.terminal import print_json, print_lines, warn
    from spanjudge.engine.runner.budgets.reservations import BudgetAccounts
    from spanjudge.features.preview.preview import preview

    ids, any_failed = ids or [], False
    async with open_context_for(topology) as context:
        attachments = await find_attachments(context, attachment, name)
        await warn_of_unknown_projects(context, [each.spec for each in attachments])
        budgets = BudgetAccounts(context.database)
        for each in attachments:
            shown = await preview(context, budgets, each, ids=ids, limit=limit, evaluate=evaluate)
            any_failed |= any(example.outcome == "failed" for example in shown.examples)
            for warning in filter(None, (*shown.warnings, shown.hint)):
                warn(warning)
            if as_json:
                print_json({"project": each.spec.project, "name": each.spec.name} | vars(shown))
            else:
                print_lines(describe(each, shown, ids, limit))
    return FAILED if any_failed else 0


async def backfill(
    attachment: AttachmentName,
    since: Annotated[str | None, typer.Option(metavar="TIME", help=SINCE_HELP)] = None,
    until: Until = None,
    target_id: Annotated[
        str | None,
        typer.Option(
            "--id",
            metavar="ID",
            help="Judge only this span, trace or session, whatever the rate and filter.",
        ),
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    wait: Wait = True,
    cancel: Annotated[
        bool, typer.Option("--cancel", help="Stop the attachment's running backfills.")
    ] = False,
    topology: TopologyFile = None,
) -> int:
    """Judge stored traffic. With no --since or --id, list the attachment's backfills.

    A running `spanjudge serve` does the work, within the budget and behind live traffic.
    """
    from spanjudge.cli.arguments import attachment_named, validate_options
    from spanjudge.cli.backfill import judge_one, show, start
    from spanjudge.features.time_ranges import TimeRange

    if sum((since is not None, target_id is not None, cancel)) > 1 or (until and not since):
        raise typer.BadParameter("give one of --since (with or without --until), --id and --cancel")
    async with open_context_for(topology) as context:
        catalog = await context.current_catalog()
        key = attachment_named(attachment, catalog.state)
        found = catalog.named(key.scope, key.name)
        if target_id is not None:
            return await judge_one(context, found, target_id, dry_run=dry_run, wait=wait)
        if since is not None:
            period = validate_options(TimeRange, {"since": since, "until": until})
            return await start(context, found, period, dry_run=dry_run, yes=yes, wait=wait)
        await show(context, found, cancel=cancel and not dry_run)
    return 0


async def erase(
    kind: Annotated[
        Literal["trace", "session", "user", "project"],
        typer.Argument(
            metavar="trace|session|user|project", case_sensitive=False, help="What to erase."
        ),
    ],
    name: Annotated[str, typer.Argument(metavar="ID", help="Its id, or the project's name.")],
    project: Annotated[
        str | None, typer.Option("--project", metavar="PROJECT", help="Erase only in this project.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print what would be erased, and erase nothing.")
    ] = False,
    yes: Yes = False,
    topology: TopologyFile = None,
) -> None:
    """Erase a trace, session, user or project. All that was derived from it goes too."""
    from spanjudge.cli.terminal import printable
    from spanjudge.config import ConfigError
    from spanjudge.features.lookup import UnknownIdError
    from spanjudge.features.retention import erasing
    from spanjudge.features.retention.subjects import find_subject

    async with open_context_for(topology) as context:
        try:
            subject = await find_subject(context, kind, name, project)
        except UnknownIdError:
            if not dry_run:  # An earlier try may have got as far as the object store.
                await _to_the_end(erasing.remove_leftovers(context))
            raise
        projects = ", ".join(sorted({repr(x.project) for x in subject.scopes if x.project}))
        where = f" from {projects}" if projects and kind != "project" else ""
        print(printable(f"Erasing the {kind} {name!r}{where} removes, for good:"))
        for what, count in subject.counts.items():
            print(f"  {what}: {count:,}")
        if any(x.session_ids and not x.ends_sessions for x in subject.scopes):
            whose = "Its session" if kind == "trace" else "A session with other users in it"
            print(f"{whose} is then judged anew, on the turns that are left.")
        if dry_run:
            return
        if not yes and not sys.stdin.isatty():
            raise ConfigError("nothing was erased; there is no terminal to ask on, so give --yes")
        if yes or typer.confirm("Erase it?"):
            await _to_the_end(erasing.erase(context, subject))
            print("Erased.")


async def _to_the_end(erasure: Awaitable[None]) -> None:
    from spanjudge.store import ObjectStoreError

    try:
        await erasure
    except ObjectStoreError as error:
        advice = "Fix that, and run this command again."
        raise ObjectStoreError(f"erasing is not finished: {error}. {advice}") from None
