"""Applies the patterns of an upload. The host applies those of every other call."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence

from pathspec import PathSpec

from ._errors import invalid


class Filter:
    """The patterns have the syntax of a .dockerignore, and excludes win."""

    def __init__(self, include: Sequence[str], exclude: Sequence[str]) -> None:
        # An unset variable must not widen a copy to everything.
        if not all(pattern.strip() for pattern in include):
            raise invalid("a pattern to include is empty", "Leave it out to choose everything.")
        self._include = _Patterns(include) if include else None
        self._exclude = _Patterns(exclude)

    def selects(self, path: str) -> bool:
        return not self._exclude.match(path) and (self._include is None or self._include.match(path))

    def may_select_below(self, directory: str) -> bool:
        if self._exclude.match(directory):
            return self._exclude.reach_below(directory, negated=True)
        if self._include is None or self._include.match(directory):
            return True
        return self._include.reach_below(directory, negated=False)


class _Patterns:
    def __init__(self, given: Sequence[str]) -> None:
        self._patterns = [_clean(pattern) for pattern in given if pattern.strip()]
        # A pattern of a .dockerignore means what it would in a .gitignore if it began with a slash.
        lines = [("!/" if negated else "/") + text for negated, text in self._patterns]
        try:
            self._spec = PathSpec.from_lines("gitignore", lines)
        except (ValueError, re.error) as cause:
            raise invalid(f"one of {given!r} is not a valid pattern", _SYNTAX) from cause

    def match(self, path: str) -> bool:
        # The library's "**" would stop at a line break in a name.
        return self._spec.match_file(path.replace("\n", "\ufffd"))

    def reach_below(self, directory: str, negated: bool) -> bool:
        """Tell whether a pattern with "!", or one without, could match inside a directory."""
        directory += "/"
        starts = (re.split(r"[*?[\\]", text)[0] for is_negated, text in self._patterns if is_negated == negated)
        return any(start.startswith(directory) or directory.startswith(start) for start in starts)


_SYNTAX = "Patterns have the syntax of a .dockerignore, such as **/*.xml."


def _clean(given: str) -> tuple[bool, str]:
    """Return whether a pattern is an exception, and the rest of it."""
    negated = given.strip().startswith("!")
    text = given.strip().removeprefix("!").strip()
    text = text and posixpath.normpath(text).lstrip("/")
    # Git would take a bracket that is not closed for a pattern that matches nothing.
    if not text or "[" in re.sub(r"\\.|\[[^]]+\]", "", text):
        raise invalid(f"{given!r} is not a valid pattern", _SYNTAX)
    # The host and the library would read these differently, and an exclude must not miss a file for that.
    if "[!" in text or any("**" in name and name != "**" for name in text.split("/")):
        raise invalid(
            f"{given!r} is not a valid pattern for an upload", "Use ** only as a whole name, and [^a] for [!a]."
        )
    return negated, text
