"""Choosing layouts that spread one copy of a tensor evenly."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ipuflow.base.arrays import ceil_div
from ipuflow.target.layout import LINE, Layout, at_rank, in_lines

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


def subdivide(layout: Layout, smallest: int = SMALLEST_SHARD, whole: Collection[int] = ()) -> Layout:
    """Share each box among the tiles that hold copies of it, without cutting the axes in `whole`."""
    minor, *others = layout.order
    strips, *rows = (1 if axis in whole else layout.block[axis] for axis in layout.order)
    most = min(layout.copies, ceil_div(layout.lines, smallest))
    across = np.arange(min(strips, most), 0, -1)
    down = share_out(rows, most // across)
    lines = ceil_div(strips, across) * math.prod(map(ceil_div, rows, down))
    best = int(np.argmin(lines))

    parts = [0] * len(layout.shape)
    parts[minor] = share_out([strips], across[best])[0]
    for axis, counts in zip(others, down, strict=True):
        parts[axis] = counts[best]
    return cut_up(layout, parts)


def cut_up(layout: Layout, parts: Sequence[int]) -> Layout:
    """Cut each box into so many parts along each axis, and give one to each tile that held a copy of it."""
    grid = layout.tiles.shape[:-1]
    rank = len(grid)
    tiles = layout.tiles[..., : math.prod(parts)].reshape(*grid, *parts)
    # Each axis of the grid is followed by that of its parts: (0, 1, 2, 3) becomes (0, 2, 1, 3).
    tiles = tiles.transpose(np.arange(2 * rank).reshape(2, rank).T.ravel())
    cuts = tuple(whole.split(count) for whole, count in zip(layout.cuts, parts, strict=True))
    return Layout(layout.shape, layout.minor, cuts, tiles.reshape(*np.multiply(grid, parts), 1))


def spread(
    shape: tuple[int, ...],
    tiles: int,
    smallest: int = SMALLEST_SHARD,
    minor: int | None = None,
    whole: Collection[int] = (),
) -> Layout:
    """One copy on as many of the tiles as can have `smallest` lines each."""
    shape = at_rank(shape)
    everywhere = Layout.over(np.arange(tiles), shape, minor or _least_padded_minor(shape, tiles), [None] * len(shape))
    return subdivide(everywhere, smallest, whole)


def _least_padded_minor(shape: tuple[int, ...], tiles: int) -> int:
    """The last axis, unless the tensor is large and its lines would be mostly padding."""
    lines = {minor: math.prod(in_lines(shape, minor)) for minor in range(-1, -1 - len(shape), -1)}
    best = min(lines, key=lines.__getitem__)
    return best if lines[-1] > max(2 * lines[best], LINE * SMALLEST_SHARD * tiles) else -1
