"""The calls that show what the hub is doing and has done: works, audit records and usage."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any, Literal

from . import _decode as decode
from . import _encode as encode
from ._decode import JSON
from ._encode import Query, StrPath
from ._hub import Hub
from ._models import Receipt

# The hub adds up all the records again for each page of usage, so the pages are large.
_USAGE_PAGE_SIZE = 20_000


@dataclass(frozen=True)
class AuditRecord:
    """One line of the audit log."""

    time: datetime | None
    event: str
    key: str | None
    """The id of the caller's API key."""
    key_name: str | None
    address: str | None
    """The caller's IP address, which the log calls "from"."""
    request_id: str | None
    work: str | None
    kind: str | None
    sandbox: str | None
    path: str | None
    fields: Mapping[str, Any] = field(repr=False, hash=False)
    """The whole record as the hub has sent it. Each event has further fields of its own."""


@dataclass(frozen=True)
class Usage:
    """The sums of the works that have ended, for one key, one sandbox or one host."""

    key: str | None
    key_name: str | None
    sandbox: str | None
    provider: str | None
    calls: int
    failures: int
    bytes: int
    """The sum of `bytes_in` and `bytes_out`."""
    bytes_in: int
    """The bytes of files that went towards sandboxes."""
    bytes_out: int
    """The bytes of files, and of commands' output, that came from sandboxes."""


class ActivityCalls:
    _hub: Hub

    async def works(
        self,
        *,
        open: bool = False,
        state: str | None = None,
        kind: str | None = None,
        sandbox: str | None = None,
        provider: str | None = None,
        key: str | None = None,
        request_id: str | None = None,
    ) -> AsyncGenerator[Receipt, None]:
        """Yield the works that the key may see and that match all given filters, newest first.

        `open` chooses the works that have not ended, `sandbox` is a glob, and `key` is the id of an API key. These
        receipts count their skips, but do not list them.
        """
        query = {
            **_filters(sandbox, key),
            "open": open,
            "state": state,
            "kind": kind,
            "provider": provider,
            "request_id": request_id,
        }
        async for item in self._hub.items("/v1/work", query):
            yield decode.receipt(item)

    async def audit(
        self,
        *,
        path: StrPath | None = None,
        sandbox: str | None = None,
        key: str | None = None,
        event: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> AsyncGenerator[AuditRecord, None]:
        """Yield the audit records that match all given filters, newest first. The key needs "observe" or "admin".

        `path` chooses all that has read or changed that path or anything below it, or may have. `sandbox` is a glob,
        and `key` is the id of an API key. A time without a time zone is local time.
        """
        query = {
            **_filters(sandbox, key),
            **_period(since, until),
            "path": None if path is None else encode.guest_path(path),
            "event": event,
        }
        async for item in self._hub.items("/v1/audit", query):
            yield _audit_record(item)

    async def usage(
        self,
        by: Literal["key", "sandbox", "provider"],
        *,
        sandbox: str | None = None,
        key: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> AsyncGenerator[Usage, None]:
        """Yield the calls and bytes of each key, sandbox or host. The filters and permissions are those of `audit`."""
        query = {**_filters(sandbox, key), **_period(since, until), "by": by, "limit": _USAGE_PAGE_SIZE}
        async for item in self._hub.items("/v1/usage", query):
            yield _usage(item)


def _filters(sandbox: str | None, key: str | None) -> Query:
    return {"sandbox": sandbox, "key": None if key is None else encode.record_id(key)}


def _period(since: datetime | None, until: datetime | None) -> Query:
    times = {"since": since, "until": until}
    return {name: time.astimezone(timezone.utc).isoformat() for name, time in times.items() if time is not None}


def _audit_record(value: JSON) -> AuditRecord:
    return AuditRecord(
        time=decode.time(value["time"]),
        event=value["event"],
        key=value.get("key"),
        key_name=value.get("key_name"),
        address=value.get("from"),
        request_id=value.get("request_id"),
        work=value.get("work"),
        kind=value.get("kind"),
        sandbox=value.get("sandbox"),
        path=value.get("path"),
        fields=value,
    )


def _usage(value: JSON) -> Usage:
    return Usage(
        key=value.get("key"),
        key_name=value.get("key_name"),
        sandbox=value.get("sandbox"),
        provider=value.get("provider"),
        calls=value["calls"],
        failures=value["failures"],
        bytes=value["bytes"],
        bytes_in=value["bytes_in"],
        bytes_out=value["bytes_out"],
    )
