"""Replaces a text in a file, and starts over if someone else changes that file meanwhile."""

from __future__ import annotations

import hashlib
import random
import re
import time
from typing import TYPE_CHECKING

from ._encode import StrPath
from ._errors import SluiceError, error, invalid
from ._models import Receipt
from ._runtime import Runtime

if TYPE_CHECKING:
    from ._sandbox.editing import EditingCalls

# An edit holds the file in memory.
_MAX_SIZE = 16 << 20
# How many seconds an edit keeps trying while others change the file.
_TIMEOUT = 120


async def edit(
    box: EditingCalls, runtime: Runtime, path: StrPath, old: str, new: str, replace_all: bool, follow_links: bool
) -> Receipt:
    deadline = time.monotonic() + _TIMEOUT
    while True:
        try:
            entry = await box.stat(path, follow_links=follow_links)
            content = await box.read(path, length=_MAX_SIZE + 1, follow_links=follow_links)
            return await box.write(
                path,
                _replace_text(content, old, new, replace_all),
                owner=(entry.uid, entry.gid),
                if_match=hashlib.sha256(content).hexdigest(),
                follow_links=follow_links,
            )
        except SluiceError as failure:
            if failure.code not in ("precondition_failed", "source_changed") or time.monotonic() > deadline:
                raise
        await runtime.sleep(random.uniform(0, 0.05))


def _replace_text(content: bytes, old_text: str, new_text: str, replace_all: bool) -> bytes:
    if not old_text:
        raise invalid("the text to replace is empty", "Give some text that is in the file, or use write().")
    if len(content) > _MAX_SIZE:
        message = f"the file is larger than an edit's limit of {_MAX_SIZE} bytes"
        raise error("limit_exceeded", message, "Read it, change it, and write it with if_match.")
    old = old_text.encode(errors="surrogateescape")
    new = new_text.encode(errors="surrogateescape")
    if 0 < content.count(b"\n") == content.count(b"\r\n"):
        old = re.sub(rb"\r?\n", b"\r\n", old)
        new = re.sub(rb"\r?\n", b"\r\n", new)
    if old not in content:
        raise error(
            "conflict",
            "the text to replace is not in the file",
            "Nothing was changed. Read the file again, and match its text exactly, spaces included.",
        )
    if content.find(old) != content.rfind(old) and not replace_all:
        raise error(
            "conflict",
            "the text to replace is in the file more than once",
            "Nothing was changed. Include more of the text around it, or replace all.",
        )
    return content.replace(old, new)
