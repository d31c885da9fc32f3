"""Hands out a queue's items under leases, and takes reviewers' labels, skips and undos."""

from dataclasses import dataclass
from functools import partial

from spanjudge.access import current_caller
from spanjudge.features.feedback import manual
from spanjudge.features.feedback.authors import own_identifier, reviewer_id
from spanjudge.features.queues.content import ItemContent, read_content
from spanjudge.features.queues.progress import (
    Queue,
    describe,
    get_queue,
    labels_of,
    lock_queue,
)
from spanjudge.features.review.labels import SavedLabel, remove_label_example
from spanjudge.runtime.context import Context
from spanjudge.runtime.errors import InvalidRequestError, NotFoundError
from spanjudge.store import Transaction
from spanjudge.store.engine.annotations import Annotation, AnnotationResult
from spanjudge.store.features import queues
from spanjudge.store.features.queues import ItemRow, QueueRow
from spanjudge.store.preconditions import Precondition, StaleEditError, entity_tag

LEASE_SECONDS = 600


@dataclass(frozen=True, kw_only=True)
class ClaimedItem(ItemContent):
    id: int
    trace_id: str | None
    span_id: str | None
    session_id: str | None
    given: str | float | None
    """With `reason`, the caller's own answer, if they have labelled it."""
    reason: str | None
    etag: str | None


@dataclass(frozen=True)
class Claim:
    item: ClaimedItem | None
    """Null if all are labelled, claimed by others or skipped by the caller."""
    queue: Queue
    labelled: list[int]
    """The items that the caller has labelled, the latest last."""
    skipped: int
    """How many that the caller has skipped are still waiting."""


@dataclass(frozen=True)
class QueueReview:
    """One reviewer's work on one queue."""

    context: Context
    project: str
    queue_id: int
    browser: str

    @property
    def _reviewer(self) -> str:
        return reviewer_id(self.browser)

    async def claim(self, item_id: int | None = None, *, with_skipped: bool = False) -> Claim:
        """Takes that item or the next, or renews its lease. One that is held is given again."""
        database = self.context.database
        while True:
            taken = await database.write(partial(self._take, item_id, with_skipped))
            async with database.read() as tx:
                row = await get_queue(tx, self.project, self.queue_id)
                content = taken and await read_content(tx, self.context, taken.target, row.name)
                if content or not taken:
                    return await self._claim_of(tx, row, taken, content)
            await database.write(partial(queues.remove_items, ids=[taken.id]))

    async def skip(self, item_id: int) -> None:
        """Leaves it to the others. Skipping one that is labelled or gone changes nothing."""

        async def release(tx: Transaction) -> None:
            await lock_queue(tx, self.project, self.queue_id)
            item = await queues.get_item(tx, self.queue_id, item_id)
            if item and not item.annotation_id:
                is_own = item.reviewer == self._reviewer
                lease = {"reviewer": None, "author": None, "leased_until": 0} if is_own else {}
                skipped_by = sorted({*item.skipped_by, self._reviewer})
                await queues.change_item(tx, item_id, skipped_by=skipped_by, **lease)

        await self.context.database.write(release)

    async def label(
        self, item_id: int, result: AnnotationResult, run_id: int | None, expected: Precondition
    ) -> SavedLabel:
        """It is taken even after the lease has ended, unless someone else has the item by then."""
        async with self.context.database.read() as tx:
            row = await get_queue(tx, self.project, self.queue_id)
            target = (await self._available(tx, row, item_id)).target
            (queue,) = await describe(tx, self.context, [row])
        result = _checked(queue, result)

        def check(earlier: Annotation | None) -> None:
            given = earlier and _answer(earlier.result)
            now = "" if given is None else f" (now '{given}')"
            expected.check(f"your label for this item{now}", given)

        identifier = own_identifier("review-queue", str(row.id))
        about = {"queue_id": row.id} | ({} if run_id is None else {"run_id": run_id})
        save = await manual.prepare(
            self.context, target, row.name, identifier, result, check, **about
        )

        async def write(tx: Transaction) -> str:
            await self._available(tx, await lock_queue(tx, self.project, row.id), item_id)
            saved = await save(tx)
            await self._assign(tx, item_id, leased_until=0, annotation_id=saved)
            return saved

        return SavedLabel(await self.context.database.write(write), entity_tag(_answer(result)))

    async def undo(self, item_id: int, expected: Precondition) -> None:
        """Removes the caller's label, and the item is theirs to review again."""
        async with self.context.database.read() as tx:
            row = await get_queue(tx, self.project, self.queue_id)
            item = await self._available(tx, row, item_id)
        _require_open(row)

        async def give_back(tx: Transaction, context: Context, removed: Annotation) -> None:
            expected.check("your label for this item", _answer(removed.result))
            await remove_label_copies(tx, context, removed, tx.now + LEASE_SECONDS)

        if label := item.annotation_id:
            await manual.remove(self.context, self.project, label, Precondition(), give_back)

    async def _take(
        self, item_id: int | None, with_skipped: bool, tx: Transaction
    ) -> ItemRow | None:
        row, reviewer = await lock_queue(tx, self.project, self.queue_id), self._reviewer
        if item_id is not None:
            item: ItemRow | None = await self._available(tx, row, item_id)
        else:
            items = await queues.items_of(tx, row.id) if row.open_key else []
            free = [x for x in items if not x.annotation_id and x.is_free_for(reviewer, tx.now)]
            if with_skipped:
                for each in (x for x in free if reviewer in x.skipped_by):
                    others = [x for x in each.skipped_by if x != reviewer]
                    await queues.change_item(tx, each.id, skipped_by=others)
            else:
                free = [x for x in free if x.reviewer == reviewer or reviewer not in x.skipped_by]
            item = min(free, key=lambda each: each.reviewer != reviewer, default=None)
        if item and not item.annotation_id:
            await self._assign(tx, item.id, leased_until=tx.now + LEASE_SECONDS)
        return item

    async def _assign(self, tx: Transaction, item_id: int, **values: object) -> None:
        author = current_caller().name or None
        await queues.change_item(tx, item_id, reviewer=self._reviewer, author=author, **values)

    async def _available(self, tx: Transaction, row: QueueRow, item_id: int) -> ItemRow:
        if (item := await queues.get_item(tx, row.id, item_id)) is None:
            raise NotFoundError(f"queue {row.id} has no item {item_id}; it may have expired")
        if not item.is_free_for(self._reviewer, tx.now):
            what = "has labelled" if item.annotation_id else "is reviewing"
            raise StaleEditError(f"{item.author or 'someone else'} {what} that item")
        if not item.annotation_id:
            _require_open(row)
        return item

    async def _claim_of(
        self, tx: Transaction, row: QueueRow, taken: ItemRow | None, content: ItemContent | None
    ) -> Claim:
        reviewer, claimed = self._reviewer, None
        items = await queues.own_or_skipped_items(tx, row.id, reviewer)
        labels = await labels_of(tx, [each for each in items if each.reviewer == reviewer])
        if taken and content:
            own = labels.get(taken.id)
            given = _answer(own.result) if own else None
            claimed = ClaimedItem(
                **vars(content),
                **{x: getattr(taken, x) for x in ("id", "trace_id", "span_id", "session_id")},
                given=given,
                reason=own.explanation if own else None,
                etag=entity_tag(given) if own else None,
            )
        waiting = (x for x in items if not x.annotation_id and x.leased_until <= tx.now)
        skipped = sum(reviewer in each.skipped_by for each in waiting)
        return Claim(claimed, (await describe(tx, self.context, [row]))[0], list(labels), skipped)


async def remove_label_copies(
    tx: Transaction, context: Context, removed: Annotation, leased_until: float = 0
) -> None:
    """Takes a removed label out of its judge's dataset, and puts its item back in its queue."""
    await remove_label_example(tx, context, removed)
    if removed.is_from_queue:
        await queues.remove_label(tx, removed.metadata.get("queue_id", 0), removed.id, leased_until)


def _require_open(row: QueueRow) -> None:
    if not row.open_key:
        raise StaleEditError(f"queue {row.id} has been closed")


def _answer(result: AnnotationResult) -> str | float | None:
    return result.score if result.label is None else result.label


def _checked(queue: Queue, result: AnnotationResult) -> AnnotationResult:
    """`manual` goes on to check a number's range, and gives a choice its score."""
    if not queue.choices:
        if result.score is None or result.label is not None:
            raise InvalidRequestError("give a score, and no label")
        return result
    if result.label not in queue.choices or result.score is not None:
        raise InvalidRequestError(f"give no score, and one of: {', '.join(queue.choices)}")
    return result
