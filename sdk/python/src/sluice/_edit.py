"""Replaces a text in the content of a file."""

from __future__ import annotations

import re

from ._errors import error, invalid

# An edit holds the file in memory.
MAX_SIZE = 16 << 20
# How many seconds an edit keeps trying while others change the file.
TIMEOUT = 120


def replace_text(content: bytes, old_text: str, new_text: str, replace_all: bool) -> bytes:
    if not old_text:
        raise invalid("the text to replace is empty", "Give some text that is in the file, or use write().")
    if len(content) > MAX_SIZE:
        message = f"the file is larger than an edit's limit of {MAX_SIZE} bytes"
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
