"""Tables in a tile's code that tell the simulator how to watch a user's kernel. A card ignores them.

The supervisor announces one with `setzi $m14, address`, which is a `nop` that carries a number. The watch ends when the
kernel returns, or at `setzi $m14, 1`. A table is made of 32-bit words, and the first gives its kind and its version.

    A call table, announced just before a call
        CALL_TABLE, the number of arguments, and for each the bytes of its array, or NO_EXTENT

    A kernel table, announced by a compiled kernel
        KERNEL_TABLE, the address of the workers' code, the number of accesses, the bytes of the legend
        for each load or store, in the order of the code: a word as `access_word` gives it, and its subject
        the legend, in JSON: {"arguments": [[name, bytes of an element], ...], "pieces": [`PrintedPiece`, ...]}

The subject of an access has a bit for each argument that it may lie in. That of a print is the number of its piece.
That of a local array is what `local_subject` gives, with an offset from `$mworker_base`.
"""

from enum import IntEnum
from typing import NamedTuple

HINT_REGISTER = 14
STOP_WATCHING = 1
CALL_TABLE = 0x314C4143  # "CAL1"
KERNEL_TABLE = 0x3152454B  # "KER1"
CALL_HEADER_WORDS = 2
KERNEL_HEADER_WORDS = 4
NO_EXTENT = 0xFFFFFFFF

MOST_ARGUMENTS = 32
REGISTER_ARGUMENTS = 8  # in $m2 to $m9. The others are in the words below the stack pointer, going down
FIRST_ARGUMENT = 2

KIND_SHIFT = 16
LINE_SHIFT = 19
LAST_LINE = (1 << 32 - LINE_SHIFT) - 1


class AccessKind(IntEnum):
    APART = 0  # the compiler has shown that no other worker is in its way
    SHARED = 1  # it may race
    AGREED = 2  # a store that all six workers make alike, which may race only with a different store
    PRINT = 3  # a store of a value that is to be printed
    LOCAL = 4  # it is in an array of the worker's own


class PrintedPiece(NamedTuple):
    """Some text, and then a value. A print is one or more of these."""

    text: str
    dtype: str  # empty for the last piece of a print, which has no value
    format: str = ""  # as in an f-string


def access_word(kind: AccessKind, line: int) -> int:
    """Its low 16 bits are left for the instruction's distance from the start of the workers' code, in words."""
    return kind << KIND_SHIFT | min(line, LAST_LINE) << LINE_SHIFT


def local_subject(offset: int, size: int, element_size: int) -> int:
    return offset | size << 10 | element_size << 20


def local_fields(subject: int) -> tuple[int, int, int]:
    """What `local_subject` was given."""
    return subject & 0x3FF, subject >> 10 & 0x3FF, subject >> 20


def stack_offset(argument: int) -> int:
    """Where an argument that is not in a register lies, in bytes from the caller's stack pointer."""
    return -4 * (argument - REGISTER_ARGUMENTS + 1)


def kernel_line_key(symbol: str, line: int) -> str:
    """What stands in place of an operation's name in a package's `sources`, for a line of a user's kernel."""
    return f"{symbol}:{line}"
