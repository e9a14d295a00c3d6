"""Keeping each matrix of a batch on a grid of tiles, where it stays while a loop works through its panels.

A tile has a rectangle of the matrix. That lies as [strip][column][16], where a *strip* is 16 rows, which is how the
matrix unit can both sum over its rows and add to it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import Ints, ceil_div, ints, round_up
from ipuflow.graph.tensor import Tensor
from ipuflow.passes.library.dense.blocks import BLOCK, COLUMNS, ROWS
from ipuflow.passes.library.layouts import padded, repeated


class Grid(NamedTuple):
    """Each of `matrices` has `rows` x `columns` tiles, and each of those has `height` x `width` elements."""

    matrices: int
    rows: int
    columns: int
    height: int
    width: int

    @property
    def tiles(self) -> int:
        return self.matrices * self.rows * self.columns

    @property
    def strips(self) -> int:
        """That a tile has."""
        return self.height // BLOCK

    @property
    def solvers(self) -> int:
        """How many tiles of a grid column share the substitutions for its columns. They get equal shares."""
        return max(count for count in range(1, self.rows + 1) if self.width % count == 0)

    @property
    def constants(self) -> dict[str, int]:
        return {"HEIGHT": self.height, "WIDTH": self.width, "STRIPS": self.strips}

    @property
    def coordinates(self) -> tuple[Ints, Ints]:
        """The grid row and the grid column of each tile."""
        _, row, column = ints(np.indices((self.matrices, self.rows, self.columns))).reshape(3, -1)
        return row, column

    def corner(self, rows: int, columns: int) -> Ints:
        """The tiles in the first so many rows and columns of each grid."""
        return ints(np.arange(self.tiles).reshape(-1, self.rows, self.columns)[:, :rows, :columns].ravel())

    def dealt(self, a: Tensor) -> Tensor:
        """A row for each tile, with its part of `a`. That must have whole strips, and lines along its rows' axis."""
        a = padded(padded(a, ROWS, self.rows * self.height), COLUMNS, self.columns * self.width)
        a = a.reshape(self.matrices, self.rows, self.strips, BLOCK, self.columns, self.width)
        return a.transpose(0, 1, 4, 2, 5, 3).reshape(self.tiles, -1)

    def collected(self, dealt: Tensor) -> Tensor:
        """The inverse of `dealt`, with the padding still there."""
        a = dealt.reshape(self.matrices, self.rows, self.columns, self.strips, self.width, BLOCK)
        return a.transpose(0, 1, 3, 5, 2, 4).reshape(self.matrices, self.rows * self.height, -1)

    def along_rows(self, x: Tensor) -> Tensor:
        """From a part for each grid row to a copy of it for each tile of that row."""
        return repeated(x.reshape(self.matrices * self.rows, -1), self.columns)

    def along_columns(self, x: Tensor) -> Tensor:
        """From a part for each grid column to a copy of it for each tile of that column."""
        return repeated(x.reshape(self.matrices, -1), self.rows).reshape(self.tiles, -1)


def best_grid(shape: tuple[int, ...], tiles: int, granule: int, cycles: Callable[[Grid], float]) -> Grid:
    """The grid for a batch that has the least `cycles`. Its width is a multiple of `granule`."""
    matrices, height, width = shape
    most = tiles // matrices
    strips = ceil_div(height, BLOCK)

    def fitted(rows: int, columns: int) -> Grid:
        share = round_up(ceil_div(width, columns), granule)
        if granule == 1:  # so that it divides evenly among the solvers
            share = round_up(share, ceil_div(share, rows))
        return Grid(matrices, rows, ceil_div(width, share), BLOCK * ceil_div(strips, rows), share)

    row_counts = {ceil_div(strips, ceil_div(strips, rows)) for rows in range(1, min(most, strips) + 1)}
    return min((fitted(rows, columns) for rows in sorted(row_counts) for columns in (1, most // rows)), key=cycles)
