"""Most tests are written once, and run with the blocking client and with the asynchronous one."""

import inspect
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import pytest
from anyio.from_thread import start_blocking_portal
from lab import Proxy, ask

import sluice


class OnEventLoop:
    """Lets blocking code call an asynchronous object, whose coroutines run on a real event loop."""

    def __init__(self, portal, target):
        self._portal = portal
        self._target = target

    def __getattr__(self, name):
        member = getattr(self._target, name)
        return partial(self._call, member) if callable(member) else member

    def _call(self, method, *args, **kwargs):
        result = self._portal.call(partial(method, *args, **kwargs))
        if inspect.isasyncgen(result):
            return self._iterate(result)
        if isinstance(result, (sluice.AsyncSandbox, sluice.AsyncProcess)):
            return OnEventLoop(self._portal, result)
        return result

    def _iterate(self, items):
        async def take():
            return await anext(items, None)

        try:
            while (item := self._portal.call(take)) is not None:
                yield item
        finally:
            self._portal.call(items.aclose)

    def __enter__(self):
        return self._call(self._target.__aenter__)

    def __exit__(self, *exception):
        self._call(self._target.__aexit__, *exception)


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request):
    """Makes clients of one kind, and closes them when the test ends."""
    with ExitStack() as stack:
        portal = request.param == "asyncio" and stack.enter_context(start_blocking_portal())

        def make(*args, **kwargs):
            client = (
                OnEventLoop(portal, sluice.AsyncClient(*args, **kwargs)) if portal else sluice.Client(*args, **kwargs)
            )
            stack.callback(client.close)
            return client

        yield make


@pytest.fixture
def client(connect):
    return connect()


@pytest.fixture
def folder():
    return ask("POST", "/folders")


@pytest.fixture
def root(folder):
    """The directory in which the test sees the files of `box`."""
    return Path(folder["dir"])


@pytest.fixture
def box(client, folder):
    return client.sandbox(folder["name"])


@pytest.fixture(scope="session")
def container_name():
    return ask("POST", "/containers", json={"image": "busy", "workdir": "/home/job"})["name"]


@pytest.fixture
def container(client, container_name):
    return client.sandbox(container_name)


@pytest.fixture
def through(connect):
    """Returns a sandbox behind a proxy that has some faults, and that proxy."""

    def make(sandbox, *faults, cuts=()):
        proxy = Proxy(**ask("POST", "/proxies", json={"faults": faults, "cuts": cuts}))
        return connect(proxy.url, ca_file=proxy.ca_file).sandbox(sandbox.name), proxy

    return make


@pytest.fixture
def fails():
    """Checks that a block raises a SluiceError with a code, and with a text in its message."""

    @contextmanager
    def check(code, text=""):
        with pytest.raises(sluice.SluiceError) as caught:
            yield caught
        assert caught.value.code == code, str(caught.value)
        assert text in str(caught.value)

    return check
