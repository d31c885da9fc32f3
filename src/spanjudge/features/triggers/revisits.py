"""How does an annotation make an attachment look at its target again?

Trace rows are locked before annotations, so this cannot happen in the transaction that writes the
annotation. That one queues a revisit. Here the target is made to wait again, and readiness decides.
A revisit says only where to look, so repeats and their order do not matter.
"""

from collections.abc import Sequence
from functools import partial

from spanjudge.engine.readiness.batch import ReadinessBatch, Revisited
from spanjudge.engine.readiness.readiness import Readiness, within_one_round
from spanjudge.engine.readiness.reopening import Precomputed, reopen
from spanjudge.engine.targets.annotations import AnyRow, TargetAnnotations, awaits_trigger
from spanjudge.engine.targets.decisions import Decision, Decisions
from spanjudge.engine.targets.selection import Sampler
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.engine import revisits, traffic, watermarks
from spanjudge.store.engine.revisits import Revisit
from spanjudge.store.engine.targets import Target, session_key
from spanjudge.store.engine.traffic import SessionRow, TraceRow

POLL_SECONDS = 1.0

_REVISITS_PER_STEP = 250
_REFUSED = (Decision.FILTERED_OUT, Decision.FILTER_FAILED)


class TriggerProcessor:
    def __init__(self, context: Context) -> None:
        self._database = context.database
        self._catalog = context.catalog
        self._topology = context.topology
        self._readiness = Readiness(context)
        self._runs_queued = context.scheduler.runs_queued

    async def step(self) -> bool:
        """Works off some of the queue, and says whether there was any."""
        async with self._database.read() as tx:
            if not await revisits.any_waiting(tx):
                return False
        known = Precomputed(self._database, self._topology)
        if moved := await known.write(partial(self._step, known)):
            self._runs_queued.set()
        return moved

    async def _step(self, known: Precomputed, tx: Transaction) -> bool:
        if not (taken := await revisits.take(tx, _REVISITS_PER_STEP)):
            return False
        catalog = await self._catalog.current(tx)
        if not (attachment := catalog.active(taken[0].attachment_id, taken[0].target_type)):
            return True
        sampled = [x for x in taken if Sampler(x.target.sampling_id).is_in(attachment)]
        locked = await _lock(tx, sampled)
        rows = within_one_round(locked)
        put_off = {row.target().sampling_id for row in locked[len(rows) :]}
        await revisits.queue(tx, (x for x in sampled if x.target.sampling_id in put_off))
        changed = {each.target.key: each.target for each in sampled}
        # Feedback reaches any stored target. A verdict does not, or history would run up a bill.
        asked_for = {x.target.key for x in taken if x.is_feedback and attachment.spec.trigger}
        marks = await watermarks.of_sources(tx)
        decided = ReadinessBatch(
            catalog, marks, known.filters, revisited=Revisited(attachment.id, asked_for)
        )
        entries = known.entries(attachment, rows, decided.moves)
        annotated = await TargetAnnotations.read_on(tx, [(attachment, changed.values())])

        def may_change(row: AnyRow, whole: Target, entry: Decisions) -> list[bool]:
            targets = entry.targets()
            letters = entry.letters.ljust(len(targets), Decision.UNSEEN)
            touched = {index: x for index, x in enumerate(targets) if x.key in changed}
            with_run = {index: x for index, x in touched.items() if letters[index] == Decision.RUN}
            result = with_run and known.filters.get(row, whole, attachment, with_run, annotated)
            is_chosen = [False] * len(targets)
            for index, target in touched.items():
                if index in with_run:  # One that still passes is left as it is.
                    is_chosen[index] = bool(result and result.decisions.get(index) in _REFUSED)
                elif letters[index] in _REFUSED or target.key in asked_for:
                    is_chosen[index] = not awaits_trigger(attachment, annotated.on(target))
            return is_chosen

        for row, whole, entry in zip(
            rows, await traffic.targets_of(tx, rows), entries, strict=True
        ):
            if any(is_chosen := may_change(row, whole, entry)):
                await reopen(
                    tx, attachment, entry, is_chosen, decided.reopened, even_under_way=True
                )
        await self._readiness.decide(tx, decided, rows)
        return True


async def _lock(tx: Transaction, taken: Sequence[Revisit]) -> Sequence[AnyRow]:
    sessions = [(x.project, session_key(x.session_id)) for x in taken if x.session_id is not None]
    traces = [(x.project, bytes.fromhex(x.trace_id)) for x in taken if x.trace_id]
    if sessions:
        return list((await traffic.lock(tx, SessionRow, sessions)).values())
    return list((await traffic.lock(tx, TraceRow, traces)).values())
