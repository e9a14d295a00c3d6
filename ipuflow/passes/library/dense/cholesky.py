"""Cholesky's factorisation, as U.T @ U, with the matrix kept on a grid of tiles.

Its rows are dealt out in turn to the grid's rows, and its strips of 16 columns to the grid's columns. So every panel of
16 rows lies on all the tiles alike, and each pass of the loop can make the same exchanges:

1. Each grid column's part of the panel goes to some tiles, its *solvers*. They also get the panel's
   block on the diagonal, by way of a few *pickers*, which choose it from what all the grid's columns offer.
2. The solvers all factor that block, and each finds its own columns of U.
3. Each tile is sent U's columns for its own rows and for its own columns, and takes their product from what is left
   of its part of the triangle, on the matrix unit.
"""

from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import Ints, ceil_div, ints, round_up
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.loops import counted_loop
from ipuflow.ir.primitives.tiles import PREFER, KernelArgument, Place
from ipuflow.ops.movement import select
from ipuflow.ops.operands import constant, emit
from ipuflow.passes.library.calls import call, padded, repeated, with_lines_along
from ipuflow.passes.library.dense import cholesky_kernels as kernels
from ipuflow.passes.library.dense.triangular import BLOCK, in_whole_blocks
from ipuflow.target.chip import WORKERS

_PHASE_CYCLES = 500
_PRODUCT_CYCLES = 700  # for each strip, besides its rows
_ROUND_CYCLES = 1800  # in which each worker solves for a pair of columns
_FEWEST_COLUMNS = 4  # for a solver. With those of the block, each worker then has a pair


class _Grid(NamedTuple):
    """The tiles of each of `count` matrices. A tile's part is [strip][row][16], as the matrix unit needs it."""

    matrices: int
    panels: int  # of a matrix
    rows: int  # which divides 16
    columns: int
    tiles: int  # of the build

    @property
    def calls(self) -> int:
        return self.matrices * self.rows * self.columns

    @property
    def share(self) -> int:
        """The rows of each panel that a tile has."""
        return BLOCK // self.rows

    @property
    def height(self) -> int:
        return self.panels * self.share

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
        """The grid row and the grid column of each call."""
        _, row, column = ints(np.indices((self.matrices, self.rows, self.columns))).reshape(3, -1)
        return row, column

    def team(self, rows: int, columns: int) -> Ints:
        """So many rows and columns of each grid's tiles. Grids of one tile may have to share it.

        They are one row and one column on from those that they work for, since a tile cannot send to itself, and a
        copy would hold up all the others.
        """
        places = np.roll(np.arange(self.calls).reshape(-1, self.rows, self.columns), -1, axis=(1, 2))
        return ints(places[: self.tiles, :rows, :columns].ravel())

    @property
    def cycles(self) -> float:
        """Roughly, for an average pass."""
        products = self.strips * (_PRODUCT_CYCLES / 2 + BLOCK * self.height / 6)
        offers = self.columns * BLOCK * self.share / self.pickers
        exchanges = 3 * _PHASE_CYCLES + offers + BLOCK * (self.height + BLOCK * self.strips)
        solving = _ROUND_CYCLES * ceil_div(self.solver_width, 2 * WORKERS)
        return products + solving + (exchanges if self.rows * self.columns > 1 else exchanges / 2)


def _best_grid(matrices: int, panels: int, tiles: int) -> _Grid:
    most = max(1, tiles // matrices)
    heights = [rows for rows in range(1, min(BLOCK, most) + 1) if BLOCK % rows == 0]
    shapes = [(rows, columns) for rows in heights for columns in range(1, min(panels, most // rows) + 1)]
    return min((_Grid(matrices, panels, *shape, tiles) for shape in shapes), key=lambda grid: grid.cycles)


def cholesky(a: Tensor, tiles: int) -> Tensor:
    """It reads only the lower triangle."""
    count, size, _ = a.shape
    a = with_lines_along(in_whole_blocks(a), -2)
    grid = _best_grid(count, a.shape[1] // BLOCK, tiles)
    cycles = 4 * BLOCK * grid.strips * grid.height
    (dealt,) = kernels.START.given(**grid.constants)(tiles, _dealt(grid, a), cycles=cycles)
    teams = (grid.calls, count * grid.rows * grid.pickers, count * grid.solvers * grid.columns)
    state = [dealt, *(constant(a.builder, 0, "int32", (calls, WORKERS)) for calls in teams)]
    (dealt, *_), _ = counted_loop(a.builder, grid.panels, lambda *state: (_one_panel(grid, *state), []), state)
    (dealt,) = kernels.FINISH.given(**grid.constants)(tiles, dealt, *grid.coordinates, cycles=cycles)
    return _collected(grid, dealt)[:, :size, :size]


def _dealt(grid: _Grid, a: Tensor) -> Tensor:
    """Its transpose, since the grid works on the upper triangle."""
    a = _by_grid_row(grid, a).reshape(grid.matrices, grid.panels, BLOCK, grid.height, grid.rows)
    strips = np.arange(grid.strips * grid.columns).reshape(grid.strips, grid.columns)
    a = select(a, 1, np.minimum(strips, grid.panels - 1))
    return a.transpose(0, 5, 2, 1, 4, 3).reshape(grid.calls, -1)


def _collected(grid: _Grid, dealt: Tensor) -> Tensor:
    size = grid.panels * BLOCK
    a = dealt.reshape(grid.matrices, grid.rows, grid.columns, grid.strips, grid.height, BLOCK)
    a = a.transpose(0, 3, 2, 5, 4, 1).reshape(grid.matrices, -1, grid.height, grid.rows)[:, :size]
    return _by_grid_row(grid, a).reshape(grid.matrices, size, size)


def _by_grid_row(grid: _Grid, a: Tensor) -> Tensor:
    """A layout that the host can fill and read, and from which the matrix is dealt out in whole strips."""
    a = a.reshape(grid.matrices, -1, grid.height, grid.rows)
    if grid.rows == 1:
        return a
    tiles = np.arange(grid.calls).reshape(grid.matrices, 1, grid.rows, grid.columns).transpose(0, 3, 1, 2)
    strips = np.minimum(np.arange(grid.columns + 1) * grid.strips, grid.panels)
    edges = (np.arange(grid.matrices + 1), strips, ints([0, grid.height]), np.arange(grid.rows + 1))
    return emit(PREFER, [a], Place(ints(tiles), tuple(map(ints, edges)), minor=-3))


def _one_panel(grid: _Grid, dealt: Tensor, done: Tensor, pickers_done: Tensor, solvers_done: Tensor) -> list[Tensor]:
    calls = grid.calls
    grid_rows, grid_columns = grid.coordinates
    cycles = 1000 + 200 * grid.share * grid.strips
    shapes = [(calls, size) for size in (grid.strips * grid.share * BLOCK, grid.share * BLOCK, 1 + 4 * grid.strips)]
    parts, offers, products = kernels.OFFER.given(**grid.constants)(
        grid.tiles, *shapes, dealt, done, grid_columns, cycles=cycles
    )
    block, pickers_done = _diagonal_block(grid, offers, pickers_done)
    solved, solvers_done = _solved(grid, parts, block, solvers_done)

    for_columns = repeated(solved, grid.rows).reshape(calls, -1)
    in_order = solved.transpose(0, 2, 1, 3, 4).reshape(grid.matrices, -1, BLOCK)[:, : grid.panels * BLOCK]
    by_grid_row = in_order.reshape(grid.matrices, grid.height, grid.rows, BLOCK).transpose(0, 2, 1, 3)
    for_rows = repeated(by_grid_row.reshape(-1, grid.height, BLOCK), grid.columns).reshape(calls, -1)
    operands = (dealt, for_rows, for_columns, products)
    arguments = tuple(KernelArgument("InOut" if x is dealt else "In", x.dtype.name, x.shape) for x in operands)
    (dealt,) = call(
        "gemm_f32_list",
        grid.tiles,
        arguments,
        operands,
        multiplies=True,
        cycles=grid.strips * (_PRODUCT_CYCLES + BLOCK * grid.height),
        flops=grid.matrices * (grid.panels * BLOCK) ** 3 // (3 * grid.panels),
    )
    dealt, done = kernels.KEEP.given(**grid.constants)(grid.tiles, dealt, done, for_columns, grid_rows, cycles=cycles)
    return [dealt, done, pickers_done, solvers_done]


def _diagonal_block(grid: _Grid, offers: Tensor, done: Tensor) -> tuple[Tensor, Tensor]:
    if grid.columns > 1:
        words = offers.shape[1] // grid.pickers
        offers = offers.reshape(-1, grid.columns, grid.pickers, words).transpose(0, 2, 1, 3)
        offers, done = kernels.PICK.given(**grid.constants, WORDS=words)(
            grid.team(grid.rows, grid.pickers), (len(done), words), done, offers.reshape(len(done), -1), cycles=1000
        )
    return offers.reshape(grid.matrices, grid.rows, grid.share, BLOCK).transpose(0, 2, 1, 3), done


def _solved(grid: _Grid, parts: Tensor, block: Tensor, done: Tensor) -> tuple[Tensor, Tensor]:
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
