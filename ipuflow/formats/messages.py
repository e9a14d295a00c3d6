"""Cap'n Proto messages through pycapnp, and the errors of all formats."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any

from ipuflow.base.errors import Error

_lock = Lock()

# Pointers may share their targets, so a message may be read over a few times, but not without end.
_READS_PER_WORD = 16


class FormatError(Error):
    """A file is not what it should be."""


class FormatWarning(UserWarning):
    """A file is read, though it is not quite as expected."""


@contextmanager
def naming(name: str, advice: bool = True) -> Iterator[None]:
    """Put a file's name on the errors of a block."""
    try:
        yield
    except FormatError as error:
        fix = "; check the file, or make it again" if advice else ""
        raise FormatError(f"{name}: {error}{fix}") from None


def take_message(data: bytes | memoryview, packed: bool, limit: int = 256 << 20) -> tuple[bytes, int]:
    """The unpacked message at the start of `data`, and how many bytes it took. pycapnp cannot tell the latter."""
    message = bytearray()
    used = 0

    def fill(size: int) -> None:
        nonlocal used
        if size > limit:
            raise FormatError(f"a message is malformed, or has over {limit:,} bytes")
        while len(message) < size:
            piece, count = _unpack_word(data, used) if packed else (data[used:size], size - used)
            used += count
            if used > len(data):
                raise FormatError("a message is cut short")
            message.extend(piece)

    fill(8)
    segments = 1 + int.from_bytes(message[:4], "little")
    table = (segments + 2) // 2 * 8
    fill(table)
    size = table + 8 * sum(struct.unpack_from(f"<{segments}I", message, 4))
    fill(size)
    return bytes(message[:size]), used


def _unpack_word(data: bytes | memoryview, start: int) -> tuple[bytes, int]:
    """A tag says which bytes of a word are stored. After 00 and ff, a count of zero or verbatim words follows."""
    tag, *stored = bytes(data[start : start + 10]).ljust(10, b"\0")
    if tag == 0:
        return bytes(8 + 8 * stored[0]), 2
    if tag == 0xFF:
        return bytes(stored[:8]) + bytes(data[start + 10 : start + 10 + 8 * stored[8]]), 10 + 8 * stored[8]
    present = iter(stored)
    return bytes(next(present) if tag >> bit & 1 else 0 for bit in range(8)), 1 + tag.bit_count()


@cache
def schema(name: str) -> Any:
    import capnp

    with _lock:
        return capnp.load(str(Path(__file__).with_name(name)))


@contextmanager
def opened(root: Any, data: bytes | memoryview, what: str) -> Iterator[Any]:
    import capnp

    try:
        if len(data) % 8 or not data:
            raise FormatError("its length is not a whole number of 8-byte words")
        with root.from_bytes(data, traversal_limit_in_words=_READS_PER_WORD * len(data) // 8 + 1024) as reader:
            yield reader
    except (capnp.KjException, UnicodeDecodeError, OverflowError, RuntimeError) as error:
        cause = str(error).partition("\n")[0].rpartition(": ")[2]
        raise FormatError(f"it is damaged, or is not {what} ({cause})") from None
