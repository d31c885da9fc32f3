"""`dead-letters`."""

from pathlib import Path
from typing import Any

from spanjudge.cli.running import FAILED
from spanjudge.cli.terminal import console, print_json, table, warn
from spanjudge.config import ConfigError, load_topology
from spanjudge.engine.intake.delivery import RECEIVERS
from spanjudge.engine.intake.intake import Intake
from spanjudge.features.dead_letters import replay as replaying
from spanjudge.otlp.decode import is_text
from spanjudge.runtime.context import Context, open_context
from spanjudge.store.engine import dead_letters


async def show(limit: int, topology: Path | None, *, as_json: bool) -> int:
    async with open_context(load_topology(topology)) as context, context.database.read() as tx:
        letters, count = await dead_letters.newest(tx, None, limit), await dead_letters.count(tx)
    if as_json:
        for letter in letters:
            print_json(letter)
        return 0
    rows = [
        (str(x["id"]), f"{x['created_at']:%F %T}", place_of(x), x["size"], x["reason"])
        for x in letters
    ]
    headings = ["id", "kept (UTC)", "from", "bytes", "cause"]
    console().print(table(headings, rows) if rows else "There are no dead letters.")
    if count > len(letters):
        print(f"These are the newest of {count:,}; --limit shows more.")
    return 0


def place_of(letter: dict[str, Any]) -> str:
    if letter["topic"]:
        return f"{letter['topic']}, partition {letter['partition']}, offset {letter['offset']}"
    return "OTLP request" if letter["source"] == RECEIVERS else str(letter["source"])


async def save(folder: Path, ids: list[int] | None, topology: Path | None) -> int:
    async with open_context(load_topology(topology)) as context:
        chosen = await _chosen(context, ids)
        for letter_id in chosen:
            _write(folder, letter_id, await replaying.body_of(context.database, letter_id))
    print(f"Saved {len(chosen):,} to {folder}.")
    return 0


def _write(folder: Path, letter_id: int, body: bytes) -> None:
    """They hold what users said, so other accounts may not read them."""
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
        chosen, whole = await _chosen(context, ids), 0
        for letter_id in chosen:
            outcome = await replaying.replay(context, intake, letter_id)
            whole += outcome.reason is None
            if outcome.reason:
                what = "has spans that are refused again" if outcome.replayed else "stays"
                warn(f"dead letter {letter_id} {what}: {outcome.reason}")
    print(f"Replayed {whole:,} of {len(chosen):,}.")
    return 0 if whole == len(chosen) else FAILED


async def _chosen(context: Context, ids: list[int] | None) -> list[int]:
    async with context.database.read() as tx:
        return list(dict.fromkeys(ids or await dead_letters.ids(tx)))
