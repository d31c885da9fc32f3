"""`keep: sampled` drops the traces that no attachment can select, and marks those it has cut."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from spanjudge.catalog import AttachmentGroup, CatalogSnapshot
from spanjudge.config import Topology
from spanjudge.conventions import session_id_of
from spanjudge.engine.targets.decisions import is_partly_kept, set_partly_kept
from spanjudge.engine.targets.selection import Sampler
from spanjudge.otlp.spans import RawSpan
from spanjudge.selection import rho
from spanjudge.store import Transaction
from spanjudge.store.engine import drop_periods
from spanjudge.store.engine.drop_periods import DropPeriod, KeptSample
from spanjudge.store.engine.traffic import SessionRow, TraceRow

_MARGIN_NS = 3600 * 10**9
"""How long before its other spans an absent root may have begun, or a clock may be fast."""


class UnsampledTrace(NamedTuple):
    span_count: int
    has_root: bool
    session_id: str | None = None
    """The session that loses a turn when this trace is dropped."""


@dataclass
class DropTracker:
    """Chooses what one transaction drops, and marks the traces that earlier drops may have cut.

    A dropped trace leaves no row. So when a rate is raised, the only sign that a trace has lost
    spans is that it was outside an earlier sample, and began before the last span that was dropped.
    """

    catalog: CatalogSnapshot
    topology: Topology
    periods: Mapping[str, Sequence[DropPeriod]]
    _latest_ns: dict[str, int] = field(default_factory=dict)

    def drop_if_unsampled(
        self, project: str, trace_id: bytes, spans: Sequence[RawSpan]
    ) -> UnsampledTrace | None:
        """Call it for a trace that has no row. Returns None if the trace is to be kept."""
        settings = self.topology.of_project(project)
        if settings.keep != "sampled":
            return None
        if _is_sampled(self.catalog, project, trace_id):
            return None
        of_sessions = self.catalog.attached_to(project, "session")
        if unsampled := _outside_sessions(spans, of_sessions, settings.session_keys):
            latest = max(span.proto.start_time_unix_nano for span in spans)
            self._latest_ns[project] = max(self._latest_ns.get(project, 0), latest)
        return unsampled

    def mark_if_partial(self, trace: TraceRow) -> None:
        """Call it after each new span, since the root tells better when the trace began."""
        if periods := self.periods.get(trace.project):
            set_partly_kept(trace, any(self._may_have_cut(period, trace) for period in periods))

    async def save(self, tx: Transaction) -> None:
        # One span with a wrong clock must not make all later traces suspect.
        plausible_ns = int(tx.now * 1e9) + _MARGIN_NS
        latest = {
            project: (self._sample(project), min(latest_ns, plausible_ns))
            for project, latest_ns in self._latest_ns.items()
        }
        await drop_periods.extend(tx, latest)

    def _may_have_cut(self, period: DropPeriod, trace: TraceRow) -> bool:
        was_stored_before = trace.id and trace.stored_at < period.since
        if was_stored_before or (trace.has_root and period.sample.waits_for_root):
            return False
        # An old trace that comes to a project which now keeps all is being replayed, and whole.
        is_old = trace.has_root and trace.end_ns < period.latest_ns - _MARGIN_NS
        if is_old and self.topology.of_project(trace.project).keep == "all":
            return False
        began_ns = trace.start_ns if trace.has_root else trace.start_ns - _MARGIN_NS
        rates, own_id = period.sample.rates, trace.trace_id.hex()
        return began_ns <= period.latest_ns and all(rho(x, own_id) >= rates[x] for x in rates)

    def _sample(self, project: str) -> KeptSample:
        rates: dict[str, float] = {}
        for group in (self.catalog.attached_to(project, x) for x in ("span", "trace")):
            for cohort, rate in group.highest_rates.items():
                rates[cohort] = max(rates.get(cohort, 0), rate)
        return KeptSample(rates, bool(self.catalog.attached_to(project, "session").enabled_ids))


def is_kept(
    catalog: CatalogSnapshot,
    topology: Topology,
    project: str,
    trace_id: bytes,
    spans: Sequence[RawSpan],
) -> bool:
    """Whether `DropTracker` would keep a trace that has no row."""
    settings = topology.of_project(project)
    if settings.keep != "sampled" or _is_sampled(catalog, project, trace_id):
        return True
    group = catalog.attached_to(project, "session")
    return bool(group.enabled_ids) and not _outside_sessions(spans, group, settings.session_keys)


def _is_sampled(catalog: CatalogSnapshot, project: str, trace_id: bytes) -> bool:
    sampler = Sampler(trace_id.hex())
    return any(sampler.is_in_any(catalog.attached_to(project, x)) for x in ("span", "trace"))


def _outside_sessions(
    arrived: Sequence[RawSpan], of_sessions: AttachmentGroup, keys: Sequence[str]
) -> UnsampledTrace | None:
    """Returns None if an attachment on sessions may sample the session of these spans."""
    spans = [span for span in arrived if span.has_ended]
    root = next((span for span in reversed(spans) if span.parent_id is None), None)
    if not of_sessions.enabled_ids:
        found = session_id_of(spans, keys)  # For an attachment on sessions that is added later.
        return UnsampledTrace(len(spans), root is not None, found and found[1])
    # Only a root's session id is final, and with the project's own keys, only under one of those.
    roots = [root] if root else []
    found = session_id_of(roots, keys)
    if not found or (keys and found == session_id_of(roots)):
        return None
    is_sampled = Sampler(found[1]).is_in_any(of_sessions)
    return None if is_sampled else UnsampledTrace(len(spans), True, found[1])


class DropPeriodReader:
    """Reads the periods in which each project's spans were dropped."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._at_start: Mapping[str, Sequence[DropPeriod]] | None = None

    async def read(
        self, tx: Transaction, projects: Iterable[str]
    ) -> Mapping[str, Sequence[DropPeriod]]:
        """A project that now keeps everything gets no new period, so its own are read only once."""
        if self._at_start is None:
            self._at_start = await drop_periods.all_periods(tx)
        sampled = (name for name in projects if self._topology.of_project(name).keep == "sampled")
        return {**self._at_start, **await drop_periods.periods(tx, sampled)}


def mark_partial_sessions(
    traces: Iterable[TraceRow], sessions: Mapping[tuple[str, bytes], SessionRow]
) -> None:
    """A session keeps the mark, so only a trace with its root, whose own is final, passes it on."""
    for trace in traces:
        if is_partly_kept(trace) and trace.has_root and trace.session_key:
            set_partly_kept(sessions[trace.project, trace.session_key], True)
