"""The tiles of a chip, and the two ways to number them."""

from functools import cache

import numpy as np

from ipuflow.base.arrays import Ints, round_up

TILES = 1472
WORKERS = 6
CLOCK_HZ = 1_500_000_000
REGISTER_BYTES = 0x80000  # of the card, as the host maps them

# Physical tiles come in rows. The bootloader serves one row at a time, so a card has whole rows.
ROW = 64


@cache
def physical_tiles(count: int = TILES) -> Ints:
    """The physical number of each tile of a build.

    A build takes the `count` lowest physical tiles, in logical order, so that a small one fits a small
    simulated card. With all the tiles this is the map from logical to physical numbers.
    """
    logical = np.arange(TILES)
    column, depth = logical // 46, logical // 2 % 23
    depth = np.where(column % 2, 22 - depth, depth)
    physical = ROW * depth + 4 * (column // 2) + column % 2 + 2 * (logical % 2)
    chosen: Ints = physical[physical < count]
    chosen.flags.writeable = False
    return chosen


@cache
def logical_tiles() -> Ints:
    """The logical number of each physical tile."""
    logical = np.argsort(physical_tiles())
    logical.flags.writeable = False
    return logical


def card_size(count: int) -> int:
    """The tiles of the smallest card that holds a build of `count` tiles."""
    return round_up(count, ROW)
