"""Linear systems, by Gaussian elimination with partial pivoting.

No rows are swapped, since an exchange cannot depend on data. A product with a matrix of zeros and ones picks out the
pivots' rows, and they are then cleared, so that they are not chosen again.
"""

from ipuflow import ops
from ipuflow.base.arrays import round_up
from ipuflow.formats.error_codes import ErrorCode
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.loops import counted_loop
from ipuflow.ir.noise import unit_roundoff
from ipuflow.ir.primitives.library import Triangle
from ipuflow.ops.operands import constant
from ipuflow.passes.library.calls import padded
from ipuflow.passes.library.dense.panels import Method, factor_panel
from ipuflow.passes.library.dense.triangular import (
    BLOCK,
    column_numbers,
    columns_at,
    largest_magnitudes,
    row_numbers,
    solve_block,
    solve_triangular,
    stacked_rows,
)

# A pivot counts as zero if it is this share of the rest of its column of U, or less: rounding alone leaves as much.
_NEGLIGIBLE = 4 * unit_roundoff("float32")

# `left` gets the multipliers, and `right` a 1 in the row of each column's pivot. An offer is a row, and then its score:
# the leading bits of its magnitude in the column, followed by its number, counted down so that the first wins a tie.
_ELIMINATION = Method(
    "lu",
    f"""
    NUMBER = 0x3FFF

    def score(bits, number):
        return (bits & (0x7FFFFFFF - NUMBER)) | (NUMBER - number)

    def number_of(score):
        return NUMBER - (score & NUMBER)

    def start(left, right, first, part):
        for row in range(worker(), ROWS, WORKERS):
            clear(right + 16 * row, 0)

    def make_offer(offer, left, first, column, part):
        best = 0
        for row in range(worker(), ROWS, WORKERS):
            best = max(best, score(left.view(int32)[16 * row + column], row))
        best = all_max(best)
        for pair in range(worker(), 8, WORKERS):
            offer.view(f32v2)[pair] = left.view(f32v2)[8 * number_of(best) + pair]
        if worker() == WORKERS - 1:
            offer.view(int32)[16] = best

    def eliminate(left, right, block, offer, offers, first, column, part):
        best = 0
        for other in range(worker(), PARTS, WORKERS):
            best = max(best, score(offers.view(int32)[OFFER * other + 16], other))
        winner = number_of(all_max(best))
        pivot_row = offers + OFFER * winner
        chosen = number_of(pivot_row.view(int32)[16]) if winner == part else -1
        pivot = pivot_row[column]
        if first + column < COLUMNS:
            if pivot == 0:
                _raise_error({ErrorCode.SINGULAR:d})
            for earlier in range(worker(), column, WORKERS):
                block[16 * column + earlier] = pivot_row[earlier]
            for row in range(worker(), ROWS, WORKERS):
                own = left + 16 * row
                if row == chosen:
                    clear(own, 0)
                    right[16 * row + column] = 1.0
                else:
                    multiplier = own[column] / pivot
                    subtract_multiple(own, multiplier, pivot_row, column)
                    own[column] = multiplier
    """,
    offer=BLOCK + 2,
)


def solve(a: Tensor, b: Tensor, tiles: int) -> Tensor:
    """b is eliminated as further columns of a, so L is never needed again."""
    size = a.shape[-1]
    whole = round_up(size, BLOCK)
    scales = largest_magnitudes(a, -1)  # so that the units of the equations do not choose the pivots
    system = ops.concatenate([padded(a, 2, whole), b], 2) / scales

    def one_panel(system: Tensor, first: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        multipliers, pivots, block = factor_panel(_ELIMINATION, columns_at(system, first), first, size, tiles)
        rows = solve_block(Triangle(lower=True, unit_diagonal=True), block, pivots.mT @ system, tiles)
        is_used = ops.max(pivots, -1, keepdims=True) > 0
        return [ops.where(is_used, 0.0, system - multipliers @ rows), first + BLOCK], [rows]

    _, (blocks,) = counted_loop(a.builder, whole // BLOCK, one_panel, [system, constant(a.builder, 0, "int32")])
    reduced = stacked_rows(blocks)[:, :size]
    upper = _without_negligible_pivots(reduced[:, :, :size])
    return solve_triangular(Triangle(), upper, reduced[:, :, whole:], tiles)


def _without_negligible_pivots(upper: Tensor) -> Tensor:
    """They become zeros, which back substitution refuses."""
    rows, columns = row_numbers(upper), column_numbers(upper)
    above = ops.sum(ops.where(rows < columns, ops.abs(upper), 0.0), -2, keepdims=True)
    return ops.where((rows == columns) & (ops.abs(upper) <= _NEGLIGIBLE * above), 0.0, upper)
