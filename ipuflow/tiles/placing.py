"""Pinning a tensor to chosen tiles."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ipuflow.base.arrays import Ints, ceil_div, ints
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.errors import graph_error
from ipuflow.ir.primitive import Primitive
from ipuflow.ir.primitives.tiles import PLACE, Place
from ipuflow.ops.operands import checked_tensor, emit
from ipuflow.ops.operator import operation
from ipuflow.target.layout import LINE
from ipuflow.tiles.grids import checked_edges, checked_grid


def place(x: Tensor, tiles: ArrayLike, sizes: Sequence[Any] | None = None) -> Tensor:
    """The same values, lying on `tiles`. Each axis of `tiles` cuts the same axis of `x`, evenly or into `sizes`.

    If there are more tiles in a list than the first axis has entries, the compiler spreads `x` over them as it likes.
    """
    x = checked_tensor("place", x)
    grid = checked_grid("place", tiles, max(1, x.ndim))
    with operation("place"):
        if not x.ndim or (sizes is None and grid.ndim == 1 and len(grid) > x.shape[0]):
            return emit(PLACE, [x], Place(grid))
        edges = checked_edges("place", x.shape, grid, sizes)
        if grid.ndim < x.ndim or _is_in_lines(edges[-1]):
            return placed(x, grid, edges)
        is_even = sizes is None or (grid.ndim > 1 and sizes[-1] is None)
        if is_even and x.shape[-1] >= LINE * grid.shape[-1]:
            return placed(x, grid, edges)
        suited = [axis - x.ndim for axis, cuts in enumerate(edges) if _is_in_lines(cuts)]
        if x.ndim == 1:
            suited.append(-2)  # a vector's lines can run along the axis of size 1 that comes before it
        if not suited and not is_even:
            raise graph_error(
                f"place cannot cut every axis of {x.shape} at these sizes; make those of one axis multiples of {LINE}, "
                "or use ipu.tiles.Partition"
            )
        return placed(x, grid, edges, suited[-1] if suited else -1)


def _is_in_lines(edges: Ints) -> bool:
    return bool(((edges % LINE == 0) | (edges == edges[-1])).all())


def placed(x: Tensor, grid: Ints, edges: Sequence[Ints], minor: int = -1, primitive: Primitive = PLACE) -> Tensor:
    """Along the axis `minor`, each cut moves up to the next whole line."""
    cuts = tuple(ints(ceil_div(along, LINE)) if axis == x.ndim + minor else along for axis, along in enumerate(edges))
    return emit(primitive, [x], Place(grid, cuts, minor))


def in_rows(x: Tensor, tiles: Ints) -> Tensor:
    """A matrix with a row on each tile."""
    return placed(x, tiles, [ints(np.arange(len(tiles) + 1))])
