"""Makes requests to the hub, and repeats those that are interrupted."""

from __future__ import annotations

import json
import random
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager

import httpx

from . import _decode as decode
from . import _encode as encode
from . import _refusal as refusal
from . import _request_id as request_id
from . import _tls as tls
from ._config import Config, proxy_for
from ._decode import JSON
from ._encode import Query
from ._errors import SluiceError, error, invalid
from ._refusal import Interruption, RateLimited
from ._retry import Retry
from ._runtime import Runtime

# An answer of JSON may be this large. That allows for a page of long names that are all escaped.
_MAX_ANSWER = 256 << 20
# Up to this many seconds are added to a wait for the rate limit, so that the waiting requests do not return at once.
_RATE_LIMIT_JITTER = 0.1

# A streamed body is given as a function that starts the stream, so that a refused request can be made again.
RequestBody = bytes | Callable[[], AsyncGenerator[bytes, None]] | None


def new_token() -> str:
    """Return a random name for an idempotency key, or for the sender of an upload or of a command's input."""
    return secrets.token_hex(16)


def idempotent(headers: Mapping[str, str] | None = None) -> dict[str, str]:
    """Add the key by which the hub recognizes a request's repeats, unless the headers have the caller's own."""
    return {"Idempotency-Key": new_token(), **(headers or {})}


class Hub:
    def __init__(self, config: Config, runtime: type[Runtime]) -> None:
        self.config = config
        self.runtime = runtime(tls.context(config.ca), proxy_for(config.url))
        self.is_closed = False
        # The ids of the works that must be canceled if their calls are abandoned.
        self.open_works: set[str] = set()
        # The ids of the bundles that must be removed if the copies that they carry are abandoned.
        self.temporary_bundles: set[str] = set()
        self.has_answered = False
        # How long the hub may wait for a sandbox's host.
        self.wait = f"{config.wait:.3f}s"
        # How long the hub may hold a poll. That is below a proxy's usual timeout, and the client's own.
        self.long_poll = min(20, config.no_progress / 2)
        # How long a connection may be silent. An idle stream has a heartbeat every 10 seconds.
        self.timeout = config.wait + max(config.no_progress, 15)
        # How long a request is repeated while the hub is away, or while the key's rate limit refuses it.
        self.longest_outage = max(config.wait, 30)

    @asynccontextmanager
    async def request(
        self,
        method: str,
        route: str,
        query: Query | None = None,
        headers: Mapping[str, str] | None = None,
        body: RequestBody = None,
        timeout: float | None = None,
    ) -> AsyncIterator[httpx.Response]:
        """Make one request, and wait for the key's rate limit if need be. Any answer but a success is an error."""
        url = self.config.url + route
        if parameters := encode.query_string(query or {}):
            url += "?" + parameters
        all_headers = self._own_headers() | dict(headers or {})
        response = await self._send_within_rate_limit(method, url, all_headers, body, timeout or self.timeout)
        self.has_answered = True
        try:
            yield response
        finally:
            await self.runtime.release(response)

    def _own_headers(self) -> dict[str, str]:
        headers = {"Accept-Encoding": "identity"}
        if self.config.key:
            headers["Authorization"] = "Bearer " + self.config.key
        if id := request_id.current() or self.config.request_id:
            headers["X-Request-Id"] = id
        return headers

    async def _send_within_rate_limit(
        self, method: str, url: str, headers: dict[str, str], body: RequestBody, timeout: float
    ) -> httpx.Response:
        # Only the refused request is repeated. If a call went back to an earlier step, that step would use up the
        # allowance for which the call has waited.
        deadline = time.monotonic() + min(self.longest_outage, timeout)
        while True:
            try:
                return await self._send(method, url, headers, body, timeout)
            except RateLimited as failure:
                if time.monotonic() + failure.retry_after > deadline:
                    raise
                await self.runtime.sleep(failure.retry_after + random.uniform(0, _RATE_LIMIT_JITTER))

    async def _send(
        self, method: str, url: str, headers: dict[str, str], body: RequestBody, timeout: float
    ) -> httpx.Response:
        if self.is_closed:
            raise invalid("the client has been closed")
        with self.connection_errors():
            if callable(body):
                async with aclosing(body()) as chunks:
                    response = await self.runtime.send(method, url, headers, chunks, timeout)
            else:
                response = await self.runtime.send(method, url, headers, body, timeout)
        if response.status_code < 300:
            return response
        try:
            failure = refusal.refusal(self.config.url, response, await self.read(response))
            raise failure from refusal.HubRefusal(response.status_code)
        finally:
            await self.runtime.release(response)

    @contextmanager
    def connection_errors(self) -> Iterator[None]:
        try:
            yield
        except refusal.CONNECTION_ERRORS as cause:
            raise refusal.connection_error(self.config.url, cause) from cause
        except httpx.InvalidURL as cause:
            raise invalid(f"the request's URL cannot be used: {cause}") from cause

    async def chunks(self, response: httpx.Response) -> AsyncGenerator[bytes, None]:
        with self.connection_errors():
            async with aclosing(self.runtime.receive(response)) as chunks:
                async for data in chunks:
                    yield data

    async def read(self, response: httpx.Response) -> bytes:
        body = bytearray()
        async with aclosing(self.chunks(response)) as chunks:
            async for data in chunks:
                body += data
                if len(body) > _MAX_ANSWER:
                    raise error("limit_exceeded", f"the hub's answer is larger than {_MAX_ANSWER} bytes")
        return bytes(body)

    def parse(self, response: httpx.Response, text: bytes | bytearray | str) -> JSON:
        """Decode an object of JSON that came with an answer."""
        try:
            value = json.loads(text)
        except ValueError:
            value = None
        if not isinstance(value, dict):
            raise refusal.not_a_hub(self.config.url, response.status_code)
        return value

    async def call_once(
        self,
        method: str,
        route: str,
        query: Query | None = None,
        headers: Mapping[str, str] | None = None,
        body: JSON | bytes | None = None,
        timeout: float | None = None,
    ) -> JSON:
        """Make one request, and return its answer of JSON."""
        if isinstance(body, dict):
            headers = {"Content-Type": "application/json", **(headers or {})}
            body = encode.body(body)
        async with self.request(method, route, query, headers, body, timeout) as response:
            answer = await self.read(response)
            return {} if response.status_code == 204 else self.parse(response, answer)

    async def call(
        self,
        method: str,
        route: str,
        query: Query | None = None,
        headers: Mapping[str, str] | None = None,
        body: JSON | bytes | None = None,
    ) -> JSON:
        """Repeat a request until the hub answers it."""
        return await self._repeat(Retry(self), method, route, query, headers, body)

    async def poll(self, route: str, wait: float) -> JSON:
        """Repeat a GET that the hub may hold for `wait` seconds, until the hub answers it."""
        retry = Retry(self)
        while True:
            try:
                return await self.call_once("GET", route, {"wait": retry.poll_wait(wait)}, timeout=retry.timeout)
            except Interruption as failure:
                await retry.pause(failure)

    async def change(
        self,
        method: str,
        route: str,
        query: Query | None = None,
        headers: Mapping[str, str] | None = None,
        body: JSON | bytes | None = None,
    ) -> JSON:
        """Repeat a request that must take effect only once, under one idempotency key."""
        retry = Retry(self)
        try:
            return await self._repeat(retry, method, route, query, idempotent(headers), body)
        except Interruption as cause:
            if not retry.connected:
                raise
            raise error(
                "outcome_unknown",
                f"the request was sent, but no answer came: {cause.message}",
                "It may have taken effect. `sluice work ls` shows whether the hub took it.",
            ) from cause

    async def _repeat(
        self,
        retry: Retry,
        method: str,
        route: str,
        query: Query | None,
        headers: Mapping[str, str] | None,
        body: JSON | bytes | None,
    ) -> JSON:
        while True:
            try:
                return await self.call_once(method, route, query, headers, body, retry.timeout)
            except Interruption as failure:
                await retry.pause(failure)

    async def pages(self, route: str, query: Query, headers: Mapping[str, str] | None = None) -> AsyncIterator[JSON]:
        cursor = None
        while True:
            page = await self.call("GET", route, {**query, "cursor": cursor}, headers)
            if cursor and page.get("next") == cursor:
                raise invalid(
                    f"{self.config.url} gave the same page of a list twice",
                    "Check that any proxy in front of the hub passes the query on, and caches nothing.",
                )
            yield page
            cursor = page.get("next")
            if not cursor:
                return

    async def items(self, route: str, query: Query) -> AsyncIterator[JSON]:
        """Yield the items on all pages of a list."""
        async for page in self.pages(route, {"limit": 500, **query}):
            for item in page["items"]:
                yield item

    async def lines(
        self, route: str, query: Query, headers: Mapping[str, str] | None = None
    ) -> AsyncGenerator[JSON, None]:
        """Yield lines of JSON without end, and reconnect after a lost connection with the query as it then stands."""
        headers = {"Accept": "application/jsonl", **(headers or {})}
        retry = Retry(self)
        has_begun = False
        while True:
            try:
                async with (
                    self.request("GET", route, query, headers) as response,
                    aclosing(self._lines_of(response)) as lines,
                ):
                    retry.note_answer()
                    async for line in lines:
                        has_begun = True
                        retry.note_progress()
                        yield line
                raise refusal.interruption(self.config.url, "the stream ended early")
            except SluiceError as failure:
                if not isinstance(failure, Interruption) and not (has_begun and may_resume(failure)):
                    raise
                await retry.pause(failure)

    async def _lines_of(self, response: httpx.Response) -> AsyncGenerator[JSON, None]:
        pending = b""
        async with aclosing(self.chunks(response)) as chunks:
            async for data in chunks:
                # A heartbeat is a space between two lines.
                *lines, pending = (pending + data).lstrip(b" ").split(b"\n")
                for text in lines:
                    line = self.parse(response, text)
                    if line.get("event") == "error":
                        raise decode.failure(line["error"])
                    yield line

    async def is_healthy(self) -> bool:
        try:
            await self.call_once("GET", "/healthz", timeout=10)
        except SluiceError:
            return False
        return True


def may_resume(failure: SluiceError) -> bool:
    """Tell whether a stream that had begun can go on. A container that has restarted gives source_changed."""
    return failure.code in ("hub_unreachable", "provider_offline", "source_changed")
