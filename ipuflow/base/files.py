"""Reading files within limits, and writing them so that a reader sees the old content or the new, never a part."""

import mmap
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ipuflow.base.errors import Error

MAX_BYTES = 4 << 30


class FileError(Error):
    """A file cannot be read."""


def read_view(path: Path, limit: int = MAX_BYTES) -> memoryview:
    """A file's bytes. They are mapped, so that only what is used is read."""
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise FileError(f"{path}: this is a folder; give the path of a file")
        if not stat.S_ISREG(status.st_mode) or status.st_size > limit:
            raise FileError(f"{path}: this must be a file of at most {limit >> 20:,} MiB")
        with path.open("rb") as stream:
            return memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) if status.st_size else b"")
    except OSError as error:
        raise FileError(f"{path}: {error.strerror}; check the path") from None


def read_text(path: Path, limit: int) -> str:
    return decode_text(bytes(read_view(path, limit)), str(path))


def decode_text(data: bytes, name: str) -> str:
    """Source code, as UTF-8. Bytes of an older encoding, which comments may hold, become U+FFFD."""
    if b"\0" in data:
        raise FileError(f"{name}: this is not UTF-8 text; check the path, or save it as UTF-8")
    return data.decode("utf-8-sig", "replace")


@contextmanager
def atomic_writer(path: Path) -> Iterator[BinaryIO]:
    """A stream whose content replaces `path` when the block ends without an error."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(6)}.tmp")
    try:
        with draft.open("wb") as stream:
            yield stream
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    with atomic_writer(path) as stream:
        stream.write(data)
