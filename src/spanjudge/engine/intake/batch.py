"""Works out in memory what one batch of spans changes, for intake to write."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial

from spanjudge.catalog import Attachment, CatalogSnapshot
from spanjudge.config import Topology
from spanjudge.engine.evaluation.inline import take_user_of_trace
from spanjudge.engine.intake.assembly import Additions, add_spans
from spanjudge.engine.intake.content_in_logs import awaits_logs, reads_content
from spanjudge.engine.intake.delivery import RECEIVERS, ArrivedSpans, Delivery, kafka_source
from spanjudge.engine.intake.keep_sampled import UnsampledTrace
from spanjudge.engine.intake.packing import NewFragment
from spanjudge.engine.targets.decisions import (
    FUNNEL_BUCKETS,
    Decision,
    Decisions,
    SampledOutCounter,
    has_decisions,
    next_due,
    set_partly_kept,
)
from spanjudge.engine.targets.kinds import SESSION, SPAN, TRACE, TargetKind
from spanjudge.engine.targets.pieces import ids_with_pieces, unfinished_ids
from spanjudge.engine.targets.selection import Sampler, new_run
from spanjudge.otlp.spans import RawSpan
from spanjudge.store.engine import funnels
from spanjudge.store.engine.annotations import Verdict
from spanjudge.store.engine.funnels import FunnelDeltas
from spanjudge.store.engine.runs import NewRun
from spanjudge.store.engine.targets import session_key
from spanjudge.store.engine.traffic import ContainerRow, SessionRow, TraceRow, split_ids
from spanjudge.store.engine.watermarks import LOGS_PREFIX


class IntakeBatch:
    def __init__(
        self,
        catalog: CatalogSnapshot,
        source: str,
        topology: Topology,
        deliveries: Iterable[Delivery] = (),
    ) -> None:
        self.catalog = catalog
        if topology.kafka and source.startswith(LOGS_PREFIX):
            source = kafka_source(topology.kafka.topic)  # Its watermark waits for the logs too.
        self._source = source
        self._topology = topology
        self._filter_decisions: dict[tuple[int, RawSpan], Decision] = {}
        self._verdicts: dict[tuple[int, RawSpan], Verdict | None] = {}
        for each in deliveries:
            self._filter_decisions |= each.decisions
            self._verdicts |= each.verdicts
        self._sampled_out = SampledOutCounter()
        self._ready_spans: list[tuple[Attachment, TraceRow, bytes, Verdict | None]] = []
        self.fragments: list[NewFragment] = []
        self.touched_sessions: dict[tuple[str, bytes], tuple[str, float]] = {}
        """Each session's id and latest arrival, by project and session key."""
        self.reopened: list[str] = []
        """The verdict keys of judged targets that now wait again."""
        self.with_late_user: list[TraceRow] = []
        """The traces whose spans may have been judged before their user was known."""
        self.deltas = FunnelDeltas()
        self.new_spans: Counter[str] = Counter()
        self.new_traces: Counter[str] = Counter()
        self.dropped_spans: Counter[str] = Counter()

    def unstored_decisions(
        self,
        stored: Mapping[tuple[str, bytes], TraceRow],
        arrived: Mapping[tuple[str, bytes], ArrivedSpans],
    ) -> dict[Attachment, list[TraceRow]]:
        """Finds the traces in which a span changes that an attachment has counted but not stored.

        Those decisions must be reconstructed first, so that the funnel can take them back.
        """
        found: dict[Attachment, list[TraceRow]] = {}
        for key, trace in stored.items():
            if not (attachments := self.catalog.attached_to(trace.project, "span").attachments):
                continue
            spans = arrived[key].spans
            changing = {span.proto.span_id for span in spans if span.is_log_record}
            if trace.span_pieces:
                changing |= unfinished_ids(trace) & {span.proto.span_id for span in spans}
            if not (indexes := _indexes_of(trace, changing)):
                continue
            for each in filter(partial(_judges, Sampler(trace.public_id)), attachments):
                decisions = Decisions(trace, SPAN, each.id)
                if any(decisions[index] is Decision.UNSEEN for index in indexes):
                    found.setdefault(each, []).append(trace)
        return found

    def add_to_trace(self, trace: TraceRow, arrived: ArrivedSpans) -> None:
        """The new spans become a fragment, and each attachment samples the trace."""
        former_session, former_user = (trace.session_key, trace.session_id), trace.user_id
        keys = self._topology.of_project(trace.project).session_keys
        to_store, new = added = add_spans(trace, arrived.spans, keys)
        if not to_store:
            return  # A repeat changes nothing, not even how long the trace has been quiet.
        self.fragments.append(NewFragment(trace, list(new), to_store))
        is_user_late = trace.revision > 1 and trace.user_id != former_user
        if is_user_late and self.catalog.attached_to(trace.project, "span").attachments:
            self.with_late_user.append(trace)
        self.new_spans[trace.project] += len(new)
        self.new_traces[trace.project] += 0 < len(new) == trace.span_count
        for key, session_id in (former_session, (trace.session_key, trace.session_id)):
            if key is not None and session_id is not None:
                self._touch_session(trace.project, key, session_id, arrived.time)

        pause = self._record_arrival(trace, arrived.time)
        if not trace.span_ids:
            return  # Log records alone are no target.
        sampler = Sampler(trace.trace_id.hex())
        self._select_spans(trace, added, sampler, pause, former_session[0] != trace.session_key)
        self._await_quiet(trace, TRACE, sampler, pause)

    def add_to_session(self, session: SessionRow, arrival: float) -> None:
        session.revision += 1
        pause = self._record_arrival(session, arrival)
        sampler, project = Sampler(session.session_id), session.project
        keeps_all = self._topology.of_project(project).keep == "all"
        if not (keeps_all or sampler.is_in_any(self.catalog.attached_to(project, "session"))):
            set_partly_kept(session, True)
        self._await_quiet(session, SESSION, sampler, pause)

    def drop(self, project: str, arrived: ArrivedSpans, unsampled: UnsampledTrace) -> None:
        """Counts a trace that `keep: sampled` drops. It gets no row, so its repeats count too."""
        self.dropped_spans[project] += unsampled.span_count
        attached_to = partial(self.catalog.attached_to, project)
        self._sampled_out.count(attached_to("span"), unsampled.span_count, funnels.NOT_KEPT)
        self._sampled_out.count(attached_to("trace"), unsampled.has_root, funnels.NOT_KEPT)
        if (session_id := unsampled.session_id) is not None:
            self._touch_session(project, session_key(session_id), session_id, arrived.time)

    @property
    def traces(self) -> list[TraceRow]:
        return [fragment.trace for fragment in self.fragments]

    def span_runs(self) -> list[NewRun]:
        """Call it once the traces are saved, since a run names its trace's row."""
        found = []
        for attachment, trace, span_id, verdict in self._ready_spans:
            if verdict:
                take_user_of_trace(verdict, trace)
            target = trace.span_target(span_id, trace.revision)
            found.append(new_run(attachment, target, verdict=verdict))
        return found

    def all_deltas(self) -> FunnelDeltas:
        self._sampled_out.flush(self.deltas)
        return self.deltas

    def _touch_session(self, project: str, key: bytes, session_id: str, arrival: float) -> None:
        _, latest = self.touched_sessions.get((project, key), (None, 0))
        self.touched_sessions[project, key] = (session_id, max(latest, arrival))

    def _record_arrival(self, row: ContainerRow, arrival: float) -> float:
        """Returns the seconds since the arrival before."""
        pause = arrival - row.last_arrival
        row.last_arrival = max(row.last_arrival, arrival)
        # Kafka can lag, so a row that waits on its watermark keeps to it even if OTLP spans come.
        if row.due_at is None or self._source != RECEIVERS:
            row.source = self._source
        return pause

    def _await_quiet(
        self, row: ContainerRow, kind: TargetKind, sampler: Sampler, pause: float
    ) -> None:
        """Makes each attachment that samples the trace or session wait until it is quiet."""
        group = self.catalog.attached_to(row.project, kind.name)
        if not sampler.is_in_any(group) and self._sampled_out.sample_out(row, kind, group):
            if row.due_at is not None or has_decisions(row, SPAN):
                row.due_at = next_due(row, self.catalog)
            return
        for attachment in group.attachments:
            decisions = Decisions(row, kind, attachment.id, self.deltas)
            if decisions.was_ever_sampled:
                # Even if it is disabled or sampled out by now, its old verdict must be checked.
                decisions.count_resumption(attachment, pause)
                self.reopened += decisions.wait_again(attachment)
            elif attachment.spec.enabled:
                decisions.arrive(is_sampled=sampler.is_in(attachment))
        row.due_at = next_due(row, self.catalog)

    def _select_spans(
        self,
        trace: TraceRow,
        added: Additions,
        sampler: Sampler,
        pause: float,
        has_new_session: bool,
    ) -> None:
        """An attachment on spans decides at once, unless it needs their trace or their pieces."""
        group, new = self.catalog.attached_to(trace.project, "span"), added.new_spans
        if not has_decisions(trace, SPAN) and not sampler.is_in_any(group):
            self._sampled_out.count(group, len(new))
            return
        changed = []
        if len(added.to_store) > len(new) and not trace.expired_at:
            changed = _indexes_of(trace, {x.proto.span_id for x in added.to_store} - new.keys())
        for attachment in group.attachments:
            is_in = _judges(sampler, attachment)
            if attachment.spec.enabled and not is_in:
                self.deltas.move(attachment.id, None, funnels.SAMPLED_OUT, len(new))
            if attachment.waits_for_trace:
                # The new spans wait for their trace. So do the earlier ones, since it has changed.
                decisions = Decisions(trace, SPAN, attachment.id, self.deltas)
                if decisions.is_stored:
                    decisions.count_resumption(attachment, pause)
                    redo_runs = not is_in or (
                        has_new_session and attachment.annotation_level == "session"
                    )
                    self.reopened += decisions.wait_again(attachment, redo_runs=redo_runs)
                if decisions.is_stored or is_in:
                    decisions.add_spans([Decision.WAITING if is_in else Decision.UNSEEN] * len(new))
            elif is_in and new:
                self._decide_spans(trace, attachment, new)
            if changed:
                decisions = Decisions(trace, SPAN, attachment.id, self.deltas)
                self.reopened += decisions.wait_again_for(changed, is_sampled=is_in)

    def _decide_spans(
        self, trace: TraceRow, attachment: Attachment, spans: dict[bytes, RawSpan]
    ) -> None:
        in_pieces, needs_content = ids_with_pieces(trace), reads_content(attachment)
        is_too_old = attachment.is_too_old_to_judge(trace.last_arrival)
        decisions = []
        for span_id, span in spans.items():
            if span_id in in_pieces or (needs_content and awaits_logs(span)):
                decision = Decision.WAITING
            elif attachment.filter:
                decision = self._filter_decisions[attachment.id, span]
            else:
                decision = Decision.RUN
            if decision is Decision.RUN and is_too_old:
                decision = Decision.TOO_OLD
            elif decision is Decision.RUN:
                verdict = self._verdicts.get((attachment.id, span))
                self._ready_spans.append((attachment, trace, span_id, verdict))
            decisions.append(decision)
        if is_too_old or Decision.WAITING in decisions:
            # These are stored, since they cannot be reconstructed later.
            Decisions(trace, SPAN, attachment.id, self.deltas).add_spans(decisions)
            return
        for decision in decisions:
            self.deltas.move(attachment.id, None, FUNNEL_BUCKETS[decision])


def _judges(sampler: Sampler, attachment: Attachment) -> bool:
    return attachment.spec.enabled and sampler.is_in(attachment)


def _indexes_of(trace: TraceRow, span_ids: set[bytes]) -> list[int]:
    in_order = split_ids(trace.span_ids) if span_ids else []
    return [index for index, span_id in enumerate(in_order) if span_id in span_ids]
