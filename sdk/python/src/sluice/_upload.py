"""Sends bytes into a sandbox as one work, and resumes after a cut."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass, field

from . import _decode as decode
from . import _work as work
from ._decode import JSON
from ._errors import SluiceError, error
from ._hub import Hub, Retry, new_token
from ._models import Receipt
from ._refusal import Interruption, status_of
from ._source import Chunks, Source


@dataclass
class Upload:
    hub: Hub
    sandbox: str
    request: JSON
    source: Source
    on_sent: Callable[[], None]
    """This is called each time that more of the source has been sent."""
    skips: Callable[[], JSON] = dict
    """This returns what the source has left out, once it has ended."""
    _claim: str = field(default_factory=new_token)

    async def run(self) -> Receipt:
        try:
            start = await self._read_start()
            if len(start) < work.INLINE_SIZE:
                receipt = await self._send_inline(start)
            else:
                receipt = await self._send_in_steps()
        finally:
            await self.source.close()
        self.on_sent()
        return receipt

    async def _read_start(self) -> bytes:
        start = b""
        while len(start) < work.INLINE_SIZE and (chunk := await self.source.read(len(start))):
            start += chunk
        return start

    async def _send_inline(self, content: bytes) -> Receipt:
        inline = {"content": b64encode(content).decode(), "sha256": self.source.digest.hexdigest(), **self.skips()}
        submission = work.submission(self.hub, self.sandbox, self.request, inline=inline)
        receipt = decode.receipt(await self.hub.change("POST", "/v1/work", body=submission))
        async with work.canceling(self.hub, receipt.id):
            return await self._await_outcome(receipt)

    async def _send_in_steps(self) -> Receipt:
        # This submission changes nothing until it is sealed, so its outcome is never in doubt.
        submission = work.submission(self.hub, self.sandbox, self.request)
        answer = await self.hub.call("POST", "/v1/work", headers={"Idempotency-Key": new_token()}, body=submission)
        receipt = work.checked(decode.receipt(answer))
        async with work.canceling(self.hub, receipt.id):
            return await self._await_outcome(await self._send(receipt.id))

    async def _await_outcome(self, receipt: Receipt) -> Receipt:
        try:
            return await work.wait(self.hub, receipt)
        except Interruption as cause:
            raise _outcome_unknown(receipt.id, cause) from cause

    async def _send(self, id: str) -> Receipt:
        """Send and seal all of the source. Each round asks the hub how far the upload has come."""
        route = work.route(id)
        retry = Retry(self.hub)
        offset: int | None = 0
        furthest = 0
        may_be_sealed = False
        while True:
            try:
                if offset is not None:
                    await self._send_from(route, offset)
                standing = await self._standing(route)
                if standing is None:
                    return await work.show(self.hub, id)
                generation, offset = standing
                if offset > furthest:
                    furthest = offset
                    retry.note_progress()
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
                        raise _outcome_unknown(id, cause) from cause
                    raise

    async def _send_from(self, route: str, offset: int) -> None:
        headers = {"Sluice-Claim": self._claim, "Upload-Offset": str(offset), "Upload-Complete": "?0"}
        method = "PATCH" if offset else "PUT"
        chunks = self._chunks_from(offset)
        try:
            async with self.hub.request(method, route + "/content", headers=headers, body=chunks) as response:
                await self.hub.read(response)
        finally:
            await chunks.aclose()

    async def _chunks_from(self, offset: int) -> Chunks:
        while chunk := await self.source.read(offset):
            yield chunk
            offset += len(chunk)
            self.on_sent()

    async def _standing(self, route: str) -> tuple[str, int] | None:
        """Return the upload's generation and its offset on the hub, or None if the work needs no more bytes."""
        try:
            async with self.hub.request("HEAD", route + "/content") as response:
                await self.hub.read(response)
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


def _outcome_unknown(id: str, cause: Interruption) -> SluiceError:
    return error(
        "outcome_unknown",
        f"all bytes were sent, but no receipt came: {cause.message}",
        f"`sluice work wait {id}` tells whether the change took effect.",
    )
