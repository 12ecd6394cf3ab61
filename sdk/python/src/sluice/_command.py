"""Starts commands, and reads their output."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass

from . import _decode as decode
from . import _encode as encode
from . import _work as work
from ._attach import Attachment
from ._decode import JSON
from ._encode import Duration, StrPath
from ._errors import SluiceError, error, invalid
from ._hub import Hub
from ._models import Exit, Gap, Output, Receipt
from ._retry import SHORT_POLL
from ._source import Source


@dataclass(frozen=True)
class Command:
    args: Sequence[StrPath]
    workdir: str
    env: Mapping[str, str] | None
    user: str | None
    timeout: Duration | None
    grace: Duration | None

    def submission(self, hub: Hub, sandbox: str, kind: str, interactive: bool) -> JSON:
        if isinstance(self.args, str):
            raise invalid("a command is a list of arguments, which no shell reads", 'Use ["sh", "-c", script].')
        env = self.env or {}
        for name, value in env.items():
            if "=" in name or not isinstance(value, str):
                raise invalid(f'the variable {name!r} must have no "=" in its name, and text as its value')
        command = {
            "args": [arg if isinstance(arg, str) else encode.guest_path(arg) for arg in self.args],
            "user": self.user,
            "timeout": encode.nanoseconds(self.timeout),
            "grace": encode.nanoseconds(self.grace or None),
            "interactive": interactive,
        }
        # The command could follow a link to its working directory by itself, so refusing one would protect nothing.
        request = {"kind": kind, "path": encode.path_json(self.workdir), "command": command, "follow_links": True}
        return work.submission(hub, sandbox, request, env=[f"{name}={value}" for name, value in env.items()])


async def start(hub: Hub, submission: JSON) -> Receipt:
    """Submit a process, and return once it has started."""
    receipt = await work.submit(hub, submission)
    async with work.canceling(hub, receipt.id):
        while receipt.state == "pending":
            receipt = await work.poll(hub, receipt.id, SHORT_POLL)
    return work.checked(receipt)


async def run(hub: Hub, sandbox: str, command: Command, stdin: Source | None) -> AsyncGenerator[Output | Exit, None]:
    """Yield the output of a command in the foreground, and last how it ended."""
    if stdin is None:
        receipt = await work.submit(hub, command.submission(hub, sandbox, "exec", interactive=False))
        pieces = output(hub, receipt.id, offset=0, follow=True)
    else:
        receipt = await start(hub, command.submission(hub, sandbox, "process", interactive=True))
        pieces = Attachment(hub, receipt.id, stdin).output()
    try:
        async with work.canceling(hub, receipt.id), aclosing(pieces):
            async for piece in pieces:
                if isinstance(piece, Gap):
                    raise error("partial", f"some output of work {receipt.id} was lost, and the command was canceled")
                if isinstance(piece, Receipt):
                    receipt = piece
                else:
                    yield piece
    except SluiceError as failure:
        if not failure.retryable or failure.receipt is not None:
            raise
        raise error(
            "outcome_unknown",
            f"the command may have run, but its end was not seen: {failure.message}",
            f"`sluice work wait {receipt.id}` tells how it ended.",
        ) from failure
    finally:
        if stdin is not None:
            await stdin.close()
    if receipt.bytes >= work.INLINE_SIZE:
        await work.release(hub, receipt.id)
    yield exit_of(receipt)


def exit_of(receipt: Receipt) -> Exit:
    """Return how the command of a work that has ended exited, or raise the work's failure."""
    exit = work.checked(receipt).exit
    if exit is None:
        raise invalid(f"work {receipt.id} is not a command")
    return exit


async def output(hub: Hub, id: str, offset: int, follow: bool) -> AsyncGenerator[Output | Gap | Receipt, None]:
    """Yield a command's output from an offset, and last its receipt."""
    query: dict[str, str | int] = {"wait": hub.wait, "offset": offset, "follow": follow}
    is_cut_off = False
    async with aclosing(hub.lines(work.route(id) + "/output", query)) as lines:
        async for line in lines:
            if "id" in line:
                yield decode.receipt(line)
                return
            query["offset"] = line.get("offset", query["offset"])
            for piece in decode.output(line):
                # Each new connection tells again that all further output is lost.
                if not (is_cut_off and piece == Gap(None)):
                    yield piece
                is_cut_off |= piece == Gap(None)
