"""The `tiles` and `sizes` that users give, checked."""

from typing import Any

import numpy as np

from ipuflow.base.arrays import Ints, bounds, ceil_div, ints
from ipuflow.graph.mistakes import mistake
from ipuflow.graph.nodes import Shape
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
        raise mistake(f"{what} needs tiles as a range, list or array of numbers, such as range(8), not {tiles!r:.40}")
    if grid.ndim > most_axes:
        raise mistake(f"{what} is given a grid of tiles of shape {grid.shape}; it may have at most {most_axes} axes")
    for tile in grid[(grid < 0) | (grid >= chip.TILES)][:1]:
        raise mistake(f"{what}: there is no tile {tile}; they are numbered 0 to {chip.TILES - 1}")
    for tile in np.flatnonzero(np.bincount(grid.ravel()) > 1)[:1]:
        raise mistake(f"{what} is given tile {tile} twice; name each tile once")
    return grid.copy()


def checked_edges(what: str, shape: Shape, grid: Ints, sizes: Any) -> tuple[Ints, ...]:
    """For each axis of the grid, where the tensor's axis is cut, from 0 to its size."""
    each_axis = [None] * grid.ndim if sizes is None else [sizes] if grid.ndim == 1 else sizes
    if not isinstance(each_axis, list | tuple) or len(each_axis) != grid.ndim:
        raise mistake(f"{what} needs sizes as a list with an entry, or None, for each of the grid's {grid.ndim} axes")
    edges = []
    for axis, (size, parts, given) in enumerate(zip(shape, grid.shape, each_axis, strict=False)):
        if given is None:
            edges.append(ints(ceil_div(size * ints(np.arange(parts + 1)), parts)))
        elif (counts := _integers(given)) is None or counts.shape != (parts,) or counts.min() < 0:
            raise mistake(f"{what} needs {parts} sizes of 0 or more for axis {axis}, one a tile, not {given!r:.40}")
        elif counts.sum() != size:
            raise mistake(
                f"{what}: the sizes add up to {counts.sum():,}, but axis {axis} has {size:,}; make them agree"
            )
        else:
            edges.append(bounds(counts))
    return tuple(edges)


def pinned(grid: Ints | None) -> dict[str, Any]:
    """A node's options. A graph does not know how many tiles it will be built for, so a pipeline checks that."""
    return {"grid": grid, "least_tiles": 0 if grid is None else int(grid.max()) + 1}
