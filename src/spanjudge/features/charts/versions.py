"""When did the way of scoring change? A step in a chart may come from that, not from the app."""

from datetime import datetime
from typing import NamedTuple

from spanjudge.catalog import Attachment, CatalogSnapshot
from spanjudge.features.charts.windows import Window
from spanjudge.store import Transaction, catalog
from spanjudge.store.catalog import EntryKey


class VersionChange(NamedTuple):
    at: datetime
    what: str


async def version_changes(
    tx: Transaction, snapshot: CatalogSnapshot, attachment: Attachment, window: Window
) -> list[VersionChange]:
    """Of the attachment, and of the evaluator and prompt that it has now. Oldest first."""
    spec, state, prompt = attachment.spec, snapshot.state, attachment.resolved.prompt
    keys = [
        EntryKey("attachment", spec.project, spec.name),
        EntryKey("evaluator", "", spec.evaluator),
    ]
    if prompt:
        tag = (state.definition(keys[1]) or {}).get("tag")
        keys.append(EntryKey("tag", prompt, tag) if tag else EntryKey("prompt", "", prompt))
    changes = []
    for key in keys:
        newest = state.entries.get(key)
        if newest is None or newest.version == 1 or newest.saved_at.timestamp() < window.since:
            continue
        for entry in await catalog.history(tx, key):
            if entry.version > 1 and window.since <= entry.saved_at.timestamp() < window.until:
                what = f"{key.kind} v{entry.version}"
                if key.kind == "tag" and entry.definition:
                    what = f"prompt v{entry.definition['version']}"
                changes.append(VersionChange(entry.saved_at, what))
    return sorted(changes)
