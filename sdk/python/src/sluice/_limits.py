"""Holds the local side of a copy to the limits in client.toml, and counts what the copy leaves out."""

from __future__ import annotations

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from ._errors import SluiceError, error
from ._models import Receipt, Skip

_MAX_LISTED_SKIPS = 1000
# The names of unfinished copies start with this, and no copy includes them.
STAGING_PREFIX = ".sluice-staging-"


@dataclass(frozen=True)
class Limits:
    """The table [limits] of client.toml."""

    max_bytes: int = 256 << 30
    max_entries: int = 2_000_000
    max_depth: int = 256
    max_path_bytes: int = 4096
    min_free_bytes: int | None = None

    def check_room(self, directory: Path, size: int) -> None:
        """Fail if writing this many more bytes would leave too little of the directory's disk free."""
        disk = shutil.disk_usage(directory)
        floor = min(256 << 20, disk.total // 20) if self.min_free_bytes is None else self.min_free_bytes
        if disk.free - size < floor:
            raise error(
                "no_space",
                f"the local disk has {disk.free} bytes free, and {floor} must stay free after {size} more are written",
                "Free some space, or lower limits.min_free_bytes in client.toml.",
            )

    def exceeded(self, setting: str, path: str) -> SluiceError:
        return error(
            "limit_exceeded",
            f"{path!r} takes the copy past {setting}, which is {getattr(self, setting)}",
            f"Raise limits.{setting} in client.toml.",
        )


class Tally:
    """The entries that one pass over a tree has taken and skipped."""

    def __init__(self, limits: Limits, strict: bool) -> None:
        self._limits = limits
        self._strict = strict
        self.entries = 0
        self.files = 0
        self.bytes = 0
        self.skipped: list[Skip] = []
        self.skipped_total = 0

    def add(self, path: str, file_size: int | None = None) -> None:
        """Count an entry before it is read or written. Only a regular file has a size."""
        self.entries += 1
        if file_size is not None:
            self.files += 1
            self.bytes += file_size
        used = {
            "max_bytes": self.bytes,
            "max_entries": self.entries,
            "max_depth": path.count("/") + 1,
            "max_path_bytes": len(path.encode(errors="surrogateescape")),
        }
        for setting, amount in used.items():
            if amount > getattr(self._limits, setting):
                raise self._limits.exceeded(setting, path)

    def skip(self, path: str, reason: str, why: str) -> None:
        """Record that an entry is left out, or fail if the copy is strict."""
        detail = f"{path!r} {why}"
        if self._strict:
            raise error(reason, detail, "Nothing was changed. Without strict, the entry is skipped.")
        self.skipped_total += 1
        if len(self.skipped) < _MAX_LISTED_SKIPS:
            self.skipped.append(Skip(path, reason, detail))


def with_skips(receipt: Receipt, sender: Receipt, receiver: Receipt | Tally) -> Receipt:
    """Return a receipt that lists what both sides of a copy have skipped."""
    return replace(
        receipt,
        skipped=(*sender.skipped, *receiver.skipped)[:_MAX_LISTED_SKIPS],
        skipped_total=sender.skipped_total + receiver.skipped_total,
    )
