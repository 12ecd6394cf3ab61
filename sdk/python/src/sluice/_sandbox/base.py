"""What all calls on a sandbox need."""

from __future__ import annotations

from collections.abc import Sequence

from .. import _encode as encode
from .._encode import StrPath
from .._hub import Hub


class SandboxBase:
    name: str

    def __init__(self, hub: Hub, name: str) -> None:
        self.name = name
        self._hub = hub
        self._route = encode.sandbox_route(name)

    def __repr__(self) -> str:
        return f"<sluice sandbox {self.name}>"

    def _query(self, path: StrPath, follow_links: bool) -> dict[str, str | int | Sequence[str] | None]:
        return {"path": encode.guest_path(path), "follow_links": follow_links, "wait": self._hub.wait}
