"""Decides the targets that are due, in memory, for readiness to write."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from spanjudge.catalog import Attachment, CatalogSnapshot
from spanjudge.engine.readiness.filters import FilterResult, FilterResults
from spanjudge.engine.targets.annotations import AnyRow, TargetAnnotations, awaits_trigger
from spanjudge.engine.targets.decisions import PARTLY_KEPT, Decision, Decisions, waiting_entries
from spanjudge.engine.targets.selection import Sampler, manual_run, new_run
from spanjudge.store.engine import funnels
from spanjudge.store.engine.runs import NewRun
from spanjudge.store.engine.targets import Part, Target
from spanjudge.store.engine.traffic import TraceRow
from spanjudge.store.engine.watermarks import Watermark

RESEND_SECONDS = 60
"""The time senders get after an outage to deliver. A Collector may back off for 45 s."""

_OVERRULED_BY_HAND = (
    Decision.SAMPLED_OUT,
    Decision.FILTERED_OUT,
    Decision.FILTER_FAILED,
    Decision.TOO_LARGE,
    Decision.TOO_OLD,
)


class Backfilled(NamedTuple):
    """The attachment whose waiting targets were put there by a backfill."""

    attachment_id: int
    backfill_id: int


class Revisited(NamedTuple):
    """The attachment whose waiting targets were put there by a change of their annotations."""

    attachment_id: int
    asked_for: Container[str]
    """The keys of those that feedback triggered, which are judged however old they are."""


class ReadinessBatch:
    def __init__(
        self,
        catalog: CatalogSnapshot,
        marks: Sequence[Watermark],
        filters: FilterResults,
        backfill: Backfilled | None = None,
        revisited: Revisited | None = None,
    ) -> None:
        self.catalog = catalog
        self._marks = {mark.source: mark for mark in marks}
        self._filters = filters
        self._backfill = backfill
        self._revisited = revisited
        self.annotated = TargetAnnotations()
        self.moves = funnels.FunnelDeltas()
        self.runs: list[NewRun] = []
        self.reopened: set[str] = set()
        """The verdict keys of judged targets that are decided anew."""
        self.withdrawn: set[str] = set()
        """The verdict keys of targets that no longer pass their filter."""
        self.not_judged: set[str] = set()
        """The verdict keys of targets that changed and will not be judged again."""
        self.outdated: set[str] = set()
        """The verdict keys of targets that get a run for older content, and wait again."""

    def waiting_on(self, rows: Sequence[AnyRow]) -> Iterator[tuple[Attachment, Iterable[Target]]]:
        """The attachments that read annotations, each with the targets that it has to decide."""
        for row in rows:
            for entry in waiting_entries(row, self.moves):
                attachment = self.catalog.active(entry.attachment_id, entry.target)
                if attachment and attachment.reads:
                    yield attachment, entry.open_targets(attachment).values()

    def decide(self, row: AnyRow, whole: Target, lease_seconds: float) -> None:
        """Decides what is due in a row, and sets when it is next due.

        What lacks its filter's result is due again after the lease, so that no other process
        runs that filter too, unless this one dies.
        """
        sampler = Sampler(whole.sampling_id)
        mark = self._marks.get(row.source) or Watermark(row.source, row.last_arrival, 0, 0, 0)
        later = []
        for entry in waiting_entries(row, self.moves):
            attachment = self.catalog.active(entry.attachment_id, entry.target)
            due_at = _allow_for_outage(mark, entry.due_at(attachment), row.last_arrival)
            if due_at > mark.time:
                later.append(due_at)
            elif attachment is None:
                self._decide_all(entry, whole, Decision.INACTIVE)
            elif decision := self._without_spans(entry, attachment, whole, sampler):
                self._decide_all(entry, whole, decision)
            else:
                targets = entry.open_targets(attachment)
                if not (
                    result := self._filters.get(row, whole, attachment, targets, self.annotated)
                ):
                    later.append(mark.time + lease_seconds)
                    continue
                self._decide_by_filter(entry, attachment, targets, result)
                # A target that never goes quiet would never be judged if its filter had to start
                # over. So it is judged as it was read, and waits again for what came since.
                if result.whole != whole:
                    self.outdated.update(entry.wait_again(attachment))
                    entry.restart_wait()
                    later.append(entry.due_at(attachment))
        row.due_at = min(later, default=None)

    def may_have_verdict(self, attachment_id: int, target: Target) -> bool:
        is_revisit = self._revisited is not None and self._revisited.attachment_id == attachment_id
        return target.revision > 1 or is_revisit or self._backfill_of(attachment_id) > 0

    def _without_spans(
        self, entry: Decisions, attachment: Attachment, whole: Target, sampler: Sampler
    ) -> Decision | None:
        """The decision for all of the row's targets, if no span need be read for it."""
        row = entry.row
        if not sampler.is_in(attachment):
            return Decision.SAMPLED_OUT
        if row.expired_at:
            return Decision.EXPIRED
        if whole.is_too_long:
            return Decision.TOO_LONG
        if PARTLY_KEPT in row.decisions and attachment.needs_whole:
            return Decision.SPANS_NOT_KEPT if isinstance(row, TraceRow) else Decision.PARTLY_KEPT
        # With no parts, its only trace turned out to belong to another session.
        if not whole.parts or self._awaits_trigger(entry, attachment):
            return Decision.FILTERED_OUT
        if attachment.filter is None and attachment.spec.target != "span":
            return Decision.RUN
        return None

    def _awaits_trigger(self, entry: Decisions, attachment: Attachment) -> bool:
        if attachment.spec.trigger is None:
            return False
        targets = entry.open_targets(attachment).values()
        return awaits_trigger(attachment, (x for each in targets for x in self.annotated.on(each)))

    def _backfill_of(self, attachment_id: int) -> int:
        backfill = self._backfill
        return backfill.backfill_id if backfill and backfill.attachment_id == attachment_id else 0

    def _decide_all(self, entry: Decisions, whole: Target, decision: Decision) -> None:
        """The same decision for each target of the entry that is waiting."""
        targets = entry.targets() if entry.target == "span" else [whole]
        letters = (
            self._settle(entry, target, whole, decision) if letter == Decision.WAITING else letter
            for target, letter in zip(targets, entry.letters, strict=False)
        )
        entry.write("".join(letters))

    def _decide_by_filter(
        self,
        entry: Decisions,
        attachment: Attachment,
        targets: Mapping[int, Target],
        result: FilterResult,
    ) -> None:
        """A span that has a run keeps it for as long as it passes, since a span never changes."""
        whole = result.whole
        if entry.target != "span":
            self._decide_all(entry, whole, result.decisions[0])
            return
        letters, by_hand = list(entry.letters), entry.by_hand
        for index, target in targets.items():
            if (decision := result.decisions.get(index)) is None:  # It came since.
                continue
            has_run = letters[index] == Decision.RUN
            if has_run and decision is not Decision.RUN and target.key not in by_hand:
                self.reopened.add(target.verdict_key(attachment.id))
            elif letters[index] != Decision.WAITING:
                continue
            if attachment.searches:
                target = target._replace(parts=whole.parts)
            elif fragment := result.fragment_of.get(target.span_id or ""):
                target = target._replace(parts=(Part(entry.row.id, fragment, fragment),))
            letters[index] = self._settle(entry, target, whole, decision)
        entry.write("".join(letters))

    def _settle(
        self, entry: Decisions, target: Target, whole: Target, decision: Decision
    ) -> Decision:
        """Notes the run or the withdrawal that follows from a decision, and gives the letter."""
        key = entry.attachment_id
        if decision is Decision.RUN and self._is_too_old(entry, target):
            decision = Decision.TOO_OLD
        if decision is Decision.RUN:
            self.runs.append(new_run(self.catalog.by_id[key], target, self._backfill_of(key)))
        elif decision in _OVERRULED_BY_HAND and whole.parts and target.key in entry.by_hand:
            self.runs.append(manual_run(self.catalog.by_id[key], target, whole))
            return Decision.RUN
        elif self.may_have_verdict(key, target):
            keys = self.withdrawn if decision is Decision.FILTERED_OUT else self.not_judged
            keys.add(target.verdict_key(key))
        return decision

    def _is_too_old(self, entry: Decisions, target: Target) -> bool:
        key, revisited = entry.attachment_id, self._revisited
        if self._backfill_of(key) or not self.catalog.by_id[key].predates(entry.row.last_arrival):
            return False
        return not (
            revisited and revisited.attachment_id == key and target.key in revisited.asked_for
        )


def _allow_for_outage(mark: Watermark, due_at: float, last_arrival: float) -> float:
    """Time in which nobody could deliver is not quiet."""
    if last_arrival < mark.outage_end and due_at > mark.outage_start:
        return max(due_at, mark.outage_end + min(due_at - last_arrival, RESEND_SECONDS))
    return due_at
