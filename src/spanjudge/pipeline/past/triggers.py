"""How does an annotation make an attachment look at its target again?

Trace rows are locked before annotations, so this cannot happen in the transaction that writes the
annotation. That one queues a revisit. Here the target is made to wait again, and readiness decides.
A revisit says only where to look, so repeats and their order do not matter.
"""

from collections.abc import Sequence
from functools import partial

from spanjudge.catalog import LiveCatalog
from spanjudge.config import Topology
from spanjudge.pipeline.deciding.readiness import Readiness
from spanjudge.pipeline.deciding.round import Revisited, Round
from spanjudge.pipeline.past.reopening import Precomputed, reopen
from spanjudge.pipeline.targets.annotated import Annotated, AnyRow, awaits_trigger
from spanjudge.pipeline.targets.choosing import Sampler
from spanjudge.pipeline.targets.ledger import Decision
from spanjudge.store import Database, Transaction, revisits, traffic, watermarks
from spanjudge.store.revisits import Revisit
from spanjudge.store.targets import Target, session_key
from spanjudge.store.traffic import SessionRow, TraceRow

POLL_SECONDS = 1.0

_REVISITS_PER_STEP = 250
_REFUSED = (Decision.FILTERED_OUT, Decision.FILTER_FAILED)


class Revisitor:
    def __init__(
        self, database: Database, catalog: LiveCatalog, topology: Topology, readiness: Readiness
    ) -> None:
        self._database = database
        self._catalog = catalog
        self._topology = topology
        self._readiness = readiness

    async def step(self) -> bool:
        """Works off some of the queue, and says whether there was any."""
        async with self._database.read() as tx:
            if not await revisits.any_waiting(tx):
                return False
        known = Precomputed(self._database, self._topology)
        if moved := await known.write(partial(self._step, known)):
            self._readiness.on_queued()
        return moved

    async def _step(self, known: Precomputed, tx: Transaction) -> bool:
        if not (taken := await revisits.take(tx, _REVISITS_PER_STEP)):
            return False
        catalog = await self._catalog.current(tx)
        if not (attachment := catalog.active(taken[0].attachment_id, taken[0].target_type)):
            return True
        rows = await _lock(
            tx, [x for x in taken if Sampler(x.target.sampling_id).is_in(attachment)]
        )
        changed = {each.target.key for each in taken}
        # Feedback reaches any stored target. A verdict does not, or history would run up a bill.
        asked_for = {x.target.key for x in taken if x.is_feedback and attachment.spec.trigger}
        marks = await watermarks.of_sources(tx)
        decided = Round(
            catalog, marks, known.filters, revisited=Revisited(attachment.id, asked_for)
        )
        entries = known.entries(attachment, rows, decided.moves)
        annotated = await Annotated.read(tx, ((attachment, row) for row in rows))

        def may_change(row: AnyRow, whole: Target, target: Target, letter: str) -> bool:
            if letter == Decision.RUN:  # One that still passes is left as it is.
                result = known.filters.get(row, whole, attachment, annotated)
                return result is not None and result.decision_on(target) in _REFUSED
            is_open = letter in _REFUSED or target.key in asked_for
            return is_open and not awaits_trigger(attachment, annotated.on(target))

        for row, whole, entry in zip(rows, await traffic.wholes_of(tx, rows), entries, strict=True):
            targets = entry.targets()
            lettered = zip(targets, entry.letters.ljust(len(targets), Decision.UNSEEN), strict=True)
            is_chosen = [
                x.key in changed and may_change(row, whole, x, letter) for x, letter in lettered
            ]
            if any(is_chosen):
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
