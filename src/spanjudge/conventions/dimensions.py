"""Finds the service, environment, version and user of a span, and of a trace's spans."""

import hashlib
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanjudge.conventions.key_search import PARENTLESS_RANK, KeySearch, Ranked
from spanjudge.conventions.registry import CONVENTIONS
from spanjudge.otlp.spans import RawSpan, SpanOrigin

MAX_DIMENSION_LENGTH = 200

_USER = KeySearch(
    ("user.id", "enduser.id", *(key for each in CONVENTIONS for key in each.USER_KEYS)),
    id_of=("user",),
)
_VERSION = KeySearch(
    ("service.version", *(key for each in CONVENTIONS for key in each.VERSION_KEYS))
)
_ENVIRONMENT = KeySearch(
    (
        *("deployment.environment.name", "deployment.environment"),
        *(key for each in CONVENTIONS for key in each.ENVIRONMENT_KEYS),
    )
)
_SEARCHES = {
    "service": KeySearch(["service.name"]),
    "environment": _ENVIRONMENT,
    "version": _VERSION,
    "user": _USER,
}
TRACE_DIMENSIONS = tuple(_SEARCHES)
_SCOPES_WITH_RELEASES = tuple(
    prefix.rstrip(".") for each in CONVENTIONS if each.VERSION_KEYS for prefix in each.PREFIXES
)
"""These libraries may record the version and the environment on any of their spans."""

_origin_of = attrgetter("origin")


def dimensions_of_span(span: RawSpan) -> dict[str, str]:
    """A span's own user beats its resource's. For the others, the resource comes first."""
    found = dict(_on_resource(span.origin))
    for name in ("environment", "version"):
        if name not in found and (value := _SEARCHES[name].in_span(span)):
            found[name] = shortened(value)
    if user := _USER.in_span(span):
        found["user"] = shortened(user)
    return found


def dimensions_of_trace(
    spans: Sequence[RawSpan], roots: Sequence[RawSpan] | None = None
) -> dict[str, Ranked]:
    """Returns each dimension from the span of lowest rank that has it.

    Intake calls this for every trace, so it reads no attribute that cannot change the result.
    `roots` are the parentless spans, if the caller has found them already.
    """
    found: dict[str, Ranked] = {}
    roots = [span for span in spans if span.parent_id is None] if roots is None else roots
    for root in roots:
        _keep_lowest(found, PARENTLESS_RANK, dimensions_of_span(root))
    lacks_user, root_origins = "user" not in found, [root.origin for root in roots]
    for origin, group in groupby(spans, _origin_of):
        if origin.scope.name.startswith(_SCOPES_WITH_RELEASES):
            for span in group:
                _keep_lowest(found, span.start_ns, dimensions_of_span(span))
        elif lacks_user or origin not in root_origins:
            own = list(group)
            if origin not in root_origins:
                _keep_lowest(found, min(span.start_ns for span in own), _on_resource(origin))
            for span in own if lacks_user else ():
                if user := _USER.in_span(span):
                    _keep_lowest(found, span.start_ns, {"user": shortened(user)})
    return found


def _keep_lowest(found: dict[str, Ranked], rank: int, values: dict[str, str]) -> None:
    for name, value in values.items():
        if name not in found or (rank, value) < found[name]:
            found[name] = (rank, value)


def user_named_by(received: Sequence[RawSpan]) -> str | None:
    """Returns the user of a trace's spans or, if there are only log records, the user of those."""
    spans = [each for each in received if not each.is_log_record] or [
        RawSpan(Span(attributes=event.attributes), record.origin)
        for record in received
        for event in record.proto.events
    ]
    user = dimensions_of_trace(spans).get("user")
    return user[1] if user else None


def shortened(value: str) -> str:
    """Cuts a long value so that it can be indexed. A digest keeps different ones apart."""
    if len(value) <= MAX_DIMENSION_LENGTH:
        return value
    ending = "…" + hashlib.sha256(value.encode(errors="replace")).hexdigest()[:32]
    return value[: MAX_DIMENSION_LENGTH - len(ending)] + ending


def _on_resource(origin: SpanOrigin) -> dict[str, str]:
    if origin.dimensions is None:
        found = ((name, each.in_resource(origin.attributes)) for name, each in _SEARCHES.items())
        origin.dimensions = {name: shortened(value) for name, value in found if value}
    return origin.dimensions
