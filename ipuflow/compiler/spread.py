"""Choosing layouts that spread one copy of a tensor evenly."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ipuflow.arrays import ceil_div
from ipuflow.layout import Layout

# Below this many lines, a message is shorter than the gap that its route leaves at the receiver.
SMALLEST_SHARD = 16


def share_out(sizes: Sequence[int], parts: Any) -> list[Any]:
    """How many parts to cut each axis into, to make at most `parts` boxes. `parts` may be an array.

    Outer axes are cut first, since that keeps the runs of memory long.
    """
    counts = []
    for size in sizes:
        counts.append(ceil_div(size, ceil_div(size, np.minimum(size, parts))))
        parts = parts // counts[-1]
    return counts


def subdivide(layout: Layout, smallest: int = SMALLEST_SHARD) -> Layout:
    """Share each box among the tiles that hold copies of it."""
    minor, *others = layout.order
    strips, rows = layout.block[minor], [layout.block[axis] for axis in others]
    most = min(layout.copies, ceil_div(layout.lines, smallest))
    across = np.arange(min(strips, most), 0, -1)
    down = share_out(rows, most // across)
    lines = ceil_div(strips, across) * math.prod(map(ceil_div, rows, down))
    best = int(np.argmin(lines))

    parts = [0] * len(layout.shape)
    parts[minor] = share_out([strips], across[best])[0]
    for axis, counts in zip(others, down, strict=True):
        parts[axis] = counts[best]
    grid, rank = layout.tiles.shape[:-1], len(parts)
    tiles = layout.tiles[..., : math.prod(parts)].reshape(*grid, *parts)
    tiles = tiles.transpose([each for axis in range(rank) for each in (axis, rank + axis)])
    cuts = tuple(each.split(count) for each, count in zip(layout.cuts, parts, strict=True))
    return Layout(layout.shape, layout.minor, cuts, tiles.reshape(*np.multiply(grid, parts), 1))


def spread(shape: tuple[int, ...], tiles: int, smallest: int = SMALLEST_SHARD) -> Layout:
    return subdivide(Layout.over(np.arange(tiles), shape, -1, [None] * len(shape)), smallest)
