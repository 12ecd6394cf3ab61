"""The handle of a command in the background."""

from __future__ import annotations

import signal as signals
from collections.abc import AsyncGenerator
from contextlib import aclosing

from . import _command as command
from . import _decode as decode
from . import _work as work
from ._encode import Duration
from ._hub import Hub, new_token
from ._models import Exit, Gap, Output, Receipt

_INPUT_PIECE = 512 << 10


class AsyncProcess:
    """A command in the background. It needs no caller, and outlives a restart of the hub or the host's agent.

    As a context manager, it ends the command when the block ends.
    """

    id: str
    """The id of the command's work. `Client.process` takes it."""

    def __init__(self, hub: Hub, id: str) -> None:
        self.id = id
        self._hub = hub
        self._route = work.route(id)

    def __repr__(self) -> str:
        return f"<sluice process {self.id}>"

    async def __aenter__(self) -> AsyncProcess:
        return self

    async def __aexit__(self, *exception: object) -> None:
        with self._hub.runtime.shield():
            await self.cancel()

    async def output(self, *, offset: int = 0, follow: bool = True) -> AsyncGenerator[Output | Gap, None]:
        """Yield the output from an offset, until the command ends or, without `follow`, as far as it has come.

        The host keeps the latest 1 MiB and never waits for a reader. A Gap stands for what it has dropped.
        """
        async with aclosing(command.output(self._hub, self.id, offset, follow)) as pieces:
            async for piece in pieces:
                if not isinstance(piece, Receipt):
                    yield piece

    async def write(self, data: str | bytes) -> None:
        """Send input to a command that was started with `interactive`, and wait until the command has it."""
        if isinstance(data, str):
            data = data.encode(errors="surrogateescape")
        # Each call has a name of its own, under which the host skips the bytes that a repeated request brings again.
        sender = new_token()
        for offset in range(0, len(data), _INPUT_PIECE):
            query: dict[str, str | int] = {"wait": self._hub.wait, "client": sender, "offset": offset}
            await self._hub.change("POST", self._route + "/input", query, body=data[offset : offset + _INPUT_PIECE])

    async def close_stdin(self) -> None:
        """End the command's input."""
        await self._hub.call("POST", self._route + "/input", {"wait": self._hub.wait, "eof": True})

    async def signal(self, signal: str | int = "TERM") -> None:
        """Send a signal, such as "INT" or `signal.SIGHUP`, once. This does not wait for the command to end."""
        # The numbers of signals differ between systems, and their names do not.
        name = signal.name if isinstance(signal, signals.Signals) else str(signal)
        await self._hub.change("POST", self._route + "/signal", {"wait": self._hub.wait}, body={"signal": name})

    async def wait(self, timeout: Duration | None = None) -> Exit:
        """Return how the command ended. After `timeout`, fail with the code "timeout" and leave it running."""
        return command.exit_of(await work.wait(self._hub, await work.show(self._hub, self.id), timeout))

    async def cancel(self) -> Receipt:
        """End the command and all of its processes, after its `grace`. It does nothing to a command that has ended."""
        return decode.receipt(await self._hub.call("DELETE", self._route))
