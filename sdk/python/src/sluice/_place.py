"""Copies a bundle into sandboxes, and copies between two sandboxes through a temporary bundle."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from . import _bundle as bundles
from . import _encode as encode
from . import _work as work
from ._decode import JSON
from ._encode import Remote
from ._errors import PlacementError, SluiceError, invalid
from ._hub import Hub
from ._limits import with_skips
from ._models import Receipt
from ._refusal import Interruption

# This bounds the connections that one call has to the hub.
_PLACEMENTS_AT_ONCE = 16


@dataclass(frozen=True)
class Placement:
    """How a bundle is placed, wherever it goes."""

    replace: bool
    strict: bool
    owner: tuple[int, int] | None
    follow_links: bool
    idempotency_key: str | None = None

    async def submit(self, hub: Hub, bundle: str, sandbox: str, path: str) -> Receipt:
        request = encode.request_in(path, self.owner, self.follow_links)
        request["placement"] |= {"replace": self.replace, "strict": self.strict}
        submission = work.submission(hub, sandbox, request, from_bundle=encode.bundle_name(bundle))
        # Each destination is a work of its own, and so needs an idempotency key of its own.
        headers = encode.idempotency_header(self.idempotency_key, f"#{sandbox}:{path}")
        return await work.submit(hub, submission, headers)


async def place_in_one(hub: Hub, bundle: str, sandbox: str, path: str, placement: Placement) -> Receipt:
    return await work.finish(hub, await placement.submit(hub, bundle, sandbox, path))


async def place_in_all(hub: Hub, bundle: str, given: Iterable[Remote], placement: Placement) -> list[Receipt]:
    destinations = [encode.remote(destination) for destination in given]
    if not destinations:
        raise invalid("placing a bundle needs a destination")
    bundle = await _resolve(hub, bundle, may_be_repeat=placement.idempotency_key is not None)
    open_works: set[str] = set()
    is_abandoned = False

    async def place(destination: tuple[str, str]) -> Receipt:
        try:
            receipt = await placement.submit(hub, bundle, *destination)
            open_works.add(receipt.id)
            try:
                if is_abandoned:
                    await work.abandon(hub, receipt.id)
                return await work.finish(hub, receipt)
            finally:
                open_works.discard(receipt.id)
        except SluiceError as failure:
            receipt = failure.receipt or work.local_receipt("in", "failed", *destination)
            return replace(receipt, error=failure)

    async def stop() -> None:
        nonlocal is_abandoned
        is_abandoned = True
        for id in list(open_works):
            await work.abandon(hub, id)

    receipts = await hub.runtime.map(place, destinations, _PLACEMENTS_AT_ONCE, stop)
    _check(receipts)
    return receipts


async def _resolve(hub: Hub, bundle: str, may_be_repeat: bool) -> str:
    """Return a bundle's id. A name is looked up only once, so that all destinations get the same bundle."""
    try:
        return (await bundles.show(hub, bundle)).id
    except SluiceError as failure:
        # The hub recognises a repeated placement even after the bundle has gone.
        if may_be_repeat and failure.code in ("not_found", "expired"):
            return bundle
        raise


def _check(receipts: list[Receipt]) -> None:
    """Raise a PlacementError if any destination has failed."""
    failures = [(receipt.sandbox, receipt.error) for receipt in receipts if receipt.error is not None]
    if not failures:
        return
    sandbox, first = failures[0]
    all_failed_alike = len(failures) == len(receipts) and all(failure.code == first.code for _, failure in failures)
    summary = PlacementError(
        first.code if all_failed_alike else "partial",
        f"the bundle could not be placed in {len(failures)} of {len(receipts)} destinations; "
        f"in {sandbox}: {first.message}",
        "The error's receipts have each cause. Place the bundle again where it failed.",
        all_failed_alike and first.retryable,
    )
    summary.receipts = receipts
    raise summary


async def copy_between(
    hub: Hub, source: str, request: JSON, destination: tuple[str, str], placement: Placement
) -> Receipt:
    request["selection"]["compress"] = "auto"
    submission = work.submission(hub, source, request, bundle={"temporary": True})
    try:
        reading = await work.submit(hub, submission, is_temporary=True)
    except SluiceError as failure:
        # Reading the source changes nothing, so a lost answer is only an outage.
        if isinstance(failure.__cause__, Interruption):
            raise failure.__cause__ from None
        raise
    hub.temporary_bundles.add(reading.id)
    try:
        async with work.canceling(hub, reading.id):
            reading = await work.wait(hub, reading)
        # The hub removes the bundle by itself once it has been placed.
        placed = await place_in_one(hub, reading.id, *destination, placement)
    except BaseException:
        await work.release(hub, reading.id)
        raise
    finally:
        hub.temporary_bundles.discard(reading.id)
    return with_skips(placed, sender=reading, receiver=placed)
