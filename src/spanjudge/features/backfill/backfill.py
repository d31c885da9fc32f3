"""How is stored traffic judged after the fact? It is made to wait again, and readiness decides.

Each step scans some traces and saves how far it got in one transaction, so a crash repeats nothing.
"""

from collections.abc import Sequence
from functools import partial
from itertools import compress

from spanjudge.catalog import Attachment
from spanjudge.engine.annotations.writing import forget_failures, uncount
from spanjudge.engine.readiness.batch import Backfilled, ReadinessBatch
from spanjudge.engine.readiness.readiness import Readiness, within_one_round
from spanjudge.engine.readiness.reopening import Precomputed, reopen
from spanjudge.engine.runner.recording import BACKFILL_CANCELLED
from spanjudge.engine.runner.shedding import skip_queued
from spanjudge.engine.targets.annotations import AnyRow
from spanjudge.engine.targets.decisions import EXPIRED_REASON, PARTLY_KEPT, Decision, Decisions
from spanjudge.engine.targets.selection import Sampler, manual_run
from spanjudge.features.lookup import FoundTarget, session_of, sessions_begun_by, whole_of
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.engine import failures, funnels, runs, traffic, watermarks
from spanjudge.store.engine.funnels import FunnelDeltas
from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.features import backfills
from spanjudge.store.features.backfills import Backfill, BackfillStage

POLL_SECONDS = 1.0

_TRACES_PER_STEP = 100
_OPEN_RUNS = 200
_RUNS_PER_WRITE = 1000


class NotRunnableError(Exception):
    pass


class Backfiller:
    def __init__(self, context: Context) -> None:
        self._database = context.database
        self._catalog = context.catalog
        self._topology = context.topology
        self._readiness = Readiness(context)
        self._runs_queued = context.scheduler.runs_queued

    async def start(self, project: str, name: str, since_ns: int, until_ns: int) -> int:
        """Gives the backfill's id. Raises UnknownEntryError and NotRunnableError."""
        async with self._database.read() as tx:
            traces = await traffic.count_traces(tx, project, since_ns, until_ns)

        async def add(tx: Transaction) -> int:
            attachment = await self._enabled(tx, project, name)
            return await backfills.add(tx, attachment.id, since_ns, until_ns, traces)

        return await self._database.write(add)

    async def cancel(self, backfill_id: int) -> None:
        async def cancel(tx: Transaction) -> None:
            if backfill := await backfills.lock_running(tx, backfill_id):
                await self._cancel(tx, backfill)

        await self._database.write(cancel)

    async def step(self) -> bool:
        """Takes each running backfill a little further, and says whether any moved."""
        async with self._database.read() as tx:
            with_room = [
                each.id
                for each in await backfills.running(tx)
                if len(await backfills.open_runs(tx, each)) < _OPEN_RUNS
            ]
        moved = any([await self._advance(key) for key in with_room])
        if moved:
            self._runs_queued.set()
        return moved

    async def run_one(self, project: str, name: str, found: FoundTarget) -> None:
        """Queues a run whatever the rate and the filter say, now and after any late span."""
        known = Precomputed(self._database, self._topology)

        async def queue(tx: Transaction) -> None:
            attachment, moves = await self._enabled(tx, project, name), FunnelDeltas()
            if not (
                rows := await traffic.lock_again(tx, [await _row_judged(tx, attachment, found)])
            ):
                raise NotRunnableError(f"{found.id} has just been removed")
            (entry,), whole = known.entries(attachment, rows, moves), await whole_of(tx, rows[0])
            targets = entry.targets() if entry.target == "span" else [whole]
            is_chosen = [found.span_id is None or t.span_id in (None, found.id) for t in targets]
            entry.note_by_hand(compress(targets, is_chosen))
            judged: set[str] = set()
            taken = await reopen(tx, attachment, entry, is_chosen, judged, Decision.RUN)
            await uncount(tx, judged, moves)
            by_hand = [manual_run(attachment, each, whole) for each in compress(targets, taken)]
            await runs.queue(tx, by_hand, places={})
            await traffic.save_decisions(tx, rows)
            await funnels.apply(tx, moves)

        await known.write(queue)
        self._runs_queued.set()

    async def retry_failed(self, project: str, name: str) -> int:
        async with self._database.read() as tx:
            attachment = await self._enabled(tx, project, name)
        return await self.requeue(attachment.id, RunStatus.FAILED)

    async def requeue(self, attachment_id: int, status: RunStatus, **equal_to: str) -> int:
        """Queues again each target whose latest run ended so, some in each transaction."""

        async def requeue(ids: Sequence[int], tx: Transaction) -> int:
            requeued, moves = await runs.requeue_ended(tx, ids, status), FunnelDeltas()
            for standing in requeued.values():
                moves.move(attachment_id, standing, funnels.PENDING)
            await forget_failures(tx, await failures.remove(tx, requeued))
            await funnels.apply(tx, moves)
            return len(requeued)

        async with self._database.read() as tx:
            ids, count = await runs.ended_as(tx, attachment_id, status, **equal_to), 0
        for at in range(0, len(ids), _RUNS_PER_WRITE):
            count += await self._database.write(partial(requeue, ids[at : at + _RUNS_PER_WRITE]))
            self._runs_queued.set()
        return count

    async def _enabled(self, tx: Transaction, project: str, name: str) -> Attachment:
        attachment = (await self._catalog.current(tx)).named(project, name)
        if not attachment.spec.enabled:
            raise NotRunnableError(f"{project}/{name} is disabled; enable it first")
        return attachment

    async def _cancel(self, tx: Transaction, backfill: Backfill) -> None:
        await backfills.finish(tx, backfill.id, BackfillStage.CANCELLED)
        still_open = await backfills.open_runs(tx, backfill, lock=True)
        queued = [run.id for run in still_open if run.status == RunStatus.QUEUED]
        await skip_queued(
            tx, queued, BACKFILL_CANCELLED, self._topology.runner, await self._catalog.current(tx)
        )

    async def _advance(self, backfill_id: int) -> bool:
        known = Precomputed(self._database, self._topology)
        return await known.write(partial(self._step, backfill_id, known))

    async def _step(self, backfill_id: int, known: Precomputed, tx: Transaction) -> bool:
        if not (backfill := await backfills.lock_running(tx, backfill_id)):
            return False
        catalog = await self._catalog.current(tx)
        attachment = catalog.by_id.get(backfill.attachment_id)
        if attachment is None or not attachment.spec.enabled:
            await self._cancel(tx, backfill)
            return False
        after, spec = (backfill.reached_ns, backfill.reached_row), attachment.spec
        traces = within_one_round(
            await traffic.traces_after(tx, spec.project, after, backfill.until_ns, _TRACES_PER_STEP)
        )
        if not traces:
            if not await backfills.open_runs(tx, backfill):
                await backfills.finish(tx, backfill.id, BackfillStage.DONE)
            return False
        rows: Sequence[AnyRow] = traces
        if spec.target == "session":
            rows = await sessions_begun_by(tx, list(traces))
        rows = [row for row in await traffic.lock_again(tx, rows) if not row.expired_at]
        marks = await watermarks.of_sources(tx)
        decided = ReadinessBatch(
            catalog, marks, known.filters, Backfilled(attachment.id, backfill.id)
        )
        for entry in known.entries(attachment, rows, decided.moves):
            await _make_wait(tx, attachment, entry, decided)
        await self._readiness.decide(tx, decided, rows)
        await backfills.advance(tx, backfill.id, (traces[-1].start_ns, traces[-1].id), len(traces))
        return True


async def _make_wait(
    tx: Transaction, attachment: Attachment, entry: Decisions, decided: ReadinessBatch
) -> None:
    targets = entry.targets()
    if Sampler(targets[0].sampling_id).is_in(attachment):
        await reopen(tx, attachment, entry, [True] * len(targets), decided.reopened)
    else:
        letters = entry.letters or Decision.UNSEEN
        entry.write(letters.replace(Decision.UNSEEN, Decision.SAMPLED_OUT))


async def _row_judged(tx: Transaction, attachment: Attachment, found: FoundTarget) -> AnyRow:
    """A span's id stands for its trace or session too, and a trace's for its session."""
    target = attachment.spec.target
    row = await session_of(tx, found) if target == "session" else found.row
    if row is None:
        raise NotRunnableError(f"the {found.type} {found.id} has no session")
    if target != "session" and found.type not in ("span", target):
        raise NotRunnableError(f"'{attachment.spec.name}' judges {target}s; give the id of one")
    if row.expired_at:
        raise NotRunnableError(f"{found.id} cannot be judged: {EXPIRED_REASON}")
    if PARTLY_KEPT in row.decisions and attachment.needs_whole:
        raise NotRunnableError(
            f"{found.id} cannot be judged: `keep: sampled` may have let a part of it go"
        )
    return row
