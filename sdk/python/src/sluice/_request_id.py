"""The id by which a caller finds its own requests in receipts, audit records and the logs of both daemons."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ._errors import invalid

_current = ContextVar("sluice_request_id", default="")


@contextmanager
def request_id(id: str) -> Iterator[None]:
    """Give an id to all requests that are made inside the block, and by the tasks that are started there.

    The id appears in receipts, in audit records, and in the logs of the hub and the agent. It overrides
    SLUICE_REQUEST_ID. A generator makes its requests while it is iterated, so iterate it inside the block.
    """
    token = _current.set(checked(id))
    try:
        yield
    finally:
        _current.reset(token)


def current() -> str:
    return _current.get()


def checked(id: str) -> str:
    # The hub would cut a longer id short, and other characters do not survive in a header.
    if not re.fullmatch("[ -~]{1,128}", id) or id != id.strip():
        raise invalid(
            f"{id!r} cannot be a request id", "Give 1 to 128 printable ASCII characters, with no space at either end."
        )
    return id
