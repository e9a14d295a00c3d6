"""The relocation types of Colossus ELF. All are absolute."""

from typing import NamedTuple

from ipuflow.base.errors import Error
from ipuflow.target import memory


class RelocationError(Error):
    """A value cannot go in the field that a relocation names."""


class RelocationType(NamedTuple):
    name: str  # after R_COLOSSUS_
    size: int  # bytes touched
    slices: tuple[tuple[int, int], ...]  # (lowest bit, length), low part of the value first
    shift: int = 0
    base: int = 0


NONE = 0
TYPES = {
    1: RelocationType("8", 1, ((0, 8),)),
    2: RelocationType("16", 2, ((0, 16),)),
    3: RelocationType("20", 4, ((0, 20),)),
    4: RelocationType("32", 4, ((0, 32),)),
    5: RelocationType("64", 8, ((0, 64),)),
    6: RelocationType("RELATIVE_16_S2", 2, ((0, 16),), 2, memory.BASE),
    7: RelocationType("18_S2", 4, ((0, 18),), 2),
    8: RelocationType("19_S2", 4, ((0, 19),), 2),
    9: RelocationType("RUN", 4, ((0, 12), (16, 4)), 2, memory.BASE),
    14: RelocationType("16_S3", 2, ((0, 16),), 3),
    15: RelocationType("16_S4", 2, ((0, 16),), 4),
    16: RelocationType("16_S5", 2, ((0, 16),), 5),
    17: RelocationType("21", 4, ((0, 21),)),
}
NUMBERS = {kind.name: number for number, kind in TYPES.items()}


def relocate(data: bytearray, offset: int, number: int, value: int) -> None:
    """Put `value` in the field that relocation type `number` names at `offset`."""
    if number == NONE:
        return
    if number not in TYPES:
        raise RelocationError(f"relocation type {number} is unknown")
    kind = TYPES[number]
    if offset + kind.size > len(data):
        raise RelocationError(f"R_COLOSSUS_{kind.name} at offset {offset} passes the end of its section")
    field, remainder = divmod(value - kind.base, 1 << kind.shift)
    if remainder:
        raise RelocationError(f"R_COLOSSUS_{kind.name} needs a multiple of {1 << kind.shift}, not {value:#x}")
    word = int.from_bytes(data[offset : offset + kind.size], "little")
    for low, length in kind.slices:
        ones = (1 << length) - 1
        word = word & ~(ones << low) | (field & ones) << low
        field >>= length
    if field:
        raise RelocationError(f"{value:#x} is out of range for R_COLOSSUS_{kind.name}")
    data[offset : offset + kind.size] = word.to_bytes(kind.size, "little")
