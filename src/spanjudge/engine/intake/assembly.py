"""Trace assembly: how new spans change their trace's row, with its root, session and user."""

import struct
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from opentelemetry.proto.trace.v1.trace_pb2 import Status

from spanjudge.conventions import session_id_of, user_named_by
from spanjudge.conventions.dimensions import TRACE_DIMENSIONS, dimensions_of_trace
from spanjudge.conventions.key_search import Ranked
from spanjudge.engine.targets.pieces import PieceCollector, unfinished_error_count
from spanjudge.otlp.spans import LATEST_TIME_NS, RawSpan, restore_pending_span
from spanjudge.store.engine.series import FIELD_OF_DIMENSION
from spanjudge.store.engine.targets import session_key
from spanjudge.store.engine.traffic import NO_SPAN_YET, TraceRow, split_ids

_ERROR = Status.STATUS_CODE_ERROR
_SUMMARY = attrgetter("proto.start_time_unix_nano", "proto.end_time_unix_nano", "proto.status.code")
_RANKS = struct.Struct(f">{len(TRACE_DIMENSIONS)}q")
_ROOT_RANKS = struct.Struct(f"{len(TRACE_DIMENSIONS)}b")
"""The form of the ranks while none is a start time, as when a root gave all dimensions."""
_NO_RANKS = bytes(_ROOT_RANKS.size)
_MAX_ROOT_NAME = 200
_MAX_SESSION_ID = 65_536


class Additions(NamedTuple):
    """What a batch has that its trace did not."""

    to_store: Sequence[RawSpan]
    """Spans, later copies of spans, and log records."""
    new_spans: dict[bytes, RawSpan]
    """The first copy of each new span, by its id."""


def add_spans(trace: TraceRow, spans: Sequence[RawSpan], session_keys: Sequence[str]) -> Additions:
    """Adds what the trace does not have yet."""
    known = set(split_ids(trace.span_ids)) if trace.span_ids else set()
    if trace.span_pieces:
        return _add_pieces(trace, spans, known, session_keys)
    new: dict[bytes, RawSpan] = {}
    latest, errors = trace.end_ns, 0
    for span in spans:
        proto = span.proto
        if (end := proto.end_time_unix_nano) <= proto.start_time_unix_nano:
            return _add_pieces(trace, spans, known, session_keys)
        if (span_id := proto.span_id) not in known and span_id not in new:
            new[span_id] = span
            latest = end if end > latest else latest
            errors += proto.status.code == _ERROR
    added = list(new.values())
    if added:
        trace.end_ns = min(latest, LATEST_TIME_NS)
        trace.error_count += errors
        _describe(trace, added, known | new.keys(), session_keys)
        trace.span_ids += b"".join(new)
        trace.revision += 1
    return Additions(added, new)


def _add_pieces(
    trace: TraceRow, spans: Sequence[RawSpan], known: set[bytes], session_keys: Sequence[str]
) -> Additions:
    """Does what `add_spans` does, where there may be unfinished copies and log records."""
    for span in spans:
        restore_pending_span(span)
    pieces, errors_before = PieceCollector(trace, known), unfinished_error_count(trace)
    if not (added := [span for span in spans if pieces.add(span)]):
        return Additions([], {})
    pieces.save()
    new: dict[bytes, RawSpan] = {}
    others: list[RawSpan] = []
    finishing: list[RawSpan] = []
    for span in (each for each in added if not each.is_log_record):
        (finishing if span.proto.span_id in known and span.is_final else others).append(span)
        if span.proto.span_id not in known:
            known.add(span.proto.span_id)
            new[span.proto.span_id] = span
        start, end, code = _SUMMARY(span)
        trace.end_ns = min(max(trace.end_ns, start, end), LATEST_TIME_NS)
        trace.error_count += span.is_final and code == _ERROR
    trace.error_count += unfinished_error_count(trace) - errors_before
    if new and not trace.span_ids:
        trace.start_ns, trace.user_id = 0, None
    elif not trace.span_ids:  # Until a span comes, erasing finds the records by their own user.
        trace.start_ns, trace.user_id = NO_SPAN_YET, trace.user_id or user_named_by(added)
    if others:
        _describe(trace, others, known, session_keys)
    if finishing:
        _describe(trace, finishing, known, session_keys, wins_ties=True)
    trace.span_ids += b"".join(new)
    trace.revision += 1
    return Additions(added, new)


def _describe(
    trace: TraceRow,
    spans: Sequence[RawSpan],
    known: set[bytes],
    session_keys: Sequence[str],
    *,
    wins_ties: bool = False,
) -> None:
    """A finished copy has the rank of the unfinished one that it replaces, so it must win ties."""
    tops = [span for span in spans if span.proto.parent_span_id not in known]
    roots = [span for span in tops if span.parent_id is None]
    _find_start(trace, spans, tops)
    _find_root(trace, tops, known)
    # A root's session beats any other span's, unless the project has keys of its own.
    session = (not session_keys and session_id_of(roots)) or session_id_of(spans, session_keys)
    if session:
        _add_session(trace, session, wins_ties)
    add_dimensions(trace, dimensions_of_trace(spans, roots), wins_ties=wins_ties)


def _beats(found: Ranked, rank: int | None, value: str | None, wins_ties: bool) -> bool:
    return value is None or found < (rank, value) or (wins_ties and found[0] == rank)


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


def _add_session(trace: TraceRow, found: Ranked, wins_ties: bool) -> None:
    if len(found[1]) > _MAX_SESSION_ID:  # The digest keeps different ones apart.
        ending = f"…{session_key(found[1]).hex()}"
        found = (found[0], found[1][: _MAX_SESSION_ID - len(ending)] + ending)
    if _beats(found, trace.session_rank, trace.session_id, wins_ties):
        trace.session_rank, trace.session_id = found
        trace.session_key = session_key(trace.session_id)


def add_dimensions(
    trace: TraceRow, found: Mapping[str, Ranked], *, wins_ties: bool = False
) -> None:
    """Keeps each value of the lowest rank, so the order and repeats of spans do not matter."""
    packed = trace.dimension_ranks or _NO_RANKS
    ranks = list((_RANKS if len(packed) == _RANKS.size else _ROOT_RANKS).unpack(packed))
    for dimension, ranked in found.items():
        index, field = TRACE_DIMENSIONS.index(dimension), FIELD_OF_DIMENSION[dimension]
        if _beats(ranked, ranks[index], getattr(trace, field), wins_ties):
            ranks[index] = ranked[0]
            setattr(trace, field, ranked[1])
    trace.dimension_ranks = (_RANKS if max(ranks) > 0 else _ROOT_RANKS).pack(*ranks)
