"""What each attachment has decided about each target, and the transitions between decisions.

Decisions are stored in the row of the trace or session, one letter for each target, so a target
that is not judged costs no row of its own. Only this module reads or writes that JSON:

    {"span": {"7": "rfww"},         attachment 7's decision on each of four spans
     "span_since": {"7": 1.8e9},    when the waiting ones began to wait
     "resumed": {"7": 2},           how often spans came after the row was taken for quiet
     "by_hand": {"7": {KEY: true}}, the targets that someone asked to have judged
     "partly_kept": true}           `keep: sampled` may have dropped some of the row's spans

Every transition also changes the funnel's counts, so the two never disagree.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import StrEnum
from typing import Any

from spanjudge.catalog import Attachment, AttachmentGroup, CatalogSnapshot
from spanjudge.engine.targets.kinds import KINDS, TargetKind
from spanjudge.engine.targets.payloads import TOO_LARGE_REASON
from spanjudge.store.engine import funnels
from spanjudge.store.engine.funnels import FunnelBucket, FunnelDeltas, FunnelState
from spanjudge.store.engine.targets import MAX_TURNS, Target
from spanjudge.store.engine.traffic import ContainerRow

# Funnels are counted by these reasons, so a change of wording needs a migration.
INACTIVE_REASON = "the attachment was disabled, removed or given another target"
EXPIRED_REASON = (
    "some of its spans have expired (retention.spans), and a part is never judged for the whole"
)
TOO_MANY_TURNS_REASON = f"the session has more than {MAX_TURNS:,} turns"

_PARTLY_KEPT = "partly_kept"
_MANUAL = "by_hand"
_RESUMED = "resumed"
_SINCE = {kind: f"{kind.name}_since" for kind in KINDS.values()}


class Decision(StrEnum):
    """The letters are stored, so none may change its meaning."""

    UNSEEN = "."
    SAMPLED_OUT = "s"
    WAITING = "w"
    FILTERED_OUT = "f"
    RUN = "r"
    """The target has a run, whose status says where the funnel counts it."""
    INACTIVE = "i"
    SPAN_CUT = "c"
    FILTER_FAILED = "x"
    TOO_OLD = "o"
    EXPIRED = "e"
    TOO_MANY_TURNS = "l"
    TRACES_NOT_KEPT = "p"
    TOO_LARGE = "b"
    SPANS_NOT_KEPT = "k"


def _skipped(reason: str) -> FunnelBucket:
    return FunnelBucket(FunnelState.SKIPPED, reason)


FUNNEL_BUCKETS: Mapping[str, FunnelBucket | None] = {
    Decision.UNSEEN: None,
    Decision.SAMPLED_OUT: funnels.SAMPLED_OUT,
    Decision.WAITING: funnels.PENDING,
    Decision.FILTERED_OUT: funnels.FILTERED_OUT,
    Decision.RUN: funnels.PENDING,
    Decision.INACTIVE: _skipped(INACTIVE_REASON),
    Decision.SPAN_CUT: _skipped("the span was cut from a trace over the payload limit"),
    Decision.TOO_OLD: _skipped("it reached Kafka over an hour before the judge was attached"),
    Decision.EXPIRED: _skipped(EXPIRED_REASON),
    Decision.TOO_MANY_TURNS: _skipped(TOO_MANY_TURNS_REASON),
    Decision.TOO_LARGE: _skipped(TOO_LARGE_REASON),
    Decision.TRACES_NOT_KEPT: _skipped(
        "some of its traces came while it was in no sample, and were not kept"
    ),
    Decision.SPANS_NOT_KEPT: _skipped(
        "it began while it was in no sample, so some spans may not have been kept"
    ),
    Decision.FILTER_FAILED: FunnelBucket(FunnelState.FAILED, "the filter could not be evaluated"),
}

_ALL_WAIT = {ord(each): Decision.WAITING for each in Decision if each is not Decision.UNSEEN}
_ALL_BUT_RUNS_WAIT = _ALL_WAIT | {ord(Decision.RUN): Decision.RUN}


class Decisions:
    """One attachment's decisions on the targets of one row, by the targets' indexes."""

    __slots__ = ("_deltas", "_key", "attachment_id", "kind", "row")

    def __init__(
        self,
        row: ContainerRow,
        kind: TargetKind,
        attachment_id: int,
        deltas: FunnelDeltas | None = None,
    ) -> None:
        """`deltas` collects the changes to the funnel. To read, none is needed."""
        self.row = row
        self.kind = kind
        self.attachment_id = attachment_id
        self._deltas = deltas
        self._key = str(attachment_id)

    def __getitem__(self, index: int) -> Decision:
        return Decision(self._letters[index : index + 1] or Decision.UNSEEN)

    @property
    def is_stored(self) -> bool:
        """Spans that are decided as they arrive store no decision; see `span_decisions`."""
        return bool(self._letters)

    @property
    def is_complete(self) -> bool:
        return Decision.UNSEEN not in self._padded()

    @property
    def was_ever_sampled(self) -> bool:
        return bool(self._letters.strip(Decision.SAMPLED_OUT + Decision.UNSEEN))

    @property
    def manual_keys(self) -> Collection[str]:
        """The keys of the targets that are judged whatever the rate and the filter say."""
        return self._get(_MANUAL) or ()

    def targets_with(self, *wanted: Decision) -> dict[int, Target]:
        indexes = (index for index, letter in enumerate(self._letters) if letter in wanted)
        return {index: self.kind.target_at(self.row, index) for index in indexes}

    def open_targets(self, attachment: Attachment) -> dict[int, Target]:
        """Returns the targets to filter once the row is ready.

        A span that has a run is filtered again only if the filter reads the spans around it.
        """
        if attachment.filter and attachment.filter.needs_trace:
            return self.targets_with(Decision.WAITING, Decision.RUN)
        return self.targets_with(Decision.WAITING)

    def quiet_needed(self, attachment: Attachment) -> float:
        return self.kind.quiet_needed(self.row, attachment, self._get(_RESUMED) or 0)

    def ready_at(self, attachment: Attachment | None) -> float:
        """Returns the watermark at which to decide: at once if the attachment is not active."""
        if attachment is None or (since := self._waiting_since) is None:
            return 0
        return self.kind.ready_at(self.row, attachment, since, self._get(_RESUMED) or 0)

    # Transitions, in the order of a target's life.

    def arrive(self, *, is_sampled: bool) -> None:
        """The first decision on a trace or session: it waits if sampled, or is sampled out."""
        self._write(Decision.WAITING if is_sampled else Decision.SAMPLED_OUT)

    def add_spans(self, decisions: Sequence[Decision]) -> None:
        """Stores the decisions on a trace's newest spans."""
        earlier = self.kind.count_in(self.row) - len(decisions)
        self._write(self._letters.ljust(earlier, Decision.UNSEEN) + "".join(decisions))

    def decide(self, decisions: Mapping[int, Decision], since: float | None = None) -> None:
        """Replaces some decisions. A wait begins at `since`, or else at the last arrival."""
        letters = list(self._letters.ljust(max(decisions, default=-1) + 1, Decision.UNSEEN))
        for index, decision in decisions.items():
            letters[index] = decision
        self._write("".join(letters), since)

    def count_resumption(self, attachment: Attachment, pause: float) -> None:
        """Call it before `wait_again`, with the seconds between the new spans and the last."""
        if self._waiting_since is not None or not self._letters.strip(Decision.SAMPLED_OUT):
            return
        if pause > attachment.spec.max_wait:
            self.row.decisions.get(_RESUMED, {}).pop(self._key, None)
        elif pause >= self.quiet_needed(attachment):
            self._set(_RESUMED, (self._get(_RESUMED) or 0) + 1)

    def wait_again(self, attachment: Attachment, *, redo_runs: bool = False) -> list[str]:
        """After new spans, what was decided waits again. Returns the verdict keys that had a run.

        A run stands if the new spans cannot change its input, unless `redo_runs` is set.
        """
        if not (redo_runs or self.kind.reads_container(attachment)):
            self._write(self._letters.translate(_ALL_BUT_RUNS_WAIT))
            return []
        had_runs = self.targets_with(Decision.RUN) if Decision.RUN in self._letters else {}
        self._write(self._letters.translate(_ALL_WAIT))
        return [target.verdict_key(self.attachment_id) for target in had_runs.values()]

    def wait_again_for(self, indexes: Iterable[int], *, is_sampled: bool) -> list[str]:
        """Makes spans that have changed wait. Returns the verdict keys of those that had a run."""
        unjudged = () if is_sampled else (Decision.UNSEEN, Decision.SAMPLED_OUT)
        if not (waiting := [index for index in indexes if self[index] not in unjudged]):
            return []
        had_runs = [self.kind.target_at(self.row, x) for x in waiting if self[x] is Decision.RUN]
        self.decide(dict.fromkeys(waiting, Decision.WAITING))
        return [target.verdict_key(self.attachment_id) for target in had_runs]

    def restart_wait(self) -> None:
        """Counts `max_wait` from the latest arrival."""
        if self._waiting_since is not None:
            self._set(_SINCE[self.kind], self.row.last_arrival)

    def sample_out_unseen(self) -> None:
        letters = self._letters or Decision.UNSEEN
        self._write(letters.replace(Decision.UNSEEN, Decision.SAMPLED_OUT))

    def mark_manual(self, targets: Iterable[Target]) -> None:
        self._set(_MANUAL, (self._get(_MANUAL) or {}) | {target.key: True for target in targets})

    def restore(self, reconstructed: Sequence[Decision]) -> None:
        """Stores the decisions on spans that had none stored. The funnel has counted them."""
        pairs = zip(self._padded(), reconstructed, strict=True)
        self._set(self.kind.name, "".join(new if x == Decision.UNSEEN else x for x, new in pairs))

    def forget(self) -> None:
        """Takes the targets off the funnel, for a row that is about to be erased."""
        if self._letters:
            self._write(Decision.UNSEEN * len(self._letters))

    def _write(self, letters: str, since: float | None = None) -> None:
        """For a target that leaves RUN, the caller subtracts the old count by its run's status."""
        assert self._deltas is not None
        stored = self._letters
        unchanged = len(stored) if letters.startswith(stored) else 0
        stored = stored.ljust(len(letters), Decision.UNSEEN)
        for old, new in zip(stored[unchanged:], letters[unchanged:], strict=True):
            if old != new:
                before = None if old == Decision.RUN else FUNNEL_BUCKETS[old]
                self._deltas.move(self.attachment_id, before, FUNNEL_BUCKETS[new])
        self._set(self.kind.name, letters)
        sections, name = self.row.decisions, _SINCE[self.kind]
        if Decision.WAITING in letters:
            began = self.row.last_arrival if since is None else since
            sections.setdefault(name, {}).setdefault(self._key, began)
        elif sections.get(name, {}).pop(self._key, None) is not None and not sections[name]:
            del sections[name]

    @property
    def _letters(self) -> str:
        return self._get(self.kind.name) or ""

    @property
    def _waiting_since(self) -> float | None:
        return self._get(_SINCE[self.kind])  # type: ignore[no-any-return]

    def _padded(self) -> str:
        return self._letters.ljust(self.kind.count_in(self.row), Decision.UNSEEN)

    def _get(self, section: str) -> Any:
        by_attachment = self.row.decisions.get(section)
        return by_attachment.get(self._key) if by_attachment else None

    def _set(self, section: str, value: object) -> None:
        self.row.decisions.setdefault(section, {})[self._key] = value


class SampledOutCounter:
    """Counts targets that no attachment of a group samples, at one cost however many it has."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[AttachmentGroup, FunnelBucket]] = Counter()
        self._letters: dict[AttachmentGroup, dict[str, str]] = {}

    def count(
        self, group: AttachmentGroup, count: int, bucket: FunnelBucket = funnels.SAMPLED_OUT
    ) -> None:
        self._counts[group, bucket] += count

    def sample_out(self, row: ContainerRow, kind: TargetKind, group: AttachmentGroup) -> bool:
        """Returns False if the row has other decisions, so that each attachment must look at it."""
        if group not in self._letters:
            ids = map(str, group.enabled_ids)
            self._letters[group] = dict.fromkeys(ids, Decision.SAMPLED_OUT.value)
        if kind.name in row.decisions:
            return bool(row.decisions[kind.name] == self._letters[group])
        if group.enabled_ids:
            row.decisions[kind.name] = self._letters[group].copy()
            self.count(group, 1)
        return True

    def flush(self, deltas: FunnelDeltas) -> None:
        for (group, bucket), count in self._counts.items():
            for attachment_id in group.enabled_ids:
                deltas.move(attachment_id, None, bucket, count)
        self._counts.clear()


def has_decisions(row: ContainerRow, kind: TargetKind) -> bool:
    return kind.name in row.decisions


def stored_in(row: ContainerRow, kind: TargetKind) -> list[Decisions]:
    return [Decisions(row, kind, int(key)) for key in row.decisions.get(kind.name, ())]


def waiting_in(row: ContainerRow, deltas: FunnelDeltas | None = None) -> list[Decisions]:
    """Returns the decisions of each attachment that waits for the row."""
    return [
        Decisions(row, kind, int(key), deltas)
        for kind, section in _SINCE.items()
        for key in row.decisions.get(section, ())
    ]


def next_due(row: ContainerRow, catalog: CatalogSnapshot) -> float | None:
    times = (x.ready_at(catalog.active(x.attachment_id, x.kind.name)) for x in waiting_in(row))
    return min(times, default=None)


def is_partly_kept(row: ContainerRow) -> bool:
    return _PARTLY_KEPT in row.decisions


def set_partly_kept(row: ContainerRow, is_partial: bool) -> None:
    if is_partial:
        row.decisions[_PARTLY_KEPT] = True
    else:
        row.decisions.pop(_PARTLY_KEPT, None)
