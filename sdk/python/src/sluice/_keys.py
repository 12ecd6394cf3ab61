"""The calls that describe, make, rotate and revoke API keys."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from . import _decode as decode
from . import _encode as encode
from ._config import Config
from ._decode import JSON
from ._encode import Duration
from ._errors import invalid
from ._hub import Hub, idempotent
from ._runtime import Runtime

Permission = Literal["read", "write", "exec", "observe", "admin"]


@dataclass(frozen=True)
class Key:
    """An API key."""

    id: str
    name: str | None
    allow: tuple[str, ...]
    created_at: datetime | None
    expires_at: datetime | None
    revoked_at: datetime | None
    secret: str | None = field(repr=False)
    """Only `create_key`, `rotate_key` and `login` give it."""
    sandboxes: tuple[str, ...] = ()
    """The globs of the sandboxes to which the key is limited. If there are none, it may use every sandbox."""
    paths: tuple[str, ...] = ()
    """The paths to which the key is limited. If there are none, it may use every path."""
    rate_limit: float | None = None
    """How many requests the key may make in a second."""
    quota_bytes: int | None = None
    """The key's own quota, which takes the place of the hub's."""
    created_by: str | None = None
    """The id of the key that made this one."""
    subject: str | None = None
    """The subject and the issuer of the OIDC token for which the key was given."""
    used_at: datetime | None = None
    """When the key was last used, to within a minute. Only `keys` gives it."""
    rotated_at: datetime | None = None
    grace_ends_at: datetime | None = None
    """Until this time, the hub accepts the secret that the key had before it was rotated."""
    also_revoked: tuple[str, ...] = ()
    """The ids of the keys that `revoke_key` has revoked together with this one."""


class KeyCalls:
    _hub: Hub

    async def whoami(self) -> Key:
        """Describe the client's own key."""
        return _key(await self._hub.call("GET", "/v1/whoami"))

    async def create_key(
        self,
        allow: Permission | Sequence[Permission],
        *,
        sandbox: str | Sequence[str] | None = None,
        paths: str | Sequence[str] | None = None,
        name: str | None = None,
        ttl: Duration | None = None,
        rate_limit: float | None = None,
        quota_bytes: int | None = None,
    ) -> Key:
        """Make a key. Its `secret` is given only now.

        `sandbox` limits the key to the sandboxes that match one glob or any of several. `paths` limits it to some paths
        and what lies below them; such a key cannot have "exec", "observe" or "admin".
        `rate_limit` is in requests a second.
        """
        request = {
            "allow": encode.patterns(allow),
            "paths": _scope("paths", paths),
            "name": name,
            "ttl": encode.duration_text(ttl),
            "rate_limit": _limit("rate_limit", rate_limit),
            "quota_bytes": _limit("quota_bytes", quota_bytes),
        }
        globs = _scope("sandbox", sandbox)
        # An older hub knows only the field for one glob.
        body = request | ({"sandbox": globs[0]} if len(globs) == 1 else {"sandboxes": globs})
        return _key(await self._hub.call("POST", "/v1/keys", headers=idempotent(), body=body))

    async def keys(self) -> AsyncGenerator[Key, None]:
        """Yield the hub's keys. An admin that is limited to some sandboxes sees itself and the keys made from it."""
        async for item in self._hub.items("/v1/keys", {}):
            yield _key(item)

    async def rotate_key(self, id: str, *, grace: Duration | None = None) -> Key:
        """Give a key a new `secret`. The key keeps its id, work, bundles, tickets and idempotency keys.

        The hub accepts the old secret for the length of `grace`, which is an hour by default and may be 0.
        """
        is_immediate = grace is not None and encode.seconds(grace) == 0
        body = {"grace": "0s" if is_immediate else encode.duration_text(grace)}
        route = encode.record_route("keys", id) + "/rotate"
        return _key(await self._hub.call("POST", route, headers=idempotent(), body=body))

    async def revoke_key(self, id: str, *, cascade: bool = False) -> Key:
        """End a key, together with its tickets, transfers and commands.

        With `cascade`, also end the keys that it has made, those that they have made, and so on.
        """
        return _key(await self._hub.call("DELETE", encode.record_route("keys", id), {"cascade": cascade}))


async def login(config: Config, runtime: type[Runtime], token: str) -> Key:
    hub = Hub(config, runtime)
    try:
        return _key(await hub.call("POST", "/v1/login", body={"token": token.strip()}))
    finally:
        with hub.runtime.shield():
            await hub.runtime.close()


def _scope(name: str, given: str | Sequence[str] | None) -> list[str]:
    if given is None:
        return []
    values = encode.patterns(given)
    # An unset variable or an empty list must not give a key to everything.
    if not values or not all(values):
        raise invalid(f"{name} is empty, or has an empty value", "Give None for a key without this limit.")
    return values


def _limit(name: str, given: float | None) -> float | None:
    # The hub would take a zero for no limit at all.
    if given is not None and not given > 0:
        raise invalid(f"{name} must be positive", "Give None for the limit of the key that makes this one.")
    return given


def _key(value: JSON) -> Key:
    sandbox = value.get("sandbox")
    return Key(
        id=value["id"],
        name=value.get("name"),
        allow=tuple(value["allow"]),
        created_at=decode.time(value["created_at"]),
        expires_at=decode.time(value.get("expires_at")),
        revoked_at=decode.time(value.get("revoked_at")),
        secret=value.get("key"),
        # An older hub sends its one glob, and no list.
        sandboxes=tuple(value.get("sandboxes", [sandbox] if sandbox else [])),
        paths=tuple(value.get("paths", ())),
        rate_limit=value.get("rate_limit"),
        quota_bytes=value.get("quota_bytes"),
        created_by=value.get("created_by"),
        subject=value.get("subject"),
        used_at=decode.time(value.get("used_at")),
        rotated_at=decode.time(value.get("rotated_at")),
        grace_ends_at=decode.time(value.get("grace_ends_at")),
        also_revoked=tuple(value.get("also_revoked", ())),
    )
