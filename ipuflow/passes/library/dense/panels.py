"""Factoring a panel of 16 columns, whose rows are shared among some tiles. LU and QR differ only in their `Method`.

Each column takes one exchange, in which every tile sends an *offer* to all the others: its best pivot, or its share of
some dot products. Every tile then takes the same decision from those, and applies it to its own rows.
"""

import math
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import ceil_div, ints, round_up
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.builder import Builder
from ipuflow.ir.loops import counted_loop
from ipuflow.ops.operands import constant
from ipuflow.passes.library.calls import PHASE_CYCLES, LibraryKernel, kernel
from ipuflow.passes.library.dense.blocks import BLOCK
from ipuflow.passes.library.dense.grid import Grid, best_grid
from ipuflow.passes.library.dense.updates import Panel, update_cycles
from ipuflow.passes.library.layouts import repeated
from ipuflow.target.chip import WORKERS

_COLUMN_CYCLES = 1000  # for any column, besides its rows and its offers

# An exchange cannot choose its senders. So every tile of a grid row offers the panel that it may have, and sends a
# piece of that to each of a few *pickers*, which pass on the right one.
_OFFER_PANEL = kernel(
    "offer_panel",
    """
    def kernel(offer: Out[f32v2], a: In[f32v2], panel: In[int32], grid_column: int32):
        first = 16 * panel[0] - WIDTH * grid_column
        if 0 <= first and first < WIDTH:
            for strip in range(STRIPS):
                for pair in range(worker(), 8 * 16, WORKERS):
                    offer[8 * 16 * strip + pair] = a[8 * (WIDTH * strip + first) + pair]
    """,
)
_PICK = kernel(
    "pick_panel",
    """
    def kernel(out: Out[f32v2], offers: In[f32v2], panel: In[int32]):
        chosen = offers + (panel[0] & 0xFFF) // (WIDTH // 16) * PAIRS  # the mask makes division quick
        for pair in range(worker(), PAIRS, WORKERS):
            out[pair] = chosen[pair]
    """,
)

# A tile has HEIGHT rows of the panel, from row `top` on, as 16 `columns`. Each worker counts those that are `done`.
# The rows that earlier panels have `used`, as pivots or on their diagonals, start as zeros.
_START = """
    def kernel(
        columns: Out[f32v2], block: Out[float32], notes: Out[float32], offer: Out[float32], done: Out[int32],
        strips: In[f32v2], used: In[f32v2], panel: In[int32], top: int32,
    ):
        done[worker()] = 0
        for row in range(worker(), 16, WORKERS):
            for pair in unrolled(8):
                block.view(f32v2)[8 * row + pair] = f32v2(0.0)
            block[17 * row] = 1.0
        for pair in range(worker(), PAIRS, WORKERS):
            given = strips + in_strips(pair)
            is_used = used[pair] != 0
            for column in unrolled(16):
                columns[PITCH * column + pair] = where(is_used, 0.0, given[8 * column])
        if PAIRS + worker() < PITCH:
            for column in range(16):
                columns[PITCH * column + PAIRS + worker()] = f32v2(0.0)
        barrier()
        make_offer(offer, columns, 0, 16 * panel[0], top)
"""
_STEP = """
    def kernel(
        columns: InOut[f32v2], block: InOut[float32], notes: InOut[float32], offer: InOut[float32],
        done: InOut[int32], offers: In[float32], panel: In[int32], top: int32,
    ):
        column = done[worker()] & 15
        done[worker()] = column + 1
        eliminate(columns, block, notes, offers, column, 16 * panel[0], top)
        make_offer(offer, columns, min(column + 1, 15), 16 * panel[0], top)
"""
_FINISH = """
    def kernel(
        left: Out[float32], right: Out[float32], used: InOut[float32], columns: In[f32v2], notes: In[float32],
        panel: In[int32], top: int32,
    ):
        for pair in range(worker(), PAIRS, WORKERS):
            rows = left + 32 * pair
            strip = right.view(f32v2) + in_strips(pair)
            for column in unrolled(16):
                elements = columns[PITCH * column + pair]
                rows[column] = elements[0]
                rows[16 + column] = elements[1]
                strip[8 * column] = elements if IS_SYMMETRIC else f32v2(0.0)
        barrier()
        for column in range(worker(), STEPS, WORKERS):
            row, element = diagonal_of(notes, column, 16 * panel[0], top)
            if 0 <= row and row < HEIGHT:
                used[row] = 1.0
                left[16 * row + column] = element
                right[16 * 16 * (row >> 4) + 16 * column + (row & 15)] = element
"""
_HELPERS = """
    PAIRS = HEIGHT // 2
    SHARE = (PAIRS + WORKERS - 1) // WORKERS
    PITCH = SHARE * WORKERS  # a column ends in zeros, so that all workers have as many pairs, and need not count them

    def covering(count):
        # This worker's share of 8 or 16 numbers. Some come up twice, which is quicker than a loop that has to count.
        return (worker(), worker() + 2) if count == 8 else (worker(), worker() + 5, worker() + 10)

    def in_strips(pair):
        # Where a pair of rows starts, if they lie as [strip][16 columns][16 rows].
        return 8 * 16 * (pair >> 3) + (pair & 7)
"""


class Method(NamedTuple):
    """`text` defines three functions in the kernel language. `first` is the panel's first column in the matrix.

    Each of the 16 `columns` is PITCH pairs of rows, of which a worker has SHARE.

    - `make_offer(offer, columns, column, first, top)` writes what the other PARTS tiles need to eliminate a column.
    - `eliminate(columns, block, notes, offers, column, first, top)` leaves that column as it is to be in `left`, and
      updates the later ones. It has 32 words of `notes`.
    - `diagonal_of(notes, column, first, top)` gives the row that was used, counted from `top`, and its element in
      `left` and `right`.
    """

    name: str
    text: str
    offer: int  # words
    row_cycles: int  # roughly, that each of a tile's rows adds to a column
    is_symmetric: bool  # whether `right` is `left`. If not, it is zero but for the diagonal's elements


def grid_for(method: Method, shape: tuple[int, ...], tiles: int) -> Grid:
    """The quickest grid on which to factor a batch of that shape."""

    def cycles(grid: Grid) -> float:
        fetching = 2 * (PHASE_CYCLES + BLOCK * grid.height) if grid.columns > 1 else 0
        return fetching + BLOCK * _column_cycles(method, grid) + update_cycles(grid, products=2)

    return best_grid(shape, tiles, BLOCK, cycles)


def _column_cycles(method: Method, grid: Grid) -> int:
    exchange = PHASE_CYCLES + (method.offer + 2) * grid.rows if grid.rows > 1 else 0
    return _COLUMN_CYCLES + method.row_cycles * grid.height + exchange


def no_used_rows(builder: Builder[Tensor], grid: Grid) -> Tensor:
    """What the first call of `factor_panel` takes."""
    return constant(builder, 0, "float32", (grid.matrices * grid.rows, grid.height))


def factor_panel(
    method: Method, grid: Grid, a: Tensor, used: Tensor, number: Tensor, rank: int
) -> tuple[Panel, Tensor]:
    """The panel of that number, of matrices that have `rank` columns to eliminate; and the rows that are then used."""
    parts = grid.rows
    steps = min(BLOCK, rank)
    # Consecutive tiles can receive a multicast two words at a time.
    team = ints(np.arange(grid.tiles).reshape(grid.matrices, -1)[:, :parts].ravel())
    calls = len(team)
    top = np.arange(calls) % parts * grid.height
    cycles = 4 * _column_cycles(method, grid)

    def with_method(name: str, text: str) -> LibraryKernel:
        constants = {"PARTS": parts, "OFFER": method.offer, "STEPS": steps, "IS_SYMMETRIC": method.is_symmetric}
        return kernel(f"{method.name}_{name}", _HELPERS, method.text, text).given(HEIGHT=grid.height, **constants)

    def one_column(*state: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        *_, offer, _ = state
        offers = repeated(offer.reshape(grid.matrices, -1), parts)
        step = with_method("column", _STEP)
        return step(team, *state, offers, number, top, cycles=cycles, flops=calls * grid.height * BLOCK), []

    shape = (calls, BLOCK * grid.height)
    sizes = (BLOCK * round_up(grid.height, 2 * WORKERS), BLOCK**2, 2 * BLOCK, method.offer, WORKERS)
    shapes = [(calls, size) for size in sizes]
    state = with_method("start", _START)(
        team, *shapes, _fetched(grid, a, number, rank), used, number, top, cycles=cycles
    )
    (columns, block, notes, _, _), _ = counted_loop(a.builder, steps, one_column, state)
    finish = with_method("finish", _FINISH)
    left, right, used = finish(team, shape, shape, used, columns, notes, number, top, cycles=cycles)
    return Panel(left, right, block[::parts]), used


def _fetched(grid: Grid, a: Tensor, number: Tensor, rank: int) -> Tensor:
    """The panel of that number, with a row for each grid row. It lies within the first `rank` columns."""
    _, grid_columns = grid.coordinates
    words = BLOCK * grid.height
    (offers,) = _OFFER_PANEL.given(**grid.constants)(
        grid.tiles, (grid.tiles, words), a, number, grid_columns, cycles=500 + 2 * words
    )
    choices = ceil_div(rank, grid.width)
    offers = offers.reshape(-1, grid.columns, words)[:, :choices]
    if choices == 1:
        return offers.reshape(-1, words)
    pickers = math.gcd(grid.height, 2 ** int(math.log2(choices)))  # so that each gets whole lines
    team = grid.corner(grid.rows, pickers)
    piece = words // pickers
    offers = offers.reshape(-1, choices, pickers, piece).transpose(0, 2, 1, 3).reshape(len(team), -1)
    pick = _PICK.given(WIDTH=grid.width, PAIRS=piece // 2)
    (pieces,) = pick(team, (len(team), piece), offers, number, cycles=500 + 2 * piece)
    return pieces.reshape(-1, words)
