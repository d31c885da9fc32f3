"""What does a transaction need of either database?"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from sqlalchemy import Connection

from spanjudge.store.columns import JSON_OPTIONS

Result = TypeVar("Result")

CONNECT_SECONDS = 10
STATEMENT_SECONDS = 60
CONNECTIONS = 12
ENGINE_OPTIONS: dict[str, Any] = {
    **JSON_OPTIONS,
    "hide_parameters": True,  # They hold span text, and errors are logged.
    "pool_use_lifo": True,  # So that few connections do most of the work, with warm caches.
}


class DatabaseConnection(Protocol):
    """One connection, for one task at a time."""

    async def run(self, work: Callable[[Connection], Result]) -> Result:
        """Through SQLAlchemy, without holding up the event loop."""

    async def fetch(self, sql: str, values: Sequence[Any]) -> Sequence[Sequence[Any]]:
        """Straight to the driver. Only for statements that go by key, and so end quickly."""

    async def now(self) -> float:
        """By the one clock that all replicas share."""

    async def commit(self) -> None: ...
