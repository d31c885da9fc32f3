"""What becomes of a posted annotation?

If its target is not stored yet, the feedback waits in a table of its own, and the target
is looked for again at growing intervals. So intake does nothing for it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import partial
from itertools import product

from spanjudge.features.feedback.dimensions import (
    States,
    check_feedback,
    read_targets,
    save_feedback,
)
from spanjudge.features.feedback.placing import AmbiguousTargetError, place
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.columns import to_json
from spanjudge.store.engine import annotation_writes, dead_letters
from spanjudge.store.engine.annotations import Annotation
from spanjudge.store.engine.dead_letters import DeadLetter
from spanjudge.store.features import early_feedback
from spanjudge.store.features.early_feedback import Early, Feedback

POLL_SECONDS = 1.0
SOURCE = "feedback"
"""Of the dead letters."""

_LOOKS_PER_STEP = 100
_LONGEST_PAUSE = 300


class TooMuchEarlyFeedbackError(Exception):
    pass


class FeedbackWriter:
    def __init__(self, context: Context) -> None:
        self._database = context.database
        self._catalog = context.catalog
        self._topology = context.topology
        self._settings = context.topology.early_feedback

    async def save(self, entries: Sequence[Feedback]) -> list[str]:
        """Saves all of it or none. The id of an entry that must wait begins with `early-`."""
        async with self._database.read() as tx:
            placed = [await place(tx, entry) for entry in entries]
            states = await self._read_targets(tx, placed)
        return await self._database.write(partial(self._save, entries, placed, states))

    async def restore(self, entry: Feedback) -> bool:
        """Posts a dead letter's entry anew, unless something newer has been said in its place."""
        async with self._database.read() as tx:
            placed = await place(tx, entry)
            states = await self._read_targets(tx, [placed])

        async def unless_overtaken(tx: Transaction) -> bool:
            waiting = {each.feedback.key for each in await early_feedback.lock_about(tx, [entry])}
            if entry.key in waiting or (placed and waiting & _keys_of(entry, placed)):
                return False
            if placed and await annotation_writes.would_replace(tx, placed):
                return False
            await self._save([entry], [placed], states, tx)
            return True

        return await self._database.write(unless_overtaken)

    async def _read_targets(self, tx: Transaction, placed: Iterable[object]) -> States:
        found = [each for each in placed if isinstance(each, Annotation)]
        return await read_targets(tx, self._topology, found)

    async def _save(
        self,
        entries: Sequence[Feedback],
        placed: Sequence[Annotation | None],
        states: States,
        tx: Transaction,
    ) -> list[str]:
        pairs = list(zip(entries, placed, strict=True))
        # What still waits must not be joined later, over what is said now.
        replaced = {key for entry, found in pairs if found for key in _keys_of(entry, found)}
        waiting = await early_feedback.lock_about(tx, entries)
        await early_feedback.remove(tx, (x.id for x in waiting if x.feedback.key in replaced))
        kept = await early_feedback.keep(tx, [entry for entry, found in pairs if not found])
        if kept:
            await self._check_room(tx)
        saved = iter(await self._settle(tx, list(filter(None, placed)), states))
        early = (f"early-{key}" for key in kept)
        return [next(saved if annotation else early) for annotation in placed]

    async def _check_room(self, tx: Transaction) -> None:
        load, most = await early_feedback.load(tx), self._settings
        if load.entries > most.max_entries or load.size > most.max_bytes:
            raise TooMuchEarlyFeedbackError(
                f"a target is not stored yet, and no more feedback can wait: the limits are "
                f"{most.max_entries:,} entries and {most.max_bytes.human_readable()}"
            )

    async def _settle(
        self, tx: Transaction, placed: Sequence[Annotation], states: States
    ) -> list[str]:
        if not placed:
            return []
        return await save_feedback(tx, await self._catalog.current(tx), placed, states)

    async def follow_targets(self) -> bool:
        """Updates feedback whose target has new spans, and says whether more may be due."""
        return await check_feedback(self._database, self._topology)

    async def join_early(self) -> bool:
        """Looks for the targets of some early feedback, and says whether more may be due."""
        async with self._database.read() as tx:
            due = await early_feedback.due(tx, _LOOKS_PER_STEP)
            found = {each.id: await _look_for(tx, each.feedback) for each in due}
            states = await self._read_targets(tx, found.values())
        if due:
            await self._database.write(partial(self._join, due, found, states))
        return len(due) == _LOOKS_PER_STEP

    async def _join(
        self,
        due: Sequence[Early],
        found: dict[int, Annotation | AmbiguousTargetError | None],
        states: States,
        tx: Transaction,
    ) -> None:
        locked = await early_feedback.lock_about(tx, (each.feedback for each in due))
        unchanged = [each for each in locked if each in due]
        joined, letters, later = [], {}, {}
        said_at: dict[tuple[bytes, str, str], float] = {}
        for each in sorted(unchanged, key=lambda each: each.posted_at):
            result, last_look = found[each.id], each.posted_at + self._settings.keep
            if isinstance(result, Annotation):
                joined.append(result)
                said_at |= dict.fromkeys(_keys_of(each.feedback, result), each.posted_at)
            elif result is None and tx.now < last_look:
                later[each.id] = min(tx.now + _pause(each, tx.now), last_look)
            else:
                letters[repr(each.feedback.key).encode()] = _dead_letter(each.feedback, result)
        await early_feedback.postpone(tx, later)
        overtaken = {x.id for x in locked if x.posted_at < said_at.get(x.feedback.key, 0)}
        await early_feedback.remove(tx, {x.id for x in unchanged if x.id not in later} | overtaken)
        await self._settle(tx, joined, states)
        await dead_letters.replace(tx, letters)


def _keys_of(entry: Feedback, placed: Annotation) -> set[tuple[bytes, str, str]]:
    """Each way in which feedback for the same annotation may be waiting."""
    return set(product([entry.subject], ("", placed.project), ("", placed.trace_id or "")))


def _pause(early: Early, now: float) -> float:
    """Finding a span by its bare id takes a search, where the others take an index."""
    is_search = early.feedback.target_type == "span" and not early.feedback.trace_id
    pause = max(now - early.posted_at, POLL_SECONDS) / 2
    return pause if is_search else min(pause, _LONGEST_PAUSE)


def _dead_letter(entry: Feedback, error: Exception | None) -> DeadLetter:
    cause = error or f"no {entry.target_type} with the id {entry.target_id[:200]!r} came"
    reason = f"{entry.said['name']!r} was not joined: {cause}"
    return DeadLetter(SOURCE, reason, to_json(asdict(entry)).encode())


async def _look_for(tx: Transaction, entry: Feedback) -> Annotation | AmbiguousTargetError | None:
    try:
        return await place(tx, entry)
    except AmbiguousTargetError as error:
        return error
