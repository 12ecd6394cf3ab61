"""Submits a durable work, waits for it, and cancels it if its caller gives up."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from . import _decode as decode
from . import _encode as encode
from ._decode import JSON
from ._encode import Duration
from ._errors import SluiceError, error
from ._hub import Hub
from ._models import Receipt

# The hub carries a blob under this size inside the work's own messages.
INLINE_SIZE = 64 << 10


def route(id: str) -> str:
    return encode.record_route("work", id)


def submission(hub: Hub, sandbox: str, request: JSON, **fields: object) -> JSON:
    return {"sandbox": sandbox, "request": request, "wait": hub.wait, **fields}


async def show(hub: Hub, id: str, wait: str | None = None) -> Receipt:
    """Return a work's receipt, once the work has ended or `wait` has passed."""
    return decode.receipt(await hub.call("GET", route(id), {"wait": wait}))


async def wait(hub: Hub, receipt: Receipt, timeout: Duration | None = None) -> Receipt:
    """Return a work's final receipt, or raise the work's failure."""
    began = time.monotonic()
    timeout = None if timeout is None else encode.seconds(timeout)
    while not receipt.ended:
        asked = time.monotonic()
        if timeout is None:
            receipt = await show(hub, receipt.id, hub.long_poll)
        elif (left := began + timeout - asked) > 0:
            receipt = await show(hub, receipt.id, f"{min(left, 5):.3f}s")
        else:
            raise error("timeout", f"work {receipt.id} has not ended within {timeout} seconds", "It goes on.", True)
        # A cache, or a hub that is stopping, can answer at once. The client must not spin then.
        if not receipt.ended and time.monotonic() - asked < 0.1:
            await hub.runtime.sleep(0.1)
    return checked(receipt)


def checked(receipt: Receipt) -> Receipt:
    """Return a receipt, or raise its failure."""
    if receipt.error is not None:
        receipt.error.receipt = receipt
        raise receipt.error
    return receipt


@asynccontextmanager
async def canceling(hub: Hub, id: str) -> AsyncIterator[None]:
    """Cancel a work if the code inside fails, is interrupted, or belongs to a task that is canceled."""
    hub.open_works.add(id)
    try:
        yield
    except BaseException as cause:
        has_ended = isinstance(cause, SluiceError) and cause.receipt is not None and cause.receipt.id == id
        if not has_ended:
            await clean_up(hub, route(id))
        raise
    finally:
        hub.open_works.discard(id)


async def clean_up(hub: Hub, route: str) -> None:
    """Cancel a work or drop its output. If this fails, the hub does the same by itself after a while."""
    with hub.runtime.shield(), suppress(SluiceError):
        await hub.call_once("DELETE", route, timeout=10)
