"""Works out in memory what one batch of spans changes, for intake to write."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

from spanjudge.catalog import Attachment, CatalogSnapshot
from spanjudge.config import Topology
from spanjudge.engine.intake.assembly import absorb
from spanjudge.engine.intake.delivery import RECEIVERS, Delivery
from spanjudge.engine.intake.keep_sampled import Unwanted
from spanjudge.engine.targets.decisions import (
    FUNNEL_BUCKETS,
    PARTLY_KEPT,
    Decision,
    Decisions,
    SampledOutCounter,
    next_due,
)
from spanjudge.engine.targets.selection import Sampler, new_run
from spanjudge.otlp.fragments import FragmentPacker
from spanjudge.otlp.spans import RawSpan
from spanjudge.store.engine import funnels
from spanjudge.store.engine.fragments import NewFragment
from spanjudge.store.engine.runs import NewRun
from spanjudge.store.engine.targets import TargetType, session_key
from spanjudge.store.engine.traffic import ScheduledRow, SessionRow, TraceRow


@dataclass(slots=True)
class Arrived:
    """The spans of one trace, and when the last of them arrived."""

    spans: list[RawSpan] = field(default_factory=list)
    time: float = 0


class IntakeBatch:
    def __init__(
        self,
        catalog: CatalogSnapshot,
        source: str,
        topology: Topology,
        deliveries: Iterable[Delivery] = (),
    ) -> None:
        self._filtered = {key: x for each in deliveries for key, x in each.decisions.items()}
        self._topology = topology
        self.catalog = catalog
        self._source = source
        self._packer = FragmentPacker()
        self._ready_spans: list[tuple[Attachment, TraceRow, bytes]] = []
        self.fragments: list[NewFragment] = []
        self.touched_sessions: dict[tuple[str, bytes], tuple[str, float]] = {}
        """The id and the latest arrival, by project and session key."""
        self.reopened: list[str] = []
        """The verdict keys of judged targets that now wait again."""
        self.moves = funnels.FunnelDeltas()
        self._left_out = SampledOutCounter()
        self.new_spans: Counter[str] = Counter()
        self.spans_let_go: Counter[str] = Counter()
        self.new_traces: Counter[str] = Counter()

    @property
    def traces(self) -> list[TraceRow]:
        return [fragment.trace for fragment in self.fragments]

    def span_runs(self) -> list[NewRun]:
        """Only once the traces are saved, since a run names its trace's row."""
        return [
            new_run(attachment, trace.span_target(span, trace.revision))
            for attachment, trace, span in self._ready_spans
        ]

    def add_to_trace(self, trace: TraceRow, arrived: Arrived) -> None:
        former_session = (trace.session_key, trace.session_id)
        new = absorb(trace, arrived.spans, self._topology.of_project(trace.project).session_keys)
        if not new:
            return  # A repeat changes nothing, not even how long the trace has been quiet.
        self.fragments.append(NewFragment(trace, list(new), *self._packer.pack(new.values())))
        self.new_spans[trace.project] += len(new)
        self.new_traces[trace.project] += trace.revision == 1
        for key, session_id in (former_session, (trace.session_key, trace.session_id)):
            if key is not None and session_id is not None:
                self._touch_session(trace.project, key, session_id, arrived.time)

        pause = self._note_arrival(trace, arrived.time)
        sampler = Sampler(trace.trace_id.hex())
        self._select_spans(trace, new, sampler, pause, former_session[0] != trace.session_key)
        self._await_quiet(trace, "trace", sampler, pause)

    def let_go(self, project: str, arrived: Arrived, unwanted: Unwanted) -> None:
        """Counts a trace that is not kept. With no row to tell repeats by, they count too."""
        self.spans_let_go[project] += len(arrived.spans)
        attached_to = partial(self.catalog.attached_to, project)
        self._left_out.count(attached_to("span"), len(arrived.spans), funnels.NOT_KEPT)
        self._left_out.count(attached_to("trace"), unwanted.has_root, funnels.NOT_KEPT)
        if unwanted.session_id is not None:
            self._touch_session(
                project, session_key(unwanted.session_id), unwanted.session_id, arrived.time
            )

    def add_to_session(self, session: SessionRow, arrival: float) -> None:
        session.revision += 1
        pause = self._note_arrival(session, arrival)
        sampler, project = Sampler(session.session_id), session.project
        keeps_all = self._topology.of_project(project).keep == "all"
        if not (keeps_all or sampler.is_in_any(self.catalog.attached_to(project, "session"))):
            session.decisions[PARTLY_KEPT] = True
        self._await_quiet(session, "session", sampler, pause)

    def all_moves(self) -> funnels.FunnelDeltas:
        self._left_out.move(self.moves)
        return self.moves

    def _touch_session(self, project: str, key: bytes, session_id: str, arrival: float) -> None:
        _, latest = self.touched_sessions.get((project, key), (None, 0))
        self.touched_sessions[project, key] = (session_id, max(latest, arrival))

    def _note_arrival(self, row: ScheduledRow, arrival: float) -> float:
        """Gives the seconds since the one before."""
        pause = arrival - row.last_arrival
        row.last_arrival = max(row.last_arrival, arrival)
        # Kafka is the source that can lag, so a target that waits on it goes on doing so.
        if row.due_at is None or self._source != RECEIVERS:
            row.source = self._source
        return pause

    def _await_quiet(
        self, row: TraceRow | SessionRow, target: TargetType, sampler: Sampler, pause: float
    ) -> None:
        group = self.catalog.attached_to(row.project, target)
        if not sampler.is_in_any(group) and self._left_out.note(row, target, group):
            if row.due_at is not None or "span" in row.decisions:
                row.due_at = next_due(row, self.catalog, self.moves)
            return
        for attachment in group.attachments:
            entry = Decisions(row, target, attachment.id, self.moves)
            before = entry.letters or Decision.UNSEEN
            if before not in (Decision.UNSEEN, Decision.SAMPLED_OUT):
                # Even if it is disabled or sampled out by now, an old verdict must be looked at.
                entry.note_pause(attachment, pause)
                self.reopened += entry.wait_again(attachment)
            elif attachment.spec.enabled:
                after = Decision.WAITING if sampler.is_in(attachment) else Decision.SAMPLED_OUT
                entry.write(after, row.last_arrival)
        row.due_at = next_due(row, self.catalog, self.moves)

    def _select_spans(
        self,
        trace: TraceRow,
        new: dict[bytes, RawSpan],
        sampler: Sampler,
        pause: float,
        has_new_session: bool,
    ) -> None:
        group = self.catalog.attached_to(trace.project, "span")
        if "span" not in trace.decisions and not sampler.is_in_any(group):
            self._left_out.count(group, len(new))
            return
        for attachment in group.attachments:
            is_in = attachment.spec.enabled and sampler.is_in(attachment)
            if attachment.spec.enabled and not is_in:
                self.moves.move(attachment.id, None, funnels.SAMPLED_OUT, len(new))
            if not attachment.waits_for_trace:
                if is_in:
                    self._decide_spans(trace, attachment, new)
                continue
            # The new spans wait for their trace. So do the earlier ones, since it has changed.
            entry = Decisions(trace, "span", attachment.id, self.moves)
            if entry.letters:
                entry.note_pause(attachment, pause)
                moves_verdicts = has_new_session and attachment.annotates == "session"
                self.reopened += entry.wait_again(attachment, runs_too=moves_verdicts or not is_in)
            if entry.letters or is_in:
                entry.append((Decision.WAITING if is_in else Decision.UNSEEN) * len(new))

    def _decide_spans(
        self, trace: TraceRow, attachment: Attachment, spans: dict[bytes, RawSpan]
    ) -> None:
        decisions = [
            self._filtered[attachment.id, span] if attachment.filter else Decision.RUN
            for span in spans.values()
        ]
        if attachment.predates(trace.last_arrival):  # It cannot be worked out later, so it is kept.
            letters = "".join(decisions).replace(Decision.RUN, Decision.TOO_OLD)
            Decisions(trace, "span", attachment.id, self.moves).append(letters)
            return
        for span_id, decision in zip(spans, decisions, strict=True):
            self.moves.move(attachment.id, None, FUNNEL_BUCKETS[decision])
            if decision is Decision.RUN:
                self._ready_spans.append((attachment, trace, span_id))
