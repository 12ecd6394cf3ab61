"""Reads what a caller sends, and keeps its latest bytes so that they can be sent again after a lost connection."""

from __future__ import annotations

import hashlib
import io
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable, Iterator
from contextlib import aclosing
from functools import partial
from typing import Protocol, runtime_checkable

from ._errors import error, invalid
from ._runtime import Runtime

CHUNK_SIZE = 1 << 20
# This is more than the buffers of two sockets and a proxy can lose.
_REPLAY_SIZE = 24 << 20
# A larger chunk is split, because reading it whole could push bytes that are still needed out of the kept ones.
_LARGEST_CHUNK = 4 << 20
# A reader that has gone this far from an offset can still return to that offset.
REPLAYABLE_SIZE = _REPLAY_SIZE - 2 * _LARGEST_CHUNK


@runtime_checkable
class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


Data = str | bytes | bytearray | memoryview | Readable | Iterable[bytes] | AsyncIterable[bytes]
Chunks = AsyncGenerator[bytes, None]


class Source:
    """Bytes that are read in order, and can be read again from an earlier offset."""

    def __init__(self, start: Callable[[], Chunks], repeatable: bool, expected_size: int | None = None) -> None:
        self._start = start
        self.repeatable = repeatable
        self.expected_size = expected_size
        self._failure: Exception | None = None
        self._begin()

    def _begin(self) -> None:
        self._chunks = _split_large(self._start())
        self._kept: deque[bytes] = deque()
        self._kept_from = 0
        self.digest = hashlib.sha256()
        self.size = 0
        """How many bytes have been read so far."""
        self.ended = False

    def check(self) -> None:
        """Raise the caller's own exception, if reading has failed. It must not be taken for one of the connection."""
        if self._failure is not None:
            raise self._failure

    async def read(self, offset: int) -> bytes:
        """Return some of the bytes from an offset on, or none at the end."""
        if offset < self._kept_from:
            await self._start_over()
        while offset >= self.size and not self.ended:
            await self._read_chunk()
        end = self.size
        for chunk in reversed(self._kept):
            end -= len(chunk)
            if end <= offset:
                return chunk[offset - end :]
        return b""

    async def _start_over(self) -> None:
        if not self.repeatable:
            raise error(
                "source_changed",
                f"over {_REPLAY_SIZE} bytes were lost with a connection, and the data cannot be read again",
                "Send it again. Bytes and seekable files can always be resumed.",
                retryable=True,
            )
        await self.close()
        self._begin()

    async def _read_chunk(self) -> None:
        # A generator that has raised an exception looks as if it had ended, and the data would seem to be whole.
        self.check()
        try:
            chunk = await anext(self._chunks, None)
        except Exception as failure:
            self._failure = failure
            raise
        if chunk is None:
            self.ended = True
            return
        self.digest.update(chunk)
        self.size += len(chunk)
        self._kept.append(chunk)
        while self.size - self._kept_from - len(self._kept[0]) >= _REPLAY_SIZE:
            self._kept_from += len(self._kept.popleft())

    async def close(self) -> None:
        await self._chunks.aclose()


def source_of(data: Data, runtime: Runtime) -> Source:
    if isinstance(data, str):
        data = data.encode(errors="surrogateescape")
    if isinstance(data, (bytes, bytearray, memoryview)):
        view = memoryview(data).cast("B")
        return Source(partial(_slices, view), repeatable=True, expected_size=len(view))
    if isinstance(data, AsyncIterable):
        return Source(partial(_gather_async, data), repeatable=False)
    if isinstance(data, io.IOBase) and data.seekable():
        return Source(partial(offloaded, runtime, partial(_read_from, data, data.tell())), repeatable=True)
    if isinstance(data, Readable):
        data = iter(partial(data.read, CHUNK_SIZE), b"")
    if not isinstance(data, Iterable):
        raise invalid(f"a {type(data).__name__} cannot be sent", "Give text, bytes, a binary file or chunks of bytes.")
    return Source(partial(offloaded, runtime, partial(iter, data)), repeatable=False)


async def _split_large(chunks: Chunks) -> Chunks:
    async with aclosing(chunks):
        async for chunk in chunks:
            for start in range(0, len(chunk), _LARGEST_CHUNK):
                yield chunk[start : start + _LARGEST_CHUNK]


async def _slices(view: memoryview) -> Chunks:
    for start in range(0, len(view), CHUNK_SIZE):
        yield bytes(view[start : start + CHUNK_SIZE])


def _read_from(file: io.IOBase, position: int) -> Iterator[bytes]:
    file.seek(position)
    return iter(partial(file.read, CHUNK_SIZE), b"")


async def offloaded(runtime: Runtime, start: Callable[[], Iterator[bytes]]) -> Chunks:
    """Yield the bytes of an iterator that may block. Small pieces are joined, since each chunk costs a system call."""
    pieces = start()
    try:
        while chunk := await runtime.offload(partial(_gather, pieces)):
            yield chunk
    finally:
        # If the task was canceled during a read, the generator is still running in its thread.
        if isinstance(pieces, Generator) and not getattr(pieces, "gi_running", False):
            pieces.close()


def _as_bytes(piece: object) -> bytes:
    if not isinstance(piece, (bytes, bytearray, memoryview)):
        message = f"the data has given a {type(piece).__name__}, and not bytes"
        raise invalid(message, 'Open a file with "rb", and encode chunks of text.')
    return bytes(piece)


def _gather(pieces: Iterator[bytes]) -> bytes:
    gathered = []
    size = 0
    for piece in pieces:
        gathered.append(_as_bytes(piece))
        size += len(gathered[-1])
        if size >= CHUNK_SIZE // 4:
            break
    return b"".join(gathered)


async def _gather_async(pieces: AsyncIterable[bytes]) -> Chunks:
    gathered = bytearray()
    async for piece in pieces:
        gathered += _as_bytes(piece)
        if len(gathered) >= CHUNK_SIZE // 4:
            yield bytes(gathered)
            gathered.clear()
    yield bytes(gathered)
