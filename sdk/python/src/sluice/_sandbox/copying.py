"""The calls that copy a file or a tree between a sandbox and the local disk or a bundle."""

from __future__ import annotations

from .. import _bundle as bundles
from .. import _encode as encode
from .. import _work as work
from .._download import Progress, download
from .._encode import Duration, Patterns, StrPath
from .._models import Receipt
from .._place import Placement, place_in_one
from .._selection import Selection
from .._upload import Upload, open_local
from .base import SandboxBase


class CopyingCalls(SandboxBase):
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
        request = Selection(include, exclude, gitignore, allow_empty, strict, follow_links).request(path)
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
        request = Selection(include, exclude, gitignore, allow_empty, strict, follow_links).request(path)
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
