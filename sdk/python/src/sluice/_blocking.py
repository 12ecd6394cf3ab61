"""The blocking client. Each of its methods is that of an asynchronous class, with the same arguments and docstring."""

from __future__ import annotations

import inspect
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from functools import update_wrapper
from typing import Concatenate, Generic, ParamSpec, TypeVar

from ._client import AsyncClient
from ._encode import StrPath
from ._keys import Key
from ._process import AsyncProcess
from ._runtime import BlockingRuntime, iterate, run
from ._sandbox import AsyncSandbox

# A method may come from a base class of the facade's core.
Core = TypeVar("Core", covariant=True)
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Converted = TypeVar("Converted")


class _Facade(Generic[Core]):
    def __init__(self, core: Core) -> None:
        self._core = core

    def __repr__(self) -> str:
        return repr(self._core)


def _delegate(
    method: Callable[Concatenate[Core, Arguments], Result], convert: Callable[[Result], Converted]
) -> Callable[Concatenate[_Facade[Core], Arguments], Converted]:
    def delegating(self: _Facade[Core], /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Converted:
        return convert(method(self._core, *args, **kwargs))

    update_wrapper(delegating, method, assigned=("__name__", "__doc__"))
    delegating.__signature__ = _blocking_signature(method)  # type: ignore[attr-defined]
    return delegating


def _blocking_signature(method: Callable[..., object]) -> inspect.Signature:
    """Return the signature that help() shows, which names the blocking counterpart of an asynchronous result."""
    signature = inspect.signature(method)
    result = re.sub(r"AsyncGenerator\[(.*), None\]", r"Generator[\1, None, None]", signature.return_annotation)
    return signature.replace(return_annotation=result.removeprefix("Async"))


def _blocking(
    method: Callable[Concatenate[Core, Arguments], Awaitable[Result]],
) -> Callable[Concatenate[_Facade[Core], Arguments], Result]:
    return _delegate(method, run)


def _iterating(
    method: Callable[Concatenate[Core, Arguments], AsyncGenerator[Result, None]],
) -> Callable[Concatenate[_Facade[Core], Arguments], Generator[Result, None, None]]:
    return _delegate(method, iterate)


class Process(_Facade[AsyncProcess]):
    """A command in the background. It needs no caller, and outlives a restart of the hub or the host's agent.

    As a context manager, it ends the command when the block ends.
    """

    @property
    def id(self) -> str:
        """The id of the command's work. `Client.process` takes it."""
        return self._core.id

    def __enter__(self) -> Process:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel()

    output = _iterating(AsyncProcess.output)
    write = _blocking(AsyncProcess.write)
    close_stdin = _blocking(AsyncProcess.close_stdin)
    signal = _blocking(AsyncProcess.signal)
    wait = _blocking(AsyncProcess.wait)
    cancel = _blocking(AsyncProcess.cancel)


def _started(starting: Awaitable[AsyncProcess]) -> Process:
    return Process(run(starting))


class Sandbox(_Facade[AsyncSandbox]):
    """A sandbox, from `Client.sandbox`.

    A path in the sandbox starts at its root, and may not hold "..". A symlink in such a path is an error, unless the
    call has `follow_links`; it is then followed inside the sandbox. Patterns have the syntax of a .dockerignore, so
    "*.py" matches only at the top, and "**/*.py" at any depth. Durations are seconds, or a timedelta.
    """

    @property
    def name(self) -> str:
        """The name by which the sandbox was asked for."""
        return self._core.name

    info = _blocking(AsyncSandbox.info)
    stat = _blocking(AsyncSandbox.stat)
    list = _iterating(AsyncSandbox.list)
    search = _blocking(AsyncSandbox.search)
    watch = _iterating(AsyncSandbox.watch)
    read = _blocking(AsyncSandbox.read)
    read_text = _blocking(AsyncSandbox.read_text)
    read_stream = _iterating(AsyncSandbox.read_stream)
    follow = _iterating(AsyncSandbox.follow)
    write = _blocking(AsyncSandbox.write)
    edit = _blocking(AsyncSandbox.edit)
    mkdir = _blocking(AsyncSandbox.mkdir)
    remove = _blocking(AsyncSandbox.remove)
    move = _blocking(AsyncSandbox.move)
    upload = _blocking(AsyncSandbox.upload)
    download = _blocking(AsyncSandbox.download)
    create_bundle = _blocking(AsyncSandbox.create_bundle)
    place_bundle = _blocking(AsyncSandbox.place_bundle)
    exec = _blocking(AsyncSandbox.exec)
    exec_stream = _iterating(AsyncSandbox.exec_stream)
    start = _delegate(AsyncSandbox.start, _started)
    commands = _iterating(AsyncSandbox.commands)
    upload_ticket = _blocking(AsyncSandbox.upload_ticket)
    download_ticket = _blocking(AsyncSandbox.download_ticket)


class _BlockingCore(AsyncClient):
    _runtime = BlockingRuntime


class Client(_Facade[AsyncClient]):
    """A connection to one hub under one key. Threads may share it.

    It finds its settings as the sluice command does: in the file that SLUICE_CONFIG names or in sluice/client.toml of
    the user's config folder, and in SLUICE_URL, SLUICE_KEY and SLUICE_CA_FILE. The arguments override those. With
    `config_file`, no variable is read.

    Every call resumes after a lost connection, and never takes effect twice because of that.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        ca_file: StrPath | None = None,
        config_file: StrPath | None = None,
    ) -> None:
        super().__init__(_BlockingCore(url, key, ca_file=ca_file, config_file=config_file))

    @classmethod
    def login(
        cls, token: str, url: str | None = None, *, ca_file: StrPath | None = None, config_file: StrPath | None = None
    ) -> Key:
        """Exchange the OIDC token of a CI job or a pod for a short-lived key, whose `secret` makes a client.

        The hub is found as it is for a client. No key is needed, and none is sent.
        """
        return run(_BlockingCore.login(token, url, ca_file=ca_file, config_file=config_file))

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    close = _blocking(AsyncClient.close)
    sandbox = _delegate(AsyncClient.sandbox, Sandbox)
    process = _delegate(AsyncClient.process, Process)
    sandboxes = _iterating(AsyncClient.sandboxes)
    create_bundle = _blocking(AsyncClient.create_bundle)
    place_bundle = _blocking(AsyncClient.place_bundle)
    fetch_bundle = _blocking(AsyncClient.fetch_bundle)
    bundle = _blocking(AsyncClient.bundle)
    bundles = _iterating(AsyncClient.bundles)
    remove_bundle = _blocking(AsyncClient.remove_bundle)
    copy_between = _blocking(AsyncClient.copy_between)
    receipt = _blocking(AsyncClient.receipt)
    wait = _blocking(AsyncClient.wait)
    cancel = _blocking(AsyncClient.cancel)
    whoami = _blocking(AsyncClient.whoami)
    create_key = _blocking(AsyncClient.create_key)
    keys = _iterating(AsyncClient.keys)
    rotate_key = _blocking(AsyncClient.rotate_key)
    revoke_key = _blocking(AsyncClient.revoke_key)
    works = _iterating(AsyncClient.works)
    audit = _iterating(AsyncClient.audit)
    usage = _iterating(AsyncClient.usage)
    providers = _iterating(AsyncClient.providers)
    provider = _blocking(AsyncClient.provider)
    cordon_provider = _blocking(AsyncClient.cordon_provider)
    uncordon_provider = _blocking(AsyncClient.uncordon_provider)
    drain_provider = _blocking(AsyncClient.drain_provider)
    undrain_provider = _blocking(AsyncClient.undrain_provider)
    admit_provider = _blocking(AsyncClient.admit_provider)
