"""The calls that list the enrolled hosts, and take them out of service and back."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from datetime import datetime

from . import _decode as decode
from . import _encode as encode
from ._decode import JSON
from ._hub import Hub


@dataclass(frozen=True)
class Provider:
    """An enrolled host."""

    name: str
    state: str
    """"online", "offline", "draining", "cordoned", "held" or "revoked"."""
    online: bool
    cordoned: bool
    """Whether the host is given no changes and no commands, whatever its state."""
    queue_depth: int
    """How many works the host has been given that have not ended."""
    pool: str | None
    pool_warning: str | None
    """Why the pool may not find some of the host's sandboxes."""
    version: str | None
    """The version of the host's agent."""
    hub_version: str | None
    address: str | None
    """Where the host last connected from."""
    ephemeral: bool
    enrolled_at: datetime | None
    seen_at: datetime | None
    certificate_expires_at: datetime | None


class ProviderCalls:
    _hub: Hub

    async def providers(
        self,
        *,
        name: str | None = None,
        state: str | None = None,
        pool: str | None = None,
        older_than: str | None = None,
    ) -> AsyncGenerator[Provider, None]:
        """Yield the enrolled hosts that match all given filters. The key needs "observe" or "admin".

        `name` is a glob. `older_than` is a version, or "hub" for the agents that are older than the hub.
        """
        query = {"name": name, "state": state, "pool": pool, "older_than": older_than}
        async for item in self._hub.items("/v1/providers", query):
            yield _provider(item)

    async def provider(self, name: str) -> Provider:
        """Describe one enrolled host."""
        return _provider(await self._hub.call("GET", encode.provider_route(name)))

    async def cordon_provider(self, name: str) -> Provider:
        """Give a host no new changes or commands. Its sandboxes can still be read."""
        return await self._change_provider(name, "cordon")

    async def uncordon_provider(self, name: str) -> Provider:
        """Give a cordoned host changes and commands again."""
        return await self._change_provider(name, "uncordon")

    async def drain_provider(self, name: str) -> Provider:
        """Give a host no new work. This does not wait: the host is drained once its `queue_depth` is 0."""
        return await self._change_provider(name, "drain")

    async def undrain_provider(self, name: str) -> Provider:
        """Give a drained host work again."""
        return await self._change_provider(name, "undrain")

    async def admit_provider(self, name: str) -> Provider:
        """Let a host connect that has been held since the hub was restored from a backup."""
        return await self._change_provider(name, "admit")

    async def _change_provider(self, name: str, action: str) -> Provider:
        return _provider(await self._hub.call("POST", f"{encode.provider_route(name)}/{action}"))


def _provider(value: JSON) -> Provider:
    return Provider(
        name=value["name"],
        state=value["state"],
        online=value["online"],
        cordoned=value.get("cordoned", False),
        queue_depth=value["queue_depth"],
        pool=value.get("pool"),
        pool_warning=value.get("pool_warning"),
        version=value.get("version"),
        hub_version=value.get("hub_version"),
        address=value.get("address"),
        ephemeral=value.get("ephemeral", False),
        enrolled_at=decode.time(value["enrolled_at"]),
        seen_at=decode.time(value.get("seen_at")),
        certificate_expires_at=decode.time(value.get("certificate_expires_at")),
    )
