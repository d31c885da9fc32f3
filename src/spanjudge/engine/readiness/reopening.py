"""Makes stored targets wait again, for a backfill or a trigger, with the funnel kept exact."""

from collections.abc import Collection

from spanjudge.catalog import Attachment
from spanjudge.engine.readiness.filters import FilterResults
from spanjudge.engine.targets.decisions import Decision, Decisions
from spanjudge.engine.targets.pieces import has_span_under_way
from spanjudge.engine.targets.span_decisions import DecisionLookahead
from spanjudge.runtime.context import Context
from spanjudge.store import Transaction
from spanjudge.store.engine import runs


class SpanLookahead(DecisionLookahead):
    """Also runs the filters that a transaction asks for, outside of it."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.filters = FilterResults(context)

    @property
    def _has_requests(self) -> bool:
        return super()._has_requests or self.filters.has_requests

    async def _compute(self) -> None:
        await super()._compute()
        async for _ in self.filters.compute():
            pass
        errors, self.filters.unreadable = self.filters.unreadable, {}
        self._note_unreadable(errors)


async def reopen(
    tx: Transaction,
    attachment: Attachment,
    decisions: Decisions,
    indexes: Collection[int],
    had_runs: set[str],
    *,
    even_with_open_runs: bool = False,
) -> list[int]:
    """Makes the targets wait, and returns their indexes, except those already being judged.

    The verdict keys of those that had a run are added to `had_runs`. No run is locked here, so that
    the caller can lock the runs of all its rows at once, in the order in which a runner does.
    """
    with_runs = decisions.targets_with(Decision.RUN)
    keys = {index: target.verdict_key(attachment.id) for index, target in with_runs.items()}
    running = set() if even_with_open_runs else await runs.with_open_runs(tx, keys.values())
    reopened = [
        index
        for index in indexes
        if decisions[index] is not Decision.WAITING and keys.get(index) not in running
    ]
    had_runs.update(keys[index] for index in reopened if index in keys)
    waits = decisions.kind.is_container or attachment.waits_for_trace
    is_ready = keys or not (waits or has_span_under_way(decisions.row))
    decisions.decide(dict.fromkeys(reopened, Decision.WAITING), since=0 if is_ready else None)
    return reopened
