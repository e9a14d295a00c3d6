"""One tile's memory. Two uses of one element at the same time are a fault, never a stall."""

BASE = 0x4C000
END = 0xE8000
SIZE = END - BASE

# Code runs only below this address. From here up, pairs of elements interleave by 8 bytes.
INTERLEAVED = 0x80000
ELEMENT = 0x4000
PAIR = 2 * ELEMENT

# The supervisor fetches this far past its PC.
FETCH_AHEAD = 64

# Every image starts here, and every tile is entered here.
LOAD_BASE = BASE + 16

# Data from the host is only known to land in this range.
HOST_WINDOW = range(0x50000, 0x54000)


def block_size(address: int) -> int:
    """The size of the element, or of the interleaved pair, that holds `address`. It can be traced."""
    return ELEMENT << (address >= INTERLEAVED)


def block_start(address: int) -> int:
    return address & -block_size(address)


def block_end(address: int) -> int:
    return block_start(address) + block_size(address)
