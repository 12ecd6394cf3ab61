"""Reads a bundle that the hub keeps compressed. Its bytes may be hostile, so the memory for them is bounded."""

from __future__ import annotations

import gzip
import sys
import tarfile
import zlib
from collections.abc import Generator
from pathlib import Path
from typing import Literal

from ._errors import error
from ._source import CHUNK_SIZE

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Compression = Literal["gzip", "zstd"]

# The second magic number is that of a skippable frame, which pzstd puts first.
_ZSTD_MAGIC = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")
_GZIP_MAGIC = b"\x1f\x8b"
_TAR_MAGIC_OFFSET = 257
# The decoder's window is limited to 16 MiB, as it is on a host.
_ZSTD_OPTIONS: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 24}


def compression_of_tar(path: Path) -> Compression | None:
    """Tell from its first bytes how a tar is compressed. The hub does not know that of a tar that curl has uploaded."""
    with path.open("rb") as file:
        start = file.read(tarfile.BLOCKSIZE)
    # A plain tar starts with a file's name, which may look like any magic number.
    if start.startswith(b"ustar", _TAR_MAGIC_OFFSET):
        return None
    if start.startswith(_GZIP_MAGIC):
        return "gzip"
    return "zstd" if start.startswith(_ZSTD_MAGIC) else None


def decompressed(path: Path, compression: Compression) -> Generator[bytes, None, None]:
    """Yield the content of a compressed file in pieces."""
    try:
        with gzip.open(path) if compression == "gzip" else zstd.open(path, options=_ZSTD_OPTIONS) as stream:
            while piece := stream.read(CHUNK_SIZE):
                yield piece
    except (EOFError, gzip.BadGzipFile, zlib.error, zstd.ZstdError) as cause:
        message = f"the bundle's {compression} stream cannot be decompressed: {cause}"
        remedy = "Create the bundle again. If bsdtar has only padded it with zeros, `sluice bundle get` can fetch it."
        raise error("bad_archive", message, remedy) from cause
