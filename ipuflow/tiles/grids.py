"""The `tiles` and `sizes` that users give, checked."""

from typing import Any

import numpy as np

from ipuflow.base.arrays import Ints, bounds, ceil_div, ints
from ipuflow.ir.errors import graph_error
from ipuflow.ir.types import Shape
from ipuflow.target import chip


def _integers(given: Any) -> Ints | None:
    if isinstance(given, range) and given[chip.TILES :]:
        given = given[: chip.TILES + 1]  # enough to be refused
    try:
        array = np.asarray(given)
    except ValueError:
        return None
    return ints(array) if array.dtype.kind in "iu" and array.size and array.ndim else None


def checked_grid(what: str, tiles: Any, most_axes: int) -> Ints:
    if (grid := _integers(tiles)) is None:
        raise graph_error(
            f"{what} needs tiles as a range, list or array of numbers, such as range(8), not {tiles!r:.40}"
        )
    if grid.ndim > most_axes:
        raise graph_error(
            f"{what} is given a grid of tiles of shape {grid.shape}; it may have at most {most_axes} axes"
        )
    absent = grid[(grid < 0) | (grid >= chip.TILES)]
    if absent.size:
        raise graph_error(f"{what}: there is no tile {absent[0]}; they are numbered 0 to {chip.TILES - 1}")
    repeated = np.flatnonzero(np.bincount(grid.ravel()) > 1)
    if repeated.size:
        raise graph_error(f"{what} is given tile {repeated[0]} twice; name each tile once")
    return grid.copy()


def checked_edges(what: str, shape: Shape, grid: Ints, sizes: Any) -> tuple[Ints, ...]:
    """For each axis of the grid, where the tensor's axis is cut, from 0 to its size."""
    each_axis = [None] * grid.ndim if sizes is None else [sizes] if grid.ndim == 1 else sizes
    if not isinstance(each_axis, list | tuple) or len(each_axis) != grid.ndim:
        raise graph_error(
            f"{what} needs sizes as a list with an entry, or None, for each of the grid's {grid.ndim} axes"
        )
    edges = []
    for axis, (size, parts, given) in enumerate(zip(shape, grid.shape, each_axis, strict=False)):
        if given is None:
            edges.append(ints(ceil_div(size * ints(np.arange(parts + 1)), parts)))
        elif (counts := _integers(given)) is None or counts.shape != (parts,) or counts.min() < 0:
            raise graph_error(f"{what} needs {parts} sizes of 0 or more for axis {axis}, one a tile, not {given!r:.40}")
        elif counts.sum() != size:
            raise graph_error(
                f"{what}: the sizes add up to {counts.sum():,}, but axis {axis} has {size:,}; make them agree"
            )
        else:
            edges.append(bounds(counts))
    return tuple(edges)
