"""Reads a file, or a part of it, on the live path."""

from __future__ import annotations

import hashlib
import re
from base64 import b64decode
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field

import httpx

from . import _work as work
from ._download import check_digest
from ._encode import Query
from ._errors import SluiceError, error, invalid
from ._hub import Hub
from ._refusal import Interruption, not_a_hub, status_of
from ._retry import Retry


@dataclass(frozen=True)
class Span:
    """The part of a file that is read, as the parameters and headers that ask for it."""

    query: Query = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def is_whole(self) -> bool:
        return not self.query and not self.headers


def span(offset: int, length: int | None, lines: tuple[int, int | None] | None, tail: int | None) -> Span:
    in_bytes = offset != 0 or length is not None
    if in_bytes + (lines is not None) + (tail is not None) > 1:
        raise invalid("give only one of offset with length, lines and tail")
    if length is not None and (length < 0 or offset < 0):
        raise invalid("length cannot be negative, and cannot be given with a negative offset")
    if lines is not None:
        # The first two items of a string such as "15-20", or of a range, would select other lines than were meant.
        if not (isinstance(lines, (tuple, list)) and len(lines) == 2):
            raise invalid(
                f"lines is {lines!r}, which is not a pair", "Give (first, last), or (first, None) for the rest."
            )
        return Span({"lines": f"{lines[0]}-{'' if lines[1] is None else lines[1]}"})
    if tail is not None:
        return Span({"tail": tail})
    if length == 0:  # HTTP has no empty ranges.
        return Span({"tail": 0})
    if offset < 0:
        return Span(headers={"Range": f"bytes={offset}"})
    if in_bytes:
        return Span(headers={"Range": f"bytes={offset}-{'' if length is None else offset + length - 1}"})
    return Span()


class FileRead:
    """One read, which may take several requests."""

    def __init__(self, hub: Hub, route: str, query: Query, headers: dict[str, str], span: Span) -> None:
        self._hub = hub
        self._route = route
        self._query = {**query, **span.query}
        self._headers = headers | span.headers
        self._span = span
        self._etag: str | None = None
        self._digest = hashlib.sha256()
        self._delivered = 0

    async def chunks(self) -> AsyncGenerator[bytes, None]:
        """Yield the bytes, and then fail if they are not those that the host read."""
        retry = Retry(self._hub)
        while True:
            try:
                request = self._hub.request("GET", self._route, self._query, self._next_headers(), None, retry.timeout)
                async with request as response, aclosing(self._new_chunks(response)) as chunks:
                    async for data in chunks:
                        retry.note_progress()
                        self._digest.update(data)
                        self._delivered += len(data)
                        yield data
                break
            except Interruption as failure:
                await retry.pause(failure)
            except SluiceError as failure:
                if status_of(failure) != 416:
                    raise
                if self._delivered:
                    raise self._changed() from failure
                return  # As with a local file, there is nothing to read beyond the end.
        await self._verify(response)

    def _next_headers(self) -> dict[str, str]:
        if not self._span.is_whole:
            # Without this, the host would read the whole file for its digest.
            return self._headers | {"Want-Repr-Digest": "sha-256=0"}
        if self._delivered and self._etag:
            # One byte is asked for again, since a range cannot be empty.
            return self._headers | {"Range": f"bytes={self._delivered - 1}-", "If-Range": self._etag}
        return self._headers

    async def _new_chunks(self, response: httpx.Response) -> AsyncGenerator[bytes, None]:
        """Yield the bytes that no earlier request has brought."""
        is_range = response.status_code == 206
        if "Sluice-Shape" not in response.headers or ("Range" in self._span.headers and not is_range):
            raise not_a_hub(self._hub.config.url, response.status_code)
        # Unless the hub has found the file unchanged, the delivered bytes all come again, and must be the same.
        is_resumed = is_range and self._span.is_whole
        to_skip = 1 if is_resumed else self._delivered
        skipped = hashlib.sha256()
        async with aclosing(self._hub.chunks(response)) as chunks:
            async for data in chunks:
                if to_skip:
                    repeated, data = data[:to_skip], data[to_skip:]
                    skipped.update(repeated)
                    to_skip -= len(repeated)
                    if not to_skip and not is_resumed and skipped.digest() != self._digest.digest():
                        raise self._changed()
                if data:
                    self._etag = response.headers.get("ETag")
                    yield data
        if to_skip:
            raise self._changed()

    def _changed(self) -> SluiceError:
        message = f"{self._query['path']!r} changed while its read was interrupted"
        return error("source_changed", message, "Read it again from the start.", retryable=True)

    async def _verify(self, response: httpx.Response) -> None:
        is_part = "Range" in self._span.headers
        header = response.headers.get("Content-Digest" if is_part else "Repr-Digest", "")
        sent: str | None
        if match := re.search(r"sha-256=:([A-Za-z0-9+/]{43}=):", header):
            sent = b64decode(match[1]).hex()
        elif is_part and "Sluice-Provider" not in response.headers:
            return  # The hub has cut the range from a copy of the whole file, and has a digest only of that.
        else:  # The digest came as a trailer, which httpx drops.
            receipt = await work.show(self._hub, response.headers.get("Sluice-Work", ""))
            sent = (await work.wait(self._hub, receipt)).sha256
        check_digest(self._delivered, self._digest.hexdigest(), sent)
