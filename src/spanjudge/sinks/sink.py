"""The protocol of a sink, and the two errors with which it reports a failed delivery."""

from collections.abc import Sequence
from typing import Protocol

from spanjudge.store.engine.outbox import OutboxMessage


class SinkUnavailableError(Exception):
    """No message can be delivered for now. The reason must name no address and no secret."""

    def __init__(self, reason: str, retry_after: float = 0) -> None:
        """`retry_after` is the number of seconds that the destination asked us to wait."""
        super().__init__(reason)
        self.retry_after = retry_after


class MessagesRejectedError(Exception):
    """The destination rejected some of the messages. It may or may not have taken the others."""

    def __init__(
        self, reason: str, rejected: Sequence[OutboxMessage] = (), *, retryable: bool = False
    ) -> None:
        """If `rejected` is empty, the relay halves the batch until it finds those messages."""
        super().__init__(reason)
        self.rejected = rejected
        self.retryable = retryable


class Sink(Protocol):
    batch_size: int
    timeout: float
    """The seconds that one request may take."""

    async def send(self, messages: Sequence[OutboxMessage]) -> None:
        """Returns once the destination has all the messages. No two have the same subject."""

    async def check(self) -> None:
        """Raises what `send` would raise, but delivers nothing."""

    async def aclose(self) -> None: ...
