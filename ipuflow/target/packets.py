"""The two-word headers that tiles send to a host port. A read brings data from the host."""

from ipuflow.target import memory

REQUEST, SHORT_WRITE, LONG_WRITE, SHORT_READ, LONG_READ = 0, 4, 5, 6, 7
LAST = 0x0C000000

SHORT_UNIT, LONG_UNIT = 4, 64
LANDING_UNIT = 32  # a read's tile address is a multiple of this
PAGE = 4096  # no packet crosses a multiple of this in host offset

# A write's header and the next header lie at least this many events apart.
WRITE_SPACING = 18


def header(
    kind: int, tile: int, host_offset: int, size: int, address: int = memory.BASE, last: bool = False
) -> list[int]:
    unit = LONG_UNIT if kind & 1 else SHORT_UNIT
    return [
        kind << 29 | LAST * last | tile << 15 | (address - memory.BASE) // LANDING_UNIT,
        tile % 2 << 31 | host_offset // unit << 4 | size // unit % 16,
    ]


def parse_header(first: int, second: int) -> tuple[int, int, int, int, int]:
    """The kind, tile, host offset, size and tile address. It can be traced."""
    kind = first >> 29
    is_long, length = kind & 1, second & 15
    unit = SHORT_UNIT + (LONG_UNIT - SHORT_UNIT) * is_long
    size = unit * (length + 16 * (is_long & (length == 0)))
    return (
        kind,
        first >> 15 & 0x7FF,
        unit * (second >> 4 & 0x7FFFFFF),
        size,
        memory.BASE + LANDING_UNIT * (first & 0x7FFF),
    )
