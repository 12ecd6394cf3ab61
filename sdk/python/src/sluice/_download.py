"""Copies a file or a directory out of a sandbox as one work, and resumes after a lost connection."""

from __future__ import annotations

import hashlib
import os
import posixpath
from base64 import b64decode
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import httpx

from . import _decode as decode
from . import _work as work
from ._decode import JSON
from ._encode import StrPath
from ._errors import SluiceError, error, invalid
from ._hub import Hub, idempotent
from ._limits import Tally, with_skips
from ._models import Bundle, Receipt
from ._refusal import Interruption, interruption, status_of
from ._retry import Retry
from ._source import CHUNK_SIZE
from ._staging import Staging

Progress = Callable[[int, int | None], object]

# A host starts over if a file shrinks while it is read, but only a few times.
_MAX_RESTARTS = 20


def local_path(path: StrPath) -> Path:
    # An unset variable must not stand for the working directory.
    if not os.fspath(path):
        raise invalid("the local path is empty", 'Give "." for the working directory.')
    if "\0" in os.fspath(path):
        raise error("invalid_path", f"the local path {path!r} has a NUL in it")
    return Path(path)


def check_digest(size: int, received: str, sent: str | None) -> None:
    if received != sent:
        message = f"{size} bytes with SHA-256 {received} arrived, but the host sent bytes with {sent}"
        raise error("digest_mismatch", message, "Read it again.")


async def download(
    hub: Hub, sandbox: str, path: str, request: JSON, local: StrPath, progress: Progress | None
) -> Receipt:
    request["selection"]["measure"] = progress is not None
    async with staging_for(hub, local) as staging:
        receiver = Receiver(hub, staging, path, progress)
        receipt = await receiver.receive(work.submission(hub, sandbox, request))
        return await publish(hub, staging, receiver.shape, receipt, path, local, request["selection"]["strict"])


@asynccontextmanager
async def staging_for(hub: Hub, local: StrPath) -> AsyncIterator[Staging]:
    # This is not offloaded, so that a canceled task cannot leave the directory behind.
    staging = Staging(local_path(local), hub.config.limits)
    try:
        yield staging
    finally:
        with hub.runtime.shield():
            await hub.runtime.offload(staging.discard)


async def publish(
    hub: Hub, staging: Staging, shape: JSON, receipt: Receipt, path: str, local: StrPath, strict: bool
) -> Receipt:
    """Move a verified copy of `path` into place, and return its receipt with what the local side has skipped."""
    runtime = hub.runtime
    mtime = decode.time(shape.get("mtime"))
    if shape["format"] == "file":
        await runtime.offload(partial(staging.finish_file, shape.get("mode", 0o644), mtime))
        into_directory = os.fspath(local).endswith(("/", os.sep))
        await runtime.offload(partial(staging.publish_file, posixpath.basename(path), into_directory))
        return receipt
    tally = Tally(hub.config.limits, strict)
    await runtime.offload(partial(staging.finish_tree, shape.get("mode", 0o755), mtime, tally))
    await runtime.offload(staging.publish_tree)
    return with_skips(replace(receipt, files=tally.files, bytes=tally.bytes), sender=receipt, receiver=tally)


class Receiver:
    """Receives the output of one work, or a bundle, into a Staging."""

    def __init__(self, hub: Hub, staging: Staging, path: str, progress: Progress | None) -> None:
        self._hub = hub
        self._staging = staging
        self._path = path
        self._progress = progress or (lambda done, total: None)
        self._generation: str | None = None
        self._digest = hashlib.sha256()
        self._size = 0
        self._exact_size: int | None = None
        self.shape: JSON = {}

    async def receive(self, submission: JSON) -> Receipt:
        """Submit the work, and return its receipt once all of its output is there and verified."""
        answer = await self._hub.call("POST", "/v1/work", headers=idempotent(), body=submission)
        receipt = work.checked(decode.receipt(answer))
        try:
            async with work.canceling(self._hub, receipt.id):
                if "output" in answer:
                    self.shape = answer["output"]["shape"]
                    await self._append([b64decode(answer["output"].get("content") or "")])
                else:
                    await self._fetch(work.route(receipt.id) + "/content")
                receipt = await work.wait(self._hub, receipt)
        finally:
            if "output" not in answer:
                await work.release(self._hub, receipt.id)
        self._verify(receipt.sha256)
        return receipt

    async def receive_bundle(self, bundle: Bundle) -> None:
        """Return once all bytes of a bundle are there and verified. They stay on the hub, unlike a work's output."""
        self._exact_size = bundle.size
        await self._fetch(work.route(bundle.id) + "/content")
        self._verify(bundle.sha256)

    def _verify(self, sha256: str | None) -> None:
        check_digest(self._size, self._digest.hexdigest(), sha256)
        # A tar is larger than the files in it by its headers, and smaller by its hard links.
        total = max(self._size, self._expected_size() or 0)
        self._progress(total, total)

    def _expected_size(self) -> int | None:
        return self._exact_size or self.shape.get("size")

    async def _fetch(self, route: str) -> None:
        retry = Retry(self._hub)
        restarts = 0
        while True:
            wait = retry.poll_wait(self._hub.long_poll)
            query = {"offset": self._size, "generation": self._generation, "wait": wait}
            try:
                async with self._hub.request("GET", route, query) as response:
                    if response.status_code == 204:  # The host has sent nothing yet.
                        retry.note_progress()
                        continue
                    retry.note_answer()
                    await self._read_body(response, retry)
                    return
            except Interruption as failure:
                await retry.pause(failure)
            except SluiceError as failure:
                if failure.code == "busy" and failure.receipt is None:  # The hub is short of something for now.
                    await retry.pause(failure)
                elif status_of(failure) != 412:
                    raise
                elif (restarts := restarts + 1) > _MAX_RESTARTS:
                    raise interruption(self._hub.config.url, "the download had to start over too often") from failure
                else:
                    await self._start_over()

    async def _read_body(self, response: httpx.Response, retry: Retry) -> None:
        self.shape = self._hub.parse(response, response.headers.get("Sluice-Shape", ""))
        self._generation = response.headers.get("Sluice-Generation")
        self._check_size(self.shape.get("size", 0))
        pieces: list[bytes] = []
        waiting = 0
        try:
            async with aclosing(self._hub.chunks(response)) as chunks:
                async for data in chunks:
                    retry.note_progress()
                    pieces.append(data)
                    waiting += len(data)
                    if waiting >= CHUNK_SIZE:
                        await self._append(pieces)
                        pieces = []
                        waiting = 0
        except Interruption:
            await self._append(pieces)
            raise
        await self._append(pieces)

    async def _append(self, pieces: list[bytes]) -> None:
        self._size += sum(map(len, pieces))
        # The files in a tar are counted when it is unpacked. Until then, the floor of free space bounds it.
        if self.shape["format"] == "file":
            self._check_size(self._size)
        await self._hub.runtime.offload(partial(self._store, b"".join(pieces)))
        total = self._expected_size()
        self._progress(self._size, total and max(total, self._size))

    def _store(self, data: bytes) -> None:
        self._digest.update(data)
        self._staging.append(data, is_file=self.shape["format"] == "file")

    def _check_size(self, size: int) -> None:
        limits = self._hub.config.limits
        if size > limits.max_bytes:
            raise limits.exceeded("max_bytes", self._path)

    async def _start_over(self) -> None:
        self._generation = None
        self._digest = hashlib.sha256()
        self._size = 0
        await self._hub.runtime.offload(self._staging.start_over)
