"""Sends bytes into a sandbox or a bundle as one work, and resumes after a lost connection."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from . import _decode as decode
from . import _work as work
from ._decode import JSON
from ._download import Progress, local_path
from ._encode import StrPath
from ._errors import SluiceError, error
from ._filter import Filter
from ._hub import Hub, idempotent, new_token
from ._models import Receipt
from ._pack import Packer
from ._refusal import Interruption, RateLimited, status_of
from ._retry import Retry
from ._source import REPLAYABLE_SIZE, Chunks, Source, offloaded


async def open_local(hub: Hub, local: StrPath, include: list[str], exclude: list[str], strict: bool) -> Packer:
    """Open a local file or directory for an upload, and fail if the patterns select nothing of it."""
    path = local_path(local)
    packer = await hub.runtime.offload(partial(Packer, path, Filter(include, exclude), hub.config.limits, strict))
    if (include or not packer.is_directory) and not await hub.runtime.offload(packer.selects_anything):
        remedy = "Patterns are relative to the source, and **/ matches any depth."
        raise error("not_found", f"the patterns select nothing of {str(path)!r}", remedy)
    return packer


@dataclass
class Upload:
    hub: Hub
    submission: JSON
    source: Source
    on_sent: Callable[[], None]
    """This is called each time that more of the source has been sent."""
    skips: Callable[[], JSON] = dict
    """This returns what the source has left out, once it has ended."""
    _claim: str = field(default_factory=new_token)

    @classmethod
    def of_local(
        cls, hub: Hub, submission: JSON, packer: Packer, progress: Progress | None, total: int | None
    ) -> Upload:
        def on_sent() -> None:
            if progress is not None:
                progress(packer.bytes_read, total)

        source = Source(partial(offloaded, hub.runtime, packer.pieces), repeatable=True)
        return cls(hub, submission, source, on_sent, packer.skips)

    async def run(self, headers: Mapping[str, str] | None = None) -> Receipt:
        """Submit the work with the headers, which may have the caller's own idempotency key, and send its bytes."""
        try:
            start = await self._read_start()
            if len(start) < work.INLINE_SIZE:
                receipt = await self._send_inline(start, headers or {})
            else:
                receipt = await self._send_in_steps(headers or {})
        finally:
            await self.source.close()
        self.on_sent()
        return receipt

    async def _read_start(self) -> bytes:
        start = b""
        while len(start) < work.INLINE_SIZE and (chunk := await self.source.read(len(start))):
            start += chunk
        return start

    async def _send_inline(self, content: bytes, headers: Mapping[str, str]) -> Receipt:
        inline = {"content": b64encode(content).decode(), "sha256": self.source.digest.hexdigest(), **self.skips()}
        answer = await self.hub.change("POST", "/v1/work", headers=headers, body=self.submission | {"inline": inline})
        return await work.finish(self.hub, decode.receipt(answer))

    async def _send_in_steps(self, headers: Mapping[str, str]) -> Receipt:
        may_be_repeat = "Idempotency-Key" in headers
        # This submission changes nothing until it is sealed, so its outcome is never in doubt.
        answer = await self.hub.call("POST", "/v1/work", headers=idempotent(headers), body=self.submission)
        receipt = work.checked(decode.receipt(answer))
        async with work.canceling(self.hub, receipt.id):
            return await work.await_outcome(self.hub, await self._send(receipt.id, may_be_repeat))

    async def _send(self, id: str, may_be_repeat: bool) -> Receipt:
        """Send and seal all of the source. Each round asks the hub how far the upload has come."""
        route = work.route(id)
        retry = Retry(self.hub)
        offset = None if may_be_repeat else 0
        has_sent = False
        # An earlier call with the same idempotency key may have begun an upload, which only that call can resume.
        earlier_generation = None
        furthest = 0
        may_be_sealed = False
        while True:
            try:
                if offset is not None:
                    has_sent = True
                    await self._send_from(route, offset)
                position = await self._position(route)
                if position is None:
                    return await work.show(self.hub, id)
                generation, offset = position
                if offset > furthest:
                    furthest = offset
                    retry.note_progress()
                if not has_sent:
                    earlier_generation = generation
                if generation == earlier_generation:
                    offset = 0
                if self.source.ended and offset >= self.source.size:
                    may_be_sealed = True
                    return await self._seal(route, generation)
            except Interruption as failure:
                self.source.check()
                offset = None
                try:
                    await retry.pause(failure)
                except Interruption as cause:
                    if may_be_sealed:
                        raise work.outcome_unknown(id, cause) from cause
                    raise

    async def _send_from(self, route: str, offset: int) -> None:
        if self.source.repeatable:
            await self._send_part(route, offset, None)
            return
        # httpx reads no answer until it has sent the whole body, so the rate limit's refusal comes only then. A source
        # that cannot start over is therefore sent in parts, each small enough to be sent again.
        while True:
            await self._send_part(route, offset, offset + REPLAYABLE_SIZE)
            offset += REPLAYABLE_SIZE
            if not await self.source.read(offset):
                return

    async def _send_part(self, route: str, offset: int, end: int | None) -> None:
        headers = {"Sluice-Claim": self._claim, "Upload-Offset": str(offset), "Upload-Complete": "?0"}
        method = "PATCH" if offset else "PUT"
        body = partial(self._chunks_between, offset, end)
        async with self.hub.request(method, route + "/content", headers=headers, body=body) as response:
            await self.hub.read(response)

    async def _chunks_between(self, offset: int, end: int | None) -> Chunks:
        while offset != end and (chunk := await self.source.read(offset)):
            if end is not None:
                chunk = chunk[: end - offset]
            yield chunk
            offset += len(chunk)
            self.on_sent()

    async def _position(self, route: str) -> tuple[str, int] | None:
        """Return the upload's generation and its offset on the hub, or None if the work needs no more bytes."""
        try:
            async with self.hub.request("HEAD", route + "/content") as response:
                await self.hub.read(response)
        except RateLimited:
            raise
        except SluiceError as failure:
            # The answer to a HEAD has no body, so only the receipt can say whether the work has failed.
            if status_of(failure) is not None and decode.receipt(await self.hub.call_once("GET", route)).ended:
                return None
            raise
        if response.headers.get("Upload-Complete") != "?0":
            return None
        return response.headers.get("Sluice-Generation", ""), int(response.headers["Upload-Offset"])

    async def _seal(self, route: str, generation: str) -> Receipt:
        seal = {"generation": generation, "size": self.source.size, "sha256": self.source.digest.hexdigest()}
        return decode.receipt(await self.hub.call_once("POST", route + "/seal", body=seal | self.skips()))
