"""Builds payloads from stored fragments. A long session is extracted turn by turn."""

import asyncio
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NoReturn

from spanjudge.config import Topology
from spanjudge.engine.targets.fragments import (
    GROUP_BYTES,
    Fragments,
    LocatedTarget,
    batches_of,
    both_ends,
    turns_of,
)
from spanjudge.evals.judges.verdicts import JUDGE_MARKER
from spanjudge.extraction import CondensedTrace, SessionPayload, SpanPayload, TracePayload
from spanjudge.otlp.fragments import unpack_fragment
from spanjudge.otlp.joining import join_spans
from spanjudge.otlp.spans import RawSpan
from spanjudge.selection import FilterWorkError
from spanjudge.store import Transaction
from spanjudge.store.engine import fragments
from spanjudge.store.engine.fragments import FragmentId, StoredFragment

logger = logging.getLogger(__name__)

TOO_LARGE_REASON = (
    "it is too large to read whole (limits.payload_bytes, limits.payload_spans), "
    "and a part is never judged for the whole"
)
_MARKER = re.compile(re.escape(JUDGE_MARKER.encode()) + rb"(?: Reference \w{1,100}\.)?")


class PayloadCutError(FilterWorkError):
    """Something asked for the spans of a session that has too many to hold at once."""


def _fragments_of(group: Iterable[LocatedTarget]) -> dict[FragmentId, StoredFragment]:
    distinct = {id(each.fragments): each.fragments for each in group}
    return {fragment.id: fragment for found in distinct.values() for fragment in found}


class PayloadReader:
    """Holds the fragments of one group of targets, and unpacks each when it is first needed."""

    def __init__(self, topology: Topology) -> None:
        self._bodies: dict[FragmentId, bytes] = {}
        self._markers: dict[FragmentId, bytes] = {}
        """Of the fragments that are not held, only the markers of judges."""
        self._topology = topology
        self._last_trace: tuple[Fragments, TracePayload] | None = None
        self._received: dict[FragmentId, list[RawSpan]] = {}
        self._spans: dict[FragmentId, dict[str, RawSpan]] = {}
        self._condensed: dict[int, list[CondensedTrace]] = {}
        """The turns of each large session, by its index."""
        self._with_marker: dict[str, set[FragmentId]] = {}
        """The fragments that hold each judge's marker."""

    @classmethod
    async def read(
        cls, tx: Transaction, group: Sequence[LocatedTarget], topology: Topology
    ) -> "PayloadReader":
        reader, at_once = cls(topology), []
        for each in group:
            if each.target.type == "session" and reader.is_huge(each):
                await reader._condense(tx, each)
            else:
                at_once.append(each)
        wanted = _fragments_of(at_once)
        reader._bodies |= await fragments.bodies(tx, wanted.values())
        for each in () if wanted.keys() <= reader._bodies.keys() else at_once:
            if not reader.has([each]):  # Retention removed it after it was located.
                each.fragments, each.is_whole = [], False
        return reader

    def is_huge(self, located: LocatedTarget) -> bool:
        """Whether the target should be read piece by piece, where that is possible."""
        limits = self._topology.limits
        too_many = located.span_count > limits.payload_spans or located.index in self._condensed
        return too_many or located.size > min(GROUP_BYTES, limits.payload_bytes)

    async def _condense(self, tx: Transaction, located: LocatedTarget) -> None:
        """Extracts a session turn by turn, so that the limit applies to what is extracted.

        Prompts repeat the history, so a chat's spans may be hundreds of times its conversation.
        The fragments of its first and last turns stay, for what reads their spans.
        """
        limits, turns = self._topology.limits, turns_of(located.fragments)
        held = {fragment.id for fragment in both_ends(turns, limits)}
        project = self._topology.of_project(located.target.project)
        condensed: dict[int, CondensedTrace] = {}
        bytes_left: int = limits.payload_bytes

        def condense(turn: Fragments, bodies: Mapping[FragmentId, bytes]) -> CondensedTrace:
            own = {each.id: bodies[each.id] for each in turn}
            is_held = turn[0].id in held
            if is_held:
                self._bodies |= own
            else:
                self._markers |= {key: b"".join(_MARKER.findall(x)) for key, x in own.items()}
            load = partial(_unpack_all, list(own.values())) if is_held else _refuse
            spans = _unpack_all(own.values())
            return CondensedTrace(spans, project.session_keys, load, project.metadata_keys)

        for batch in batches_of(turns):
            bodies = await fragments.bodies(tx, (x for index in batch for x in turns[index]))
            for index in batch:
                if not all(each.id in bodies for each in turns[index]):  # Removed just now.
                    located.is_whole = False
                    continue
                try:
                    trace = await asyncio.to_thread(condense, turns[index], bodies)
                except Exception as error:  # One odd turn must stop no other target.
                    logger.error("extracting a turn raised %s", type(error).__name__)
                    continue
                if (bytes_left := bytes_left - trace.size) < 0 and condensed:
                    break
                condensed[index] = trace
            if bytes_left < 0:
                break
        self._condensed[located.index] = list(condensed.values())
        if len(condensed) < len(turns):
            located.narrow_to([each for index in sorted(condensed) for each in turns[index]])

    def has(self, group: Sequence[LocatedTarget]) -> bool:
        return _fragments_of(group).keys() <= self._bodies.keys()

    def span(self, located: LocatedTarget) -> SpanPayload:
        span_id = located.target.span_id or ""
        if len(located.fragments) == 1 and not located.cut:
            raw = self.spans(located.fragments[0])[span_id]
            return SpanPayload(raw, self._session_keys(located))
        if (span := self.trace(located).span_by_id(span_id)) is None:
            raise PayloadCutError(TOO_LARGE_REASON)
        return span

    def session(self, located: LocatedTarget) -> SessionPayload:
        keys = self._session_keys(located)
        traces: Sequence[TracePayload] = self._condensed.get(located.index) or [
            TracePayload(self._all_spans(turn), keys) for turn in turns_of(located.fragments)
        ]
        return SessionPayload(located.target.session_id or "", traces)

    def trace(self, located: LocatedTarget) -> TracePayload:
        """Keeps the last trace, since the runs on its spans come one after another."""
        found, last = located.fragments, self._last_trace
        if last is not None and (last[0] is found or last[0] == found):
            trace = last[1]
        else:
            trace = TracePayload(self._all_spans(found), self._session_keys(located))
        self._last_trace = (found, trace)
        return trace

    def received(self, fragment: StoredFragment) -> list[RawSpan]:
        """Returns the fragment's spans, copies and log records as they came."""
        if fragment.id not in self._received:
            self._received[fragment.id] = unpack_fragment(self._bodies[fragment.id])
        return self._received[fragment.id]

    def spans(self, fragment: StoredFragment) -> dict[str, RawSpan]:
        """Returns the fragment's spans by their ids in hex."""
        if fragment.id not in self._spans:
            self._spans[fragment.id] = join_spans(self.received(fragment))
        return self._spans[fragment.id]

    def holds_marker(self, located: LocatedTarget, marker: str) -> bool:
        """Whether the target's spans record a call by the judge that has this marker."""
        if marker not in self._with_marker:
            text, held = marker.encode(), self._markers | self._bodies
            self._with_marker[marker] = {key for key, body in held.items() if text in body}
        with_marker = self._with_marker[marker]
        return bool(with_marker) and any(each.id in with_marker for each in located.fragments)

    def _session_keys(self, located: LocatedTarget) -> Sequence[str]:
        return self._topology.of_project(located.target.project).session_keys

    def _all_spans(self, found: Fragments) -> list[RawSpan]:
        return list(join_spans(span for each in found for span in self.received(each)).values())


def _unpack_all(bodies: Iterable[bytes]) -> list[RawSpan]:
    return list(join_spans(span for body in bodies for span in unpack_fragment(body)).values())


def _refuse() -> NoReturn:
    raise PayloadCutError(TOO_LARGE_REASON)
