"""The status of each sink and webhook: its waiting messages, its errors, and what to do."""

from dataclasses import dataclass

from spanjudge.store import Transaction
from spanjudge.store.engine import destinations, outbox
from spanjudge.store.engine.destinations import DestinationKind
from spanjudge.store.engine.outbox import OutboxBacklog

HEARTBEAT_SECONDS = 60
KEEP_DAYS = 7
"""How long refused messages are kept, and a destination or topic that no process has any more."""

_UNHEARD_SECONDS = 5 * HEARTBEAT_SECONDS


@dataclass(frozen=True)
class DestinationStatus:
    kind: DestinationKind
    name: str
    waiting: int
    oldest_seconds: float | None
    set_aside: int
    """Messages that the destination refused."""
    failing_seconds: float | None
    """Null unless the destination is down."""
    last_error: str | None
    is_served: bool
    """Whether a running process has the destination in its topology."""

    @property
    def title(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def problem(self) -> str | None:
        if not self.is_served:
            return f"is in the topology of no running process, and has {self.waiting:,} waiting"
        if self.failing_seconds is not None:
            return f"is down, with {self.waiting:,} waiting: {self.last_error}"
        last_error = f"its last error: {self.last_error}"
        if self.set_aside:
            return f"has refused {self.set_aside:,} of its messages; {last_error}"
        if self.last_error and (self.oldest_seconds or 0) > HEARTBEAT_SECONDS:
            return f"has {self.waiting:,} waiting; {last_error}"
        return None

    @property
    def advice(self) -> str | None:
        if not self.is_served:
            return (
                f"If it is gone for good, run `spanjudge sinks forget {self.name}`, "
                f"which otherwise happens after {KEEP_DAYS} days."
            )
        if self.set_aside and self.failing_seconds is None:
            return f"Fix the cause, then run `spanjudge sinks retry {self.name}`."
        return self.problem and "Fix the cause, and the messages will be sent automatically."


async def read_destinations(tx: Transaction) -> list[DestinationStatus]:
    known = await destinations.read(tx)
    backlogs = await outbox.backlogs(tx) if known else {}
    found = []
    for each in known:
        waiting, oldest, set_aside = backlogs.get(each.id, OutboxBacklog())
        found.append(
            DestinationStatus(
                each.kind,
                each.name,
                waiting,
                oldest and tx.now - oldest,
                set_aside,
                each.failing_since and tx.now - each.failing_since,
                each.last_error,
                tx.now - each.heard_at < _UNHEARD_SECONDS,
            )
        )
    return found
