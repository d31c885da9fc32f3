"""Trace assembly: how new spans change their trace's row, with its root, session and user."""

import struct
from collections.abc import Iterable, Sequence
from operator import attrgetter

from opentelemetry.proto.trace.v1.trace_pb2 import Status

from spanjudge.conventions import session_id_of
from spanjudge.conventions.dimensions import TRACE_DIMENSIONS, dimensions_of_trace
from spanjudge.otlp.spans import LATEST_TIME_NS, RawSpan
from spanjudge.store.engine.series import FIELD_OF_DIMENSION
from spanjudge.store.engine.targets import session_key
from spanjudge.store.engine.traffic import TraceRow, split_ids

_ERROR = Status.STATUS_CODE_ERROR
_SUMMARY = attrgetter("proto.start_time_unix_nano", "proto.end_time_unix_nano", "proto.status.code")
_RANKS = struct.Struct(f">{len(TRACE_DIMENSIONS)}q")
_MAX_ROOT_NAME = 200
_MAX_SESSION_ID = 65_536


def add_spans(
    trace: TraceRow, spans: Iterable[RawSpan], session_keys: Sequence[str]
) -> dict[bytes, RawSpan]:
    """Adds the spans that the trace does not have yet, and returns those by id."""
    known = set(split_ids(trace.span_ids)) if trace.span_ids else set()
    new: dict[bytes, RawSpan] = {}
    for span in spans:
        span_id = span.proto.span_id
        if span_id not in known:
            known.add(span_id)
            new[span_id] = span
    if new:
        added = list(new.values())
        tops = [span for span in added if span.proto.parent_span_id not in known]
        starts, ends, codes = zip(*map(_SUMMARY, added), strict=True)
        trace.end_ns = min(max(trace.end_ns, *starts, *ends), LATEST_TIME_NS)
        trace.error_count += codes.count(_ERROR)
        _find_start(trace, added, tops)
        _find_root(trace, tops, known)
        _find_session(trace, added, session_keys)
        add_dimensions(trace, added)
        trace.span_ids += b"".join(new)
        trace.revision += 1
    return new


def _find_start(trace: TraceRow, spans: Sequence[RawSpan], tops: Sequence[RawSpan]) -> None:
    """A trace begins with its root, since a child's clock may be off. Until then, with any span."""
    tops = [span for span in tops if span.start_ns]
    if parentless := [span for span in tops if span.parent_id is None]:
        dating, keeps_earlier = parentless, trace.has_parentless_span
    elif trace.has_parentless_span and trace.start_ns:
        return
    elif remote := [span for span in tops if span.has_remote_parent]:
        dating, keeps_earlier = remote, trace.has_root
    elif trace.has_root and trace.start_ns:
        return
    else:
        dating, keeps_earlier = list(spans), True
    starts = [trace.start_ns if keeps_earlier else 0, *(span.start_ns for span in dating)]
    trace.start_ns = min(filter(None, starts), default=0)


def _find_root(trace: TraceRow, tops: Sequence[RawSpan], known: set[bytes]) -> None:
    """A span with a remote parent is a root only for as long as that parent stays absent."""
    remote_parents = set(split_ids(trace.remote_parent_ids)) if trace.remote_parent_ids else set()
    for span in tops:
        if (parent_id := span.parent_id) is None:
            trace.has_parentless_span = True
            trace.root_name = span.proto.name[:_MAX_ROOT_NAME]
        elif span.has_remote_parent:
            remote_parents.add(parent_id)
            trace.root_name = trace.root_name or span.proto.name[:_MAX_ROOT_NAME]
    if remote_parents:
        trace.remote_parent_ids = b"".join(sorted(remote_parents - known))


def _find_session(trace: TraceRow, spans: Sequence[RawSpan], keys: Sequence[str]) -> None:
    found = session_id_of(spans, keys)
    if found and len(found[1]) > _MAX_SESSION_ID:  # The digest keeps different ones apart.
        ending = f"…{session_key(found[1]).hex()}"
        found = (found[0], found[1][: _MAX_SESSION_ID - len(ending)] + ending)
    if found and (trace.session_id is None or found < (trace.session_rank, trace.session_id)):
        trace.session_rank, trace.session_id = found
        trace.session_key = session_key(trace.session_id)


def add_dimensions(trace: TraceRow, spans: Sequence[RawSpan]) -> None:
    """Keeps each value of the lowest rank, so the order and repeats of spans do not matter."""
    found = dimensions_of_trace(spans)
    ranks = list(_RANKS.unpack(trace.dimension_ranks or bytes(_RANKS.size)))
    for index, dimension in enumerate(TRACE_DIMENSIONS):
        if ranked := found.get(dimension):
            field = FIELD_OF_DIMENSION[dimension]
            if (known := getattr(trace, field)) is None or ranked < (ranks[index], known):
                ranks[index] = ranked[0]
                setattr(trace, field, ranked[1])
    trace.dimension_ranks = _RANKS.pack(*ranks)
