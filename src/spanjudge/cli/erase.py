"""The `erase` command, which says what it would remove and asks first."""

import sys
from pathlib import Path

import typer

from spanjudge.cli.terminal import printable
from spanjudge.config import ConfigError, load_topology
from spanjudge.features.retention import erasing
from spanjudge.features.retention.subjects import SubjectType, find_subject
from spanjudge.runtime.context import open_context


async def erase(
    kind: SubjectType,
    name: str,
    project: str | None,
    topology: Path | None,
    *,
    dry_run: bool,
    yes: bool,
) -> int:
    async with open_context(load_topology(topology)) as context:
        subject = await find_subject(context, kind, name, project)
        projects = ", ".join(
            sorted({repr(scope.project) for scope in subject.scopes if scope.project})
        )
        where = f" from {projects}" if projects and kind != "project" else ""
        print(printable(f"Erasing the {kind} {name!r}{where} removes, for good:"))
        for what, count in subject.counts.items():
            print(f"  {what}: {count:,}")
        if any(x.session_id is not None and not x.ends_session for x in subject.scopes):
            print("Its session is then judged anew, on the turns that are left.")
        if dry_run:
            return 0
        if not yes and not sys.stdin.isatty():
            raise ConfigError("nothing was erased; there is no terminal to ask on, so give --yes")
        if yes or typer.confirm("Erase it?"):
            await erasing.erase(context, subject)
            print("Erased.")
    return 0
