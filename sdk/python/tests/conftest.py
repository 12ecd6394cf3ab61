"""Most tests are written once, and run with the blocking client and with the asynchronous one."""

from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from anyio.from_thread import start_blocking_portal
from lab import OnEventLoop, Proxy, ask

import sluice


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
