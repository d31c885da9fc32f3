"""`keys create`, `keys list` and `keys revoke`."""

import sys
from datetime import datetime
from pathlib import Path

from spanjudge.access import create_key, revoke_key
from spanjudge.cli.terminal import console, print_json, table
from spanjudge.config import load_topology
from spanjudge.runtime.context import open_context
from spanjudge.store import keys
from spanjudge.store.keys import KeyRole


async def create(name: str | None, role: KeyRole, topology: Path | None) -> int:
    """Only the key goes to stdout, so that a script can take it."""
    async with open_context(load_topology(topology)) as context:
        key, secret = await create_key(context.database, name, role)
    made = f"Made the {role} key '{key.name}' in {context.database.name}."
    print(f"{made} It cannot be shown again:", file=sys.stderr)
    print(secret)
    return 0


async def show(topology: Path | None, *, as_json: bool) -> int:
    async with open_context(load_topology(topology)) as context, context.database.read() as tx:
        known = (await keys.read(tx)).values()
    if as_json:
        print_json([each._asdict() for each in known])
    elif known:
        rows = ((x.id, x.name, x.role, _when(x.created_at), _when(x.revoked_at)) for x in known)
        console().print(table(["id", "name", "role", "made (UTC)", "revoked"], rows))
    else:
        print(f"{context.database.name} has no keys. `spanjudge keys create` makes one.")
    return 0


async def revoke(wanted: str, topology: Path | None) -> int:
    async with open_context(load_topology(topology)) as context:
        for key in await revoke_key(context.database, wanted.strip()):
            outcome = "was already revoked" if key.revoked_at else "is revoked"
            print(f"The {key.role} key '{key.name}' {outcome}.")
    return 0


def _when(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M}" if moment else ""
