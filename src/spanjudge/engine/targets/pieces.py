"""What a trace's row knows of the spans that come in pieces: in several copies, or with logs.

Each piece adds 16 bytes to the row's `span_pieces`: its span id, a letter for its kind, and a
digest by which a repeat is known. Only this module reads or writes them. A span that comes once
and finished adds none, so most rows have no pieces.
"""

import re
from collections import Counter
from hashlib import blake2b

from opentelemetry.proto.trace.v1.trace_pb2 import Status

from spanjudge.otlp.spans import RawSpan
from spanjudge.store.engine.traffic import ContainerRow, TraceRow, split_ids

_SIZE = 16
# The letters are stored, so none may change its meaning.
_RECORD, _FINISHED = b"r", b"f"
_CHILD_UNDER_WAY, _ROOT_UNDER_WAY = b"u", b"o"
_SUCCEEDED, _FAILED = b"s", b"e"
"""A copy with no end time, but with a status."""
_INSTANT, _FAILED_INSTANT = b"i", b"x"
"""A copy with no duration. It is mostly a whole span, but some exporters send a start so."""
_UNDER_WAY = _CHILD_UNDER_WAY + _ROOT_UNDER_WAY
_SEEMS_OVER = _SUCCEEDED + _FAILED + _INSTANT + _FAILED_INSTANT
_BY_STATUS = {Status.STATUS_CODE_OK: _SUCCEEDED, Status.STATUS_CODE_ERROR: _FAILED}


class PieceCollector:
    """Adds one batch's pieces to a trace's row."""

    def __init__(self, trace: TraceRow, span_ids: set[bytes]) -> None:
        """`span_ids` are those of the spans that the row has."""
        self._trace = trace
        self._pieces = dict.fromkeys(_pieces(trace))
        self._unfinished = unfinished_ids(trace)
        self._finished = span_ids - self._unfinished

    def add(self, span: RawSpan) -> bool:
        """Returns False for a repeat, and for any copy of a span that has finished."""
        span_id, letter = span.proto.span_id, _letter_of(span)
        if letter != _RECORD and span_id in self._finished:
            return False
        if letter == _FINISHED:
            self._finished.add(span_id)
            if span_id not in self._unfinished:
                return True
        elif letter != _RECORD:
            self._unfinished.add(span_id)
        piece = span_id + letter + blake2b(span.proto.SerializeToString(), digest_size=7).digest()
        is_new, self._pieces[piece] = piece not in self._pieces, None
        return is_new

    def save(self) -> None:
        self._trace.span_pieces = b"".join(self._pieces) or None


def _letter_of(span: RawSpan) -> bytes:
    if span.is_final:
        return _FINISHED
    if span.is_log_record:
        return _RECORD
    letter = _BY_STATUS.get(span.proto.status.code)
    if span.proto.end_time_unix_nano:
        return _FAILED_INSTANT if letter == _FAILED else _INSTANT
    is_root = span.parent_id is None or span.has_remote_parent
    return letter or (_ROOT_UNDER_WAY if is_root else _CHILD_UNDER_WAY)


def piece_count(row: ContainerRow) -> int:
    return len(_packed(row)) // _SIZE


def ids_with_pieces(row: ContainerRow) -> set[bytes]:
    """Returns the ids of the spans that one stored copy does not describe, or may not for long."""
    if not (packed := _packed(row)):
        return set()
    counts = Counter(packed[at : at + 8] for at in range(0, len(packed), _SIZE))
    return set(counts - Counter(_ids(row, _INSTANT + _FAILED_INSTANT)))


def ids_changed_since(row: ContainerRow, earlier_piece_count: int) -> set[bytes]:
    packed = _packed(row)
    return {packed[at : at + 8] for at in range(earlier_piece_count * _SIZE, len(packed), _SIZE)}


def ids_with_records_missing(trace: TraceRow, other: TraceRow) -> set[bytes]:
    """Returns the ids of the trace's spans of which the other row has more log records."""
    missing = set(_pieces(other)).difference(_pieces(trace))
    return {each[:8] for each in missing}.intersection(split_ids(trace.span_ids))


def unfinished_ids(trace: TraceRow) -> set[bytes]:
    """Returns the ids of the spans that a finished copy would replace."""
    return _ids(trace, _UNDER_WAY + _SEEMS_OVER) - _ids(trace, _FINISHED)


def unfinished_error_count(trace: TraceRow) -> int:
    return len(_ids(trace, _FAILED + _FAILED_INSTANT) - _ids(trace, _FINISHED))


def has_span_under_way(row: ContainerRow, *, only_root: bool = False) -> bool:
    letters = _ROOT_UNDER_WAY if only_root else _UNDER_WAY
    return bool(_packed(row) and _ids(row, letters) - _ids(row, _FINISHED + _SEEMS_OVER))


def _ids(row: ContainerRow, letters: bytes) -> set[bytes]:
    if not (packed := _packed(row)):
        return set()
    places = (each.start() * _SIZE for each in re.finditer(b"[%b]" % letters, packed[8::_SIZE]))
    return {packed[at : at + 8] for at in places}


def _pieces(trace: TraceRow) -> list[bytes]:
    packed = _packed(trace)
    return [packed[at : at + _SIZE] for at in range(0, len(packed), _SIZE)]


def _packed(row: ContainerRow) -> bytes:
    return (row.span_pieces if isinstance(row, TraceRow) else None) or b""
