"""IPUCFG1: a capture of the register writes that set up a card. Order matters, and offsets repeat."""

import struct
from collections.abc import Sequence

from ipuflow.formats.messages import FormatError
from ipuflow.target.chip import REGISTER_BYTES

MAGIC = b"IPUCFG1\0"

_HEADER = struct.Struct("<8sI")
_WRITE = struct.Struct("<II")


def parse_configuration(data: bytes | memoryview) -> list[tuple[int, int]]:
    """Each write's offset and value."""
    if len(data) < _HEADER.size or data[: len(MAGIC)] != MAGIC:
        raise FormatError("it is not an IPUCFG1 file")
    count = _HEADER.unpack_from(data)[1]
    if len(data) != _HEADER.size + _WRITE.size * count:
        raise FormatError(f"it says that it holds {count:,} writes, which does not match its {len(data):,} bytes")
    return _checked(list(_WRITE.iter_unpack(data[_HEADER.size :])))


def write_configuration(writes: Sequence[tuple[int, int]]) -> bytes:
    return _HEADER.pack(MAGIC, len(writes)) + b"".join(_WRITE.pack(*write) for write in _checked(list(writes)))


def _checked(writes: list[tuple[int, int]]) -> list[tuple[int, int]]:
    for number, (offset, value) in enumerate(writes):
        if offset % 4 or not 0 <= offset < REGISTER_BYTES or value >> 32:
            raise FormatError(f"write {number} is not of 32 bits to a register: {value:#x} at {offset:#x}")
    return writes
