"""Turns a caller's arguments into what the hub takes."""

from __future__ import annotations

import json
import os
import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import PurePath
from urllib.parse import quote, urlencode

from ._decode import JSON
from ._errors import invalid

StrPath = str | os.PathLike[str]
Duration = float | timedelta
Patterns = str | Sequence[str]
# The name of a sandbox, and a path in that sandbox.
Remote = tuple[str, StrPath]
Query = Mapping[str, str | int | Sequence[str] | None]

_LABEL = r"[A-Za-z0-9][A-Za-z0-9_.-]*"


def sandbox_name(name: str) -> str:
    if not re.fullmatch(f"{_LABEL}(@{_LABEL})?", name):
        raise invalid(f"{name!r} is not a sandbox's name", "Give NAME or NAME@PROVIDER.")
    return name


def sandbox_route(name: str) -> str:
    return "/v1/sandboxes/" + sandbox_name(name)


def bundle_name(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(_LABEL, name):
        remedy = "Give text that starts with a letter or a digit, and has only letters, digits, '_', '.' and '-'."
        raise invalid(f"{name!r} is not a bundle's id or name", remedy)
    return name


def bundle_route(name: str) -> str:
    return "/v1/bundles/" + bundle_name(name)


def provider_route(name: str) -> str:
    if not re.fullmatch(_LABEL, name):
        raise invalid(f"{name!r} is not a provider's name", "Give the name that providers() lists.")
    return "/v1/providers/" + name


def record_id(id: str) -> str:
    # A secret that is given by mistake must reach neither a URL nor an error.
    if not re.fullmatch("[a-z0-9]{1,26}", id):
        raise invalid("that is not an id", "Give the id of the work or the key, and not a secret.")
    return id


def record_route(collection: str, id: str) -> str:
    return f"/v1/{collection}/{record_id(id)}"


def guest_path(path: StrPath) -> str:
    text = path.as_posix() if isinstance(path, PurePath) else os.fspath(path)
    # An unset variable must not stand for the whole sandbox.
    if not text:
        raise invalid("the path in the sandbox is empty", 'Give "/" for the top of the sandbox.')
    return text


def remote(given: Remote) -> tuple[str, str]:
    if not (isinstance(given, (tuple, list)) and len(given) == 2 and isinstance(given[0], str)):
        raise invalid(f"{given!r} is not a sandbox's name with a path", 'Give a pair, such as ("job-7", "/work").')
    return sandbox_name(given[0]), guest_path(given[1])


def path_json(path: str) -> str | JSON:
    """Return a path as a submission takes it, which is in base64 if it is not UTF-8."""
    try:
        path.encode()
    except UnicodeEncodeError:
        return {"b64": b64encode(path.encode(errors="surrogateescape")).decode()}
    return path


def patterns(given: Patterns) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def request_in(path: StrPath, owner: tuple[int, int] | None, follow_links: bool) -> JSON:
    """Return the request for a copy into a sandbox, without the shape of its bytes."""
    text = guest_path(path)
    placement = {"directory": text.endswith("/"), "owner": owner and {"uid": owner[0], "gid": owner[1]}}
    return {"kind": "in", "path": path_json(text), "placement": placement, "follow_links": follow_links}


def idempotency_header(key: str | None, suffix: str = "") -> dict[str, str]:
    """Return the header for a caller's own idempotency key, if there is one."""
    if key is None:
        return {}
    # An unset variable must not make unrelated calls repeats of each other.
    if not key:
        raise invalid("the idempotency key is empty", "Give None if the call is not going to be repeated.")
    # Not all text survives in a header.
    return {"Idempotency-Key": quote(key + suffix, safe="", errors="surrogatepass")}


def etag(given: str) -> str:
    """Return an ETag without its quotes."""
    bare = given.strip('"')
    if not re.fullmatch(r"[!#-~]+", bare):
        raise invalid(f"if_match is {given!r}, which is not an ETag", "Give the etag from stat(), or a SHA-256 in hex.")
    return bare


def if_match_header(given: str | None) -> dict[str, str]:
    if given is None:
        return {}
    return {"If-Match": "*" if given == "*" else f'"{etag(given)}"'}


def seconds(duration: Duration) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


def nanoseconds(duration: Duration | None) -> int | None:
    if duration is None:
        return None
    # The hub would take a zero for no limit at all.
    if not 1e-9 <= seconds(duration) < 2**63 / 1e9:
        raise invalid(f"{duration} is not a usable duration", "Give a positive number of seconds, or None.")
    return round(seconds(duration) * 1e9)


def duration_text(duration: Duration | None) -> str | None:
    return None if duration is None else f"{nanoseconds(duration)}ns"


def query_string(query: Query) -> str:
    """Encode the parameters that are set. An older hub would refuse one that it does not know, even if it is false."""
    given = {name: "true" if value is True else value for name, value in query.items() if _is_set(value)}
    return urlencode(given, doseq=True, quote_via=quote, errors="surrogateescape")


def body(value: JSON) -> bytes:
    """Encode the fields that are set, as `query_string` does."""
    try:
        return json.dumps(_set_fields(value), ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise invalid("an argument, a variable, a pattern or a name is not valid Unicode") from None


def _set_fields(value: JSON) -> JSON:
    return {
        name: _set_fields(member) if isinstance(member, dict) else member
        for name, member in value.items()
        if _is_set(member)
    }


def _is_set(value: object) -> bool:
    return value is not None and value is not False and value != []
