"""The asynchronous client, on which the blocking one is built."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterable

from . import _bundle as bundles
from . import _config as config
from . import _decode as decode
from . import _encode as encode
from . import _keys as keys
from . import _work as work
from ._activity import ActivityCalls
from ._download import Progress
from ._encode import Duration, Patterns, Remote, StrPath
from ._errors import error
from ._hub import Hub
from ._keys import Key, KeyCalls
from ._models import Bundle, Receipt, SandboxSummary
from ._place import Placement, copy_between, place_in_all
from ._process import AsyncProcess
from ._providers import ProviderCalls
from ._runtime import AsyncRuntime, Runtime
from ._sandbox import AsyncSandbox
from ._selection import Selection


class AsyncClient(KeyCalls, ProviderCalls, ActivityCalls):
    """A connection to one hub under one key, for asyncio and Trio. It has the arguments and methods of Client.

    Canceling a task cancels the work of its call. A client belongs to one event loop. Close it, or use it as a
    context manager.
    """

    _runtime: type[Runtime] = AsyncRuntime

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        ca_file: StrPath | None = None,
        config_file: StrPath | None = None,
    ) -> None:
        self._hub = Hub(config.load(url, key, ca_file, config_file), self._runtime)

    @classmethod
    async def login(
        cls, token: str, url: str | None = None, *, ca_file: StrPath | None = None, config_file: StrPath | None = None
    ) -> Key:
        """Exchange the OIDC token of a CI job or a pod for a short-lived key, whose `secret` makes a client.

        The hub is found as it is for a client. No key is needed, and none is sent.
        """
        return await keys.login(config.load_without_key(url, ca_file, config_file), cls._runtime, token)

    def __repr__(self) -> str:
        return f"<sluice client of {self._hub.config.url}>"

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Cancel the copies and the foreground commands that are still under way, and close the connections."""
        for id in list(self._hub.open_works):
            await work.abandon(self._hub, id)
        for id in list(self._hub.temporary_bundles):
            await work.release(self._hub, id)
        self._hub.is_closed = True
        await self._hub.runtime.close()

    def sandbox(self, name: str) -> AsyncSandbox:
        """Return the sandbox NAME, NAME@POOL or NAME@PROVIDER, without contacting the hub."""
        return AsyncSandbox(self._hub, name)

    def process(self, id: str) -> AsyncProcess:
        """Return the handle of a background command that this key has started, without contacting the hub."""
        return AsyncProcess(self._hub, id)

    async def sandboxes(self) -> AsyncGenerator[SandboxSummary, None]:
        """Yield the sandboxes that the key may use, on the hosts that are online.

        If a host fails to list its own, the others still come, and then an error with the code "partial".
        """
        warnings = []
        async for page in self._hub.pages("/v1/sandboxes", {"limit": 500}):
            warnings += page.get("warnings", [])
            for item in page["items"]:
                yield decode.sandbox_summary(item)
        if warnings:
            raise error("partial", "; ".join(warnings))

    async def create_bundle(
        self,
        local: StrPath,
        *,
        name: str | None = None,
        ttl: Duration | None = None,
        include: Patterns = (),
        exclude: Patterns = (),
        strict: bool = False,
        idempotency_key: str | None = None,
        progress: Progress | None = None,
    ) -> Receipt:
        """Upload one local file, or the contents of a local directory, as a bundle. The receipt's `id` is the bundle's.

        `name` can be used wherever that id can. The hub keeps the bundle for `ttl`, by default 7 days. A later call
        with the same `idempotency_key` gives the same bundle, even if the files have changed. The other arguments are
        those of `Sandbox.upload`.
        """
        settings = bundles.settings(name, ttl)
        include = encode.patterns(include)
        exclude = encode.patterns(exclude)
        return await bundles.create_from_disk(
            self._hub, local, settings, include, exclude, strict, idempotency_key, progress
        )

    async def place_bundle(
        self,
        bundle: str,
        destinations: Iterable[Remote],
        *,
        replace: bool = False,
        strict: bool = False,
        owner: tuple[int, int] | None = None,
        follow_links: bool = False,
        idempotency_key: str | None = None,
    ) -> list[Receipt]:
        """Do `Sandbox.place_bundle` for each destination, which is a pair of a sandbox's name and a path.

        Up to 16 copies run at once, and one failure does not stop the others. The receipts are in the order of the
        destinations. If any has failed, the call ends with a PlacementError that has all the receipts.
        """
        placement = Placement(replace, strict, owner, follow_links, idempotency_key)
        return await place_in_all(self._hub, bundle, destinations, placement)

    async def fetch_bundle(
        self, bundle: str, local: StrPath, *, strict: bool = False, progress: Progress | None = None
    ) -> Receipt:
        """Copy a bundle to the local disk, with the rules and the checks of `Sandbox.download`.

        The receipt's `sha256` and `progress` are about the bytes that the hub keeps, which may be compressed.
        """
        return await bundles.fetch(self._hub, bundle, local, strict, progress)

    async def bundle(self, bundle: str) -> Bundle:
        """Describe the bundle that has this id or name."""
        return await bundles.show(self._hub, bundle)

    async def bundles(self) -> AsyncGenerator[Bundle, None]:
        """Yield the bundles that the key may see, newest first."""
        async for item in self._hub.items("/v1/bundles", {}):
            yield decode.bundle(item)

    async def remove_bundle(self, bundle: str) -> Bundle:
        """Remove a bundle, and return what it was. Copies of it that are under way still take effect."""
        return await bundles.remove(self._hub, bundle)

    async def copy_between(
        self,
        source: Remote,
        destination: Remote,
        *,
        include: Patterns = (),
        exclude: Patterns = (),
        gitignore: bool = False,
        allow_empty: bool = False,
        replace: bool = False,
        strict: bool = False,
        owner: tuple[int, int] | None = None,
        follow_links: bool = False,
    ) -> Receipt:
        """Copy one file, or the contents of a directory, from one sandbox to another.

        `source` and `destination` are each a pair of a sandbox's name and a path. The bytes go through the hub, and
        not through this process. The source is read as by `Sandbox.download`, and the destination is written as by
        `Sandbox.upload`. The receipt is that of the destination, with the skips of both sides.
        """
        sandbox, path = encode.remote(source)
        request = Selection(include, exclude, gitignore, allow_empty, strict, follow_links).request(path)
        placement = Placement(replace, strict, owner, follow_links)
        return await copy_between(self._hub, sandbox, request, encode.remote(destination), placement)

    async def receipt(self, id: str) -> Receipt:
        """Return how a work stands now. A work that has failed is not an error of this call."""
        return await work.show(self._hub, id)

    async def wait(self, id: str, timeout: Duration | None = None) -> Receipt:
        """Wait until a work, such as that of a ticket, has ended. Raise its failure if it has one."""
        return await work.wait(self._hub, await work.show(self._hub, id), timeout)

    async def cancel(self, id: str) -> Receipt:
        """Cancel a work, or withdraw a ticket. The receipt says whether that came in time."""
        return decode.receipt(await self._hub.call("DELETE", work.route(id)))
