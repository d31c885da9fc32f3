"""How does a dead letter get another chance, once a limit is raised or a fault is mended?"""

from dataclasses import dataclass
from functools import partial

import orjson

from spanjudge.engine.intake.delivery import Delivery
from spanjudge.engine.intake.intake import Intake
from spanjudge.features.feedback import posting
from spanjudge.features.feedback.placing import AmbiguousTargetError
from spanjudge.features.feedback.posting import FeedbackWriter
from spanjudge.features.lookup import UnknownIdError
from spanjudge.otlp.decode import UndecodableError, decode_json_or_protobuf
from spanjudge.runtime.context import Context
from spanjudge.store import Database
from spanjudge.store.engine import dead_letters
from spanjudge.store.features.early_feedback import Feedback


@dataclass(frozen=True)
class Replayed:
    id: int
    replayed: bool
    """If so, the letter is gone. Any of its spans that are still refused are new letters."""
    reason: str | None = None
    """Why not, or why some of it was left out."""


async def body_of(database: Database, letter_id: int) -> bytes:
    async with database.read() as tx:
        body = await dead_letters.body(tx, letter_id)
    if body is None:
        raise UnknownIdError(f"there is no dead letter {letter_id}")
    return body


async def replay(context: Context, intake: Intake, letter_id: int) -> Replayed:
    """It is removed only after its spans are stored, and storing them twice changes nothing."""
    database = context.database
    body = await body_of(database, letter_id)
    async with database.read() as tx:
        source = await dead_letters.source(tx, letter_id)
    if source == posting.SOURCE:
        return await _replay_feedback(context, letter_id, body)
    if len(body) > context.topology.limits.request_bytes:
        return Replayed(letter_id, False, f"{len(body):,} bytes is more than limits.request_bytes")
    try:
        delivery: Delivery = await intake.in_thread(
            lambda: intake.split(decode_json_or_protobuf(body))
        )
    except UndecodableError as error:
        return Replayed(letter_id, False, str(error))
    rejections = delivery.split.rejections
    if not delivery.split.traces:
        return Replayed(letter_id, False, rejections[0].reason if rejections else "it has no spans")
    await database.write(partial(dead_letters.make_way, letter_id=letter_id))
    await intake.store([delivery])
    await database.write(partial(dead_letters.remove, ids=[letter_id]))
    return Replayed(letter_id, True, rejections[0].reason if rejections else None)


async def _replay_feedback(context: Context, letter_id: int, body: bytes) -> Replayed:
    """It is posted anew. If its target has still not come, it waits again."""
    try:
        is_saved = await FeedbackWriter(context).restore(Feedback(**orjson.loads(body)))
    except (AmbiguousTargetError, posting.TooMuchEarlyFeedbackError) as error:
        return Replayed(letter_id, False, str(error))
    await context.database.write(partial(dead_letters.remove, ids=[letter_id]))
    return Replayed(letter_id, True, None if is_saved else "newer feedback has taken its place")
