"""Controls the lab that test/sdks starts: a real hub, agent and Docker, and proxies that misbehave."""

import inspect
import os
import random
import re
import stat
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx

import sluice

MIB = 1 << 20
ODD_NAMES = ["a b", "a+b", "#1", "50%25", "q?x=1&y", "日本語", "привет", "مرحبا", "😀", "line\nbreak", "-rf", "a\\b"]
NOT_UTF8 = os.fsdecode(b"caf\xe9")
CONFIG = Path(os.environ["SLUICE_CONFIG"]).read_text()
URL, KEY, CA = (re.search(f'^{name} = "(.*)"', CONFIG, re.M)[1].replace("\\n", "\n") for name in ("url", "key", "ca"))


def ask(method, route, **arguments):
    # The lab has no TLS, and loading the system's roots would take longer than the request.
    url = os.environ["SLUICE_LAB"] + route
    response = httpx.request(method, url, timeout=60, trust_env=False, verify=False, **arguments)
    assert response.is_success, response.text
    return response.json()


@dataclass
class Proxy:
    id: str
    url: str
    ca_file: str

    def report(self):
        return ask("GET", "/proxies/" + self.id)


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


def random_bytes(size, seed=1):
    return random.Random(seed).randbytes(size)


def plant(root, files):
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def snapshot(root):
    """Maps each name below a directory to a file's content, a link's target, or None."""
    found = {}
    for path in Path(root).rglob("*"):
        mode = path.lstat().st_mode
        content = os.readlink(path) if stat.S_ISLNK(mode) else path.read_bytes() if stat.S_ISREG(mode) else None
        found[str(path.relative_to(root))] = content
    return found


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
