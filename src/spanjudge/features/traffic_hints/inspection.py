"""Reads a bounded number of traces, and notes what they lack: content, or a declared key."""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from spanjudge.catalog.models.attachment import DEFAULT_IDLE, AttachmentSpec
from spanjudge.config import Topology
from spanjudge.engine.annotations.verdicts import declared_dimensions
from spanjudge.engine.targets.fragments import locate_fragments
from spanjudge.engine.targets.loading import LoadedTarget, load_group
from spanjudge.extraction import TracePayload
from spanjudge.extraction.missing_content import MissingContent, check_content
from spanjudge.store import Transaction
from spanjudge.store.engine import traffic, watermarks
from spanjudge.store.engine.traffic import TraceRow

logger = logging.getLogger(__name__)

ENOUGH_TRACES = 20
"""This many traces with model calls decide whether a project lacks content."""

_ENOUGH_WITH_CONTENT = 3
_MAX_BYTES = 4 * 2**20
_MAX_SPANS = 3000
_MAX_SPELLINGS = 2000
_ROOT_WAIT: float = AttachmentSpec.model_fields["root_wait"].default


@dataclass(frozen=True)
class Arrivals:
    """Tells whether more of a trace may be on its way."""

    now: float
    kafka_watermarks: Mapping[str, float]

    @classmethod
    async def read(cls, tx: Transaction) -> "Arrivals":
        marks = await watermarks.of_sources(tx)
        topics = {x.source: x.time for x in marks if x.source.startswith(watermarks.SPANS_PREFIX)}
        return cls(tx.now, topics)

    def is_quiet(self, row: TraceRow) -> bool:
        quiet = self.now - row.stored_at
        if row.source in self.kafka_watermarks:  # The topic of logs may lag behind that of spans.
            quiet = self.kafka_watermarks[row.source] - row.last_arrival
        return quiet >= (DEFAULT_IDLE["trace"] if row.has_root else _ROOT_WAIT)


ALL_ARRIVED = Arrivals(math.inf, {})


@dataclass
class Inspection:
    """What some traces, taken newest first, have shown so far."""

    arrivals: Arrivals
    unseen_keys: list[str] = field(default_factory=list)
    span_ids: Collection[str] = ()
    """If any of these is a model call, they are checked and their trace is not."""
    checks: list[MissingContent | Literal["present"]] = field(default_factory=list)
    whole_traces: int = 0
    is_waiting: bool = False
    """Whether a trace was passed over, since what it lacks may still come."""
    spellings: set[str] = field(default_factory=set)
    """The keys that the traces do have, while a declared one is unseen."""

    @property
    def missing_content(self) -> MissingContent | None:
        """What most of the traces lack, unless the newest show that it has been fixed."""
        missing = [each for each in self.checks if isinstance(each, MissingContent)]
        present = len(self.checks) - len(missing)
        newest = self.checks[: min(present, _ENOUGH_WITH_CONTENT)]
        if len(missing) <= present or set(newest) == {"present"}:
            return None
        return Counter(missing).most_common(1)[0][0]

    @property
    def _knows_content(self) -> bool:
        is_healthy = self.checks[:_ENOUGH_WITH_CONTENT].count("present") == _ENOUGH_WITH_CONTENT
        return is_healthy or len(self.checks) >= ENOUGH_TRACES

    async def read(self, tx: Transaction, rows: Sequence[TraceRow], topology: Topology) -> None:
        """Reads the traces in growing batches, since the first few mostly settle it."""
        bytes_left, spans_left, start, count = _MAX_BYTES, _MAX_SPANS, 0, _ENOUGH_WITH_CONTENT
        while (batch := rows[start : start + count]) and (
            self.unseen_keys or not self._knows_content
        ):
            start, count, chosen = start + count, count * 3, []
            groups = await locate_fragments(tx, [row.target() for row in batch], topology.limits)
            for each in (each for group in groups for each in group):
                is_readable = each.fragments and each.is_whole and not each.cut
                if is_readable and each.size <= bytes_left and each.span_count <= spans_left:
                    bytes_left, spans_left = bytes_left - each.size, spans_left - each.span_count
                    chosen.append(each)
            await asyncio.to_thread(self._add_all, batch, await load_group(tx, chosen, topology))

    def _add_all(self, rows: Sequence[TraceRow], loaded: Sequence[LoadedTarget]) -> None:
        for each in (each for each in loaded if each.fragments):
            try:
                self._add(rows[each.index], each.reader.trace(each))
            except Exception as error:  # One odd trace must not take the status with it.
                logger.error("inspecting a trace raised %s", type(error).__name__)

    def _add(self, row: TraceRow, trace: TracePayload) -> None:
        is_quiet = self.arrivals.is_quiet(row)
        if self.unseen_keys:
            self._look_for_keys(trace)
        if not self._knows_content:
            self._check(trace, is_quiet=is_quiet, has_root=row.has_root)
        self.whole_traces += row.has_root or is_quiet
        self.is_waiting |= not (row.has_root or is_quiet)

    def _check(self, trace: TracePayload, *, is_quiet: bool, has_root: bool) -> None:
        spans = filter(None, map(trace.span_by_id, self.span_ids))
        check = next(filter(None, map(check_content, spans)), None) or check_content(trace)
        may_change = isinstance(check, MissingContent) and (
            check.setting.may_use_logs or not has_root
        )
        if may_change and not is_quiet:
            self.is_waiting = True
        elif check:
            self.checks.append(check)

    def _look_for_keys(self, trace: TracePayload) -> None:
        found = declared_dimensions(trace, self.unseen_keys)
        self.unseen_keys = [key for key in self.unseen_keys if key not in found]
        for span in trace.spans:
            if len(self.spellings) < _MAX_SPELLINGS:
                own = (each.key for each in span.raw.proto.attributes)
                self.spellings.update(own, span.metadata, span.raw.origin.attributes)


async def content_hint(
    tx: Transaction, topology: Topology, rows: Sequence[TraceRow], span_ids: Collection[str] = ()
) -> str | None:
    """Says how to record content, if these traces lack it. `rows` are oldest first."""
    inspection = Inspection(await Arrivals.read(tx), span_ids=span_ids)
    await inspection.read(tx, rows[::-1][:ENOUGH_TRACES], topology)
    return str(missing) if (missing := inspection.missing_content) else None


async def trace_rows(tx: Transaction, project: str, ids: Collection[str]) -> list[TraceRow]:
    found = await traffic.find(tx, TraceRow, *map(bytes.fromhex, ids))
    return sorted((row for row in found if row.project == project), key=lambda row: row.start_ns)
