"""The `keys`, `sinks`, `dead-letters` and `adopt-objects` commands, for operators."""

import sys
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

import typer

from spanjudge.cli.commands import open_context_for
from spanjudge.cli.commands.options import AsJson, TopologyFile

keys_app = typer.Typer(help="Make, list and revoke the keys that guard a server.")
sinks_app = typer.Typer(help="Retry or forget what waits for a sink or a webhook.")
dead_letters_app = typer.Typer(help="List, save and replay input that could not be used.")

DestinationName = Annotated[
    str,
    typer.Argument(
        metavar="NAME",
        help="A sink or a webhook. Write sink/NAME or webhook/NAME if both have the name.",
    ),
]
LetterIds = Annotated[
    list[int] | None,
    typer.Argument(metavar="ID", min=0, max=2**63 - 1, help="Ids from `list`.  [default: all]"),
]


@keys_app.command()
async def create(
    role: Annotated[
        Literal["ingest", "read", "review", "admin"],
        typer.Option(
            metavar="ingest|read|review|admin",
            case_sensitive=False,
            help="What the key may do: send spans and annotations (ingest), read (read), also "
            "label and correct (review), or everything (admin).",
        ),
    ],
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="Who or what will use the key.")
    ] = None,
    projects: Annotated[
        list[str] | None,
        typer.Option(
            "--project",
            metavar="PROJECT",
            help="Limit the key to this project. May be repeated.  [default: all]",
        ),
    ] = None,
    topology: TopologyFile = None,
) -> None:
    """Make a key and print it. It cannot be shown again."""
    from spanjudge.access.keys import create_key, notes_on_projects
    from spanjudge.cli.terminal import printable, warn

    async with open_context_for(topology, may_create=True) as context:
        key, secret = await create_key(context.database, name, role, projects or ())
        for note in await notes_on_projects(context.database, context.topology, key):
            warn(note, "note")
    covered = ", ".join(map(repr, key.projects)) if key.projects else "all projects"
    made = f"Made the {role} key '{key.name}' for {covered} in {context.database.name}."
    print(f"{printable(made)} It cannot be shown again:", file=sys.stderr)
    print(secret)  # Only the key goes to stdout, so that a script can take it.


@keys_app.command("list")
async def list_keys(as_json: AsJson = False, topology: TopologyFile = None) -> None:
    """Show each key's name, role, projects and dates."""
    from spanjudge.access import keys as access
    from spanjudge.cli.terminal import print_json, print_table

    async with open_context_for(topology) as context:
        keys = await access.list_keys(context.database)
    if as_json:
        print_json([each._asdict() for each in keys])
        return
    rows = [
        (
            key.id,
            key.name,
            key.role,
            ", ".join(key.projects or ["(all)"]),
            _when(key.created_at),
            _when(key.revoked_at),
        )
        for key in keys
    ]
    if_empty = f"{context.database.name} has no keys. `spanjudge keys create` makes one."
    print_table(["id", "name", "role", "projects", "made (UTC)", "revoked"], rows, if_empty)


def _when(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M}" if moment else ""


@keys_app.command()
async def revoke(
    key: Annotated[
        str, typer.Argument(metavar="KEY", help="The key's name, its id or the key itself.")
    ],
    topology: TopologyFile = None,
) -> None:
    """End a key and its logins, in every replica within seconds."""
    from spanjudge.access.keys import revoke_key

    async with open_context_for(topology) as context:
        for each in await revoke_key(context.database, key.strip()):
            outcome = "was already revoked" if each.revoked_at else "is revoked"
            print(f"The {each.role} key '{each.name}' {outcome}.")


@sinks_app.command()
async def retry(name: DestinationName, topology: TopologyFile = None) -> None:
    """Send again the messages that a sink or a webhook refused."""
    from spanjudge.sinks.registry import retry_set_aside

    async with open_context_for(topology) as context:
        print(f"Messages queued again: {await retry_set_aside(context.database, name):,}")


@sinks_app.command()
async def forget(name: DestinationName, topology: TopologyFile = None) -> None:
    """Stop keeping messages for a sink or a webhook. Those that wait are deleted."""
    from spanjudge.cli.terminal import printable
    from spanjudge.sinks.registry import forget_destination

    async with open_context_for(topology) as context:
        print(f"Messages deleted: {await forget_destination(context.database, name):,}")
    print(printable(f"A running process whose topology has {name} adds it again within a minute."))


@dead_letters_app.command("list")
async def list_letters(
    limit: Annotated[
        int, typer.Option(metavar="N", min=1, max=1_000_000, help="List at most this many.")
    ] = 50,
    as_json: AsJson = False,
    topology: TopologyFile = None,
) -> None:
    """Show the newest dead letters, with their origins and causes."""
    from spanjudge.cli.status import origin_of
    from spanjudge.cli.terminal import print_json, print_table
    from spanjudge.features.dead_letters import letters as dead_letters

    async with open_context_for(topology) as context:
        letters = await dead_letters.list_letters(context.database, None, limit)
        count = 0 if as_json else len(await dead_letters.letter_ids(context.database))
    if as_json:
        for letter in letters:
            print_json(letter)
        return
    rows = [
        (str(x["id"]), f"{x['created_at']:%F %T}", origin_of(x), x["size"], x["reason"])
        for x in letters
    ]
    print_table(["id", "kept (UTC)", "from", "bytes", "cause"], rows, "There are no dead letters.")
    if count > limit:
        print(f"These are the newest of {count:,}; --limit shows more.")


@dead_letters_app.command()
async def save(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="The folder to write to.")],
    ids: LetterIds = None,
    topology: TopologyFile = None,
) -> None:
    """Write each dead letter to a file, as it arrived."""
    from spanjudge.features.dead_letters.letters import letter_ids, read_letter

    async with open_context_for(topology) as context:
        chosen = dict.fromkeys(ids or await letter_ids(context.database))
        for letter_id in chosen:
            _write_letter(folder, letter_id, (await read_letter(context.database, letter_id)).body)
    print(f"Saved {len(chosen):,} to {folder}.")


def _write_letter(folder: Path, letter_id: int, body: bytes) -> None:
    """A letter holds users' text, so only the file's owner may read it."""
    from spanjudge.config import ConfigError
    from spanjudge.otlp.decode import is_text

    path = folder / f"dead-letter-{letter_id}.{'json' if is_text(body) else 'pb'}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.write_bytes(body)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from error


@dead_letters_app.command()
async def replay(ids: LetterIds = None, topology: TopologyFile = None) -> int:
    """Ingest dead letters again. Those that still cannot be used stay."""
    from spanjudge.cli.execution import FAILED
    from spanjudge.cli.terminal import warn
    from spanjudge.engine.intake.intake import Intake
    from spanjudge.features.dead_letters.letters import letter_ids, replay_letter

    async with open_context_for(topology) as context:
        intake, complete = Intake(context), 0
        chosen = dict.fromkeys(ids or await letter_ids(context.database))
        for letter_id in chosen:
            outcome = await replay_letter(context, intake, letter_id)
            complete += outcome.reason is None
            if outcome.reason:
                what = "was removed, but not all of it was stored" if outcome.replayed else "stays"
                warn(f"dead letter {letter_id} {what}: {outcome.reason}")
    print(f"Replayed {complete:,} of {len(chosen):,}.")
    return 0 if complete == len(chosen) else FAILED


async def adopt_objects(
    forget_missing: Annotated[
        bool,
        typer.Option("--forget-missing", help="Treat the spans of missing objects as expired."),
    ] = False,
    topology: TopologyFile = None,
) -> None:
    """Take over the objects at spans_url. Use it after restoring a database or copying a bucket."""
    from spanjudge.features.retention import adopting

    async with open_context_for(topology, may_create=True) as context:
        missing = await adopting.adopt_objects(context, forget_missing=forget_missing)
    print(f"{context.database.name} now owns its objects at {context.topology.spans_url}.")
    if missing:
        print(f"Missing objects, whose traces now count as expired: {missing:,}")
