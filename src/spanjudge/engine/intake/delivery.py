"""What a source hands to intake."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from spanjudge.engine.targets.ledger import Decision
from spanjudge.otlp.spans import RawSpan, Rejection
from spanjudge.otlp.split import Split
from spanjudge.store.engine.dead_letters import DeadLetter

SpanDecisions = dict[tuple[int, RawSpan], Decision]
"""What the filters said, by attachment id and span."""


class KafkaPlace(NamedTuple):
    topic: str
    partition: int
    offset: int
    time: float
    """The record's timestamp."""
    dated_by_producer: bool = False
    """If not, the broker dated it on arrival."""


@dataclass(slots=True)
class Delivery:
    """One Kafka record or OTLP request, split by trace."""

    split: Split = field(default_factory=Split)
    place: KafkaPlace | None = None
    undecodable: tuple[str, bytes] | None = None
    """The cause and the body, if none of it could be read."""
    decisions: SpanDecisions = field(default_factory=dict)
    filtered_at: int | None = None
    """The revision of the catalog whose filters made `decisions`."""

    def dead_letters(self, source: str, more: Iterable[Rejection] = ()) -> list[DeadLetter]:
        faults = [(each.reason, each.body) for each in (*self.split.rejections, *more)]
        faults += [self.undecodable] if self.undecodable else []
        place = self.place[:3] if self.place else ()
        return [DeadLetter(source, reason, body, *place) for reason, body in faults]
