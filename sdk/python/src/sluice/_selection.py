"""The options that every copy out of a sandbox has."""

from __future__ import annotations

from dataclasses import dataclass

from . import _encode as encode
from ._decode import JSON
from ._encode import Patterns, StrPath


@dataclass(frozen=True)
class Selection:
    """What a copy takes from a sandbox, wherever it goes."""

    include: Patterns
    exclude: Patterns
    gitignore: bool
    allow_empty: bool
    strict: bool
    follow_links: bool

    def request(self, path: StrPath) -> JSON:
        """Return the request for a copy of a path out of a sandbox."""
        text = encode.guest_path(path)
        selection = {
            "directory": text.endswith("/"),
            "include": encode.patterns(self.include),
            "exclude": encode.patterns(self.exclude),
            "gitignore": self.gitignore,
            "allow_empty": self.allow_empty,
            "strict": self.strict,
        }
        return {
            "kind": "out",
            "path": encode.path_json(text),
            "selection": selection,
            "follow_links": self.follow_links,
        }
