"""The fsspec filesystem for URLs of the form sluice://SANDBOX/PATH.

Installing the package registers it, so that pandas and others can open such a URL. It needs the extra "fsspec".
"""

from __future__ import annotations

import errno
import os
import posixpath
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from glob import has_magic
from itertools import islice
from shutil import SameFileError
from typing import Any

from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem
from fsspec.utils import isfilelike

from ._blocking import Client, Sandbox
from ._download import Progress
from ._encode import StrPath
from ._errors import SluiceError
from ._models import Entry

__all__ = ["SluiceFileSystem"]

_ERRNO_BY_CODE = {
    "not_found": errno.ENOENT,
    "sandbox_not_found": errno.ENOENT,
    "not_a_directory": errno.ENOTDIR,
    "is_a_directory": errno.EISDIR,
    "permission_denied": errno.EACCES,
    "forbidden": errno.EACCES,
    "unauthenticated": errno.EACCES,
    "read_only": errno.EROFS,
    "no_space": errno.ENOSPC,
}
_TYPES = {"file": "file", "dir": "directory", "mount": "directory", "symlink": "link"}


@contextmanager
def _os_errors(path: str, exclusive: bool = False) -> Iterator[None]:
    """Raise a SluiceError as the OSError that users of fsspec expect. The SluiceError is its cause."""
    try:
        yield
    except SluiceError as cause:
        exists = exclusive and cause.code == "precondition_failed"
        number = errno.EEXIST if exists else _ERRNO_BY_CODE.get(cause.code, errno.EIO)
        raise OSError(number, str(cause), path) from cause


class SluiceFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """The sandboxes of one hub, each as a directory at the top.

    The storage options are the arguments of `sluice.Client`, and `follow_links`.
    """

    protocol = "sluice"

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        ca_file: StrPath | None = None,
        config_file: StrPath | None = None,
        follow_links: bool = False,
        **kwargs: Any,
    ) -> None:
        # A misspelled key must not leave the filesystem with the key from the config file.
        if unknown := kwargs.keys() - {"use_listings_cache", "listings_expiry_time", "max_paths"}:
            raise TypeError(f"unknown storage options for sluice: {', '.join(sorted(unknown))}")
        super().__init__(**kwargs)
        self.client = Client(url, key, ca_file=ca_file, config_file=config_file)
        self.follow_links = follow_links

    def _split(self, path: str) -> tuple[Sandbox, str]:
        sandbox, _, rest = self._strip_protocol(path).lstrip("/").partition("/")
        return self.client.sandbox(sandbox), "/" + rest

    def info(self, path: str, **kwargs: Any) -> dict[str, Any]:
        """Describe a path."""
        path = self._strip_protocol(path)
        if not path:
            return _directory_info("")
        with _os_errors(path):
            box, rest = self._split(path)
            return _info(path, box.stat(rest, follow_links=self.follow_links))

    def exists(self, path: str, **kwargs: Any) -> bool:
        """Tell whether a path exists. An outage is an error, and not an answer."""
        return self._type(path) is not None

    def isdir(self, path: str) -> bool:
        """Tell whether a path is a directory."""
        return self._type(path) == "directory"

    def isfile(self, path: str) -> bool:
        """Tell whether a path is a regular file."""
        return self._type(path) == "file"

    def _type(self, path: str) -> str | None:
        try:
            return str(self.info(path)["type"])
        except (FileNotFoundError, NotADirectoryError):
            return None

    def modified(self, path: str) -> datetime | None:
        """Return the time of a path's last change."""
        mtime: datetime | None = self.info(path).get("mtime")
        return mtime

    def ls(self, path: str, detail: bool = True, **kwargs: Any) -> list[Any]:
        """List a directory, or the sandboxes at the top."""
        path = self._strip_protocol(path)
        with _os_errors(path):
            if not path:
                infos = [_directory_info(name) for name in self._sandbox_names()]
            elif (own := self.info(path))["type"] != "directory":
                infos = [own]
            else:
                box, rest = self._split(path)
                entries = box.list(rest, follow_links=self.follow_links)
                infos = [_info(f"{path}/{entry.path}", entry) for entry in entries]
        return infos if detail else [info["name"] for info in infos]

    def _sandbox_names(self) -> list[str]:
        boxes = list(self.client.sandboxes())
        has_one_host = len({box.provider for box in boxes}) == 1
        return [box.name if has_one_host else f"{box.name}@{box.provider}" for box in boxes]

    def mkdir(self, path: str, create_parents: bool = True, **kwargs: Any) -> None:
        """Make a directory that does not exist yet."""
        if not create_parents:
            self.info(self._parent(path))
        self.makedirs(path)

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        """Make a directory and its missing parents."""
        if not exist_ok and self.exists(path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)
        with _os_errors(path):
            box, rest = self._split(path)
            box.mkdir(rest, follow_links=self.follow_links)

    def rmdir(self, path: str) -> None:
        """Remove an empty directory. The check that it is empty and its removal are two steps."""
        with _os_errors(path):
            box, rest = self._split(path)
            if list(islice(box.list(rest + "/", follow_links=self.follow_links), 1)):
                raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), path)
            box.remove(rest + "/", recursive=True, follow_links=self.follow_links)

    def rm_file(self, path: str) -> None:
        """Remove a file or a link."""
        with _os_errors(path):
            box, rest = self._split(path)
            box.remove(rest, follow_links=self.follow_links)

    def rm(self, path: str | list[str], recursive: bool = False, maxdepth: int | None = None) -> None:
        """Remove what some paths or globs name. A whole tree goes in one step."""
        if maxdepth is not None:
            for name in reversed(self.expand_path(path, recursive=recursive, maxdepth=maxdepth)):
                remove = self.rmdir if self.isdir(name) else self.rm_file
                remove(name)
            return
        # In this order, what is in a directory goes before that directory.
        for name in reversed(self.expand_path(path)):
            with _os_errors(name):
                box, rest = self._split(name)
                box.remove(rest, recursive=recursive, follow_links=self.follow_links)

    def mv(self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None, **kwargs: Any) -> None:
        """Move files. One path within one sandbox is renamed, and anything else is copied and then removed."""
        if maxdepth is not None:  # fsspec would copy down to that depth, and then remove everything.
            raise ValueError("a move cannot have a maxdepth")
        is_one_path = isinstance(path1, str) and not has_magic(path1) and not path1.endswith("/")
        if is_one_path and isinstance(path2, str):
            with _os_errors(path1):
                box, rest = self._split(path1)
                other, to = self._split(path2)
                if _is_same_sandbox(box, other):
                    box.move(rest, to + "/" if path2.endswith("/") else to, follow_links=self.follow_links)
                    return
        super().mv(path1, path2, recursive=recursive, **kwargs)

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **kwargs: Any) -> bytes:
        """Return a file's bytes, or the slice of them from `start` to `end`."""
        if end is not None and min(start or 0, end) < 0:
            start, end, _ = slice(start, end).indices(self.size(path))
        start = start or 0
        with _os_errors(path):
            box, rest = self._split(path)
            length = None if end is None else max(end - start, 0)
            return box.read(rest, offset=start, length=length, follow_links=self.follow_links)

    def pipe_file(self, path: str, value: bytes, mode: str = "overwrite", **kwargs: Any) -> None:
        """Write a file whole. In the mode "create", it must not exist."""
        with _os_errors(path, exclusive=mode == "create"):
            box, rest = self._split(path)
            box.write(rest, value, create=mode == "create", follow_links=self.follow_links)

    def cp_file(self, path1: str, path2: str, **kwargs: Any) -> None:
        """Copy one file, within a sandbox or between two. The bytes do not pass through this process."""
        if self.isdir(path1):
            self.makedirs(path2, exist_ok=True)
            return
        # The file would land inside that directory, possibly on itself.
        if self.isdir(path2):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path2)
        with _os_errors(path1):
            box, rest = self._split(path1)
            other, to = self._split(path2)
            # A move would go on to remove the only copy.
            if rest == to and _is_same_sandbox(box, other):
                raise SameFileError(f"{path1!r} and {path2!r} are the same file")
            self.client.copy_between((box.name, rest), (other.name, to), follow_links=self.follow_links)

    def put_file(
        self, lpath: str, rpath: str, callback: Any = DEFAULT_CALLBACK, mode: str = "overwrite", **kwargs: Any
    ) -> None:
        """Upload one local file, with its mode."""
        if os.path.isdir(lpath):
            self.makedirs(rpath, exist_ok=True)
            return
        with open(lpath, "rb") as file, _os_errors(rpath, exclusive=mode == "create"):
            box, rest = self._split(rpath)
            status = os.fstat(file.fileno())
            callback.set_size(status.st_size)
            box.write(
                rest,
                file,
                mode=status.st_mode & 0o777,
                create=mode == "create",
                follow_links=self.follow_links,
                progress=_progress(callback),
            )

    def get_file(self, rpath: str, lpath: Any, callback: Any = DEFAULT_CALLBACK, **kwargs: Any) -> None:
        """Download one file into an open file, or to a local path, where it appears whole or not at all."""
        with _os_errors(rpath):
            box, rest = self._split(rpath)
            if isfilelike(lpath):
                for chunk in box.read_stream(rest, follow_links=self.follow_links):
                    lpath.write(chunk)
                    callback.relative_update(len(chunk))
            elif self.isdir(rpath):
                os.makedirs(lpath, exist_ok=True)
            else:
                box.download(rest, lpath, follow_links=self.follow_links, progress=_progress(callback))

    def _open(self, path: str, mode: str = "rb", **kwargs: Any) -> AbstractBufferedFile:
        if mode == "rb":
            reader = _Reader(self, path, **kwargs)
            if reader.details["type"] != "file":
                self.cat_file(path, 0, 0)  # This fails with the reason. The reader would find nothing to read.
            return reader
        if mode == "xb" and self.exists(path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)
        return _Writer(self, path, mode, **kwargs)


class _Reader(AbstractBufferedFile):  # type: ignore[misc]
    """Reads blocks of one version of a file. If the file changes meanwhile, a read fails."""

    def _fetch_range(self, start: int, end: int) -> bytes:
        with _os_errors(self.path):
            box: Sandbox
            box, rest = self.fs._split(self.path)
            return box.read(
                rest, offset=start, length=end - start, if_match=self.details["etag"], follow_links=self.fs.follow_links
            )


class _Writer(AbstractBufferedFile):  # type: ignore[misc]
    """Gathers what is written in a temporary file, and uploads it whole when it is closed or committed."""

    def _initiate_upload(self) -> None:
        self._gathered = tempfile.TemporaryFile()  # noqa: SIM115 (commit or discard closes it.)
        self._if_match = None
        if self.mode == "ab" and self.fs.exists(self.path):
            self._if_match = self.fs.info(self.path)["etag"]
            self.fs.get_file(self.path, self._gathered)

    def _upload_chunk(self, final: bool = False) -> None:
        self._gathered.write(self.buffer.getvalue())
        if final and self.autocommit:
            self.commit()

    def commit(self) -> None:
        if not self.forced:  # Its block has failed, and the transaction has gone on without it.
            return
        with self._gathered, _os_errors(self.path, exclusive=self.mode == "xb"):
            box, rest = self.fs._split(self.path)
            create = self.mode != "wb" and self._if_match is None
            self._gathered.seek(0)
            box.write(rest, self._gathered, if_match=self._if_match, create=create, follow_links=self.fs.follow_links)

    def discard(self) -> None:
        self.closed = True
        if self.offset is not None:
            self._gathered.close()

    def __exit__(self, exception_type: type[BaseException] | None, *details: object) -> None:
        # A block that fails must not publish half of a file.
        if exception_type is None:
            self.close()
        else:
            self.discard()


def _is_same_sandbox(one: Sandbox, other: Sandbox) -> bool:
    """Tell whether two handles lead to one sandbox, which can have several names."""
    if one.name == other.name:
        return True
    first, second = one.info(), other.info()
    return (first.provider, first.incarnation) == (second.provider, second.incarnation)


def _directory_info(name: str) -> dict[str, Any]:
    return {"name": name, "size": 0, "type": "directory"}


def _info(name: str, entry: Entry) -> dict[str, Any]:
    return {
        "name": posixpath.normpath(name),
        "size": entry.size,
        "type": _TYPES.get(entry.type, "other"),
        "mode": entry.mode,
        "uid": entry.uid,
        "gid": entry.gid,
        "mtime": entry.mtime,
        "islink": entry.type == "symlink",
        "destination": entry.target,
        "etag": entry.etag,
    }


def _progress(callback: Any) -> Progress:
    def update(done: int, total: int | None) -> None:
        if total is not None:
            callback.set_size(total)
        callback.absolute_update(done)

    return update
