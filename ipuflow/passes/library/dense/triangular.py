"""Triangular systems: each block of 16 unknowns is found by substitution, and a product takes it out of the rest."""

import numpy as np

from ipuflow.base.arrays import Ints, ints
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.loops import counted_loop
from ipuflow.ir.primitives.library import Triangle
from ipuflow.ops.movement import select
from ipuflow.passes.library.calls import counter, kernel
from ipuflow.passes.library.dense import updates
from ipuflow.passes.library.dense.blocks import BLOCK, COLUMNS, ROWS, in_whole_blocks
from ipuflow.passes.library.dense.grid import best_grid
from ipuflow.passes.library.layouts import extended, with_lines_along

# The tile that has the block's rows offers them, and the others offer zeros. Only unsolved rows are to be updated.
_OFFER_ROWS = kernel(
    "offer_rows",
    updates.LISTING,
    """
    def kernel(rows: Out[f32v2], products: Out[int32], b: In[f32v2], block: In[int32], grid_row: int32):
        strip = block[0] - STRIPS * grid_row
        if 0 <= strip and strip < STRIPS:
            for pair in range(worker(), 8 * WIDTH, WORKERS):
                rows[pair] = b[8 * WIDTH * strip + pair]
        else:
            for pair in range(worker(), 8 * WIDTH, WORKERS):
                rows[pair] = f32v2(0.0)
        list_products(products, strip + 1 if LOWER else 0, STRIPS if LOWER else strip, 0, WIDTH, 0)
    """,
)


def solve_triangular(triangle: Triangle, a: Tensor, b: Tensor, tiles: int) -> Tensor:
    """The solution takes the place of b, on a grid. Each pass is sent a panel of `a`, and its block on the diagonal."""
    _, size, columns = b.shape
    a = in_whole_blocks(with_lines_along(a, COLUMNS), diagonal=1.0)
    b = in_whole_blocks(with_lines_along(b, ROWS), (ROWS,))
    grid = best_grid(b.shape, tiles, 1, lambda grid: updates.update_cycles(grid, products=1))
    grid_rows, _ = grid.coordinates
    offer_rows = _OFFER_ROWS.given(**grid.constants, LOWER=triangle.lower)
    shapes = [(grid.tiles, BLOCK * grid.width), updates.list_shape(grid)]

    def one_block(b: Tensor, number: Tensor, operands: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        block = operands[:, :BLOCK]
        panel = extended(operands[:, BLOCK:], ROWS, grid.rows * grid.height)
        rows, products = offer_rows(grid.tiles, *shapes, b, number, grid_rows, cycles=1000 + 32 * grid.width)
        solved = updates.substitute(grid, rows, block, triangle)
        b = updates.multiply_strips(grid, b, solved, panel, products)
        return [updates.with_solution(grid, b, solved, number), number + (1 if triangle.lower else -1)], []

    blocks = a.shape[ROWS] // BLOCK
    order = ints(np.arange(blocks) if triangle.lower else np.arange(blocks)[::-1])
    start = [grid.dealt(b), counter(a.builder, int(order[0]))]
    (x, _), _ = counted_loop(a.builder, blocks, one_block, start, [_panels(a, order)])
    return grid.collected(x)[:, :size, :columns]


def _panels(a: Tensor, order: Ints) -> Tensor:
    """For each pass and matrix: the block on the diagonal, and below it the whole panel, so that they share a phase."""
    count = len(a)
    blocks = len(order)
    squares = a.reshape(count, blocks, BLOCK, blocks, BLOCK).transpose(0, 1, 3, 2, 4).reshape(count, -1, BLOCK, BLOCK)
    block_rows = np.column_stack([order, np.tile(np.arange(blocks), (blocks, 1))])
    chosen = select(squares, 1, blocks * block_rows + order[:, None])
    return chosen.transpose(1, 0, 2, 3, 4).reshape(blocks, count, -1, BLOCK)
