"""Lists, reads and replays dead letters: input that arrived but could not be used."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import orjson

from spanjudge.access import Permission, audit, current_caller
from spanjudge.engine.intake.delivery import Delivery
from spanjudge.engine.intake.intake import Intake
from spanjudge.features.feedback import early, posting
from spanjudge.features.feedback.posting import AmbiguousTargetError, TooMuchEarlyFeedbackError
from spanjudge.features.lookup import UnknownIdError, sees_scope, visible_letter_scopes
from spanjudge.otlp.decode import UndecodableError, decode_json_or_protobuf
from spanjudge.runtime.context import Context
from spanjudge.store import Database, Transaction
from spanjudge.store.engine import dead_letters
from spanjudge.store.engine.dead_letters import DeadLetter
from spanjudge.store.engine.projects import is_within
from spanjudge.store.engine.sender_scopes import ProjectScope, scope_of
from spanjudge.store.features.early_feedback import Feedback


@dataclass(frozen=True)
class ReplayOutcome:
    id: int
    replayed: bool
    """If true, the letter was removed. Any of its spans that are refused again are new letters."""
    reason: str | None = None
    """Why the letter was not replayed, or why some of it was left out."""


async def list_letters(
    database: Database, before_id: int | None, limit: int
) -> list[dict[str, Any]]:
    """The newest letters without their bodies."""
    async with database.read() as tx:
        return await dead_letters.newest(tx, before_id, limit, await visible_letter_scopes(tx))


async def letter_ids(database: Database) -> list[int]:
    """Oldest first."""
    async with database.read() as tx:
        return await dead_letters.ids(tx)


async def read_letter(database: Database, letter_id: int) -> DeadLetter:
    async with database.read() as tx:
        letter = await dead_letters.read(tx, letter_id)
    if letter is None or not sees_scope(letter.scope):
        raise UnknownIdError(f"there is no dead letter {letter_id}")
    return letter


async def replay_letter(context: Context, intake: Intake, letter_id: int) -> ReplayOutcome:
    """Takes a letter in again, as after a limit was raised or a fault was fixed.

    The letter is removed only after its spans are stored, and storing them twice changes nothing.
    """
    letter = await read_letter(context.database, letter_id)
    projects: Sequence[str | None] = letter.scope or [None]
    for project in projects:
        current_caller().require(Permission.EDIT, project)
    try:
        if letter.source == early.SOURCE:  # If its target is still not stored, it waits again.
            fields = orjson.loads(letter.body)
            entry = Feedback(**fields | {"scope": scope_of(fields.get("scope"))})
            is_saved = await posting.restore_feedback(context, entry)
            reason = None if is_saved else "newer feedback has taken its place"
        else:
            reason = await _replay_spans(context, intake, letter_id, letter)
    except (UndecodableError, AmbiguousTargetError, TooMuchEarlyFeedbackError) as error:
        return ReplayOutcome(letter_id, False, str(error))

    async def remove(tx: Transaction) -> None:
        await dead_letters.remove(tx, [letter_id])
        for project in projects:
            await audit.record(tx, "dead_letter.replay", str(letter_id), project)

    await context.database.write(remove)
    return ReplayOutcome(letter_id, True, reason)


async def _replay_spans(
    context: Context, intake: Intake, letter_id: int, letter: DeadLetter
) -> str | None:
    """Returns why some spans were left out. Raises UndecodableError if none can be stored."""
    if len(body := letter.body) > context.topology.limits.request_bytes:
        raise UndecodableError(f"{len(body):,} bytes is more than limits.request_bytes")
    delivery = await intake.in_thread(lambda: intake.split(decode_json_or_protobuf(body)))
    rejections = delivery.split.rejections
    if not delivery.split.traces and (rejections or not delivery.dropped_logs):
        raise UndecodableError(rejections[0].reason if rejections else "it has no spans")
    if letter.scope is not None:
        _require_own_projects(delivery, letter.scope, context.topology.project_aliases)
    await context.database.write(partial(dead_letters.randomize_digest, letter_id=letter_id))
    await intake.store([delivery])  # It adds the spans that are past a limit to `rejections`.
    return rejections[0].reason if rejections else None


def _require_own_projects(
    delivery: Delivery, scope: ProjectScope, aliases: Mapping[str, str]
) -> None:
    """A new alias may lead elsewhere, and so may bytes that could not be read when they came."""
    own = {*scope, *(aliases.get(name, name) for name in scope)}
    split, delivery.sender_scope = delivery.split, scope
    for project, _ in (*split.traces, *(each.trace for each in split.rejections if each.trace)):
        if not (is_within(own, project) and current_caller().may(Permission.EDIT, project)):
            raise UndecodableError("its spans would be stored in another project than its own")
