"""The object store at `spans_url`: its calls, and errors that hold no credentials."""

import asyncio
import logging
import os
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from spanjudge.config.spans_store import SpansStoreSettings

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

_FILES = "file://"
_PROBE_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 30.0
_UNFINISHED_FILE_SECONDS = 3600
# A server's reply may quote a key or a token, so only these parts of an error are shown.
_CAUSES = (
    r"status code: (\d{3}[A-Za-z ]*)(?:.*?<Code>([A-Za-z]{1,60})</Code>)?",
    r'Os \{.*?message: "([A-Za-z -]+)"',
    r"(dns error|InvalidCertificate|TimedOut)",
    r"HTTP error: ([A-Za-z ]+)",
    r"error: ([A-Za-z ]+)",
)


class ObjectStoreError(Exception):
    """The object store cannot be used, or lacks an object. Whatever needs it waits."""

    def __init__(self, message: str, retry_after: float = _LONGEST_WAIT_SECONDS) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.segments: Collection[int] = ()
        """The segments that could not be read."""


class ObjectStoreUnavailableError(ObjectStoreError):
    """It gave no answer, or a server's error."""


class ObjectStore:
    """Making it opens no connection. Names are relative to the URL."""

    def __init__(self, url: str, settings: SpansStoreSettings) -> None:
        self.url = url
        self.settings = settings
        self.outage: str | None = None
        """Why reads fail at once, until a probe finds that the store is back."""
        self._away_since = 0.0
        self._probe: asyncio.Task[None] | None = None
        self._folder = Path(url.removeprefix(_FILES)) if url.startswith(_FILES) else None

    def close(self) -> None:
        if self._probe:
            self._probe.cancel()

    async def get(self, name: str) -> bytes | None:
        """Only the first reads of an outage wait for the timeout, so other work is not held up."""
        if not self.outage:
            try:
                return await self._get(name)
            except ObjectStoreUnavailableError as error:
                if not self.outage:
                    logger.warning("%s", error)
                    self.outage, self._away_since = str(error), time.monotonic()
                    self._probe = asyncio.create_task(self._wait_until_back(name))
        wait = min(1 + (time.monotonic() - self._away_since) / 2, _LONGEST_WAIT_SECONDS)
        raise ObjectStoreUnavailableError(self.outage, wait)

    async def put(self, name: str, body: bytes) -> None:
        async def put() -> None:
            # The parts of an unfinished multipart upload would be orphans that no listing shows.
            await self._client.put_async(name, body, use_multipart=False)
            if self._folder:
                await asyncio.to_thread(_flush_to_disk, self._folder, name)

        await self._call("write to", put)

    async def delete(self, names: Sequence[str]) -> None:
        async def delete(some: Sequence[str]) -> None:
            with suppress(FileNotFoundError):
                await self._client.delete_async(list(some))

        # All but S3 stop at the first name that is gone already.
        batches = [names] if self.url.startswith("s3:") else [[name] for name in names]
        await self._call("delete from", lambda: asyncio.gather(*map(delete, batches)))

    async def names(self, folder: str) -> AsyncIterator[list[str]]:
        pages = await self._call("list", lambda: self._list(folder))
        while page := await self._call("list", lambda: anext(pages, None)):
            yield [each["path"] for each in page]

    async def _list(self, folder: str) -> Any:
        pages = self._client.list(folder, chunk_size=1000)
        if self._folder:
            await asyncio.to_thread(_remove_unfinished_files, self._folder / folder)
        return aiter(pages)

    async def _get(self, name: str) -> bytes | None:
        async def get() -> bytes | None:
            with suppress(FileNotFoundError):
                return bytes(await (await self._client.get_async(name)).bytes_async())
            return None

        return await self._call("read from", get)

    async def _wait_until_back(self, name: str) -> None:
        while self.outage:
            await asyncio.sleep(_PROBE_SECONDS)
            try:
                await self._get(f"{name}.probe")  # One bad object must not prolong the outage.
            except ObjectStoreUnavailableError:
                continue
            except ObjectStoreError:
                pass  # A refusal is an answer too.
            self.outage = None
        logger.info("the object store at %s is back", self.url)

    async def _call(self, verb: str, call: Callable[[], Awaitable[Result]]) -> Result:
        try:
            async with asyncio.timeout(self.settings.timeout):
                return await call()
        except TimeoutError:
            cause = f"no answer in {self.settings.timeout:g} s"
        except Exception as error:
            cause = _cause_of(error)
        kind = ObjectStoreError if cause.startswith("4") else ObjectStoreUnavailableError
        raise kind(f"cannot {verb} the object store at {self.url}: {cause}")

    @cached_property
    def _client(self) -> Any:
        from obstore.store import LocalStore, from_url  # Most processes never need it.

        if self._folder:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            return LocalStore(self._folder)
        options: dict[str, Any] = {
            "config": self.settings.s3_options or None,
            # Every default endpoint is HTTPS, so this matters only to one that the user gave.
            "client_options": {"allow_http": True, "timeout": f"{self.settings.timeout + 1:.0f}s"},
            "retry_config": {"max_retries": 2},
        }
        return from_url(self.url, **options)


def _cause_of(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    found = next(filter(None, (re.search(x, str(error), re.DOTALL) for x in _CAUSES)), None)
    return ", ".join(x.strip() for x in found.groups() if x) if found else type(error).__name__


def _flush_to_disk(root: Path, name: str) -> None:
    """obstore does not, and the database is about to drop its own copy."""
    for path in (root / name, (root / name).parent, root):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _remove_unfinished_files(folder: Path) -> None:
    """obstore writes NAME#1 and then renames it, and never lists what a crash has left."""
    for path in folder.glob("*#*"):
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - _UNFINISHED_FILE_SECONDS:
                path.unlink()
