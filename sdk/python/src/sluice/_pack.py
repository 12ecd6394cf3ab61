"""Reads a local file, or packs a local directory as a tar, for an upload."""

from __future__ import annotations

import os
import stat
import tarfile
from base64 import b64encode
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import BinaryIO

from ._decode import JSON
from ._encode import path_json
from ._errors import NotFoundError, error, local_errors
from ._filter import Filter
from ._limits import STAGING_PREFIX, Limits, Tally
from ._source import CHUNK_SIZE

# A name that has just become a link or a FIFO must not be followed or waited for. Windows has neither flag.
_OPEN_FLAGS = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


class Packer:
    """The local side of one upload. Its methods block on the disk."""

    def __init__(self, path: Path, filter: Filter, limits: Limits, strict: bool) -> None:
        self._name = path.name
        # The path that the caller gave resolves as usual. No link below it is followed.
        self._path = Path(os.path.realpath(path))
        self._filter = filter
        self._limits = limits
        self._strict = strict
        self._tally = Tally(limits, strict)
        self.bytes_read = 0
        """How much of the files' content has been read so far."""
        with local_errors():
            self._status = path.stat()
        self.is_directory = stat.S_ISDIR(self._status.st_mode)
        if not self.is_directory and not stat.S_ISREG(self._status.st_mode):
            raise error("not_regular", f"{str(path)!r} is neither a file nor a directory", "Pass a stream to write().")

    @property
    def files_read(self) -> int:
        return self._tally.files

    def name_json(self) -> str | JSON | None:
        """Return the name that a file gets inside a directory. Of a directory, only the contents are sent."""
        return None if self.is_directory else path_json(self._name)

    def shape(self) -> JSON:
        return {
            "format": "tar" if self.is_directory else "file",
            "mode": self._status.st_mode & 0o777,
            "mtime": _rfc3339(self._status.st_mtime_ns),
            "size": None if self.is_directory else self._status.st_size,
        }

    def selects_anything(self) -> bool:
        if not self.is_directory:
            return self._filter.selects(self._name)
        with local_errors():
            return any(self._walk("", Tally(self._limits, strict=False), []))

    def measure(self) -> int:
        """Return the sum of the sizes of the files that are sent."""
        if not self.is_directory:
            return self._status.st_size
        with local_errors():
            entries = self._walk("", Tally(self._limits, strict=False), [])
            return sum(status.st_size for _, status in entries if stat.S_ISREG(status.st_mode))

    def skips(self) -> JSON:
        """Return what has been left out, as the hub takes it. The list must fit in a request of 64 KiB."""
        listed = []
        room = 32 << 10
        for skip in self._tally.skipped:
            path = b64encode(skip.path.encode(errors="surrogateescape")).decode()
            room -= len(path) + 2 * len(skip.detail.encode()) + 80
            if room < 0:
                break
            listed.append({"path": "", "path_b64": path, "reason": skip.reason, "detail": skip.detail})
        return {"skipped": listed, "skipped_total": self._tally.skipped_total}

    def pieces(self) -> Iterator[bytes]:
        """Yield what is sent, from its first byte."""
        self._tally = Tally(self._limits, self._strict)
        self.bytes_read = 0
        with local_errors():
            yield from self._tar() if self.is_directory else self._file()

    def _file(self) -> Iterator[bytes]:
        self._tally.add(self._name, self._status.st_size)
        with _open(self._path) as file:
            yield from self._content(file, self._name, self._status.st_size)

    def _tar(self) -> Iterator[bytes]:
        for name, status in self._walk("", self._tally, []):
            try:
                yield from self._member(name, status)
            except FileNotFoundError:
                self._tally.skip(name, "not_found", "vanished during the copy")
        yield bytes(2 * tarfile.BLOCKSIZE)

    def _walk(
        self, directory: str, tally: Tally, unsent_parents: list[tuple[str, os.stat_result]]
    ) -> Iterator[tuple[str, os.stat_result]]:
        """Yield the selected entries in order. A directory that is not selected is sent if something in it is."""
        for base in sorted(os.listdir(self._path / directory)):
            name = f"{directory}/{base}" if directory else base
            is_selected = self._filter.selects(name)
            if base.startswith(STAGING_PREFIX) or not (is_selected or self._filter.may_select_below(name)):
                continue
            try:
                status = (self._path / name).lstat()
                is_directory = stat.S_ISDIR(status.st_mode)
                if is_directory and status.st_dev != self._status.st_dev:
                    tally.skip(name, "mount_boundary", "is another mount")
                    continue
                if is_selected and not (is_directory or stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
                    tally.skip(name, "not_regular", "is a FIFO, a socket or a device")
                    continue
                unsent_parents.append((name, status))
                if is_selected:
                    yield from unsent_parents
                    unsent_parents.clear()
                if is_directory:
                    yield from self._walk(name, tally, unsent_parents)
            except NotFoundError:  # A strict copy has met an entry further down that vanished.
                raise
            except FileNotFoundError:
                tally.skip(name, "not_found", "vanished during the copy")
            if unsent_parents and unsent_parents[-1][0] == name:
                unsent_parents.pop()

    def _member(self, name: str, status: os.stat_result) -> Iterator[bytes]:
        header = tarfile.TarInfo(name)
        header.mode = status.st_mode & 0o777
        header.pax_headers = {"mtime": format(Decimal(status.st_mtime_ns).scaleb(-9), "f")}
        if not stat.S_ISREG(status.st_mode):
            header.type = tarfile.DIRTYPE if stat.S_ISDIR(status.st_mode) else tarfile.SYMTYPE
            header.linkname = os.readlink(self._path / name) if header.issym() else ""
            self._tally.add(name)
            yield header.tobuf(tarfile.PAX_FORMAT, "utf-8")
            return
        with _open(self._path / name) as file:
            header.size = os.fstat(file.fileno()).st_size
            self._tally.add(name, header.size)
            yield header.tobuf(tarfile.PAX_FORMAT, "utf-8")
            yield from self._content(file, name, header.size)
        yield bytes(-header.size % tarfile.BLOCKSIZE)

    def _content(self, file: BinaryIO, name: str, size: int) -> Iterator[bytes]:
        while size > 0:
            data = file.read(min(size, CHUNK_SIZE))
            if not data:
                raise error("source_changed", f"{name!r} shrank while it was read", "Nothing was changed.", True)
            size -= len(data)
            self.bytes_read += len(data)
            yield data


def _open(path: Path) -> BinaryIO:
    return open(path, "rb", buffering=0, opener=lambda name, flags: os.open(name, flags | _OPEN_FLAGS))


def _rfc3339(nanoseconds: int) -> str:
    seconds, fraction = divmod(nanoseconds, 10**9)
    moment = datetime(1970, 1, 1, tzinfo=timezone.utc) + timedelta(seconds=seconds)
    return f"{moment:%Y-%m-%dT%H:%M:%S}.{fraction:09}Z"
