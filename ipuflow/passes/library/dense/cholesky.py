"""Cholesky's factorisation, as U.T @ U, with the matrix kept on a grid of tiles.

Its rows are dealt out in turn to the grid's rows, and its strips of 16 columns to the grid's columns. So every panel of
16 rows lies on all the tiles alike, and each pass of the loop can make the same exchanges:

1. Each grid column's part of the panel goes to some tiles, its *solvers*. They also get the panel's
   block on the diagonal, by way of a few *pickers*, which choose it from what all the grid's columns offer.
2. The solvers all factor that block, and each finds its own columns of U.
3. Each tile is sent U's columns for its own rows and for its own columns, and takes their product from what is left
   of its part of the triangle, on the matrix unit.
"""

import itertools
from functools import partial
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import Ints, ceil_div, ints, round_up
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.loops import counted_loop
from ipuflow.ops.movement import select
from ipuflow.ops.operands import constant
from ipuflow.passes.library.calls import PHASE_CYCLES, add_products, product_cycles
from ipuflow.passes.library.dense import cholesky_kernels as kernels
from ipuflow.passes.library.dense.blocks import BLOCK, COLUMNS, ROWS, in_whole_blocks
from ipuflow.passes.library.layouts import extended, padded, repeated, with_lines_along
from ipuflow.target.chip import WORKERS

_ROUND_CYCLES = 1800  # in which each worker solves for a pair of columns
_FEWEST_COLUMNS = 4  # for a solver. With those of the block, each worker then has a pair


class _CyclicGrid(NamedTuple):
    """The tiles of each of `matrices`. A tile's part is [strip][row][16], as the matrix unit needs it."""

    matrices: int
    panels: int  # of a matrix
    rows: int  # which divides 16
    columns: int

    @property
    def tiles(self) -> int:
        return self.matrices * self.rows * self.columns

    @property
    def share(self) -> int:
        """The rows of each panel that a tile has."""
        return BLOCK // self.rows

    @property
    def height(self) -> int:
        """The rows that a tile has. The last may lie past the matrix's end, so that they can be dealt out evenly."""
        return round_up(self.panels * self.share, self.rows)

    @property
    def strips(self) -> int:
        """That a tile has. The last may lie past the matrix's end."""
        return ceil_div(self.panels, self.columns)

    @property
    def solver_width(self) -> int:
        return round_up(max(self.strips * self.share, _FEWEST_COLUMNS), 2)

    @property
    def solvers(self) -> int:
        """In each grid column."""
        return ceil_div(BLOCK * self.strips, self.solver_width)

    @property
    def pickers(self) -> int:
        """In each grid row. More of them each receive less."""
        return 4 if self.columns >= BLOCK else 1

    @property
    def constants(self) -> dict[str, int]:
        return {
            "PANELS": self.panels,
            "GRID_ROWS": self.rows,
            "GRID_COLUMNS": self.columns,
            "STRIPS": self.strips,
            "HEIGHT": self.height,
            "SHARE": self.share,
        }

    @property
    def coordinates(self) -> tuple[Ints, Ints]:
        """The grid row and the grid column of each tile."""
        _, row, column = ints(np.indices((self.matrices, self.rows, self.columns))).reshape(3, -1)
        return row, column

    def team(self, rows: int, columns: int) -> Ints:
        """So many rows and columns of each grid's tiles.

        They are one row and one column on from those that they work for, since a tile cannot send to itself, and a
        copy would hold up all the others.
        """
        places = np.roll(np.arange(self.tiles).reshape(-1, self.rows, self.columns), -1, axis=(1, 2))
        return ints(places[:, :rows, :columns].ravel())

    @property
    def cycles(self) -> float:
        """Roughly, for an average pass."""
        products = self.strips / 2 * product_cycles(self.height / 3)
        offers = self.columns * BLOCK * self.share / self.pickers
        exchanges = 3 * PHASE_CYCLES + offers + BLOCK * (self.height + BLOCK * self.strips)
        solving = _ROUND_CYCLES * ceil_div(self.solver_width, 2 * WORKERS)
        return products + solving + (exchanges if self.rows * self.columns > 1 else exchanges / 2)


def _best_grid(matrices: int, panels: int, tiles: int) -> _CyclicGrid:
    most = tiles // matrices
    heights = [rows for rows in range(1, min(BLOCK, most) + 1) if BLOCK % rows == 0]
    shapes = [(rows, columns) for rows in heights for columns in range(1, min(panels, most // rows) + 1)]
    return min((_CyclicGrid(matrices, panels, *shape) for shape in shapes), key=lambda grid: grid.cycles)


def cholesky(a: Tensor, tiles: int) -> Tensor:
    """It reads only the lower triangle."""
    count, size, _ = a.shape
    a = in_whole_blocks(with_lines_along(a, ROWS), diagonal=1.0)
    grid = _best_grid(count, a.shape[ROWS] // BLOCK, tiles)
    teams = (grid.tiles, count * grid.rows * grid.pickers, count * grid.solvers * grid.columns)
    state = [_dealt(grid, a), *(constant(a.builder, 0, "int32", (calls, WORKERS)) for calls in teams)]
    # A second loop, for the second half, sends nothing for the rows of the first.
    for first, stop in itertools.pairwise(sorted({0, grid.panels // 2, grid.panels})):
        state, _ = counted_loop(a.builder, stop - first, partial(_one_panel, grid, first), state)
    return _collected(grid, state[0])[:, :size, :size]


def _dealt(grid: _CyclicGrid, a: Tensor) -> Tensor:
    """Its transpose, since the grid works on the upper triangle.

    Each tile first gets consecutive rows, and sorts them by the grid row that they are for. They then travel in a
    message for each strip, where a gather straight to their places would take one for each line.
    """
    a = extended(a, COLUMNS, grid.rows * grid.height).reshape(grid.matrices, grid.panels, BLOCK, grid.rows, -1)
    strips = np.arange(grid.strips * grid.columns).reshape(grid.strips, grid.columns)
    consecutive = select(a, 1, np.minimum(strips, grid.panels - 1)).transpose(0, 4, 2, 1, 5, 3).reshape(grid.tiles, -1)
    (by_grid_row,) = kernels.START.given(**grid.constants)(
        grid.tiles, consecutive.shape, consecutive, cycles=4 * consecutive.shape[1]
    )
    return _swapped_among_rows(grid, by_grid_row)


def _collected(grid: _CyclicGrid, dealt: Tensor) -> Tensor:
    """The inverse of `_dealt`, with zeros above the diagonal, and with the padding still there."""
    (a,) = kernels.FINISH.given(**grid.constants)(
        grid.tiles, dealt.shape, _swapped_among_rows(grid, dealt), *grid.coordinates, cycles=4 * dealt.shape[1]
    )
    a = a.reshape(grid.matrices, grid.rows, grid.columns, grid.strips, grid.height, BLOCK)
    return a.transpose(0, 3, 2, 5, 1, 4).reshape(grid.matrices, -1, grid.rows * grid.height)


def _swapped_among_rows(grid: _CyclicGrid, x: Tensor) -> Tensor:
    """Each strip has a piece for each grid row. Piece j in grid row i changes places with piece i in grid row j."""
    if grid.rows == 1:
        return x
    pieces = x.reshape(grid.matrices, grid.rows, grid.columns, grid.strips, grid.rows, -1)
    return pieces.transpose(0, 4, 2, 3, 1, 5).reshape(x.shape)


def _one_panel(grid: _CyclicGrid, first: int, *state: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """A pass of the loop that starts at panel `first`."""
    dealt, done, pickers_done, solvers_done = state
    tiles = grid.tiles
    grid_rows, grid_columns = grid.coordinates
    skipped = first * grid.share
    cycles = 1000 + 200 * grid.share * grid.strips
    shapes = [(tiles, size) for size in (grid.strips * grid.share * BLOCK, grid.share * BLOCK, 1 + 4 * grid.strips)]
    parts, offers, products = kernels.OFFER.given(**grid.constants)(
        tiles, *shapes, dealt, done, grid_columns, skipped, cycles=cycles
    )
    block, pickers_done = _diagonal_block(grid, offers, pickers_done)
    solved, solvers_done = _solved(grid, parts, block, solvers_done)

    for_columns = repeated(solved, grid.rows).reshape(tiles, -1)
    in_order = solved.transpose(0, 2, 1, 3, 4).reshape(grid.matrices, -1, grid.rows, BLOCK)
    by_grid_row = in_order[:, skipped : grid.panels * grid.share].transpose(0, 2, 1, 3)
    for_rows = repeated(by_grid_row.reshape(grid.matrices * grid.rows, -1), grid.columns)
    flops = grid.matrices * (grid.panels * BLOCK) ** 3 // (3 * grid.panels)
    dealt = add_products(
        tiles, dealt, for_rows, for_columns, products, cycles=grid.strips * product_cycles(grid.height), flops=flops
    )
    dealt, done = kernels.KEEP.given(**grid.constants)(tiles, dealt, done, for_columns, grid_rows, cycles=cycles)
    return [dealt, done, pickers_done, solvers_done], []


def _diagonal_block(grid: _CyclicGrid, offers: Tensor, done: Tensor) -> tuple[Tensor, Tensor]:
    if grid.columns > 1:
        words = offers.shape[1] // grid.pickers
        offers = offers.reshape(-1, grid.columns, grid.pickers, words).transpose(0, 2, 1, 3)
        offers, done = kernels.PICK.given(**grid.constants, WORDS=words)(
            grid.team(grid.rows, grid.pickers), (len(done), words), done, offers.reshape(len(done), -1), cycles=1000
        )
    return offers.reshape(grid.matrices, grid.rows, grid.share, BLOCK).transpose(0, 2, 1, 3), done


def _solved(grid: _CyclicGrid, parts: Tensor, block: Tensor, done: Tensor) -> tuple[Tensor, Tensor]:
    """The panel's columns of U, each as a line: (matrices, grid columns, strips, 16, 16)."""
    count = grid.matrices
    width = grid.solver_width
    calls = count * grid.solvers * grid.columns
    parts = parts.reshape(count, grid.rows, grid.columns, grid.strips, grid.share, BLOCK).transpose(0, 2, 4, 1, 3, 5)
    parts = padded(parts.reshape(count, grid.columns, BLOCK, -1), 3, grid.solvers * width)
    parts = parts.reshape(count, grid.columns, BLOCK, grid.solvers, width).transpose(0, 3, 1, 2, 4)
    solved, done, *_ = kernels.SOLVE.given(WIDTH=width)(
        grid.team(grid.solvers, grid.columns),
        (calls, width * BLOCK),
        done,
        repeated(block, grid.solvers * grid.columns).reshape(calls, -1),
        parts.reshape(calls, -1),
        (calls, BLOCK),
        cycles=10_000 + _ROUND_CYCLES * width // WORKERS,
    )
    solved = solved.reshape(count, grid.solvers, grid.columns, width, BLOCK).transpose(0, 2, 1, 3, 4)
    solved = solved.reshape(count, grid.columns, -1, BLOCK)[:, :, : grid.strips * BLOCK]
    return solved.reshape(count, grid.columns, grid.strips, BLOCK, BLOCK), done
