"""Sharing each box of a grid among several tiles: to store one copy of an operand, or to add up a result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ipuflow.base.arrays import ceil_div
from ipuflow.compiler.plan.spread import SMALLEST_SHARD, cut_up, share_out, spread
from ipuflow.target.layout import Layout


class Slicing(NamedTuple):
    """A box's strips are cut into `across` parts, and its other axes into `down`. The fields may be arrays."""

    across: Any
    down: Any
    lines: Any  # in a slice
    runs: Any  # the unbroken runs of the box that make up a slice

    @property
    def messages(self) -> Any:
        """How many it takes to put a box together from its slices."""
        return self.across * self.down * self.runs


def slicing(strips: Any, rows: Sequence[Any], across: Any, down: Any) -> Slicing:
    """With at most `across` parts of the strips, and at most `down` of the other axes together."""
    (across,) = share_out([strips], across)
    width = ceil_div(strips, across)
    parts = share_out(rows, down)
    down = math.prod(parts)
    return Slicing(across, down, width * math.prod(map(ceil_div, rows, parts)), np.where(down > 1, width, 1))


def best_slicing(strips: Any, rows: Sequence[Any], most: Any, price: Callable[[Slicing], Any]) -> Slicing:
    """The cheaper of two ways to make at most `most` slices."""
    widest, even = (
        slicing(strips, rows, across, most // across) for across in (np.minimum(strips, most), np.gcd(strips, most))
    )
    is_even_cheaper = price(even) < price(widest)
    return Slicing(*(np.where(is_even_cheaper, one, other) for one, other in zip(even, widest, strict=True)))


def shared_out(layout: Layout, pool: range) -> Layout:
    """One copy, in slices that are each unbroken in their box."""
    if layout.copies == 1:
        return layout
    strips = layout.block[layout.minor]
    most = min(layout.copies, ceil_div(layout.lines, SMALLEST_SHARD))
    across = int(share_out([strips], most)[0])
    down = most // across if across == strips else 1
    return sliced(layout, across, down, pool)


def slice_counts(layout: Layout, across: int, down: int) -> list[int]:
    """By axis, the parts that each box is cut into."""
    others = layout.order[1:]
    parts = [across] * len(layout.shape)
    for axis, count in zip(others, share_out([layout.block[axis] for axis in others], down), strict=True):
        parts[axis] = int(count)
    return parts


def sliced(layout: Layout, across: int, down: int, pool: range) -> Layout:
    """One copy of each box, in slices.

    They go to tiles of `pool` that have no copy of that box, if there are any. Then nothing needs copying within a
    tile, which takes a step of its own and is slower than the fabric.
    """
    boxes = layout.tiles.reshape(-1, layout.copies)
    tiles = np.arange(pool.start, pool.stop)
    spare = tiles[np.isin(tiles, boxes, invert=True, kind="table")]
    spare = spare[: len(spare) - len(spare) % len(boxes)].reshape(len(boxes), -1)
    chosen = np.hstack([np.roll(boxes, 1, axis=0), spare] if len(boxes) > 1 else [spare, boxes])
    return cut_up(
        replace(layout, tiles=chosen.reshape(*layout.tiles.shape[:-1], -1)), slice_counts(layout, across, down)
    )


def line_to_a_tile(shape: tuple[int, ...], pool: range) -> Layout:
    """For one row: as fine a spread as can be, with each line on the tile before its own.

    The first tile of a matrix-vector product has a part of the first sum, and cannot send to itself alone.
    """
    layout = spread(shape, len(pool), smallest=1, minor=-1)
    return replace(layout, tiles=pool.start + np.roll(layout.tiles, 1))
