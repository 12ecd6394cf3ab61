"""The TLS settings of a client.

OpenSSL returns one record of at most 16 KiB for each read, and httpx takes about as long to pass on a small piece as a
large one. The sockets here return all the records that have arrived, which halves the time of a large download.
"""

from __future__ import annotations

import ssl
from collections.abc import Callable
from contextlib import suppress

from ._errors import invalid

_FULL_RECORD = 16 << 10


def context(ca: str) -> ssl.SSLContext:
    """Trust only the hub's CA if there is one, and otherwise the system's roots."""
    unindented = "\n".join(line.strip() for line in ca.strip().splitlines())
    try:
        tls = ssl.create_default_context(cadata=unindented or None)
    except (ssl.SSLError, TypeError):  # Text that is not ASCII gives a TypeError.
        raise invalid(
            "the CA is not a certificate in PEM form", "Correct ca in client.toml, or SLUICE_CA_FILE."
        ) from None
    tls.sslsocket_class = _BlockingSocket
    tls.sslobject_class = _AsyncSocket
    return tls


def _with_arrived_records(first: bytes, read: Callable[[int], bytes], size: int) -> bytes:
    """Add to a record those that `read` returns without waiting, up to `size` bytes in all."""
    records = [first]
    room = size - len(first)
    # The error usually says that nothing more has arrived. If the connection has failed, the next read fails too.
    with suppress(OSError):
        while room > 0 and (record := read(room)):
            records.append(record)
            room -= len(record)
    return b"".join(records)


class _BlockingSocket(ssl.SSLSocket):
    def recv(self, buflen: int = 1024, flags: int = 0) -> bytes:
        first = super().recv(buflen, flags)
        if len(first) < _FULL_RECORD:
            return first
        timeout = self.gettimeout()
        self.setblocking(False)
        try:
            return _with_arrived_records(first, self.read, buflen)
        finally:
            self.settimeout(timeout)


class _AsyncSocket(ssl.SSLObject):
    def read(self, len: int = 1024, buffer: bytearray | None = None) -> bytes:
        if buffer is not None:
            return super().read(len, buffer)
        return _with_arrived_records(super().read(len), super().read, len)
