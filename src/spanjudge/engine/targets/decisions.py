"""What has each attachment decided about this trace or session?

The answers live in the trace's or session's own row, one letter for each target, so a target that
is not judged costs no row of its own. Every change of a letter moves the funnel with it.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from enum import StrEnum
from typing import Any

from spanjudge.catalog import Attachment, AttachmentGroup, CatalogSnapshot
from spanjudge.engine.targets.annotations import targets_in
from spanjudge.store.engine import funnels
from spanjudge.store.engine.funnels import FunnelBucket, FunnelDeltas, FunnelState
from spanjudge.store.engine.targets import MAX_TURNS, Target, TargetType
from spanjudge.store.engine.traffic import ScheduledRow, SessionRow, TraceRow

INACTIVE_REASON = "the attachment was disabled, removed or given another target"
EXPIRED_REASON = (
    "some of its spans have expired (retention.spans), and a part is never judged for the whole"
)
TOO_LONG_REASON = f"the session has more than {MAX_TURNS:,} turns"
TOO_LARGE_REASON = (
    "it is too large to read whole (limits.payload_bytes, limits.payload_spans), "
    "and a part is never judged for the whole"
)
PARTLY_KEPT = "partly_kept"
"""Among a row's decisions, if `keep: sampled` may have let some of its spans go."""
_BY_HAND = "by_hand"
_RESUMED = "resumed"
_PAID_RESUMPTIONS = 1
_FREE_RESUMPTIONS = 5
"""How often a target may go on after it was taken for quiet, before it must be quiet for longer."""


class Decision(StrEnum):
    """The letters are stored, so none may change its meaning."""

    UNSEEN = "."
    SAMPLED_OUT = "s"
    WAITING = "w"
    FILTERED_OUT = "f"
    RUN = "r"
    """Handed to a run, whose status says where the funnel counts the target."""
    INACTIVE = "i"
    CUT = "c"
    FILTER_FAILED = "x"
    TOO_OLD = "o"
    EXPIRED = "e"
    TOO_LONG = "l"
    PARTLY_KEPT = "p"
    TOO_LARGE = "b"
    SPANS_NOT_KEPT = "k"


FUNNEL_BUCKETS: dict[str, FunnelBucket | None] = {
    Decision.UNSEEN: None,
    Decision.SAMPLED_OUT: funnels.SAMPLED_OUT,
    Decision.WAITING: funnels.PENDING,
    Decision.FILTERED_OUT: funnels.FILTERED_OUT,
    Decision.RUN: funnels.PENDING,
    Decision.INACTIVE: FunnelBucket(FunnelState.SKIPPED, INACTIVE_REASON),
    Decision.CUT: FunnelBucket(
        FunnelState.SKIPPED, "the span was cut from a trace over the payload limit"
    ),
    Decision.TOO_OLD: FunnelBucket(
        FunnelState.SKIPPED, "it reached Kafka over an hour before the judge was attached"
    ),
    Decision.EXPIRED: FunnelBucket(FunnelState.SKIPPED, EXPIRED_REASON),
    Decision.TOO_LONG: FunnelBucket(FunnelState.SKIPPED, TOO_LONG_REASON),
    Decision.TOO_LARGE: FunnelBucket(FunnelState.SKIPPED, TOO_LARGE_REASON),
    Decision.PARTLY_KEPT: FunnelBucket(
        FunnelState.SKIPPED, "some of its traces came while it was in no sample, and were not kept"
    ),
    Decision.SPANS_NOT_KEPT: FunnelBucket(
        FunnelState.SKIPPED,
        "it began while it was in no sample, so some spans may not have been kept",
    ),
    Decision.FILTER_FAILED: FunnelBucket(FunnelState.FAILED, "the filter could not be evaluated"),
}

_TO_WAITING = {
    ord(x): Decision.WAITING for x in Decision if x not in (Decision.UNSEEN, Decision.RUN)
}


class Decisions:
    """One attachment's line: a letter for the trace or session, or one for each span."""

    __slots__ = ("attachment_id", "key", "moves", "row", "target")

    def __init__(
        self, row: ScheduledRow, target: TargetType, attachment_id: int, moves: FunnelDeltas
    ):
        self.row = row
        self.moves = moves
        self.target = target
        self.attachment_id = attachment_id
        self.key = str(attachment_id)

    @property
    def letters(self) -> str:
        return self._section(self.target).get(self.key, "")  # type: ignore[no-any-return]

    @property
    def waiting_since(self) -> float | None:
        return self._section(f"{self.target}_since").get(self.key)

    @property
    def by_hand(self) -> Collection[str]:
        """The keys of the targets that someone had judged, whatever the rate and the filter say."""
        return self._section(_BY_HAND).get(self.key, ())  # type: ignore[no-any-return]

    def note_by_hand(self, targets: Iterable[Target]) -> None:
        own = self.row.decisions.setdefault(_BY_HAND, {}).setdefault(self.key, {})
        own |= {target.key: True for target in targets}

    def targets(self) -> list[Target]:
        """In the order of the letters."""
        assert isinstance(self.row, TraceRow | SessionRow)
        return list(targets_in(self.row, self.target))

    def open_targets(self, attachment: Attachment) -> dict[int, Target]:
        """Those to decide when the entry is due, by the index of their letters.

        A span never changes, so one that has a run is filtered again only for its relatives' sake.
        """
        row = self.row
        if not (isinstance(row, TraceRow) and self.target == "span"):
            return dict(enumerate(self.targets()))
        reads_others = attachment.filter is not None and attachment.filter.needs_trace
        is_open = (Decision.WAITING, Decision.RUN) if reads_others else (Decision.WAITING,)
        indexes = (index for index, letter in enumerate(self.letters) if letter in is_open)
        return {index: row.span_target(row.span_id_at(index)) for index in indexes}

    def restore(self, letters: str) -> None:
        """Fills in decisions that the funnel has already counted."""
        self.row.decisions.setdefault(self.target, {})[self.key] = letters

    def write(self, letters: str, arrival: float | None = None) -> None:
        """A target that leaves RUN is not taken off the funnel here: only its run knows where."""
        unchanged = len(self.letters) if letters.startswith(self.letters) else 0
        old_letters = self.letters.ljust(len(letters), Decision.UNSEEN)
        for old, new in zip(old_letters[unchanged:], letters[unchanged:], strict=True):
            if old != new:
                before = None if old == Decision.RUN else FUNNEL_BUCKETS[old]
                self.moves.move(self.attachment_id, before, FUNNEL_BUCKETS[new])
        decisions, since = self.row.decisions, f"{self.target}_since"
        decisions.setdefault(self.target, {})[self.key] = letters
        if Decision.WAITING in letters:
            decisions.setdefault(since, {}).setdefault(self.key, arrival)
        elif self._section(since).pop(self.key, None) is not None and not decisions[since]:
            del decisions[since]

    def append(self, letters: str) -> None:
        """Writes the letters of a trace's newest spans."""
        assert isinstance(self.row, TraceRow)
        earlier = self.letters.ljust(self.row.span_count - len(letters), Decision.UNSEEN)
        self.write(earlier + letters, self.row.last_arrival)

    def restart_wait(self) -> None:
        """Counts `max_wait` from the latest arrival."""
        if self.waiting_since is not None:
            self.row.decisions[f"{self.target}_since"][self.key] = self.row.last_arrival

    def wait_again(self, attachment: Attachment, *, runs_too: bool = False) -> list[str]:
        """After new spans, all that was decided waits again. Gives the verdict keys that leave RUN.

        A span's run stands, unless its parameters come from other spans or `runs_too` says so.
        """
        letters, keys = self.letters, []
        if runs_too or self.target != "span" or attachment.searches:
            if Decision.RUN in letters:
                decided = zip(self.targets(), letters, strict=False)
                keys = [
                    x.verdict_key(attachment.id) for x, letter in decided if letter == Decision.RUN
                ]
            letters = letters.replace(Decision.RUN, Decision.WAITING)
        self.write(letters.translate(_TO_WAITING), self.row.last_arrival)
        return keys

    def note_pause(self, attachment: Attachment, seconds: float) -> None:
        """Counts a pause between spans that was taken for the end."""
        if self.waiting_since is not None or not self.letters.strip(Decision.SAMPLED_OUT):
            return
        if seconds > attachment.spec.max_wait:
            self._section(_RESUMED).pop(self.key, None)
        elif seconds >= self.quiet_needed(attachment):
            resumed = self.row.decisions.setdefault(_RESUMED, {})
            resumed[self.key] = resumed.get(self.key, 0) + 1

    def quiet_needed(self, attachment: Attachment) -> float:
        """It doubles for a target that keeps going on, or each step would cost all before it."""
        row = self.row
        quiet = attachment.spec.quiet_needed(row.has_root if isinstance(row, TraceRow) else True)
        if not (resumed := self._section(_RESUMED).get(self.key)):
            return quiet
        pays_again = attachment.judge and (self.target != "span" or attachment.searches)
        doublings: int = resumed - (_PAID_RESUMPTIONS if pays_again else _FREE_RESUMPTIONS)
        return max(quiet, 1) * 2.0**doublings if doublings > 0 else quiet

    def due_at(self, attachment: Attachment | None) -> float:
        """The watermark at which it is ready. For an attachment that is not active, at once."""
        row, since = self.row, self.waiting_since
        if attachment is None or since is None:
            return 0
        return min(
            row.last_arrival + self.quiet_needed(attachment), since + attachment.spec.max_wait
        )

    def _section(self, name: str) -> dict[str, Any]:
        return self.row.decisions.get(name) or {}


class SampledOutCounter:
    """Targets that a whole group samples out, which cost the same however many it has."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[AttachmentGroup, FunnelBucket]] = Counter()
        self._letters: dict[AttachmentGroup, dict[str, str]] = {}

    def count(
        self, group: AttachmentGroup, count: int, standing: FunnelBucket = funnels.SAMPLED_OUT
    ) -> None:
        self._counts[group, standing] += count

    def note(self, row: ScheduledRow, target: TargetType, group: AttachmentGroup) -> bool:
        """False if the row has other decisions, so that each attachment must look at it."""
        if group not in self._letters:
            self._letters[group] = {
                str(key): Decision.SAMPLED_OUT.value for key in group.enabled_ids
            }
        if target in row.decisions:
            return bool(row.decisions[target] == self._letters[group])
        if group.enabled_ids:
            row.decisions[target] = self._letters[group].copy()
            self.count(group, 1)
        return True

    def move(self, moves: FunnelDeltas) -> None:
        for (group, standing), count in self._counts.items():
            for attachment_id in group.enabled_ids:
                moves.move(attachment_id, None, standing, count)
        self._counts.clear()


def waiting_entries(row: ScheduledRow, moves: FunnelDeltas) -> list[Decisions]:
    targets: tuple[TargetType, ...] = (
        ("trace", "span") if isinstance(row, TraceRow) else ("session",)
    )
    return [
        Decisions(row, target, int(key), moves)
        for target in targets
        for key in row.decisions.get(f"{target}_since", ())
    ]


def next_due(row: ScheduledRow, catalog: CatalogSnapshot, moves: FunnelDeltas) -> float | None:
    entries = waiting_entries(row, moves)
    times = (each.due_at(catalog.active(each.attachment_id, each.target)) for each in entries)
    return min(times, default=None)
