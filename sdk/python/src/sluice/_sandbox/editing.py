"""The calls that change one path in a sandbox. An edit also reads the file."""

from __future__ import annotations

from collections.abc import Mapping

from .. import _decode as decode
from .. import _encode as encode
from .. import _work as work
from .._download import Progress
from .._edit import edit
from .._encode import Query, StrPath
from .._models import Receipt
from .._source import Data, source_of
from .._upload import Upload
from .reading import ReadingCalls


class EditingCalls(ReadingCalls):
    async def write(
        self,
        path: StrPath,
        data: Data,
        *,
        mode: int | None = None,
        owner: tuple[int, int] | None = None,
        if_match: str | None = None,
        create: bool = False,
        follow_links: bool = False,
        progress: Progress | None = None,
    ) -> Receipt:
        """Write a file whole or not at all, from text, bytes, a binary file or chunks of bytes.

        Missing parents are made. Without `mode`, a file that exists keeps its own. The `owner` is a uid and a gid, and
        by default the sandbox's user. With `if_match`, the file must still have that ETag or SHA-256, and with `create`
        it must not exist; otherwise the error is a PreconditionFailedError.
        """
        source = source_of(data, self._hub.runtime)
        request = encode.request_in(path, owner, follow_links)
        request["shape"] = {"format": "file", "mode": mode, "size": source.expected_size}
        if if_match is not None or create:
            request["condition"] = {
                "if_match": None if if_match is None else [encode.etag(if_match)],
                "if_none_match": ["*"] if create else None,
            }

        def on_sent() -> None:
            if progress is not None:
                progress(source.size, source.size if source.ended else source.expected_size)

        return await Upload(self._hub, work.submission(self._hub, self.name, request), source, on_sent).run()

    async def edit(
        self, path: StrPath, old: str, new: str, *, replace_all: bool = False, follow_links: bool = False
    ) -> Receipt:
        r"""Replace a text in a file of up to 16 MiB, which keeps its mode and owner.

        The text must occur exactly once, unless `replace_all` is set; otherwise the code is "conflict". Editors that
        work at once lose none of each other's changes. If all lines of the file end in CRLF, "\n" stands for CRLF.
        """
        return await edit(self, self._hub.runtime, path, old, new, replace_all, follow_links)

    async def mkdir(self, path: StrPath, *, follow_links: bool = False) -> Receipt:
        """Make a directory and its missing parents. It is no error if the directory exists."""
        return await self._change("POST", "/mkdir", self._query(path, follow_links))

    async def remove(
        self, path: StrPath, *, recursive: bool = False, if_match: str | None = None, follow_links: bool = False
    ) -> Receipt:
        """Remove a file or a link or, with `recursive`, a directory and all that is in it."""
        query = {**self._query(path, follow_links), "recursive": recursive}
        return await self._change("DELETE", "/file", query, encode.if_match_header(if_match))

    async def move(self, path: StrPath, to: StrPath, *, follow_links: bool = False) -> Receipt:
        """Rename a file or a directory. If `to` is a directory or ends in a slash, move it in there."""
        return await self._change("POST", "/move", {**self._query(path, follow_links), "to": encode.guest_path(to)})

    async def _change(self, method: str, route: str, query: Query, headers: Mapping[str, str] | None = None) -> Receipt:
        return decode.receipt(await self._hub.change(method, self._route + route, query, headers))
