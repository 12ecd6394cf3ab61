"""The calls that read a sandbox, and change nothing."""

from __future__ import annotations

import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from .. import _decode as decode
from .. import _encode as encode
from .._encode import Patterns, Query, StrPath
from .._models import (
    Chunk,
    Entry,
    Event,
    Receipt,
    SandboxDetails,
    SearchResult,
    Skip,
)
from .._read import FileRead, span
from .base import SandboxBase

_log = logging.getLogger("sluice")


class ReadingCalls(SandboxBase):
    async def info(self) -> SandboxDetails:
        """Describe the sandbox: its state, user, working directory and mounts."""
        return decode.sandbox_details(await self._hub.call("GET", self._route, {"wait": self._hub.wait}))

    async def stat(self, path: StrPath, *, digest: bool = False, follow_links: bool = False) -> Entry:
        """Describe a path. A file's entry has its `etag` and, with `digest`, its `sha256`."""
        query = {**self._query(path, follow_links), "digest": digest}
        return decode.entry(await self._hub.call("GET", self._route + "/stat", query))

    async def list(
        self,
        path: StrPath = "/",
        *,
        recursive: bool = False,
        max_depth: int | None = None,
        include: Patterns = (),
        exclude: Patterns = (),
        gitignore: bool = False,
        follow_links: bool = False,
        on_skip: Callable[[Skip], object] | None = None,
    ) -> AsyncGenerator[Entry, None]:
        """Yield the entries of a directory. All of them come from one reading of it, however many pages that takes.

        With `recursive` or `max_depth`, the listing goes on into subdirectories. The filters only select among the
        listed entries, so `include="**/*.py"` needs one of those two to find files further down.

        What could not be listed is passed to `on_skip` at the end, or else logged as a warning.
        """
        filters = _filters(max_depth, include, exclude, gitignore)
        query = {**self._query(path, follow_links), **filters, "recursive": recursive}
        async for page in self._hub.pages(self._route + "/list", query, {"Prefer": "sluice-receipt"}):
            for item in page["items"]:
                yield decode.entry(item)
            if "receipt" in page:
                _report_skips(decode.receipt(page["receipt"]), on_skip)

    async def search(
        self,
        pattern: str,
        path: StrPath = "/",
        *,
        fixed: bool = False,
        ignore_case: bool = False,
        context: int | None = None,
        max_count: int | None = None,
        limit: int | None = None,
        max_depth: int | None = None,
        include: Patterns = (),
        exclude: Patterns = (),
        gitignore: bool = False,
        follow_links: bool = False,
    ) -> SearchResult:
        """Find the lines that match a regular expression of RE2 or, with `fixed`, that contain a text.

        The host searches, and skips binary files. It gives `limit` matches, by default 1,000, and at most `max_count`
        from each file, with `context` lines before and after each.
        """
        query = {
            **self._query(path, follow_links),
            **_filters(max_depth, include, exclude, gitignore),
            "pattern": pattern,
            "fixed": fixed,
            "ignore_case": ignore_case,
            "context": context,
            "max_count": max_count,
            "limit": limit,
        }
        return decode.search_result(await self._hub.call("GET", self._route + "/search", query))

    async def watch(
        self,
        path: StrPath,
        *,
        max_depth: int | None = None,
        include: Patterns = (),
        exclude: Patterns = (),
        gitignore: bool = False,
        follow_links: bool = False,
    ) -> AsyncGenerator[Event, None]:
        """Yield the changes below a directory, until the generator is closed.

        The first event is "ready". The event "overflow" means that changes may have been missed, as in an outage.
        """
        query = {**self._query(path, follow_links), **_filters(max_depth, include, exclude, gitignore)}
        was_ready = False
        async with aclosing(self._hub.lines(self._route + "/watch", query)) as lines:
            async for line in lines:
                event = decode.event(line)
                yield Event("overflow", None) if was_ready and event.type == "ready" else event
                was_ready = True

    async def read(
        self,
        path: StrPath,
        *,
        offset: int = 0,
        length: int | None = None,
        lines: tuple[int, int | None] | None = None,
        tail: int | None = None,
        if_match: str | None = None,
        follow_links: bool = False,
    ) -> bytes:
        """Return a file's bytes, or only a part of them.

        The part is `length` bytes from `offset`, which counts from the end if it is negative; or the `lines` from a
        first to a last, counted from 1; or the last `tail` lines. What lies beyond the end is left out. With
        `if_match`, the file must have that ETag.
        """
        chunks = self.read_stream(
            path, offset=offset, length=length, lines=lines, tail=tail, if_match=if_match, follow_links=follow_links
        )
        return b"".join([chunk async for chunk in chunks])

    async def read_text(
        self,
        path: StrPath,
        *,
        encoding: str = "utf-8",
        errors: str = "strict",
        lines: tuple[int, int | None] | None = None,
        tail: int | None = None,
        follow_links: bool = False,
    ) -> str:
        """Return a file, or some of its lines, as text. Its line ends are not changed."""
        content = await self.read(path, lines=lines, tail=tail, follow_links=follow_links)
        return content.decode(encoding, errors)

    async def read_stream(
        self,
        path: StrPath,
        *,
        offset: int = 0,
        length: int | None = None,
        lines: tuple[int, int | None] | None = None,
        tail: int | None = None,
        if_match: str | None = None,
        follow_links: bool = False,
    ) -> AsyncGenerator[bytes, None]:
        """Yield in pieces what `read` returns. The digest is checked after the last piece."""
        query = self._query(path, follow_links)
        part = span(offset, length, lines, tail)
        file_read = FileRead(self._hub, self._route + "/file", query, encode.if_match_header(if_match), part)
        async with aclosing(file_read.chunks()) as chunks:
            async for chunk in chunks:
                yield chunk

    async def follow(
        self, path: StrPath, *, tail: int | None = None, follow_links: bool = False
    ) -> AsyncGenerator[Chunk, None]:
        """Yield a file, or its last `tail` lines, and then what is appended to it, until the generator is closed."""
        query = {**self._query(path, follow_links), "follow": True, "tail": tail}
        was_ready = False
        async with aclosing(self._hub.lines(self._route + "/file", query)) as lines:
            async for line in lines:
                query["cursor"] = line.get("cursor", query.get("cursor"))
                chunk = decode.chunk(line)
                if not (was_ready and chunk.event == "ready"):
                    yield chunk
                was_ready = True


def _filters(max_depth: int | None, include: Patterns, exclude: Patterns, gitignore: bool) -> Query:
    return {
        "max_depth": max_depth,
        "include": encode.patterns(include),
        "exclude": encode.patterns(exclude),
        "gitignore": gitignore,
    }


def _report_skips(receipt: Receipt, on_skip: Callable[[Skip], object] | None) -> None:
    for skip in receipt.skipped:
        if on_skip is not None:
            on_skip(skip)
        else:
            _log.warning("the listing of %r skipped %r: %s", receipt.path, skip.path, skip.reason)
    if unlisted := receipt.skipped_total - len(receipt.skipped):
        _log.warning("the listing of %r skipped %d more entries", receipt.path, unlisted)
