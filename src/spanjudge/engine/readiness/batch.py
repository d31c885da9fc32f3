"""Works out in memory what becomes of the targets that are due, for readiness to write."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from spanjudge.catalog import Attachment, CatalogSnapshot
from spanjudge.engine.evaluation.inline import take_user_of_trace
from spanjudge.engine.readiness.filters import FilterResult, FilterResults
from spanjudge.engine.targets.decisions import Decision, Decisions, is_partly_kept, waiting_in
from spanjudge.engine.targets.kinds import SESSION
from spanjudge.engine.targets.pieces import ids_changed_since
from spanjudge.engine.targets.selection import (
    Sampler,
    TargetAnnotations,
    awaits_trigger,
    manual_run,
    new_run,
)
from spanjudge.store.engine.annotations import Verdict
from spanjudge.store.engine.funnels import FunnelDeltas
from spanjudge.store.engine.runs import NewRun
from spanjudge.store.engine.targets import Target
from spanjudge.store.engine.traffic import ContainerRow
from spanjudge.store.engine.watermarks import Watermark

RESEND_SECONDS = 60
"""The time senders get after an outage to deliver. A Collector may back off for 45 s."""

_MANUAL_OVERRULES = (
    Decision.SAMPLED_OUT,
    Decision.FILTERED_OUT,
    Decision.FILTER_FAILED,
    Decision.TOO_LARGE,
    Decision.TOO_OLD,
)


class Reopening(NamedTuple):
    """Says that a backfill or a trigger, and not new spans, made an attachment's targets wait."""

    attachment_id: int
    backfill_id: int = 0
    by_feedback: Container[str] = ()
    """The keys of targets that feedback triggered. Like a backfill's, they are never too old."""


class ReadinessBatch:
    def __init__(
        self,
        catalog: CatalogSnapshot,
        marks: Sequence[Watermark],
        filters: FilterResults,
        reopening: Reopening | None = None,
    ) -> None:
        self.catalog = catalog
        self._marks = {mark.source: mark for mark in marks}
        self._filters = filters
        self._reopenings = {reopening.attachment_id: reopening} if reopening else {}
        self.annotations = TargetAnnotations()
        self.deltas = FunnelDeltas()
        self.runs: list[NewRun] = []
        self.reopened: set[str] = set()
        """The verdict keys of judged targets that are decided anew."""
        self.withdrawn: set[str] = set()
        """The verdict keys of targets that no longer pass their filter."""
        self.stale: set[str] = set()
        """The verdict keys of targets that changed and will not be judged again."""
        self.outdated: set[str] = set()
        """The verdict keys of targets that get a run for older content, and wait again."""

    def decide(self, row: ContainerRow, container: Target) -> bool:
        """Decides what is due in a row, and sets when the row is next due.

        Returns False if the row need not be saved, since it only awaits a result without a lease.
        """
        sampler = Sampler(container.sampling_id)
        mark = self._marks.get(row.source) or Watermark(row.source, row.last_arrival, 0, 0, 0)
        later, not_due, unleased = [], 0, 0
        for decisions in (waiting := waiting_in(row, self.deltas)):
            attachment = self.catalog.active(decisions.attachment_id, decisions.kind.name)
            due_at = _allow_for_outage(mark, decisions.ready_at(attachment), row.last_arrival)
            if due_at > mark.time:
                later.append(due_at)
                not_due += 1
            elif attachment is None:
                self._decide_waiting(decisions, container, Decision.INACTIVE)
            elif decision := self._decision_without_spans(
                decisions, attachment, container, sampler
            ):
                self._decide_waiting(decisions, container, decision)
            else:
                targets = decisions.open_targets(attachment)
                result = self._filters.get(row, container, attachment, targets, self.annotations)
                if result is None:  # It is now requested, and runs after this transaction.
                    later.append(mark.time + self._filters.lease_seconds)
                    unleased += self._filters.needs_no_lease(attachment)
                    continue
                self._decide_by_filter(decisions, targets, result)
                # A target that never goes quiet would never be judged if its filter had to start
                # over. So it is judged as it was read, and waits again for what came since.
                if result.container != container:
                    self.outdated.update(decisions.wait_again(attachment))
                    decisions.restart_wait()
                    later.append(decisions.ready_at(attachment))
        if unleased and unleased + not_due == len(waiting):
            return False
        row.due_at = min(later, default=None)
        return True

    def annotation_readers(
        self, rows: Sequence[ContainerRow]
    ) -> Iterator[tuple[Attachment, Iterable[Target]]]:
        """Yields each waiting attachment that reads annotations, with the targets to decide."""
        for decisions in (each for row in rows for each in waiting_in(row)):
            attachment = self.catalog.active(decisions.attachment_id, decisions.kind.name)
            if attachment and attachment.annotations_read:
                yield attachment, decisions.open_targets(attachment).values()

    def may_have_verdict(self, attachment_id: int, target: Target) -> bool:
        return target.revision > 1 or attachment_id in self._reopenings

    def _decision_without_spans(
        self, decisions: Decisions, attachment: Attachment, container: Target, sampler: Sampler
    ) -> Decision | None:
        """Returns one decision for all of the row's targets, if no span need be read for it."""
        row, kind = decisions.row, decisions.kind
        if not sampler.is_in(attachment):
            return Decision.SAMPLED_OUT
        if row.expired_at:
            return Decision.EXPIRED
        if container.is_too_long:
            return Decision.TOO_MANY_TURNS
        if is_partly_kept(row) and attachment.needs_all_spans:
            return Decision.TRACES_NOT_KEPT if kind is SESSION else Decision.SPANS_NOT_KEPT
        # A session has no parts when its only trace turned out to belong to another.
        if not container.parts or self._awaits_trigger(decisions, attachment):
            return Decision.FILTERED_OUT
        needs_spans = attachment.filter or self._filters.evaluates(attachment)
        return Decision.RUN if kind.is_container and not needs_spans else None

    def _awaits_trigger(self, decisions: Decisions, attachment: Attachment) -> bool:
        if attachment.spec.trigger is None:
            return False
        on_targets = map(self.annotations.on, decisions.open_targets(attachment).values())
        return awaits_trigger(attachment, (each for some in on_targets for each in some))

    def _decide_waiting(self, decisions: Decisions, container: Target, decision: Decision) -> None:
        changes = {}
        for index, target in decisions.targets_with(Decision.WAITING).items():
            readable = decisions.kind.with_content(target, container)
            changes[index] = self._act_on(decisions, readable, decision)
        decisions.decide(changes)

    def _decide_by_filter(
        self, decisions: Decisions, targets: Mapping[int, Target], result: FilterResult
    ) -> None:
        """A span that has a run keeps it for as long as it passes, and gets no new piece."""
        changes = {}
        changed = {x.hex() for x in ids_changed_since(decisions.row, result.piece_count)}
        for index, target in targets.items():
            if (decision := result.decisions.get(index)) is None or target.span_id in changed:
                continue  # The span, or a piece of it, has come since.
            if decisions[index] is Decision.RUN:
                if decision is Decision.RUN or target.key in decisions.manual_keys:
                    continue
                self.reopened.add(target.verdict_key(decisions.attachment_id))
            revision = result.revisions.get(target.span_id, 0)
            readable = decisions.kind.with_content(target, result.container, revision)
            changes[index] = self._act_on(decisions, readable, decision, result.verdicts.get(index))
        decisions.decide(changes)

    def _act_on(
        self,
        decisions: Decisions,
        target: Target,
        decision: Decision,
        verdict: Verdict | None = None,
    ) -> Decision:
        """Adds the run or the withdrawal that follows from a decision. Returns the one to store."""
        key = decisions.attachment_id
        reopening = self._reopenings.get(key) or Reopening(key)
        if decision is Decision.RUN:
            is_old = self.catalog.by_id[key].is_too_old_to_judge(decisions.row.last_arrival)
            if is_old and not (reopening.backfill_id or target.key in reopening.by_feedback):
                decision = Decision.TOO_OLD
        if decision is Decision.RUN:
            if verdict and target.span_id:
                take_user_of_trace(verdict, decisions.row)
            self.runs.append(
                new_run(self.catalog.by_id[key], target, reopening.backfill_id, verdict)
            )
        elif decision in _MANUAL_OVERRULES and target.parts and target.key in decisions.manual_keys:
            self.runs.append(manual_run(self.catalog.by_id[key], target))
            return Decision.RUN
        elif self.may_have_verdict(key, target):
            keys = self.withdrawn if decision is Decision.FILTERED_OUT else self.stale
            keys.add(target.verdict_key(key))
        return decision


def _allow_for_outage(mark: Watermark, due_at: float, last_arrival: float) -> float:
    """Time in which nobody could deliver is not quiet."""
    if last_arrival < mark.outage_end and due_at > mark.outage_start:
        return max(due_at, mark.outage_end + min(due_at - last_arrival, RESEND_SECONDS))
    return due_at
