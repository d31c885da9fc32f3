"""What must a sink do, and how does it say that it could not?"""

from collections.abc import Sequence
from typing import Protocol

from spanjudge.store.engine.outbox import OutboxMessage


class DownError(Exception):
    """No message can be delivered until something changes. It names no address and no secret."""

    def __init__(self, reason: str, retry_after: float = 0) -> None:
        """`retry_after` is the seconds that the destination asked to be left alone."""
        super().__init__(reason)
        self.retry_after = retry_after


class RefusedError(Exception):
    """The fault is in some of the messages. The others may or may not have been taken."""

    def __init__(
        self, reason: str, culprits: Sequence[OutboxMessage] = (), *, for_now: bool = False
    ) -> None:
        """With no `culprits`, the batch is halved until they are found."""
        super().__init__(reason)
        self.culprits = culprits
        self.for_now = for_now


class Sink(Protocol):
    batch_size: int
    timeout: float
    """The seconds that one request may take."""

    async def send(self, messages: Sequence[OutboxMessage]) -> None:
        """Returns once all are safely there. No two have the same subject."""

    async def check(self) -> None:
        """As `send`, with nothing."""

    async def aclose(self) -> None: ...
