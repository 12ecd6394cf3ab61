"""Unpacks a tar from a sandbox or a bundle, which may be hostile, into a new directory.

tarfile's safe mode does the work. That mode has been fooled by chains of symlinks more than once, so no symlink exists
while it runs: the links are made last, and only those whose text cannot lead out of the tree.
"""

from __future__ import annotations

import os
import tarfile
from collections.abc import Iterator
from itertools import dropwhile
from pathlib import Path, PureWindowsPath

from ._errors import error
from ._limits import Limits, Tally


def unpack(archive: Path, into: Path, limits: Limits, tally: Tally) -> None:
    links: list[tarfile.TarInfo] = []
    try:
        with archive.open("rb") as file, tarfile.open(fileobj=file, mode="r:", encoding="utf-8") as tar:
            tar.extractall(into, _members(tar, into, limits, tally, links), filter=_safe_mode)
            # tarfile takes a damaged or missing header for the end of the archive.
            file.seek(tar.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it is cut short, or has a damaged header")
    except (tarfile.TarError, ValueError, OverflowError) as cause:
        raise error("bad_archive", f"the archive is damaged or unsafe: {cause}") from cause
    # Every link's parent must be a real directory before the first link exists.
    for link in links:
        (into / link.name).parent.mkdir(parents=True, exist_ok=True)
    for link in links:
        if os.path.lexists(into / link.name):
            tally.skip(link.name, "conflict", "has the name of another entry")
        else:
            (into / link.name).symlink_to(link.linkname)


def _safe_mode(member: tarfile.TarInfo, destination: str) -> tarfile.TarInfo:
    safe = tarfile.data_filter(member, destination)
    # The filter leaves a directory's mode to the umask, which would open a private directory to other users.
    return safe.replace(mode=safe_directory_mode(member.mode), deep=False) if safe.isdir() else safe


def safe_directory_mode(mode: int) -> int:
    """Return a mode with which the owner can do everything, and nobody else can write."""
    return mode & 0o755 | 0o700


def _members(
    tar: tarfile.TarFile, into: Path, limits: Limits, tally: Tally, links: list[tarfile.TarInfo]
) -> Iterator[tarfile.TarInfo]:
    """Yield the directories and files to extract, and add the symlinks to make to `links`."""
    while member := tar.next():
        # tarfile would otherwise hold every header until it is closed.
        tar.members.clear()  # type: ignore[attr-defined]
        name = member.name
        if not _is_below(name):
            raise error("bad_archive", f"the archive has the name {name!r}, which leads outside it")
        if member.isdir():
            tally.add(name)
            yield member
        elif os.path.lexists(into / name):
            tally.skip(name, "conflict", "has a name that the local disk takes for another")
        elif member.issym() and _stays_inside(member):
            tally.add(name)
            links.append(member)
        elif member.issym():
            tally.skip(name, "symlink", f"is a link to {member.linkname!r}, which could lead out of the copy")
        elif member.islnk() and _is_below(member.linkname) and (into / member.linkname).is_file():
            tally.add(name, (into / member.linkname).stat().st_size)
            yield member
        elif member.isreg():
            tally.add(name, member.size)
            limits.check_room(into, member.size)
            yield member
        else:
            tally.skip(name, "not_regular", "is a FIFO, a device, or a hard link to something that is not a file")


def _is_absolute(path: str) -> bool:
    return path.startswith("/") or (os.name == "nt" and bool(PureWindowsPath(path).anchor))


def _names(path: str) -> list[str]:
    return [name for name in path.replace(os.sep, "/").split("/") if name not in ("", ".")]


def _is_below(path: str) -> bool:
    return not _is_absolute(path) and ".." not in _names(path)


def _stays_inside(link: tarfile.TarInfo) -> bool:
    """Tell whether a link first climbs no higher than the top of the tree, and then only descends."""
    names = _names(link.linkname)
    descent = list(dropwhile(lambda name: name == "..", names))
    levels_up = len(names) - len(descent)
    return not _is_absolute(link.linkname) and ".." not in descent and levels_up < len(_names(link.name))
