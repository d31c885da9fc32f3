"""The `dead-letters` commands, which list, save and replay dead letters."""

from pathlib import Path
from typing import Any

from spanjudge.cli.execution import FAILED
from spanjudge.cli.terminal import console, print_json, table, warn
from spanjudge.config import ConfigError, load_topology
from spanjudge.engine.intake.delivery import RECEIVERS
from spanjudge.engine.intake.intake import Intake
from spanjudge.features.dead_letters import letter_ids, list_letters, read_letter, replay_letter
from spanjudge.otlp.decode import is_text
from spanjudge.runtime.context import Context, open_context


async def show(limit: int, topology: Path | None, *, as_json: bool) -> int:
    async with open_context(load_topology(topology)) as context:
        letters, count = await list_letters(context.database, None, limit)
    if as_json:
        for letter in letters:
            print_json(letter)
        return 0
    rows = [
        (str(x["id"]), f"{x['created_at']:%F %T}", origin_of(x), x["size"], x["reason"])
        for x in letters
    ]
    headings = ["id", "kept (UTC)", "from", "bytes", "cause"]
    console().print(table(headings, rows) if rows else "There are no dead letters.")
    if count > len(letters):
        print(f"These are the newest of {count:,}; --limit shows more.")
    return 0


def origin_of(letter: dict[str, Any]) -> str:
    if letter["topic"]:
        return f"{letter['topic']}, partition {letter['partition']}, offset {letter['offset']}"
    return "OTLP request" if letter["source"] == RECEIVERS else str(letter["source"])


async def save(folder: Path, ids: list[int] | None, topology: Path | None) -> int:
    async with open_context(load_topology(topology)) as context:
        chosen = await _chosen(context, ids)
        for letter_id in chosen:
            _write(folder, letter_id, (await read_letter(context.database, letter_id)).body)
    print(f"Saved {len(chosen):,} to {folder}.")
    return 0


def _write(folder: Path, letter_id: int, body: bytes) -> None:
    """A letter holds users' text, so only the file's owner may read it."""
    path = folder / f"dead-letter-{letter_id}.{'json' if is_text(body) else 'pb'}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.write_bytes(body)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from error


async def replay(ids: list[int] | None, topology: Path | None) -> int:
    async with open_context(load_topology(topology)) as context:
        intake = Intake(context)
        chosen, complete = await _chosen(context, ids), 0
        for letter_id in chosen:
            outcome = await replay_letter(context, intake, letter_id)
            complete += outcome.reason is None
            if outcome.reason:
                what = "was removed, but not all of it was stored" if outcome.replayed else "stays"
                warn(f"dead letter {letter_id} {what}: {outcome.reason}")
    print(f"Replayed {complete:,} of {len(chosen):,}.")
    return 0 if complete == len(chosen) else FAILED


async def _chosen(context: Context, ids: list[int] | None) -> list[int]:
    return list(dict.fromkeys(ids or await letter_ids(context.database)))
