"""The calls on one sandbox."""

from __future__ import annotations

import logging
import posixpath
from base64 import b64encode
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing

from . import _bundle as bundles
from . import _command as command
from . import _decode as decode
from . import _encode as encode
from . import _work as work
from ._decode import JSON
from ._download import Progress, download
from ._edit import edit
from ._encode import Duration, Patterns, Query, StrPath
from ._errors import invalid
from ._hub import Hub, new_token
from ._models import (
    Chunk,
    Entry,
    Event,
    ExecResult,
    Exit,
    Output,
    Receipt,
    SandboxDetails,
    SearchResult,
    Skip,
    Ticket,
)
from ._place import Placement, place_in_one
from ._process import AsyncProcess
from ._read import FileRead, span
from ._source import Data, source_of
from ._upload import Upload, open_local

_log = logging.getLogger("sluice")


class AsyncSandbox:
    """A sandbox, from `AsyncClient.sandbox`.

    A path in the sandbox starts at its root, and may not hold "..". A symlink in such a path is an error, unless the
    call has `follow_links`; it is then followed inside the sandbox. Patterns have the syntax of a .dockerignore, so
    "*.py" matches only at the top, and "**/*.py" at any depth. Durations are seconds, or a timedelta.
    """

    name: str

    def __init__(self, hub: Hub, name: str) -> None:
        self.name = name
        self._hub = hub
        self._route = encode.sandbox_route(name)

    def __repr__(self) -> str:
        return f"<sluice sandbox {self.name}>"

    def _query(self, path: StrPath, follow_links: bool) -> dict[str, str | int | Sequence[str] | None]:
        return {"path": encode.guest_path(path), "follow_links": follow_links, "wait": self._hub.wait}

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

        The first event is "ready". Whenever changes may have been missed, as across a cut, the event is "overflow".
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

    async def upload(
        self,
        local: StrPath,
        path: StrPath,
        *,
        include: Patterns = (),
        exclude: Patterns = (),
        replace: bool = False,
        strict: bool = False,
        owner: tuple[int, int] | None = None,
        follow_links: bool = False,
        progress: Progress | None = None,
    ) -> Receipt:
        """Copy one local file, or the contents of a local directory, into the sandbox.

        Nothing appears there until all of it has arrived and is verified. A directory is merged into `path`, or with
        `replace` takes its place. A file lands inside `path` if that is a directory or ends in a slash. The receipt
        lists what was skipped, such as a socket; with `strict`, that fails the copy. `progress` is called with the
        bytes that have been sent and their total.
        """
        hub = self._hub
        packer = await open_local(hub, local, encode.patterns(include), encode.patterns(exclude), strict)
        total = None if progress is None else await hub.runtime.offload(packer.measure)
        request = encode.request_in(path, owner, follow_links)
        request["shape"] = packer.shape()
        request["placement"] |= {"name": packer.name_json(), "replace": replace, "strict": strict}
        return await Upload.of_local(hub, work.submission(hub, self.name, request), packer, progress, total).run()

    async def download(
        self,
        path: StrPath,
        local: StrPath,
        *,
        include: Patterns = (),
        exclude: Patterns = (),
        gitignore: bool = False,
        allow_empty: bool = False,
        strict: bool = False,
        follow_links: bool = False,
        progress: Progress | None = None,
    ) -> Receipt:
        """Copy one file, or the contents of a directory, to the local disk.

        Nothing appears there until all of it has arrived and is verified. A directory is merged into `local`. A file
        lands inside `local` if that is a directory or ends in a slash. An `include` that matches nothing is an error,
        unless `allow_empty` is set. The receipt lists what was skipped, such as a link that leads out of the copy; with
        `strict`, that fails the copy. `progress` is called with the bytes that have arrived and their total, if known.
        With `gitignore`, what git would ignore is left out.
        """
        request = encode.request_out(
            path,
            include=include,
            exclude=exclude,
            gitignore=gitignore,
            allow_empty=allow_empty,
            strict=strict,
            follow_links=follow_links,
        )
        return await download(self._hub, self.name, encode.guest_path(path), request, local, progress)

    async def create_bundle(
        self,
        path: StrPath,
        *,
        name: str | None = None,
        ttl: Duration | None = None,
        include: Patterns = (),
        exclude: Patterns = (),
        gitignore: bool = False,
        allow_empty: bool = False,
        strict: bool = False,
        follow_links: bool = False,
        idempotency_key: str | None = None,
    ) -> Receipt:
        """Make a bundle of one file, or of the contents of a directory. The receipt's `id` is the bundle's.

        The bytes go from the host to the hub, and do not pass through this process. `name`, `ttl` and `idempotency_key`
        are those of `Client.create_bundle`, and the other arguments are those of `download`.
        """
        request = encode.request_out(
            path,
            include=include,
            exclude=exclude,
            gitignore=gitignore,
            allow_empty=allow_empty,
            strict=strict,
            follow_links=follow_links,
        )
        settings = bundles.settings(name, ttl)
        return await bundles.create_from_sandbox(self._hub, self.name, request, settings, idempotency_key)

    async def place_bundle(
        self,
        bundle: str,
        path: StrPath,
        *,
        replace: bool = False,
        strict: bool = False,
        owner: tuple[int, int] | None = None,
        follow_links: bool = False,
        idempotency_key: str | None = None,
    ) -> Receipt:
        """Copy the bundle that has this id or name into the sandbox, with the rules and the arguments of `upload`.

        A later call with the same `idempotency_key` and `path` does not copy again if this one has succeeded.
        """
        placement = Placement(replace, strict, owner, follow_links, idempotency_key)
        return await place_in_one(self._hub, bundle, self.name, encode.guest_path(path), placement)

    async def exec(
        self,
        args: Sequence[StrPath],
        *,
        workdir: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        stdin: Data | None = None,
        user: str | None = None,
        timeout: Duration | None = None,
        grace: Duration | None = None,
    ) -> ExecResult:
        """Run a command at most once, and return its output and exit code. A command that fails is not an error.

        No shell reads the arguments. The command starts in the sandbox's own working directory, to which `workdir` may
        be relative. `env` adds to the sandbox's variables. At the `timeout`, or if this call is interrupted, the
        command's processes are killed; with `grace`, they get SIGTERM that long before.
        """
        output = {"stdout": bytearray(), "stderr": bytearray()}
        pieces = self.exec_stream(args, workdir=workdir, env=env, stdin=stdin, user=user, timeout=timeout, grace=grace)
        async for piece in pieces:
            if isinstance(piece, Output):
                output[piece.stream] += piece.data
            else:
                exit = piece
        return ExecResult(bytes(output["stdout"]), bytes(output["stderr"]), exit)

    async def exec_stream(
        self,
        args: Sequence[StrPath],
        *,
        workdir: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        stdin: Data | None = None,
        user: str | None = None,
        timeout: Duration | None = None,
        grace: Duration | None = None,
    ) -> AsyncGenerator[Output | Exit, None]:
        """Run a command as `exec` does. Yield its output as it comes, and last its Exit.

        Closing the generator before then ends the command.
        """
        spec = command.Command(args, await self._workdir(workdir), env, user, timeout, grace)
        source = None if stdin is None or stdin in ("", b"") else source_of(stdin, self._hub.runtime)
        async with aclosing(command.run(self._hub, self.name, spec, source)) as pieces:
            async for piece in pieces:
                yield piece

    async def start(
        self,
        args: Sequence[StrPath],
        *,
        workdir: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        interactive: bool = False,
        user: str | None = None,
        timeout: Duration | None = None,
        grace: Duration | None = None,
    ) -> AsyncProcess:
        """Run a command in the background, and return its handle once it has started.

        With `interactive`, its input stays open for the handle's `write`. The other arguments are those of `exec`.
        """
        spec = command.Command(args, await self._workdir(workdir), env, user, timeout, grace)
        submission = spec.submission(self._hub, self.name, "process", interactive) | {"detach": True}
        receipt = await command.start(self._hub, submission)
        return AsyncProcess(self._hub, receipt.id)

    async def _workdir(self, given: StrPath | None) -> str:
        if given is None:
            return (await self.info()).workdir
        path = encode.guest_path(given)
        return path if path.startswith("/") else posixpath.join((await self.info()).workdir, path)

    async def commands(self) -> AsyncGenerator[Receipt, None]:
        """Yield the key's commands that are running, and those in the background whose output is still kept."""
        async for page in self._hub.pages(self._route + "/commands", {"wait": self._hub.wait, "limit": 500}):
            for item in page["items"]:
                yield decode.receipt(item)

    async def upload_ticket(
        self,
        path: StrPath,
        *,
        archive: bool = False,
        ttl: Duration | None = None,
        max_bytes: int | None = None,
        follow_links: bool = False,
    ) -> Ticket:
        """Return a link to which someone without a key can PUT one file or, with `archive`, a tar to unpack."""
        if max_bytes is not None and max_bytes < 1:
            raise invalid("max_bytes must be positive", "Give None for no limit.")
        return await self._ticket(path, archive, ttl, follow_links, {"direction": "in", "max_bytes": max_bytes})

    async def download_ticket(
        self,
        path: StrPath,
        *,
        archive: bool = False,
        ttl: Duration | None = None,
        filename: str | None = None,
        reusable: bool = False,
        follow_links: bool = False,
    ) -> Ticket:
        """Return a link from which someone without a key can GET one file or, with `archive`, a tar of a directory.

        It works once, unless it is `reusable`. A browser saves the download as `filename`.
        """
        fields = {"direction": "out", "filename": filename, "reusable": reusable}
        return await self._ticket(path, archive, ttl, follow_links, fields)

    async def _ticket(
        self, path: StrPath, archive: bool, ttl: Duration | None, follow_links: bool, fields: JSON
    ) -> Ticket:
        request = {
            "sandbox": self.name,
            "path_b64": b64encode(encode.guest_path(path).encode(errors="surrogateescape")).decode(),
            "format": "tar" if archive else "file",
            "ttl": encode.duration_text(ttl),
            "follow_links": follow_links,
            "wait": self._hub.wait,
            **fields,
        }
        headers = {"Idempotency-Key": new_token()}
        return decode.ticket(await self._hub.call("POST", "/v1/tickets", headers=headers, body=request))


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
