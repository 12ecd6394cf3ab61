"""The few operations in which the blocking client and the asynchronous client differ.

All other code is written once, as coroutines. Under BlockingRuntime every operation is done before it returns, so those
coroutines never suspend, and `run` takes one to its end without an event loop.
"""

from __future__ import annotations

import os
import ssl
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from contextvars import copy_context
from typing import Any, Protocol, TypeVar

import anyio
import anyio.to_thread
import httpx

T = TypeVar("T")
Item = TypeVar("Item")
Stop = Callable[[], Awaitable[None]]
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
    def __init__(self, tls: ssl.SSLContext, proxy: str | None) -> None: ...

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
        """Call a function that may block. If the task is canceled, the function may go on for a while."""

    async def map(
        self, call: Callable[[Item], Awaitable[T]], items: Sequence[Item], at_once: int, stop: Stop
    ) -> list[T]:
        """Return the result of a call for each item, in order.

        A canceled task cancels its calls. Ctrl-C cannot reach calls in other threads, so `stop` must make those end.
        """

    async def sleep(self, seconds: float) -> None: ...

    def shield(self) -> AbstractContextManager[object]:
        """Let the code inside clean up, although its task has been canceled."""

    async def close(self) -> None: ...


_CONNECT_TIMEOUT = 10
# After Ctrl-C, other threads get this many seconds to cancel their works, before the caller can close the client.
_STOP_TIMEOUT = 3
_SOCKET_READ_SIZE = 256 << 10


def _client_settings(tls: ssl.SSLContext, proxy: str | None) -> dict[str, Any]:
    # A watch holds its connection for good, so a limit on connections would make later calls wait for ever.
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=64)
    return {"verify": tls, "proxy": proxy, "trust_env": False, "limits": limits}


def _timeouts(timeout: float) -> httpx.Timeout:
    return httpx.Timeout(timeout, connect=min(timeout, _CONNECT_TIMEOUT))


class BlockingRuntime:
    def __init__(self, tls: ssl.SSLContext, proxy: str | None) -> None:
        self._settings = _client_settings(tls, proxy)
        self._clients_by_pid = {os.getpid(): httpx.Client(**self._settings)}

    @property
    def _http(self) -> httpx.Client:
        # After a fork, two processes that shared a connection would get each other's answers.
        pid = os.getpid()
        return self._clients_by_pid.get(pid) or self._clients_by_pid.setdefault(pid, httpx.Client(**self._settings))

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

    async def map(
        self, call: Callable[[Item], Awaitable[T]], items: Sequence[Item], at_once: int, stop: Stop
    ) -> list[T]:
        pool = ThreadPoolExecutor(at_once)
        futures = []
        try:
            for item in items:
                # A thread does not inherit the caller's context, which has the request id.
                futures.append(pool.submit(copy_context().run, lambda item: run(call(item)), item))
            return [future.result() for future in futures]
        except BaseException:
            begun = [future for future in futures if not future.cancel()]
            await stop()
            wait(begun, _STOP_TIMEOUT)
            raise
        finally:
            pool.shutdown(wait=False)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251 (No event loop runs this.)

    def shield(self) -> AbstractContextManager[object]:
        return nullcontext()

    async def close(self) -> None:
        self._http.close()


class AsyncRuntime:
    def __init__(self, tls: ssl.SSLContext, proxy: str | None) -> None:
        self._http = httpx.AsyncClient(**_client_settings(tls, proxy))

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
        return await anyio.to_thread.run_sync(work, abandon_on_cancel=True)

    async def map(
        self, call: Callable[[Item], Awaitable[T]], items: Sequence[Item], at_once: int, stop: Stop
    ) -> list[T]:
        results: dict[int, T] = {}
        waiting = enumerate(items)

        async def work_through() -> None:
            for index, item in waiting:
                results[index] = await call(item)

        async with anyio.create_task_group() as workers:
            for _ in range(at_once):
                workers.start_soon(work_through)
        return [results[index] for index in range(len(items))]

    async def sleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)

    def shield(self) -> AbstractContextManager[object]:
        return anyio.CancelScope(shield=True)

    async def close(self) -> None:
        await self._http.aclose()
