"""Turns the hub's JSON into values. It passes over the fields that it does not know."""

from __future__ import annotations

import re
from base64 import b64decode
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from . import _models as models
from ._errors import SluiceError, error

JSON = dict[str, Any]


def _exact(value: JSON, name: str) -> str:
    """Return a field of text, from its twin in base64 if it is not UTF-8."""
    if encoded := value.get(name + "_b64"):
        return b64decode(encoded).decode(errors="surrogateescape")
    return str(value.get(name, ""))


def _path(value: str | JSON) -> str:
    return value if isinstance(value, str) else b64decode(value["b64"]).decode(errors="surrogateescape")


def time(text: str | None) -> datetime | None:
    if not text:
        return None
    # Python 3.10 reads neither a "Z" nor a fraction of other than three or six digits.
    text = re.sub(r"\.(\d+)", lambda fraction: "." + fraction[1][:6].ljust(6, "0"), text)
    try:
        return datetime.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:  # A guest can give a file a time that datetime cannot hold.
        return None


def failure(value: JSON) -> SluiceError:
    """Decode a problem document, or the error in a receipt or a stream."""
    message = value.get("message") or value.get("detail", "")
    result = error(value["code"], message, value.get("remedy"), value.get("retryable", False))
    if "receipt" in value:
        result.receipt = receipt(value["receipt"])
    return result


def _skips(receipt: JSON) -> tuple[models.Skip, ...]:
    return tuple(
        models.Skip(_exact(skip, "path"), skip["reason"], skip.get("detail", "")) for skip in receipt["skipped"]
    )


def _exit(value: JSON) -> models.Exit:
    return models.Exit(
        code=value["code"],
        cause=value.get("cause"),
        signal=value.get("signal"),
        message=value.get("message"),
        stdout_cut=value.get("stdout_cut", False),
        stderr_cut=value.get("stderr_cut", False),
    )


def _progress(value: JSON) -> models.WorkProgress:
    return models.WorkProgress(value.get("client_bytes"), value.get("host_bytes"), value.get("total_bytes"))


def _waiting_for(value: JSON) -> models.WaitingFor:
    return models.WaitingFor(value["reason"], value.get("work"))


def receipt(value: JSON) -> models.Receipt:
    return models.Receipt(
        id=value["id"],
        kind=value["kind"],
        state=value["state"],
        sandbox=value["sandbox"],
        path=_exact(value, "path"),
        files=value["files"],
        bytes=value["bytes"],
        sha256=value.get("sha256"),
        skipped=_skips(value),
        skipped_total=value["skipped_total"],
        warning=value.get("warning"),
        args=tuple(value.get("command", {}).get("args", ())),
        exit=_exit(value["exit"]) if "exit" in value else None,
        error=failure(value["error"]) if "error" in value else None,
        created_at=time(value.get("created_at")),
        key=value.get("key"),
        key_name=value.get("key_name"),
        request_id=value.get("request_id"),
        progress=_progress(value["progress"]) if "progress" in value else None,
        waiting_for=_waiting_for(value["waiting_for"]) if "waiting_for" in value else None,
    )


def bundle(value: JSON) -> models.Bundle:
    return models.Bundle(
        id=value["id"],
        name=value.get("name"),
        key=value["key"],
        format=value["format"],
        filename=_path(value.get("filename", "")) or None,
        size=value["size"],
        sha256=value["sha256"],
        source=value.get("source"),
        temporary=value.get("temporary", False),
        created_at=time(value["created_at"]),
        expires_at=time(value["expires_at"]),
    )


def entry(value: JSON) -> models.Entry:
    return models.Entry(
        path=_exact(value, "path"),
        type=value["type"],
        size=value["size"],
        mode=int(value["mode"], 8),
        mtime=time(value.get("mtime")),
        uid=value["uid"],
        gid=value["gid"],
        target=_exact(value, "target") or None,
        etag=value.get("etag"),
        sha256=value.get("sha256"),
    )


def _match(value: JSON) -> models.Match:
    return models.Match(
        path=_exact(value, "path"),
        line=value["line"],
        text=_exact(value, "text"),
        context=value.get("context", False),
        cut=value.get("cut", False),
    )


def search_result(value: JSON) -> models.SearchResult:
    return models.SearchResult(
        matches=tuple(map(_match, value["items"])),
        truncated=value["truncated"],
        limits=tuple(value["receipt"].get("limits", ())),
        skipped=_skips(value["receipt"]),
        skipped_total=value["receipt"]["skipped_total"],
    )


def event(value: JSON) -> models.Event:
    return models.Event(value["event"], _exact(value, "path") or None)


def chunk(value: JSON) -> models.Chunk:
    return models.Chunk(b64decode(value.get("data_b64", "")), value.get("event"))


def output(value: JSON) -> Iterator[models.Output | models.Gap]:
    """Decode a line of a command's output. A heartbeat has nothing in it."""
    if "gap" in value:
        yield models.Gap(value["gap"].get("bytes"))
    if data := _output_bytes(value, "stdout"):
        yield models.Output("stdout", data, value["offset"])
    if data := _output_bytes(value, "stderr"):
        yield models.Output("stderr", data, value["offset"])


def _output_bytes(value: JSON, stream: str) -> bytes:
    return b64decode(value.get(stream + "_b64", "")) or value.get(stream, "").encode()


def sandbox_summary(value: JSON) -> models.SandboxSummary:
    return models.SandboxSummary(
        value["name"], value["provider"], value["source"], value["incarnation"], value.get("state"), value.get("pool")
    )


def sandbox_details(value: JSON) -> models.SandboxDetails:
    user = value.get("user", {})
    return models.SandboxDetails(
        **vars(sandbox_summary(value)),
        uid=user.get("uid"),
        gid=user.get("gid"),
        workdir=_path(value["workdir"]),
        mounts=tuple(map(_path, value["mounts"])),
    )


def ticket(value: JSON) -> models.Ticket:
    return models.Ticket(value["link"], value["url"], value["token"], value["work"], time(value["expires_at"]))
