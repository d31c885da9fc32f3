"""`keys create`, `keys list` and `keys revoke`."""

import sys
from datetime import datetime

from spanjudge.access import create_key, list_keys, revoke_key
from spanjudge.cli.terminal import console, print_json, table
from spanjudge.runtime.context import Context
from spanjudge.store.keys import KeyRole


async def create(context: Context, name: str | None, role: KeyRole) -> None:
    """Only the key goes to stdout, so that a script can take it."""
    key, secret = await create_key(context.database, name, role)
    made = f"Made the {role} key '{key.name}' in {context.database.name}."
    print(f"{made} It cannot be shown again:", file=sys.stderr)
    print(secret)


async def show(context: Context, as_json: bool) -> None:
    keys = await list_keys(context.database)
    if as_json:
        print_json([each._asdict() for each in keys])
    elif keys:
        rows = ((x.id, x.name, x.role, _when(x.created_at), _when(x.revoked_at)) for x in keys)
        console().print(table(["id", "name", "role", "made (UTC)", "revoked"], rows))
    else:
        print(f"{context.database.name} has no keys. `spanjudge keys create` makes one.")


async def revoke(context: Context, wanted: str) -> None:
    for key in await revoke_key(context.database, wanted.strip()):
        outcome = "was already revoked" if key.revoked_at else "is revoked"
        print(f"The {key.role} key '{key.name}' {outcome}.")


def _when(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M}" if moment else ""
