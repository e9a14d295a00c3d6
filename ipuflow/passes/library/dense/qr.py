"""QR, by Householder's reflections, with LAPACK's choice of signs.

A panel's reflections I - v v.T tau are applied at once, as I - V inverse(S) V.T, where V has the vectors. S is a
triangle of V.T V, with 1 / tau on its diagonal. The lower one applies them in order, and the upper one in reverse.
"""

import numpy as np

from ipuflow import ops
from ipuflow.base.arrays import round_up
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.loops import counted_loop
from ipuflow.ir.primitives.library import Triangle
from ipuflow.ops.movement import select
from ipuflow.ops.operands import constant
from ipuflow.passes.library.calls import padded
from ipuflow.passes.library.dense.panels import Method, factor_panel
from ipuflow.passes.library.dense.triangular import (
    BLOCK,
    columns_at,
    identity_like,
    largest_magnitudes,
    solve_block,
)

# `left` gets V, and `block` both triangles of S. An offer has the column's dot product with each of the 16, below the
# diagonal; and then the diagonal's row, or zeros. `diagonal` is the number of that row among this tile's.
_REFLECTION = Method(
    "qr",
    """
    NEGLIGIBLE = 1e-30  # a sum of squares, where columns began with a largest element of 1. Less may have underflowed

    def start(left, right, first, part):
        for row in range(worker(), min(first - ROWS * part, ROWS), WORKERS):
            clear(left + 16 * row, 0)

    def make_offer(offer, left, first, column, part):
        barrier()
        diagonal = first + column - ROWS * part
        for pair in range(worker(), 8, WORKERS):
            total = f32v2(0.0)
            for row in range(max(diagonal + 1, 0), ROWS):
                total += left[16 * row + column] * left.view(f32v2)[8 * row + pair]
            offer.view(f32v2)[pair] = total
            on_diagonal = f32v2(0.0)
            if 0 <= diagonal and diagonal < ROWS:
                on_diagonal = left.view(f32v2)[8 * diagonal + pair]
            offer.view(f32v2)[8 + pair] = on_diagonal

    def eliminate(left, right, block, totals, offers, first, column, part):
        for pair in range(worker(), 16, WORKERS):
            total = f32v2(0.0)
            for other in range(PARTS):
                total += offers.view(f32v2)[16 * other + pair]
            totals.view(f32v2)[pair] = total
        barrier()

        squares = totals[column]
        alpha = totals[16 + column]
        beta = -copysign(sqrt(alpha * alpha + squares), alpha)
        leading = 0.0 if squares < NEGLIGIBLE else 1.0  # v's element on the diagonal. With v = 0, nothing is reflected
        scale = 0.0 if squares < NEGLIGIBLE else 1 / (alpha - beta)
        tau = 1.0 if squares < NEGLIGIBLE else (beta - alpha) / beta
        products = local(f32v2, 8)  # of v with each column
        for pair in range(8):
            products[pair] = leading * totals.view(f32v2)[8 + pair] + scale * totals.view(f32v2)[pair]
        for earlier in range(worker(), column, WORKERS):
            block[16 * column + earlier] = products.view(float32)[earlier]
            block[16 * earlier + column] = products.view(float32)[earlier]
        if worker() == 0:
            block[17 * column] = 1 / tau

        diagonal = first + column - ROWS * part
        for row in range(max(diagonal, 0) + worker(), ROWS, WORKERS):
            own = left + 16 * row
            if row == diagonal:
                clear(own, column)
                own[column] = leading
            else:
                element = own[column] * scale
                subtract_multiple(own, tau * element, products, column)
                own[column] = element
    """,
    offer=2 * BLOCK,
)


def qr(a: Tensor, tiles: int, with_q: bool) -> list[Tensor]:
    """R, and then Q if that is asked for."""
    _, height, width = a.shape
    rank = min(height, width)
    panels = round_up(rank, BLOCK) // BLOCK
    scales = largest_magnitudes(a, -2)  # so that no sum of squares overflows

    def reflected(x: Tensor, vectors: Tensor, block: Tensor, in_order: bool) -> Tensor:
        return x - vectors @ solve_block(Triangle(lower=in_order), block, vectors.mT @ x, tiles)

    def one_panel(a: Tensor, first: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        vectors, _, block = factor_panel(_REFLECTION, columns_at(a, first), first, rank, tiles)
        return [reflected(a, vectors, block, in_order=True), first + BLOCK], [vectors, block] if with_q else []

    def undo_panel(q: Tensor, vectors: Tensor, block: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        return [reflected(q, vectors, block, in_order=False)], []

    start = [padded(a / scales, 2, round_up(width, BLOCK)), constant(a.builder, 0, "int32")]
    (reduced, _), reflections = counted_loop(a.builder, panels, one_panel, start)
    r = ops.triu(reduced[:, :rank, :width] * scales)
    if not with_q:
        return [r]
    backwards = [select(stack, 0, np.arange(panels)[::-1]) for stack in reflections]
    (q,), _ = counted_loop(a.builder, panels, undo_panel, [identity_like(a[:, :, :rank])], backwards)
    return [r, q]
