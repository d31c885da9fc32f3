"""Takes a trace, session, user or project out of a dead letter, which may hold others' spans."""

import re
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import orjson

from spanjudge.config import Topology
from spanjudge.conventions import session_id_of, user_named_by
from spanjudge.features.feedback import early
from spanjudge.otlp.decode import UndecodableError, decode_json_or_protobuf, is_text
from spanjudge.otlp.fragments import field_prefix
from spanjudge.otlp.spans import RawSpan
from spanjudge.otlp.split import encode_request, project_of, spans_of
from spanjudge.store.engine.dead_letters import DeadLetter

_SHORTEST_NAME = 8
"""A shorter name would be found in other people's unreadable bytes by chance."""
_LENGTH_DELIMITED = 2
_LEVELS_ABOVE_SPANS = 2
"""A request holds resources, and those hold scopes."""


@dataclass(frozen=True)
class Redaction:
    topology: Topology
    project: str | None
    """None stands for every project."""
    trace_ids: Set[bytes] | None = None
    """None stands for the whole project."""
    sessions: Set[tuple[str | None, str]] = frozenset()
    """Each by project and id, since another project may use the same id for someone else."""
    user_id: str | None = None

    def remainder(self, letter: DeadLetter) -> list[bytes] | None:
        """Returns the bodies that may stay in its place, or None if it has nothing to erase."""
        if letter.source == early.SOURCE:
            return [] if self._covers_feedback(letter.body) else None
        spans, unreadable, tail = _read(letter.body)
        others = [span for span in spans if not self._covers(span)]
        kept = [body for body in unreadable if not self._is_named_in(body)]
        if (len(others), len(kept)) == (len(spans), len(unreadable)):
            if not self._is_named_in(tail):
                return None
        elif self.trace_ids is None and not others:
            return []  # A span that cannot be read does not say which project it belongs to.
        return [encode_request(*others), *kept] if others else kept

    def turns_in(self, letter: DeadLetter) -> Iterator[tuple[str, bytes]]:
        """Yields the project and id of each trace in it that names a session or the user."""
        traces: dict[tuple[str, bytes], list[RawSpan]] = {}
        for span in _read(letter.body)[0] if letter.source != early.SOURCE else ():
            traces.setdefault((self._project_of(span), span.proto.trace_id), []).append(span)
        for (project, trace_id), spans in traces.items():
            if self.project in (None, project) and self._is_named_by(spans, project):
                yield project, trace_id

    def _project_of(self, span: RawSpan) -> str:
        name = project_of(span.origin)
        return self.topology.project_aliases.get(name, name)

    def _covers(self, span: RawSpan) -> bool:
        project = self._project_of(span)
        if self.project not in (None, project):
            return False
        if self.trace_ids is None or span.proto.trace_id in self.trace_ids:
            return True
        # A span that was refused for its trace id can be told only by its session or its user.
        return self._is_named_by([span], project)

    def _is_named_by(self, spans: Sequence[RawSpan], project: str) -> bool:
        if self.user_id and (user := user_named_by(spans)):
            return user == self.user_id
        session = session_id_of(spans, self.topology.of_project(project).session_keys)
        return bool(session and self._covers_session(project, session[1]))

    def _covers_session(self, project: str | None, session_id: str) -> bool:
        if project is None:  # Feedback need not name one.
            return session_id in self._session_ids
        return not self.sessions.isdisjoint([(None, session_id), (project, session_id)])

    def _covers_feedback(self, body: bytes) -> bool:
        entry = orjson.loads(body)
        if self.trace_ids is None:
            return bool(entry["project"] == self.project)
        if self.project is not None and entry["project"] not in (None, self.project):
            return False
        if entry["target_type"] == "session":
            return self._covers_session(entry["project"], entry["target_id"])
        return bytes.fromhex(entry["trace_id"] or entry["target_id"]) in self.trace_ids

    def _is_named_in(self, body: bytes) -> bool:
        """Searches bytes that cannot be decoded."""
        if any(each in body for each in self._spelled_trace_ids):
            return True
        names = [self.project] if self.trace_ids is None else [*self._session_ids, self.user_id]
        return any(_holds_name(body, name) for name in names if name)

    @cached_property
    def _session_ids(self) -> set[str]:
        return {session_id for _, session_id in self.sessions}

    @cached_property
    def _spelled_trace_ids(self) -> list[bytes]:
        """The trace ids as protobuf and JSON write them."""
        ids = self.trace_ids or ()
        return [x for id_ in ids for x in (id_, id_.hex().encode(), id_.hex().upper().encode())]


def _holds_name(body: bytes, name: str) -> bool:
    if len(encoded := name.encode(errors="replace")) < _SHORTEST_NAME or encoded not in body:
        return False
    as_text = rb"(?<![\w-])" + re.escape(encoded) + rb"(?![\w-])"
    return field_prefix(b"", len(encoded)) + encoded in body or bool(re.search(as_text, body))


def _read(body: bytes) -> tuple[list[RawSpan], list[bytes], bytes]:
    """Returns the spans, the bodies of unreadable spans, and the bytes that are in no span."""
    whole, tail = _close_protobuf(body, _LEVELS_ABOVE_SPANS)
    if is_text(body):
        whole, tail = body, b""
    with suppress(UndecodableError):
        decoded = decode_json_or_protobuf(whole)
        if (spans := spans_of(decoded.request)) or decoded.rejections:
            return spans, [each.body for each in decoded.rejections], tail
    return [], [], body


def _close_protobuf(message: bytes, levels: int) -> tuple[bytes, bytes]:
    """Splits protobuf that was cut off into a well-formed message and the bytes left over."""
    start = 0
    while start < len(message) and message[start] & 7 == _LENGTH_DELIMITED:
        content, size = start + 1, 0
        for place, byte in enumerate(message[start + 1 : start + 6]):
            content, size = content + 1, size | (byte & 0x7F) << 7 * place
            if byte < 0x80:
                break
        else:
            break
        if content + size <= len(message):
            start = content + size
        elif levels:
            inner, tail = _close_protobuf(message[content:], levels - 1)
            return message[: start + 1] + field_prefix(b"", len(inner)) + inner, tail
        else:
            break
    return message[:start], message[start:]
