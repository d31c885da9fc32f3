"""How many bytes of OTLP requests may wait for the database?"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_BYTES_FOR_ANY_REQUEST = 32 * 1024


class IntakeFullError(Exception):
    """The sender should wait, and send the request again."""


class InflightBytesLimiter:
    def __init__(self, size: int) -> None:
        self._size = size
        self._taken = 0
        self._lock = threading.Lock()  # Bodies are inflated in threads.

    @contextmanager
    def for_request(self) -> Iterator[Callable[[int], None]]:
        """Gives a function that takes more bytes, or raises. A request that is alone fits."""
        own, is_open = 0, True

        def take(size: int) -> None:
            nonlocal own
            with self._lock:
                if not is_open or (self._taken > own and self._taken + size > self._size):
                    raise IntakeFullError
                self._taken += size
                own += size

        try:
            take(_BYTES_FOR_ANY_REQUEST)
            yield take
        finally:
            with self._lock:
                self._taken -= own
                is_open = False
