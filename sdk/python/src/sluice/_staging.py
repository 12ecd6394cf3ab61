"""Holds a download beside its destination until it is whole and verified, and then moves it into place."""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path

from ._decompress import Compression, compression_of_tar, decompressed
from ._errors import SluiceError, error, local_errors
from ._limits import STAGING_PREFIX, Limits, Tally
from ._unpack import safe_directory_mode, unpack

_FLUSH_INTERVAL = 32 << 20


class Staging:
    """A private directory on the destination's filesystem. The methods block on the disk."""

    def __init__(self, destination: Path, limits: Limits) -> None:
        # The path that the caller gave resolves as usual. No link below it is followed.
        self._destination = Path(os.path.realpath(destination))
        self._limits = limits
        # A task that is canceled leaves its thread running, and `discard` must wait for that thread.
        self._lock = threading.Lock()
        self._flusher = ThreadPoolExecutor(1)
        self._flush: Future[None] | None = None
        self._unflushed = 0
        with local_errors():
            nearest = next(path for path in (self._destination, *self._destination.parents) if path.is_dir())
            self._directory = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=nearest))
            self._received = self._directory / "received"
            self._tree = self._directory / "tree"
            self._file = self._received.open("wb")

    @contextmanager
    def _using_disk(self) -> Iterator[None]:
        with self._lock, local_errors():
            yield

    def append(self, data: bytes, is_file: bool) -> None:
        """Add to the file or the tar. A file is flushed while the rest arrives, so that its last flush is short."""
        with self._using_disk():
            self._limits.check_room(self._directory, len(data))
            self._file.write(data)
            self._unflushed += len(data)
            if is_file and self._unflushed >= _FLUSH_INTERVAL:
                self._await_flush()
                self._flush = self._flusher.submit(os.fsync, self._file.fileno())
                self._unflushed = 0

    def _await_flush(self) -> None:
        # The kernel reports a failed write to only one flush, so the result of each counts.
        if self._flush is not None:
            self._flush.result()

    def start_over(self) -> None:
        with self._using_disk():
            self._file.seek(0)
            self._file.truncate()

    def decompress_file(self, name: str) -> int:
        """Replace the received zstd stream by the file in it, and return that file's size."""
        with self._using_disk():
            self._decompress("zstd", file_name=name)
            return self._file.tell()

    def decompress_tar(self) -> None:
        """Replace the received tar by a plain one, if it is compressed."""
        with self._using_disk():
            self._file.flush()
            if compression := compression_of_tar(self._received):
                self._decompress(compression, file_name=None)

    def _decompress(self, compression: Compression, file_name: str | None) -> None:
        self._await_flush()
        self._file.close()
        compressed = self._received.rename(self._directory / "compressed")
        self._file = self._received.open("wb")
        with closing(decompressed(compressed, compression)) as pieces:
            for piece in pieces:
                # The files in a tar are counted when it is unpacked. Until then, the floor of free space bounds it.
                if file_name is not None and self._file.tell() + len(piece) > self._limits.max_bytes:
                    raise self._limits.exceeded("max_bytes", file_name)
                self._limits.check_room(self._directory, len(piece))
                self._file.write(piece)
        compressed.unlink()

    def finish_file(self, mode: int, mtime: datetime | None) -> None:
        with self._using_disk():
            self._file.flush()
            _set_attributes(self._received, mode & 0o777, mtime)
            self._await_flush()
            os.fsync(self._file.fileno())
            self._file.close()

    def publish_file(self, name: str, into_directory: bool) -> None:
        with self._using_disk():
            target = self._destination / name if into_directory or self._destination.is_dir() else self._destination
            if target.exists() and not (target.is_symlink() or target.is_file() or target.is_dir()):
                message = f"{str(target)!r} is a device, a FIFO or a socket, which a download would replace"
                raise error("not_regular", message, "Write the pieces from read_stream() to it.")
            self._publish(self._received, target)

    def finish_tree(self, mode: int, mtime: datetime | None, tally: Tally) -> None:
        with self._using_disk():
            self._file.close()
            self._tree.mkdir()
            unpack(self._received, self._tree, self._limits, tally)
            self._received.unlink()
            _set_attributes(self._tree, safe_directory_mode(mode), mtime)
            _sync_tree(self._tree)

    def publish_tree(self) -> None:
        with self._using_disk():
            self._publish(self._tree, self._destination)

    def _publish(self, staged: Path, target: Path) -> None:
        # Every clash is found before anything is moved.
        for _ in _moves(staged, target):
            pass
        target.parent.mkdir(parents=True, exist_ok=True)
        changed: set[Path] = set()
        try:
            _merge(staged, target, changed)
        except KeyboardInterrupt:
            # What is left takes only renames, and half of a merge is worse than a late interrupt.
            if staged.exists():
                _merge(staged, target, changed)
            raise
        for directory in changed:
            with suppress(PermissionError):  # A directory that may be written but not read cannot be flushed.
                _sync(directory)

    def discard(self) -> None:
        with self._lock:
            self._flusher.shutdown()
            with suppress(OSError):  # What could not be written is not needed any more.
                self._file.close()
            shutil.rmtree(self._directory, ignore_errors=True)


def _set_attributes(path: Path, mode: int, mtime: datetime | None) -> None:
    path.chmod(mode)
    if mtime is not None:
        os.utime(path, (mtime.timestamp(), mtime.timestamp()))


def _merge(staged: Path, target: Path, changed: set[Path]) -> None:
    """Move what is staged into place, and add the directories that gain an entry to `changed`."""
    try:
        for entry, place in _moves(staged, target):
            entry.replace(place)
            changed.add(place.parent)
    except (OSError, SluiceError) as cause:
        if not changed:
            raise
        raise error("partial", f"only a part of the copy was moved into place: {cause}") from cause


def _is_real_directory(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()


def _moves(staged: Path, target: Path) -> Iterator[tuple[Path, Path]]:
    """Yield the renames that merge a staged entry into its target, and fail where a file and a directory clash."""
    remedy = "Nothing was changed. Move it away, or choose another destination."
    if _is_real_directory(staged) and _is_real_directory(target):
        for name in os.listdir(staged):
            yield from _moves(staged / name, target / name)
    elif _is_real_directory(target):
        raise error("is_a_directory", f"{str(target)!r} is a directory, and the copy has a file there", remedy)
    elif _is_real_directory(staged) and os.path.lexists(target):
        raise error("not_a_directory", f"{str(target)!r} is not a directory, and the copy has one there", remedy)
    else:
        yield staged, target


def _sync(path: Path) -> None:
    # Windows can flush neither a directory nor a file that is open only for reading.
    if os.name == "nt" or path.is_symlink():
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _sync_tree(top: Path) -> None:
    """Flush a tree to the disk. Many flushes at once share their commits, and are several times faster."""
    with ThreadPoolExecutor(16) as pool:
        batch = []
        for directory, _, files in os.walk(top):
            batch += [Path(directory, name) for name in (".", *files)]
            if len(batch) >= 1000:
                list(pool.map(_sync, batch))
                batch.clear()
        list(pool.map(_sync, batch))
