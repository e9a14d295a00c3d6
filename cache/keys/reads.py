"""What a stage can take from the world while it runs, and the digest that each such thing has now."""

import hashlib
import json
import os
import stat
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from ipuflow.cache.keys.versions import version_of
from ipuflow.cache.values import text_digest

Kind: TypeAlias = Literal[
    "option", "variable", "environment", "working folder", "library", "file", "folder", "status", "link"
]


class Read(NamedTuple):
    """A "file" is its content, a "status" its size and times, and a "folder" the names in it."""

    kind: Kind
    name: str = ""

    def digest(self, settings: Mapping[str, str]) -> str:
        try:
            return text_digest(self, self._state(settings))
        except (OSError, ValueError) as error:
            return text_digest(self, type(error).__name__)

    def _state(self, settings: Mapping[str, str]) -> object:
        match self.kind:
            case "option":
                return settings.get(self.name)
            case "variable":
                return os.environ.get(self.name)
            case "environment":
                return sorted(os.environ.items())
            case "working folder":
                return os.getcwd()
            case "library":
                return version_of(self.name)
            case "file":
                if not stat.S_ISREG(mode := os.stat(self.name).st_mode):
                    return stat.S_IFMT(mode)
                with open(self.name, "rb") as stream:
                    return hashlib.file_digest(stream, "sha256").hexdigest()
            case "folder":
                with os.scandir(self.name) as entries:
                    return sorted((entry.name, entry.is_dir()) for entry in entries if entry.name != "__pycache__")
            case "status":
                return file_status(self.name)
            case "link":
                return os.readlink(self.name)

    def __str__(self) -> str:
        noun = {"variable": "environment variable", "status": "file", "link": "file"}.get(self.kind, self.kind)
        return f"{noun} {self.name}" if self.name else f"the {noun}"


def file_status(path: str) -> str:
    """It changes whenever a file's content does. For a folder it says only that there is one."""
    try:
        found = os.stat(path)
    except (OSError, ValueError) as error:
        return type(error).__name__
    if not stat.S_ISREG(found.st_mode):
        return f"type {stat.S_IFMT(found.st_mode)}"
    return json.dumps([found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino])


@dataclass(eq=False)
class ReadLog:
    digests: dict[Read, str] = field(default_factory=dict)  # as they were at the first read
    # Paths that were only named. They count if compiled code, which Python cannot watch, may have opened them.
    mentions: dict[Read, str] = field(default_factory=dict)
    blind_spot: str | None = None  # why the log cannot be complete

    def include(self, other: "ReadLog") -> None:
        for read, digest in list(other.digests.items()):
            if self.digests.setdefault(read, digest) != digest:
                self.blind_spot = f"{read} changed while it ran"
        self.mentions = dict(other.mentions) | self.mentions
        self.blind_spot = self.blind_spot or other.blind_spot
