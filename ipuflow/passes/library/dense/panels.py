"""Factoring a panel of 16 columns, whose rows are shared among some tiles. LU and QR differ only in their kernels.

Each column takes one exchange, in which every tile sends an *offer* to all the others: its best pivot, or its share of
some dot products. Every tile then takes the same decision from those, and applies it to its own rows.
"""

import math
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import ceil_div
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.loops import counted_loop
from ipuflow.passes.library.calls import kernel, padded, repeated
from ipuflow.passes.library.dense.triangular import BLOCK
from ipuflow.target.chip import WORKERS

_FEWEST_ROWS = 24  # for a tile. Fewer are updated in less time than more offers would take to arrive

# A method defines the functions `start`, `eliminate` and `make_offer`. The panel's first column is `first` of the
# matrix. Of its PARTS tiles, this is number `part`, and has ROWS rows. Each worker counts the columns that are done.
_START = """
    def kernel(
        left: InOut[float32], right: Out[float32], block: Out[float32], offer: Out[float32], done: Out[int32],
        first: In[int32], part: int32,
    ):
        done[worker()] = 0
        for row in range(worker(), 16, WORKERS):
            clear(block + 16 * row, 0)
            block[17 * row] = 1.0
        start(left, right, first[0], part)
        make_offer(offer, left, first[0], 0, part)
"""
_STEP = """
    def kernel(
        left: InOut[float32], right: InOut[float32], block: InOut[float32], offer: InOut[float32], done: InOut[int32],
        offers: In[float32], first: In[int32], part: int32,
    ):
        column = done[worker()] & 15
        done[worker()] = column + 1
        eliminate(left, right, block, offer, offers, first[0], column, part)
        make_offer(offer, left, first[0], (column + 1) & 15, part)
"""
_ROWS = """
    def subtract_multiple(row, factor, other, column):
        # From the columns after `column`, and from that one too if it shares their first pair.
        for pair in range((column + 1) >> 1, 8):
            row.view(f32v2)[pair] -= factor * other.view(f32v2)[pair]

    def clear(row, first_column):
        for column in range(first_column, 16):
            row[column] = 0.0
"""


class Method(NamedTuple):
    name: str
    text: str
    offer: int  # floats


class Panel(NamedTuple):
    """The rest of a matrix `a` is updated to `a - left @ solve(block, right.T @ a)`, with `block` lower triangular."""

    left: Tensor
    right: Tensor
    block: Tensor


def factor_panel(method: Method, panel: Tensor, first: Tensor, columns: int, tiles: int) -> Panel:
    """`panel` is (count, rows, 16), from column `first` of matrices of which only `columns` are to be factored."""
    count, height, _ = panel.shape
    parts = max(1, min(tiles // count, ceil_div(height, _FEWEST_ROWS), math.isqrt(2 * height)))
    rows = ceil_div(height, parts)
    parts = ceil_div(height, rows)
    calls = count * parts
    part = np.arange(calls) % parts
    constants = {"PARTS": parts, "ROWS": rows, "COLUMNS": columns, "OFFER": method.offer}
    start = kernel(f"{method.name}_start", _ROWS, method.text, _START).given(**constants)
    step = kernel(f"{method.name}_column", _ROWS, method.text, _STEP).given(**constants)
    cycles = 2000 + 100 * (rows + parts)
    first = first.reshape(1, 1)

    def one_column(*state: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        *_, offer, _ = state
        offers = repeated(offer.reshape(count, parts, -1), parts)
        return step(tiles, *state, offers, first, part, cycles=cycles, flops=calls * rows * BLOCK), []

    left = padded(panel, 1, parts * rows).reshape(calls, -1)
    shapes = [left.shape, (calls, BLOCK**2), (calls, method.offer), (calls, WORKERS)]
    state = start(tiles, left, *shapes, first, part, cycles=cycles)
    (left, right, block, _, _), _ = counted_loop(panel.builder, min(BLOCK, columns), one_column, state)
    return Panel(
        left.reshape(count, -1, BLOCK)[:, :height],
        right.reshape(count, -1, BLOCK)[:, :height],
        block[::parts].reshape(count, BLOCK, BLOCK),
    )
