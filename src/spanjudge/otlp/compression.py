"""Decompresses gzip, deflate and zstd in bounded steps, and detects data that is cut off."""

import io
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import zstandard

from spanjudge.otlp.spans import UndecodableError

CODECS: dict[str, Callable[[], Any]] = {
    "gzip": lambda: zlib.decompressobj(wbits=zlib.MAX_WBITS | 16),
    "deflate": zlib.decompressobj,
    "zstd": lambda: zstandard.ZstdDecompressor().decompressobj(),
}
_MAGIC_NUMBERS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
# zstd can grow 32,768-fold, so one step gives at most 16 MiB whatever the input.
_STEP_BYTES = 512


def decompressed(stream: BinaryIO, head_bytes: int) -> tuple[bytes, BinaryIO]:
    """Returns the first bytes of the content and a stream of all of it.

    Uncompressed data passes through. Reading yields everything before any corruption, and then
    raises UndecodableError.
    """
    magic = stream.read(4)
    chunks = _chunks(magic, stream, io.DEFAULT_BUFFER_SIZE * 8)
    for magic_number, codec in _MAGIC_NUMBERS.items():
        if magic.startswith(magic_number):
            chunks = decompressed_chunks(stream, codec, already_read=magic)
    content = _PeekableStream(chunks)
    return content.peek(head_bytes), io.BufferedReader(content)


def decompressed_chunks(stream: BinaryIO, codec: str, already_read: bytes = b"") -> Iterator[bytes]:
    # zstandard's own stream reader takes a cut-off frame for the end of the data.
    frame = None
    for chunk in _chunks(already_read, stream, _STEP_BYTES):
        while chunk:
            frame = frame or CODECS[codec]()
            try:
                yield frame.decompress(chunk)
            except (zlib.error, zstandard.ZstdError):
                raise UndecodableError("the compressed data is corrupt") from None
            chunk = frame.unused_data if frame.eof else b""
            if frame.eof:
                frame = None
    if frame is not None:
        raise UndecodableError("the compressed data is cut off")


def _chunks(first: bytes, stream: BinaryIO, size: int) -> Iterator[bytes]:
    yield first
    while chunk := stream.read(size):
        yield chunk


class _PeekableStream(io.RawIOBase):
    """A stream over chunks of bytes. Peeking works even if they come from a pipe."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._unread = bytearray()
        self._error: UndecodableError | None = None

    def peek(self, size: int) -> bytes:
        try:
            while len(self._unread) < size and (chunk := next(self._chunks, None)) is not None:
                self._unread += chunk
        except UndecodableError as error:
            self._error = error
        return bytes(self._unread[:size])

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self.peek(len(buffer))
        if not chunk and self._error:
            raise self._error
        buffer[: len(chunk)] = chunk
        del self._unread[: len(chunk)]
        return len(chunk)
