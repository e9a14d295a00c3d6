"""Finding the files that a source includes."""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from ipuflow.base.files import read_text

MAX_SOURCE_BYTES = 32 << 20
_DEVICE_FOLDER = Path(__file__).parents[1] / "device"

# From the name in an #include, and the path of the file that holds it, to a path and its text.
Finder: TypeAlias = Callable[[str, str], tuple[str, str] | None]


def _beside(includer: str, wanted: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(includer), wanted))


def among(texts: Mapping[str, str]) -> Finder:
    def find(wanted: str, includer: str) -> tuple[str, str] | None:
        return next(((path, texts[path]) for path in (_beside(includer, wanted), wanted) if path in texts), None)

    return find


def device_headers() -> dict[str, str]:
    """Our own includes, such as kernel.inc, by name."""
    return {file.name: file.read_text() for file in sorted(_DEVICE_FOLDER.glob("*.inc"))}


def on_disk(folders: Sequence[Path]) -> Finder:
    """Look beside the including file, then in `folders`, and last among our own includes."""

    def find(wanted: str, includer: str) -> tuple[str, str] | None:
        paths = (_beside(includer, wanted), *(posixpath.normpath(folder / wanted) for folder in folders))
        found = next(filter(posixpath.isfile, paths), None)
        if found is None:
            return among(device_headers())(wanted, includer)
        return found, read_text(Path(found), MAX_SOURCE_BYTES)

    return find
