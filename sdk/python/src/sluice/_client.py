"""The asynchronous client, on which the blocking one is built."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Sequence
from typing import Literal

from . import _config as config
from . import _decode as decode
from . import _encode as encode
from . import _work as work
from ._encode import Duration, StrPath
from ._errors import error
from ._hub import Hub, new_token
from ._models import Key, Receipt, SandboxSummary
from ._process import AsyncProcess
from ._runtime import AsyncRuntime, Runtime
from ._sandbox import AsyncSandbox

Permission = Literal["read", "write", "exec", "admin"]


class AsyncClient:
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

    def __repr__(self) -> str:
        return f"<sluice client of {self._hub.config.url}>"

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Cancel the copies and the foreground commands that are still under way, and close the connections."""
        for id in list(self._hub.open_works):
            await work.clean_up(self._hub, work.route(id))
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

    async def receipt(self, id: str) -> Receipt:
        """Return how a work stands now. A work that has failed is not an error of this call."""
        return await work.show(self._hub, id)

    async def wait(self, id: str, timeout: Duration | None = None) -> Receipt:
        """Wait until a work, such as that of a ticket, has ended. Raise its failure if it has one."""
        return await work.wait(self._hub, await work.show(self._hub, id), timeout)

    async def cancel(self, id: str) -> Receipt:
        """Cancel a work, or withdraw a ticket. The receipt says whether that came in time."""
        return decode.receipt(await self._hub.call("DELETE", work.route(id)))

    async def whoami(self) -> Key:
        """Describe the client's own key."""
        return decode.key(await self._hub.call("GET", "/v1/whoami"))

    async def create_key(
        self,
        allow: Sequence[Permission],
        *,
        sandbox: str | None = None,
        name: str | None = None,
        ttl: Duration | None = None,
    ) -> Key:
        """Make a key, which the glob `sandbox` may limit. Its `secret` is given only now."""
        if sandbox == "":
            raise error("invalid_request", "the glob of sandboxes is empty", "Give None for a key to every sandbox.")
        request = {"allow": list(allow), "sandbox": sandbox, "name": name, "ttl": encode.duration_text(ttl)}
        return decode.key(await self._hub.call("POST", "/v1/keys", None, {"Idempotency-Key": new_token()}, request))

    async def keys(self) -> AsyncGenerator[Key, None]:
        """Yield the hub's keys."""
        async for page in self._hub.pages("/v1/keys", {"limit": 500}):
            for item in page["items"]:
                yield decode.key(item)

    async def revoke_key(self, id: str) -> Key:
        """End a key, together with its tickets, transfers and commands."""
        return decode.key(await self._hub.call("DELETE", encode.record_route("keys", id)))
