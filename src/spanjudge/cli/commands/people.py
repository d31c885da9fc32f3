"""The `logins` and `audit` commands."""

from itertools import groupby
from operator import attrgetter
from typing import Annotated

import typer

from spanjudge.cli.commands import open_context_for
from spanjudge.cli.commands.options import SINCE_HELP, AsJson, OnlyProject, TopologyFile, Until

logins_app = typer.Typer(help="List and end the logins made through single sign-on.")


@logins_app.command("list")
async def list_logins(as_json: AsJson = False, topology: TopologyFile = None) -> None:
    """Show who is logged in, with the groups of their newest login."""
    from spanjudge.access import people
    from spanjudge.cli.terminal import print_json, print_table
    from spanjudge.store.columns import utc

    async with open_context_for(topology) as context:
        logins = await people.list_logins(context.database)
    by_name = [list(own) for _, own in groupby(logins, attrgetter("name"))]
    rows = [
        (x.name, x.subject, x.groups, len(older) + 1, utc(x.expires_at)) for *older, x in by_name
    ]
    if as_json:
        fields = ("name", "subject", "groups", "logins", "expires_at")
        print_json([dict(zip(fields, row, strict=True)) for row in rows])
        return
    print_table(
        ["name", "subject", "groups", "logins", "until (UTC)"],
        [(*who, ", ".join(groups), count, f"{end:%F %R}") for *who, groups, count, end in rows],
        "Nobody is logged in through single sign-on.",
    )


@logins_app.command()
async def revoke(
    person: Annotated[
        str,
        typer.Argument(
            metavar="PERSON", help="The person's name, or their subject at the provider."
        ),
    ],
    topology: TopologyFile = None,
) -> None:
    """End a person's logins, in every replica within seconds."""
    from spanjudge.access.people import end_logins
    from spanjudge.cli.terminal import printable

    async with open_context_for(topology) as context:
        ended = await end_logins(context.database, person.strip())
    names = ", ".join(sorted({each.name for each in ended}))
    print(printable(f"Logins of {names} ended: {len(ended):,}"))
    print("They can log in again for as long as the provider puts them in a group with a role.")


async def audit(
    project: OnlyProject = None,
    author: Annotated[
        str | None, typer.Option(metavar="NAME", help="Show only this author's changes.")
    ] = None,
    action: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Show only this action, as in key.create, or kind of action, as in key.",
        ),
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help=SINCE_HELP)] = None,
    until: Until = None,
    limit: Annotated[
        int, typer.Option(metavar="N", min=1, max=1_000_000, help="List at most this many.")
    ] = 50,
    as_json: AsJson = False,
    topology: TopologyFile = None,
) -> None:
    """Show who changed what, newest first."""
    from spanjudge.cli.arguments import validate_options
    from spanjudge.cli.terminal import print_json, print_table
    from spanjudge.features.audit_log.entries import AuditFilter, list_entries

    given = {"project": project, "author": author, "action": action, "since": since, "until": until}
    wanted = validate_options(AuditFilter, given)
    async with open_context_for(topology) as context:
        entries = await list_entries(context.database, wanted, None, limit + 1)
    if as_json:
        for entry in entries[:limit]:
            print_json(entry)
        return
    rows = [
        (f"{x.created_at:%F %T}", x.author, x.action, x.subject, x.project or "", x.detail)
        for x in entries[:limit]
    ]
    headings = ["time (UTC)", "author", "action", "subject", "project", "detail"]
    print_table(headings, rows, "There are no such entries.")
    if len(entries) > limit:
        print("There are older entries; --limit shows more.")
