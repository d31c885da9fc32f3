"""Keeps erased spans from being stored again, as when Kafka is replayed.

An erased trace stays out for good. The id of a session, user or project may be used again, so of
those only what had reached Kafka before the erasure stays out.
"""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from prometheus_client import Counter

from spanjudge.config import Topology
from spanjudge.conventions import session_id_of, user_named_by
from spanjudge.engine.intake.delivery import Delivery
from spanjudge.otlp.spans import RawSpan
from spanjudge.otlp.split import SpansByTrace
from spanjudge.store import Transaction
from spanjudge.store.engine import erasures, traffic
from spanjudge.store.engine.erasures import Erasure, Kind, digest_of, name_bytes
from spanjudge.store.engine.traffic import TraceRow

logger = logging.getLogger(__name__)

_DROPPED = Counter("spanjudge_erased_spans_dropped", "Spans that came again after their erasure")

TraceKey = tuple[str, bytes]

_ID_IN_ROW = {"session": attrgetter("session_id"), "user": attrgetter("user_id")}


class _Lookup(NamedTuple):
    """The trace is erased if the digest was erased at or after `since`."""

    trace: TraceKey
    digest: bytes
    since: float = -math.inf


class ErasedFilter:
    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._revision = -1
        self._latest: dict[Kind, float] = {}
        self._has_logged = False

    async def without_erased(
        self, tx: Transaction, catalog_revision: int, deliveries: Sequence[Delivery]
    ) -> Sequence[Delivery]:
        """Leaves `deliveries` unchanged. Until something is erased, it runs no statement."""
        if catalog_revision != self._revision:
            self._latest, self._revision = await erasures.latest_by_kind(tx), catalog_revision
        if not self._latest:
            return deliveries
        lookups = [x for each in deliveries for x in self._lookups(each)]
        letters = {
            body: digest_of("dead_letter", body) for x in deliveries for body in _rejected_bodies(x)
        }
        found = await erasures.find(tx, [*(each.digest for each in lookups), *letters.values()])
        if not found:
            return deliveries
        matches = [
            (each.trace, erasure.kind)
            for each in lookups
            for erasure in found.get(each.digest, ())
            if erasure.applies_to(each.trace[0]) and erasure.erased_at >= each.since
        ]
        traces = {trace for trace, kind in matches if kind not in _ID_IN_ROW}
        for kind, id_in_row in _ID_IN_ROW.items():
            named = {trace for trace, its_kind in matches if its_kind == kind}
            traces |= await _erase_unread(tx, named - traces, id_in_row)
        bodies = {body for body, digest in letters.items() if digest in found}
        arrived = (item for each in deliveries for item in each.split.traces.items())
        _DROPPED.inc(dropped := sum(len(spans) for key, spans in arrived if key in traces))
        if dropped and not self._has_logged:
            self._has_logged = True
            logger.warning("erased spans have come again, and are not stored")
        return [_without(each, traces, bodies) for each in deliveries]

    def _lookups(self, delivery: Delivery) -> Iterator[_Lookup]:
        latest, place = self._latest, delivery.place
        for key in filter(None, (each.trace for each in delivery.split.rejections)):
            yield _Lookup(key, digest_of("trace", key[1]))
        for key, spans in delivery.split.traces.items():
            project, trace_id = key
            yield _Lookup(key, digest_of("trace", trace_id))
            if place is None:
                continue
            if "project" in latest:
                yield _Lookup(key, digest_of("trace_of_project", trace_id))
            if place.time <= latest.get("project", -math.inf):
                digest = digest_of("project", name_bytes(project))
                yield _Lookup(key, digest, _sent_at(place.time, spans))
            if place.time <= latest.get("session", -math.inf) and (
                session := session_id_of(spans, self._topology.of_project(project).session_keys)
            ):
                digest = digest_of("session", name_bytes(session[1]))
                yield _Lookup(key, digest, _sent_at(place.time, spans))
            if place.time <= latest.get("user", -math.inf) and (user := user_named_by(spans)):
                yield _Lookup(key, digest_of("user", name_bytes(user)), _sent_at(place.time, spans))


def _sent_at(record_time: float, spans: Sequence[RawSpan]) -> float:
    """The later of two clocks, so that one slow clock cannot make new spans pass for erased."""
    return max(record_time, min(span.start_ns for span in spans) / 1e9)


async def _erase_unread(
    tx: Transaction, turns: set[TraceKey], id_in_row: Callable[[TraceRow], str | None]
) -> set[TraceKey]:
    """Marks as erased these traces of an erased session or user, which were unread at the time.

    Often only the root has the id, and the spans that came before it are stored already.
    A trace that is stored with some such id stays.
    """
    if not turns:
        return turns
    rows = await traffic.find(tx, TraceRow, *(trace_id for _, trace_id in turns))
    turns = turns - {(row.project, row.trace_id) for row in rows if id_in_row(row) is not None}
    row_ids = {(row.project, row.trace_id): row.id for row in rows}
    added = (
        Erasure.of("trace", trace_id, project, tx.now, row_ids.get((project, trace_id)))
        for project, trace_id in turns
    )
    await erasures.add(tx, added)
    return turns


def _rejected_bodies(delivery: Delivery) -> list[bytes]:
    whole = [delivery.undecodable[1]] if delivery.undecodable else []
    return whole + [each.body for each in delivery.split.rejections]


def _without(delivery: Delivery, traces: set[TraceKey], bodies: set[bytes]) -> Delivery:
    split, undecodable = delivery.split, delivery.undecodable
    return replace(
        delivery,
        split=SpansByTrace(
            {key: spans for key, spans in split.traces.items() if key not in traces},
            [x for x in split.rejections if x.body not in bodies and x.trace not in traces],
        ),
        undecodable=None if undecodable and undecodable[1] in bodies else undecodable,
    )
