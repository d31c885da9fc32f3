"""Makes stored targets wait again, with the funnel kept exact."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from spanjudge.catalog import Attachment, AttachmentHistory
from spanjudge.config import Topology
from spanjudge.engine.readiness.filters import FilterResults
from spanjudge.engine.targets.annotations import AnyRow
from spanjudge.engine.targets.decisions import Decision, Decisions
from spanjudge.engine.targets.span_decisions import recall_spans
from spanjudge.store import Database, Transaction
from spanjudge.store.engine import runs
from spanjudge.store.engine.funnels import FunnelDeltas
from spanjudge.store.engine.traffic import TraceRow

Result = TypeVar("Result")


class _NotComputedError(Exception):
    pass


class Precomputed:
    """All that a transaction needs of spans, which it must not read while it holds its locks."""

    def __init__(self, database: Database, topology: Topology) -> None:
        self._database = database
        self._topology = topology
        self.filters = FilterResults()
        self._recalled: dict[tuple[int, int], tuple[int, str]] = {}
        """By trace row and attachment: a revision, and the letters of the spans up to it."""
        self._to_recall: list[tuple[TraceRow, Attachment]] = []

    async def write(self, work: Callable[[Transaction], Awaitable[Result]]) -> Result:
        """If `work` lacks something, it is rolled back and runs again once that is computed."""
        while True:
            try:
                return await self._database.write(partial(self._try, work))
            except _NotComputedError:
                await self._recall()
                async for _ in self.filters.compute(self._database, self._topology):
                    pass

    def require_all(self) -> None:
        """Ends the transaction if it has asked for something that is not computed."""
        if self._to_recall or self.filters.has_requests:
            raise _NotComputedError

    def entries(
        self, attachment: Attachment, rows: Sequence[AnyRow], moves: FunnelDeltas
    ) -> list[Decisions]:
        """The attachment's lines in the ledger, with a letter for each span that it has seen."""
        entries = [Decisions(row, attachment.spec.target, attachment.id, moves) for row in rows]
        for row, entry in zip(rows, entries, strict=True):
            if not isinstance(row, TraceRow) or entry.target != "span":
                continue
            letters = entry.letters.ljust(row.span_count, Decision.UNSEEN)
            if Decision.UNSEEN not in letters:
                continue
            revision, recalled = self._recalled.get((row.id, attachment.id), (0, ""))
            if revision < row.revision:
                self._to_recall.append((row, attachment))
                continue
            both = zip(letters, recalled, strict=True)
            entry.restore("".join(old if new == Decision.UNSEEN else new for new, old in both))
        self.require_all()
        return entries

    async def _try(
        self, work: Callable[[Transaction], Awaitable[Result]], tx: Transaction
    ) -> Result:
        result = await work(tx)
        self.require_all()
        return result

    async def _recall(self) -> None:
        """Only the spans that are new since the last time, so that it catches up with a trace."""
        wanted, self._to_recall = self._to_recall, []
        pasts: dict[int, AttachmentHistory] = {}
        async with self._database.read() as tx:
            for row, attachment in wanted:
                key, spec = attachment.id, attachment.spec
                if key not in pasts:
                    pasts[key] = await AttachmentHistory.read(tx, spec.project, spec.name)
                revision, letters = self._recalled.get((row.id, key), (0, ""))
                found = await recall_spans(tx, row, key, pasts[key], self._topology, revision + 1)
                letters += "".join(each.decision for each in found.values())[len(letters) :]
                self._recalled[row.id, key] = (row.revision, letters)


async def reopen(
    tx: Transaction,
    attachment: Attachment,
    entry: Decisions,
    is_chosen: Sequence[bool],
    uncounted: set[str],
    decision: Decision = Decision.WAITING,
    *,
    even_under_way: bool = False,
) -> list[bool]:
    """Gives the chosen targets `decision`, and says which got it: not those already under way.

    Those that had a run are added to `uncounted`. Nothing is locked here, so that the caller can
    lock the runs of all its rows at once, in the order in which a runner does.
    """
    targets = entry.targets()
    before = entry.letters.ljust(len(targets), Decision.UNSEEN)
    keys = [target.verdict_key(entry.attachment_id) for target in targets]
    judged = [key for key, letter in zip(keys, before, strict=True) if letter == Decision.RUN]
    under_way = set() if even_under_way else await runs.with_open_runs(tx, judged)
    taken = [
        wanted and letter != Decision.WAITING and key not in under_way
        for wanted, letter, key in zip(is_chosen, before, keys, strict=True)
    ]
    reopened = {key for key, is_taken in zip(keys, taken, strict=True) if is_taken}
    uncounted.update(reopened.intersection(judged))
    is_ready = judged or (entry.target == "span" and not attachment.waits_for_trace)
    since = 0 if is_ready else entry.row.last_arrival
    # Set WAITING first: the counters change only on a transition.
    for letter in (Decision.WAITING, decision):
        letters = "".join(letter if t else old for t, old in zip(taken, before, strict=True))
        entry.write(letters, since)
    return taken
