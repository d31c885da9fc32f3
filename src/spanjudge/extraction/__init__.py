"""Builds payloads: the fields that filters and evaluators see of a span, trace or session."""

from spanjudge.extraction.payload import Payload, plain_copy
from spanjudge.extraction.session import CondensedTrace, SessionPayload
from spanjudge.extraction.span import SpanPayload
from spanjudge.extraction.trace import TracePayload

__all__ = [
    "CondensedTrace",
    "Payload",
    "SessionPayload",
    "SpanPayload",
    "TracePayload",
    "plain_copy",
]
