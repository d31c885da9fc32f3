"""What becomes of the targets that are due? Worked out in memory, for readiness to write."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from spanjudge.catalog import Attachment, Snapshot
from spanjudge.extraction import TracePayload
from spanjudge.pipeline.targets.annotated import Annotated, awaits_trigger, targets_in
from spanjudge.pipeline.targets.choosing import Sampler, filter_decision, new_run
from spanjudge.pipeline.targets.contents import Contents, Located
from spanjudge.pipeline.targets.ledger import PARTLY_KEPT, Decision, Entry, waiting_entries
from spanjudge.store import funnels
from spanjudge.store.runs import NewRun
from spanjudge.store.targets import Target
from spanjudge.store.traffic import SessionRow, TraceRow, split_ids
from spanjudge.store.watermarks import Watermark

RESEND_SECONDS = 60
"""The time senders get after an outage to deliver. A Collector may back off for 45 s."""


@dataclass(slots=True)
class Ready:
    """A trace or session, and the attachments for which it is ready but whose filters are open."""

    row: TraceRow | SessionRow
    target: Target
    open_entries: list[tuple[Entry, Attachment]] = field(default_factory=list)

    @property
    def needs_spans(self) -> bool:
        return bool(self.open_entries)


class Backfilled(NamedTuple):
    """The attachment whose waiting targets were put there by a backfill."""

    attachment_id: int
    backfill_id: int


class Revisited(NamedTuple):
    """The attachment whose waiting targets were put there by a change of their annotations."""

    attachment_id: int
    asked_for: Container[str]
    """The keys of those that feedback triggered, which are judged however old they are."""


class Round:
    def __init__(
        self,
        catalog: Snapshot,
        marks: Sequence[Watermark],
        backfill: Backfilled | None = None,
        revisited: Revisited | None = None,
    ) -> None:
        self.catalog = catalog
        self._marks = {mark.source: mark for mark in marks}
        self._backfill = backfill
        self._revisited = revisited
        self.annotated = Annotated()
        self.moves = funnels.Moves()
        self.runs: list[NewRun] = []
        self.reopened: set[str] = set()
        """The verdict keys of judged targets that a backfill or a revisit makes wait again."""
        self.withdrawn: set[str] = set()
        """The verdict keys of targets that no longer pass their filter."""
        self.not_judged: set[str] = set()
        """The verdict keys of targets that changed and will not be judged again."""

    def waiting_on(
        self, rows: Sequence[TraceRow | SessionRow]
    ) -> Iterator[tuple[Attachment, TraceRow | SessionRow]]:
        for row in rows:
            for entry in waiting_entries(row, self.moves):
                if attachment := self.catalog.active(entry.attachment_id, entry.target):
                    yield attachment, row

    def ready(self, row: TraceRow | SessionRow, target: Target) -> Ready:
        """Decides all that needs no spans, and sets when the row is next due."""
        ready = Ready(row, target)
        sampler = Sampler(row.trace_id.hex() if isinstance(row, TraceRow) else row.session_id)
        mark = self._marks.get(row.source) or Watermark(row.source, row.last_arrival, 0, 0, 0)
        later = []
        for entry in waiting_entries(row, self.moves):
            attachment = self.catalog.active(entry.attachment_id, entry.target)
            due_at = _allow_for_outage(mark, entry.due_at(attachment), row.last_arrival)
            if due_at > mark.time:
                later.append(due_at)
            elif attachment is None:
                self._decide_all(ready, entry, Decision.INACTIVE)
            elif not sampler.is_in(attachment):
                self._decide_all(ready, entry, Decision.SAMPLED_OUT)
            elif row.expired_at:
                self._decide_all(ready, entry, Decision.EXPIRED)
            elif target.is_too_long:
                self._decide_all(ready, entry, Decision.TOO_LONG)
            elif PARTLY_KEPT in row.decisions:
                self._decide_all(ready, entry, Decision.PARTLY_KEPT)
            # With no parts, its only trace turned out to belong to another session.
            elif not target.parts or self._awaits_trigger(attachment, row):
                self._decide_all(ready, entry, Decision.FILTERED_OUT)
            elif attachment.filter is None and entry.target != "span":
                self._decide_all(ready, entry, Decision.RUN)
            else:
                ready.open_entries.append((entry, attachment))
        row.due_at = min(later, default=None)
        return ready

    def decide_by_filter(
        self, ready: Sequence[Ready], group: Sequence[Located], contents: Contents
    ) -> None:
        for located in group:
            each = ready[located.index]
            if not located.is_whole:  # A late span has put an expired trace into this session.
                for entry, _ in each.open_entries:
                    self._decide_all(each, entry, Decision.EXPIRED)
                continue
            payload = contents.payload(located)
            for entry, attachment in each.open_entries:
                if entry.target != "span":
                    own = self.annotated.on(each.target)
                    self._decide_all(
                        each,
                        entry,
                        filter_decision(attachment, payload, None, own, is_cut=bool(located.cut)),
                    )
                else:
                    assert isinstance(each.row, TraceRow)
                    assert isinstance(payload, TracePayload)
                    fragment_of = {
                        span_id: fragment.revision
                        for fragment in located.fragments
                        for span_id in contents.spans(fragment)
                    }
                    self._decide_spans(each.row, entry, attachment, payload, fragment_of)

    def may_have_verdict(self, attachment_id: int, target: Target) -> bool:
        is_revisit = self._revisited is not None and self._revisited.attachment_id == attachment_id
        return target.revision > 1 or is_revisit or self._backfill_of(attachment_id) > 0

    def _awaits_trigger(self, attachment: Attachment, row: TraceRow | SessionRow) -> bool:
        """Whether all of the row's targets do, so that no span need be read."""
        if attachment.spec.trigger is None:
            return False
        targets = targets_in(row, attachment.spec.target)
        return awaits_trigger(attachment, (x for each in targets for x in self.annotated.on(each)))

    def _backfill_of(self, attachment_id: int) -> int:
        backfill = self._backfill
        return backfill.backfill_id if backfill and backfill.attachment_id == attachment_id else 0

    def _unless_too_old(
        self, row: TraceRow | SessionRow, target: Target, key: int, decision: Decision
    ) -> Decision:
        is_live_run = decision is Decision.RUN and not self._backfill_of(key)
        too_old = is_live_run and self.catalog.by_id[key].predates(row.last_arrival)
        if too_old and self._revisited and self._revisited.attachment_id == key:
            too_old = target.key not in self._revisited.asked_for
        return Decision.TOO_OLD if too_old else decision

    def _decide_all(self, ready: Ready, entry: Entry, decision: Decision) -> None:
        """The same decision for each target of the entry that is waiting."""
        decision = self._unless_too_old(ready.row, ready.target, entry.attachment_id, decision)
        targets = [ready.target]
        if isinstance(ready.row, TraceRow) and entry.target == "span":
            targets = [ready.row.span_target(span_id) for span_id in split_ids(ready.row.span_ids)]
        for target, letter in zip(targets, entry.letters, strict=False):
            if letter == Decision.WAITING:
                self._follow_up(entry.attachment_id, target, decision)
        entry.write(entry.letters.replace(Decision.WAITING, decision))

    def _decide_spans(
        self,
        row: TraceRow,
        entry: Entry,
        attachment: Attachment,
        trace: TracePayload,
        fragment_of: dict[str, int],
    ) -> None:
        letters = list(entry.letters)
        for index, span_id in enumerate(split_ids(row.span_ids)[: len(letters)]):
            if letters[index] == Decision.WAITING:
                span = trace.span_by_id(span_id.hex())
                target = row.span_target(span_id, fragment_of.get(span_id.hex()))
                own = self.annotated.on(target)
                decision = (
                    Decision.CUT
                    if span is None
                    else filter_decision(
                        attachment, span, trace, own, is_cut=trace.num_spans < row.span_count
                    )
                )
                decision = self._unless_too_old(row, target, attachment.id, decision)
                if attachment.searches:
                    target = target._replace(parts=row.target().parts)
                self._follow_up(attachment.id, target, decision)
                letters[index] = decision
        entry.write("".join(letters))

    def _follow_up(self, attachment_id: int, target: Target, decision: Decision) -> None:
        if decision is Decision.RUN:
            attachment = self.catalog.by_id[attachment_id]
            self.runs.append(new_run(attachment, target, self._backfill_of(attachment_id)))
        elif self.may_have_verdict(attachment_id, target):
            keys = self.withdrawn if decision is Decision.FILTERED_OUT else self.not_judged
            keys.add(target.verdict_key(attachment_id))


def _allow_for_outage(mark: Watermark, due_at: float, last_arrival: float) -> float:
    """Time in which nobody could deliver is not quiet."""
    if last_arrival < mark.outage_end and due_at > mark.outage_start:
        return max(due_at, mark.outage_end + min(due_at - last_arrival, RESEND_SECONDS))
    return due_at
