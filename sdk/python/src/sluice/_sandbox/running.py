"""The calls that run commands. They read the sandbox's details for its working directory."""

from __future__ import annotations

import posixpath
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing

from .. import _command as command
from .. import _decode as decode
from .. import _encode as encode
from .._encode import Duration, StrPath
from .._models import ExecResult, Exit, Output, Receipt
from .._process import AsyncProcess
from .._source import Data, source_of
from .reading import ReadingCalls


class RunningCalls(ReadingCalls):
    async def exec(
        self,
        args: Sequence[StrPath],
        *,
        workdir: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        stdin: Data | None = None,
        user: str | None = None,
        timeout: Duration | None = None,
        grace: Duration | None = None,
    ) -> ExecResult:
        """Run a command at most once, and return its output and exit code. A command that fails is not an error.

        No shell reads the arguments. The command starts in the sandbox's own working directory, to which `workdir` may
        be relative. `env` adds to the sandbox's variables. At the `timeout`, or if this call is interrupted, the
        command's processes are killed; with `grace`, they get SIGTERM that long before. A timeout is no error either:
        the result's `exit.cause` is then "timeout".
        """
        output = {"stdout": bytearray(), "stderr": bytearray()}
        pieces = self.exec_stream(args, workdir=workdir, env=env, stdin=stdin, user=user, timeout=timeout, grace=grace)
        async for piece in pieces:
            if isinstance(piece, Output):
                output[piece.stream] += piece.data
            else:
                exit = piece
        return ExecResult(bytes(output["stdout"]), bytes(output["stderr"]), exit)

    async def exec_stream(
        self,
        args: Sequence[StrPath],
        *,
        workdir: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        stdin: Data | None = None,
        user: str | None = None,
        timeout: Duration | None = None,
        grace: Duration | None = None,
    ) -> AsyncGenerator[Output | Exit, None]:
        """Run a command as `exec` does. Yield its output as it comes, and last its Exit.

        Closing the generator before then ends the command.
        """
        spec = command.Command(args, await self._workdir(workdir), env, user, timeout, grace)
        source = None if stdin is None or stdin in ("", b"") else source_of(stdin, self._hub.runtime)
        async with aclosing(command.run(self._hub, self.name, spec, source)) as pieces:
            async for piece in pieces:
                yield piece

    async def start(
        self,
        args: Sequence[StrPath],
        *,
        workdir: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        interactive: bool = False,
        user: str | None = None,
        timeout: Duration | None = None,
        grace: Duration | None = None,
    ) -> AsyncProcess:
        """Run a command in the background, and return its handle once it has started.

        With `interactive`, its input stays open for the handle's `write`. The other arguments are those of `exec`.
        """
        spec = command.Command(args, await self._workdir(workdir), env, user, timeout, grace)
        submission = spec.submission(self._hub, self.name, "process", interactive) | {"detach": True}
        receipt = await command.start(self._hub, submission)
        return AsyncProcess(self._hub, receipt.id)

    async def _workdir(self, given: StrPath | None) -> str:
        if given is None:
            return (await self.info()).workdir
        path = encode.guest_path(given)
        return path if path.startswith("/") else posixpath.join((await self.info()).workdir, path)

    async def commands(self) -> AsyncGenerator[Receipt, None]:
        """Yield the key's commands that are running, and those in the background whose output is still kept."""
        async for item in self._hub.items(self._route + "/commands", {"wait": self._hub.wait}):
            yield decode.receipt(item)
