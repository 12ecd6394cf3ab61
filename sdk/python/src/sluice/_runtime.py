"""The few operations in which the blocking client and the asynchronous client differ.

All other code is written once, as coroutines. Under BlockingRuntime every operation is done before it returns, so those
coroutines never suspend, and `run` takes one to its end without an event loop or a thread.
"""

from __future__ import annotations

import ssl
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol, TypeVar

import anyio
import anyio.to_thread
import httpx

T = TypeVar("T")
Body = bytes | AsyncGenerator[bytes, None] | None


def run(awaitable: Awaitable[T]) -> T:
    """Return the result of an awaitable that never suspends."""
    steps = awaitable.__await__()
    try:
        next(steps)
    except StopIteration as end:
        result: T = end.value
        return result
    steps.close()
    raise TypeError("Client cannot wait for an asynchronous source; use AsyncClient")


def iterate(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    """Yield the items of an asynchronous generator that never suspends."""
    try:
        while True:
            try:
                item = run(anext(items))
            except StopAsyncIteration:
                return
            yield item
    finally:
        run(items.aclose())


class Runtime(Protocol):
    def __init__(self, tls: ssl.SSLContext) -> None: ...

    async def send(self, method: str, url: str, headers: dict[str, str], body: Body, timeout: float) -> httpx.Response:
        """Make a request, and return once the headers of its answer have arrived."""

    def receive(self, response: httpx.Response) -> AsyncGenerator[bytes, None]:
        """Yield the body of an answer."""

    async def release(self, response: httpx.Response) -> None:
        """Close an answer, even in a task that has been canceled."""

    async def read_socket(self, response: httpx.Response, timeout: float) -> bytes:
        """Read from the connection of an answer that has switched protocols."""

    async def write_socket(self, response: httpx.Response, data: bytes, timeout: float) -> None: ...

    async def offload(self, work: Callable[[], T]) -> T:
        """Call a function that may block on the local disk."""

    async def sleep(self, seconds: float) -> None: ...

    def shield(self) -> AbstractContextManager[object]:
        """Let the code inside clean up, although its task has been canceled."""

    async def close(self) -> None: ...


_CONNECT_TIMEOUT = 10
_SOCKET_READ_SIZE = 256 << 10


def _client_settings(tls: ssl.SSLContext) -> dict[str, Any]:
    return {
        "verify": tls,
        # A watch holds its connection for good, so a limit would make later calls wait for ever.
        "limits": httpx.Limits(max_connections=None, max_keepalive_connections=64),
        # As for the sluice command, HTTPS_PROXY does not apply to this machine itself.
        "mounts": {"all://localhost": None, "all://127.0.0.1": None, "all://[::1]": None},
    }


def _timeouts(timeout: float) -> httpx.Timeout:
    return httpx.Timeout(timeout, connect=min(timeout, _CONNECT_TIMEOUT))


class BlockingRuntime:
    def __init__(self, tls: ssl.SSLContext) -> None:
        self._http = httpx.Client(**_client_settings(tls))

    async def send(self, method: str, url: str, headers: dict[str, str], body: Body, timeout: float) -> httpx.Response:
        content = iterate(body) if isinstance(body, AsyncGenerator) else body
        request = self._http.build_request(method, url, headers=headers, content=content, timeout=_timeouts(timeout))
        return self._http.send(request, stream=True)

    async def receive(self, response: httpx.Response) -> AsyncGenerator[bytes, None]:
        for data in response.iter_raw():
            yield data

    async def release(self, response: httpx.Response) -> None:
        response.close()

    async def read_socket(self, response: httpx.Response, timeout: float) -> bytes:
        data: bytes = response.extensions["network_stream"].read(_SOCKET_READ_SIZE, timeout)
        return data

    async def write_socket(self, response: httpx.Response, data: bytes, timeout: float) -> None:
        response.extensions["network_stream"].write(data, timeout)

    async def offload(self, work: Callable[[], T]) -> T:
        return work()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251 (No event loop runs this.)

    def shield(self) -> AbstractContextManager[object]:
        return nullcontext()

    async def close(self) -> None:
        self._http.close()


class AsyncRuntime:
    def __init__(self, tls: ssl.SSLContext) -> None:
        self._http = httpx.AsyncClient(**_client_settings(tls))

    async def send(self, method: str, url: str, headers: dict[str, str], body: Body, timeout: float) -> httpx.Response:
        request = self._http.build_request(method, url, headers=headers, content=body, timeout=_timeouts(timeout))
        return await self._http.send(request, stream=True)

    async def receive(self, response: httpx.Response) -> AsyncGenerator[bytes, None]:
        async for data in response.aiter_raw():
            yield data

    async def release(self, response: httpx.Response) -> None:
        with self.shield():
            await response.aclose()

    async def read_socket(self, response: httpx.Response, timeout: float) -> bytes:
        data: bytes = await response.extensions["network_stream"].read(_SOCKET_READ_SIZE, timeout)
        return data

    async def write_socket(self, response: httpx.Response, data: bytes, timeout: float) -> None:
        await response.extensions["network_stream"].write(data, timeout)

    async def offload(self, work: Callable[[], T]) -> T:
        return await anyio.to_thread.run_sync(work)

    async def sleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)

    def shield(self) -> AbstractContextManager[object]:
        return anyio.CancelScope(shield=True)

    async def close(self) -> None:
        await self._http.aclose()
