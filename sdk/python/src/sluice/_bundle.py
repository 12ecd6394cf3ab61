"""Creates, describes, removes and fetches bundles. _place.py copies them into sandboxes."""

from __future__ import annotations

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import replace
from functools import partial

from . import _decode as decode
from . import _encode as encode
from . import _work as work
from ._decode import JSON
from ._download import Progress, Receiver, publish, staging_for
from ._encode import Duration, StrPath
from ._errors import NotFoundError
from ._hub import Hub
from ._models import Bundle, Receipt
from ._upload import Upload, open_local


def settings(name: str | None, ttl: Duration | None) -> JSON:
    """Return the field `bundle` of a submission, which says how the hub keeps a new bundle."""
    return {"name": None if name is None else encode.bundle_name(name), "ttl": encode.duration_text(ttl)}


async def create_from_disk(
    hub: Hub,
    local: StrPath,
    bundle: JSON,
    include: list[str],
    exclude: list[str],
    strict: bool,
    idempotency_key: str | None,
    progress: Progress | None,
) -> Receipt:
    headers = encode.idempotency_header(idempotency_key)
    if idempotency_key is not None:
        # The hub never sees the path and the patterns. With their digest, it can refuse the key for other files.
        described = json.dumps([os.fspath(local), include, exclude])
        headers["Sluice-Source"] = hashlib.sha256(described.encode()).hexdigest()
    packer = await open_local(hub, local, include, exclude, strict)
    # With the size, a host can tell beforehand whether the bundle fits its cache.
    total = await hub.runtime.offload(packer.measure)
    request = {"kind": "bundle", "shape": packer.shape() | {"size": total}, "placement": {"name": packer.name_json()}}
    upload = Upload.of_local(hub, {"request": request, "bundle": bundle}, packer, progress, total)
    receipt = await upload.run(headers)
    if not upload.source.ended:  # An earlier call with the same idempotency key has sent the bytes.
        return receipt
    # The hub never looks inside a bundle, so only the sender can count what is in it.
    return replace(receipt, files=packer.files_read, bytes=packer.bytes_read)


async def create_from_sandbox(
    hub: Hub, sandbox: str, request: JSON, bundle: JSON, idempotency_key: str | None
) -> Receipt:
    request["selection"] |= {"compress": "auto", "measure": True}
    submission = work.submission(hub, sandbox, request, bundle=bundle)
    return await work.finish(hub, await work.submit(hub, submission, encode.idempotency_header(idempotency_key)))


async def show(hub: Hub, bundle: str) -> Bundle:
    return decode.bundle(await hub.call("GET", encode.bundle_route(bundle)))


async def remove(hub: Hub, bundle: str) -> Bundle:
    found = await show(hub, bundle)
    # After a lost answer, the request is repeated and finds nothing. With the id, it cannot remove a new bundle that
    # has taken the name.
    with suppress(NotFoundError):
        await hub.call("DELETE", encode.bundle_route(found.id))
    return found


async def fetch(hub: Hub, bundle: str, local: StrPath, strict: bool, progress: Progress | None) -> Receipt:
    found = await show(hub, bundle)
    name = found.filename or bundle
    async with staging_for(hub, local) as staging:
        receiver = Receiver(hub, staging, name, progress)
        await receiver.receive_bundle(found)
        shape = receiver.shape
        receipt = replace(work.local_receipt("bundle", "done"), id=found.id, sha256=found.sha256)
        if shape["format"] == "file":
            size = found.size
            if shape.get("zstd"):
                size = await hub.runtime.offload(partial(staging.decompress_file, name))
            receipt = replace(receipt, files=1, bytes=size)
        else:
            await hub.runtime.offload(staging.decompress_tar)
        return await publish(hub, staging, shape, receipt, name, local, strict)
