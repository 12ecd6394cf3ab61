"""The calls that let someone without a key make one transfer."""

from __future__ import annotations

from base64 import b64encode

from .. import _decode as decode
from .. import _encode as encode
from .._decode import JSON
from .._encode import Duration, StrPath
from .._errors import invalid
from .._hub import idempotent
from .._models import Ticket
from .base import SandboxBase


class TicketCalls(SandboxBase):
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
        return decode.ticket(await self._hub.call("POST", "/v1/tickets", headers=idempotent(), body=request))
