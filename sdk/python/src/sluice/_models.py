"""The values that calls return.

A path or a line that is not UTF-8 keeps its bytes as surrogate escapes, as the names from `os.listdir` do. Such a path
can be passed back to any call. A newer hub may add values to the fields that name a type, a state or a reason.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from ._errors import SluiceError


@dataclass(frozen=True)
class Skip:
    """An entry that a copy, a listing or a search left out."""

    path: str
    reason: str
    """The code with which a strict copy would have failed, such as "not_regular"."""
    detail: str


@dataclass(frozen=True)
class Exit:
    """How a command ended."""

    code: int
    cause: str | None
    """"timeout", "signal", "memory" or "not_started", if one of them was observed."""
    signal: str | None
    message: str | None
    stdout_cut: bool
    """Whether the host's `max_output_bytes` cut stdout short."""
    stderr_cut: bool


@dataclass(frozen=True)
class WorkProgress:
    """The bytes of an open work on each hop, after any compression. A count is None if the hub cannot tell it."""

    client_bytes: int | None
    """The bytes that have passed between the caller and the hub."""
    host_bytes: int | None
    """The bytes that have passed between the hub and the sandbox's host."""
    total_bytes: int | None
    """The bytes that must pass on each hop."""


@dataclass(frozen=True)
class WaitingFor:
    """What keeps an open work from going on."""

    reason: str
    """"caller", "link", "slot", "engine" or "work"."""
    work: str | None
    """The id of the other work, if the reason is "work"."""


@dataclass(frozen=True)
class Receipt:
    """How a work stands, or how it ended."""

    id: str
    kind: str
    state: str
    """"pending", "staged", "running", "done", "failed" or "canceled"."""
    sandbox: str
    path: str
    files: int
    bytes: int
    sha256: str | None
    """The digest of the file, or of the archive in which a directory travelled."""
    skipped: tuple[Skip, ...]
    """The first 1,000 entries that were left out."""
    skipped_total: int
    warning: str | None
    args: tuple[str, ...]
    """The arguments of a command."""
    exit: Exit | None
    error: SluiceError | None
    created_at: datetime | None
    key: str | None = None
    """The id of the API key that submitted the work."""
    key_name: str | None = None
    request_id: str | None = None
    progress: WorkProgress | None = None
    """Only a work that has not ended has `progress` and `waiting_for`."""
    waiting_for: WaitingFor | None = None

    @property
    def ended(self) -> bool:
        """Whether the state is final."""
        return self.state in ("done", "failed", "canceled")


@dataclass(frozen=True)
class Bundle:
    """A file or a tree that the hub keeps, so that it can be placed in many sandboxes."""

    id: str
    name: str | None
    key: str
    """The id of the API key that owns the bundle."""
    format: str
    """"file" or "tar"."""
    filename: str | None
    """The name that a file gets inside a directory."""
    size: int
    """The size of the bytes that the hub keeps, which may be compressed."""
    sha256: str
    """The digest of those bytes."""
    source: str | None
    """The sandbox and the path from which the bundle was made, unless it was uploaded."""
    temporary: bool
    """Whether the bundle only carries a copy between two sandboxes."""
    created_at: datetime | None
    expires_at: datetime | None


@dataclass(frozen=True)
class Entry:
    """A file, a directory or anything else that has a name in a sandbox."""

    path: str
    """In a listing, the path is relative to the listed directory."""
    type: str
    """"file", "dir", "symlink", "special" or "mount"."""
    size: int
    mode: int
    mtime: datetime | None
    uid: int
    gid: int
    target: str | None
    """The text of a symlink."""
    etag: str | None
    """The value for `if_match`. Only `stat` gives it. In a listing it is None, which sets no condition."""
    sha256: str | None


@dataclass(frozen=True)
class Match:
    """A line that a search found."""

    path: str
    """The path relative to the searched directory."""
    line: int
    text: str
    context: bool
    """Whether the line only stands near a match."""
    cut: bool
    """Whether the text is only the start of a very long line."""


@dataclass(frozen=True)
class SearchResult:
    """What a search found, and what it did not look at."""

    matches: tuple[Match, ...]
    truncated: bool
    limits: tuple[str, ...]
    """The limits that cut the result short."""
    skipped: tuple[Skip, ...]
    skipped_total: int


@dataclass(frozen=True)
class Event:
    """A change below a watched directory."""

    type: str
    """"ready", "created", "modified", "removed" or "overflow". After "overflow", list the directory again."""
    path: str | None


@dataclass(frozen=True)
class Chunk:
    """Bytes of a followed file, or an event of that file."""

    data: bytes
    event: str | None
    """"ready", "truncated" or "rotated"."""


@dataclass(frozen=True)
class Output:
    """A piece of a command's output."""

    stream: Literal["stdout", "stderr"]
    data: bytes
    offset: int
    """Where the next piece starts. It counts the bytes of both streams."""


@dataclass(frozen=True)
class Gap:
    """Output of a background command that is no longer kept."""

    bytes: int | None
    """None means that all further output is lost, because the host's agent has restarted."""


@dataclass(frozen=True)
class ExecResult:
    """All the output of a command, and how the command ended."""

    stdout: bytes
    stderr: bytes
    exit: Exit

    @property
    def exit_code(self) -> int:
        """The command's exit code."""
        return self.exit.code


@dataclass(frozen=True)
class SandboxSummary:
    """A sandbox in the list of all sandboxes."""

    name: str
    provider: str
    source: str
    incarnation: str
    state: str | None
    pool: str | None
    """The pool of the sandbox's host, if that is in one."""


@dataclass(frozen=True)
class SandboxDetails(SandboxSummary):
    """What a sandbox's host says about it."""

    uid: int | None
    """The sandbox's user, unless its host cannot tell who that is."""
    gid: int | None
    workdir: str
    mounts: tuple[str, ...]
    """The mounts that can be entered."""


@dataclass(frozen=True)
class Ticket:
    """The right to one transfer, for someone who has no key."""

    link: str = field(repr=False)
    """The URL with the token in it."""
    url: str
    token: str = field(repr=False)
    work: str
    """The id of the transfer's work, for `Client.wait` and `Client.cancel`."""
    expires_at: datetime | None
