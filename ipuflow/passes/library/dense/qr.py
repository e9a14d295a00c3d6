"""QR, by Householder's reflections, with LAPACK's choice of signs.

A panel's reflections I - v v.T / h are applied at once, as I - V inverse(S) V.T, where V has the vectors. S is a
triangle of V.T V, with each h on its diagonal. The lower one applies them in order, and the upper one in reverse.
"""

import numpy as np

from ipuflow import ops
from ipuflow.base.arrays import ceil_div
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.loops import counted_loop
from ipuflow.ir.primitives.library import Triangle
from ipuflow.ops.movement import select
from ipuflow.passes.library.calls import counter
from ipuflow.passes.library.dense.blocks import BLOCK, ROWS, identities, in_whole_blocks, largest_magnitudes
from ipuflow.passes.library.dense.grid import Grid
from ipuflow.passes.library.dense.panels import Method, factor_panel, grid_for, no_used_rows
from ipuflow.passes.library.dense.updates import Panel, apply_panel
from ipuflow.passes.library.layouts import with_lines_along

# Below the diagonal, v is the column itself. `block` gets both triangles of S. An offer has the column's dot product
# with each of the 16, below the diagonal; and then the diagonal's row, if this tile has it. That row is then cleared.
# The notes are the sums of the dot products, and then each v's element on the diagonal.
_REFLECTION = Method(
    "qr",
    """
    NEGLIGIBLE = 1e-30  # a sum of squares, where columns began with a largest element of 1. Less may have underflowed

    def dot(x, y):
        total = f32v2(0.0)
        for pair in range(PAIRS):
            total += x[pair] * y[pair]
        return sum(total)

    def make_offer(offer, columns, column, first, top):
        barrier()
        diagonal = first + column - top
        if uint32(diagonal) < HEIGHT:
            row = columns.view(float32) + diagonal
            for earlier in range(worker(), column, WORKERS):
                offer[16 + earlier] = row[2 * PITCH * earlier]
            for other in range(column + worker(), 16, WORKERS):
                offer[16 + other] = row[2 * PITCH * other]
                row[2 * PITCH * other] = 0.0
        barrier()
        for other in covering(16):
            offer[other] = dot(columns + PITCH * column, columns + PITCH * other)

    def eliminate(columns, block, notes, offers, column, first, top):
        for pair in covering(8):
            total = offers.view(f32v2)[pair]
            for part in range(1, PARTS):
                total += offers.view(f32v2)[OFFER // 2 * part + pair]
            notes.view(f32v2)[pair] = total
        barrier()

        on_diagonal = offers + (OFFER * ((first & 0xFFFF) // HEIGHT) + 16)  # the mask makes division quick
        squares = notes[column]
        alpha = on_diagonal[column]
        length = copysign(sqrt(alpha * alpha + squares), alpha)
        leading = where(squares < NEGLIGIBLE, 0.0, alpha + length)  # with v about 0, nothing is reflected
        h = where(squares < NEGLIGIBLE, 1.0, length * leading)
        notes[16 + column] = leading
        block[17 * column] = h
        for earlier in range(worker(), column, WORKERS):
            product = notes[earlier] + leading * on_diagonal[earlier]
            block[16 * column + earlier] = product
            block[16 * earlier + column] = product

        v = columns + (PITCH * column + SHARE * worker())
        tau = 1 / h
        for later in range(1, 16 - column):
            factor = tau * (notes[column + later] + leading * on_diagonal[column + later])
            for pair in range(SHARE):
                v[PITCH * later + pair] -= factor * v[pair]

    def diagonal_of(notes, column, first, top):
        return first + column - top, notes[16 + column]
    """,
    offer=2 * BLOCK,
    row_cycles=40,
    is_symmetric=True,
)


def qr(a: Tensor, tiles: int, with_q: bool) -> list[Tensor]:
    """R, and then Q if that is asked for."""
    _, height, width = a.shape
    rank = min(height, width)
    a = with_lines_along(a, ROWS)
    scales = largest_magnitudes(a, ROWS)  # so that no sum of squares overflows
    grid = grid_for(_REFLECTION, a.shape, tiles)

    def one_panel(a: Tensor, used: Tensor, number: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        panel, used = factor_panel(_REFLECTION, grid, a, used, number, rank)
        a, _ = apply_panel(grid, a, panel, number, Triangle(lower=True), skips_rows=True)
        return [a, used, number + 1], list(panel) if with_q else []

    start = [grid.dealt(in_whole_blocks(a / scales, (ROWS,))), no_used_rows(a.builder, grid), counter(a.builder)]
    (reduced, _, _), panels = counted_loop(a.builder, ceil_div(rank, BLOCK), one_panel, start)
    r = ops.triu(with_lines_along(grid.collected(reduced)[:, :rank, :width], ROWS) * scales)
    if not with_q:
        return [r]
    return [r, _orthonormal_factor(grid._replace(columns=ceil_div(rank, grid.width)), panels)[:, :height, :rank]]


def _orthonormal_factor(grid: Grid, panels: list[Tensor]) -> Tensor:
    """The reflections, applied to the identity in reverse. `panels` has a stack of each field of `Panel`."""
    builder = panels[0].builder
    count = len(panels[0])

    def undo_panel(q: Tensor, number: Tensor, *panel: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        q, _ = apply_panel(grid, q, Panel(*panel), number, Triangle(lower=False), skips_rows=True)
        return [q, number - 1], []

    identity = identities(builder, (grid.matrices, grid.rows * grid.height, grid.columns * grid.width))
    backwards = [select(stack, 0, np.arange(count)[::-1]) for stack in panels]
    (q, _), _ = counted_loop(builder, count, undo_panel, [grid.dealt(identity), counter(builder, count - 1)], backwards)
    return grid.collected(q)
