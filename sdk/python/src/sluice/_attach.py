"""Sends a command its input and reads its output, over a WebSocket that resumes after a lost connection."""

from __future__ import annotations

import json
import secrets
from base64 import b64encode
from collections.abc import AsyncGenerator
from contextlib import aclosing

import httpx
from wsproto import events
from wsproto.connection import Connection, ConnectionType

from . import _decode as decode
from . import _work as work
from ._errors import SluiceError
from ._hub import Hub, may_resume, new_token
from ._models import Gap, Output, Receipt
from ._refusal import interruption, not_a_hub
from ._retry import Retry
from ._source import Source

# The command waits until its output is acknowledged.
_ACKNOWLEDGE_EVERY = 4 << 10
_STDERR = 2


class _Socket:
    def __init__(self, hub: Hub, response: httpx.Response) -> None:
        self._hub = hub
        self._response = response
        self._frames = Connection(ConnectionType.CLIENT)

    async def send(self, event: events.Event) -> None:
        with self._hub.connection_errors():
            await self._hub.runtime.write_socket(self._response, self._frames.send(event), self._hub.timeout)

    async def send_json(self, value: decode.JSON) -> None:
        await self.send(events.TextMessage(json.dumps(value)))

    async def receive(self) -> bytes | decode.JSON:
        """Return the next message: bytes if it is binary, and otherwise its JSON."""
        message = bytearray()
        while True:
            for event in self._frames.events():
                if isinstance(event, events.Ping):
                    await self.send(event.response())
                elif isinstance(event, events.CloseConnection):
                    raise interruption(self._hub.config.url, f"the WebSocket was closed with code {event.code}")
                elif isinstance(event, events.BytesMessage):
                    message += event.data
                    if event.message_finished:
                        return bytes(message)
                elif isinstance(event, events.TextMessage):
                    message += event.data.encode()
                    if event.message_finished:
                        return self._hub.parse(self._response, message)
            with self._hub.connection_errors():
                data = await self._hub.runtime.read_socket(self._response, self._hub.timeout)
            self._frames.receive_data(data or None)


class Attachment:
    """One caller's exchange with a command, across all of its connections.

    It sends and receives in turn. That cannot deadlock, because the hub always takes the input up to the limit that it
    has announced, and announces a new limit when the command has read on.
    """

    def __init__(self, hub: Hub, id: str, stdin: Source) -> None:
        self._hub = hub
        self._route = work.route(id) + "/attach"
        self._stdin = stdin
        self._name = new_token()
        self._received = 0
        # How much input the command has been given, and how much has been sent on this connection.
        self._taken = 0
        self._sent = 0
        self._needs_input = True

    async def output(self) -> AsyncGenerator[Output | Gap | Receipt, None]:
        """Yield the command's output, and last its receipt."""
        retry = Retry(self._hub)
        while True:
            try:
                async with aclosing(self._connect(retry)) as pieces:
                    async for piece in pieces:
                        yield piece
                return
            except SluiceError as failure:
                self._stdin.check()
                if not may_resume(failure):
                    raise
                await retry.pause(failure)

    async def _connect(self, retry: Retry) -> AsyncGenerator[Output | Gap | Receipt, None]:
        self._sent = self._taken
        self._needs_input = True
        query: dict[str, str | int] = {
            "wait": self._hub.wait,
            "client": self._name,
            "offset": self._received,
            "input_offset": self._sent,
            "ack": True,
        }
        headers = {
            "Connection": "Upgrade",
            "Upgrade": "websocket",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": b64encode(secrets.token_bytes(16)).decode(),
        }
        async with self._hub.request("GET", self._route, query, headers) as response:
            if response.status_code != 101:
                raise not_a_hub(self._hub.config.url, response.status_code)
            socket = _Socket(self._hub, response)
            acknowledged = self._received
            while True:
                message = await socket.receive()
                if isinstance(message, bytes):
                    self._received += len(message) - 1
                    yield Output("stderr" if message[0] == _STDERR else "stdout", message[1:], self._received)
                elif "error" in message:
                    raise decode.failure(message["error"])
                elif "receipt" in message:
                    yield decode.receipt(message["receipt"])
                    return
                elif "gap" in message:
                    self._received += message["gap"].get("bytes", 0)
                    yield Gap(message["gap"].get("bytes"))
                elif "input" in message:
                    await self._send_input(socket, message["input"])
                retry.note_progress()
                if self._received - acknowledged >= _ACKNOWLEDGE_EVERY:
                    acknowledged = self._received
                    await socket.send_json({"ack": acknowledged})

    async def _send_input(self, socket: _Socket, status: decode.JSON) -> None:
        """Send as much input as the hub's latest status allows."""
        self._taken = min(max(status["offset"], self._taken), self._sent)
        while self._needs_input and not status.get("closed"):
            data = await self._stdin.read(self._sent)
            room = status["limit"] - self._sent
            if not data:
                self._needs_input = False
                await socket.send_json({"eof": True})
            elif room > 0:
                self._sent += min(len(data), room)
                await socket.send(events.BytesMessage(data[:room]))
            else:
                return
