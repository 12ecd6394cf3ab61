"""Submits a durable work, waits for it, and cancels it if its caller gives up."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

from . import _decode as decode
from . import _encode as encode
from ._decode import JSON
from ._encode import Duration
from ._errors import SluiceError, error
from ._hub import Hub, idempotent
from ._models import Receipt
from ._refusal import Interruption, RateLimited

# The hub carries a blob under this size inside the work's own messages.
INLINE_SIZE = 64 << 10


def route(id: str) -> str:
    return encode.record_route("work", id)


def submission(hub: Hub, sandbox: str, request: JSON, **fields: object) -> JSON:
    return {"sandbox": sandbox, "request": request, "wait": hub.wait, **fields}


async def submit(
    hub: Hub, submission: JSON, headers: Mapping[str, str] | None = None, is_temporary: bool = False
) -> Receipt:
    """Submit a work that takes effect without a further request, and cancel it if the caller is interrupted meanwhile.

    With `is_temporary`, such an interruption also drops the work's output.
    """
    headers = idempotent(headers)
    try:
        return decode.receipt(await hub.change("POST", "/v1/work", headers=headers, body=submission))
    except Exception:
        raise
    except BaseException as interrupt:
        # A submission that was waiting for the rate limit has not started a work, and a repeat would start one.
        if isinstance(interrupt.__context__, RateLimited):
            raise
        # The work may have started. Only a repeat can learn which work it is.
        with hub.runtime.shield(), suppress(SluiceError):
            answer = await hub.call_once("POST", "/v1/work", None, headers, submission, timeout=2)
            await abandon(hub, answer["id"])
            if is_temporary:
                await release(hub, answer["id"])
        raise


async def finish(hub: Hub, receipt: Receipt) -> Receipt:
    """Wait for a work that needs nothing more from its caller, and cancel it if that caller gives up."""
    async with canceling(hub, receipt.id):
        return await await_outcome(hub, receipt)


async def await_outcome(hub: Hub, receipt: Receipt) -> Receipt:
    try:
        return await wait(hub, receipt)
    except Interruption as cause:
        raise outcome_unknown(receipt.id, cause) from cause


def outcome_unknown(id: str, cause: Interruption) -> SluiceError:
    return error(
        "outcome_unknown",
        f"the hub has all that the work needs, but no receipt came: {cause.message}",
        f"`sluice work wait {id}` tells whether the change took effect.",
    )


def local_receipt(kind: str, state: str, sandbox: str = "", path: str = "") -> Receipt:
    """Return a receipt for something of which the hub has made no work."""
    counts = {"files": 0, "bytes": 0, "skipped": [], "skipped_total": 0}
    return decode.receipt({"id": "", "kind": kind, "state": state, "sandbox": sandbox, "path": path, **counts})


async def show(hub: Hub, id: str) -> Receipt:
    """Return a work's current receipt."""
    return decode.receipt(await hub.call("GET", route(id)))


async def poll(hub: Hub, id: str, wait: float) -> Receipt:
    """Return a work's receipt, once the work has ended or at most `wait` seconds have passed."""
    return decode.receipt(await hub.poll(route(id), wait))


async def wait(hub: Hub, receipt: Receipt, timeout: Duration | None = None) -> Receipt:
    """Return a work's final receipt, or raise the work's failure."""
    began = time.monotonic()
    timeout = None if timeout is None else encode.seconds(timeout)
    while not receipt.ended:
        asked = time.monotonic()
        if timeout is None:
            receipt = await poll(hub, receipt.id, hub.long_poll)
        elif (left := began + timeout - asked) > 0:
            receipt = await poll(hub, receipt.id, min(left, 5))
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
            await abandon(hub, id)
        raise
    finally:
        hub.open_works.discard(id)


async def abandon(hub: Hub, id: str) -> None:
    """Cancel a work in such a way that a call which repeats its idempotency key starts a new attempt."""
    await _clean_up(hub, route(id), {"Sluice-Retry": "?1"})


async def release(hub: Hub, id: str) -> None:
    """Drop a work's output, or the bundle that the work has made."""
    await _clean_up(hub, route(id) + "/content", {})


async def _clean_up(hub: Hub, route: str, headers: Mapping[str, str]) -> None:
    """Make one DELETE, even in a canceled task. If it fails, the hub does the same by itself after a while."""
    with hub.runtime.shield(), suppress(SluiceError):
        await hub.call_once("DELETE", route, headers=headers, timeout=10)
