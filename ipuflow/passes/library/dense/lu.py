"""Linear systems, by Gaussian elimination with partial pivoting.

No rows are swapped, since an exchange cannot depend on data. A product with a matrix of zeros and ones picks out the
pivots' rows, and what becomes of those is kept in a second matrix, which ends up triangular.
"""

from ipuflow import ops
from ipuflow.formats.error_codes import ErrorCode
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.loops import counted_loop
from ipuflow.ir.noise import unit_roundoff
from ipuflow.ir.primitives.library import Triangle
from ipuflow.ops.operands import constant
from ipuflow.passes.library.calls import counter
from ipuflow.passes.library.dense.blocks import (
    BLOCK,
    COLUMNS,
    ROWS,
    column_numbers,
    in_whole_blocks,
    largest_magnitudes,
    row_numbers,
)
from ipuflow.passes.library.dense.panels import Method, factor_panel, grid_for, no_used_rows
from ipuflow.passes.library.dense.triangular import solve_triangular
from ipuflow.passes.library.dense.updates import apply_panel, with_solution
from ipuflow.passes.library.layouts import with_lines_along

# A pivot counts as zero if it is this share of the rest of its column of U, or less: rounding alone leaves as much.
_NEGLIGIBLE = 8 * unit_roundoff("float32")
_UNIT_LOWER = Triangle(lower=True, unit_diagonal=True)

# `left` gets the multipliers, and `right` a 1 in the row of each column's pivot. An offer is a row, and then its score:
# the leading bits of its magnitude in the column, followed by its number, counted down so that the first wins a tie.
# The pivot's own multiplier is 1, which clears the rest of its row, so that it is not chosen again.
_ELIMINATION = Method(
    "lu",
    f"""
    ROW_BITS = 0x3FFF  # a larger matrix would not fit on the chip

    def make_offer(offer, columns, column, first, top):
        # Rows are counted down from the end of the worker's share, then of the column, and then of the matrix.
        bits = (columns + (PITCH * column + SHARE * worker())).view(int32)
        best = 0
        for row in range(2 * SHARE):
            best = max(best, (bits[row] & (0x7FFFFFFF - ROW_BITS)) + (2 * SHARE - 1 - row))
        best = all_max(best + 2 * SHARE * (WORKERS - 1 - worker()))
        row = min(2 * PITCH - 1 - (best & ROW_BITS), HEIGHT - 1)  # after an overflow, the padding may have NaNs
        for other in covering(16):
            offer[other] = columns.view(float32)[2 * PITCH * other + row]
        offer.view(int32)[16] = (best | ROW_BITS) - (top + row)

    def best_score(scores):
        best = 0
        if PARTS <= 2 * WORKERS:  # then a barrier would take longer than reading them all
            for part in unrolled(PARTS):
                best = max(best, scores[OFFER * part])
            return best
        for turn in range((PARTS - 1) // WORKERS):
            best = max(best, scores[OFFER * (WORKERS * turn + worker())])
        return all_max(max(best, scores[OFFER * (PARTS - WORKERS + worker())]))

    def eliminate(columns, block, notes, offers, column, first, top):
        row = ROW_BITS - (best_score(offers.view(int32) + 16) & ROW_BITS)
        notes.view(int32)[column] = row
        pivot_row = offers + OFFER * (row // HEIGHT)
        for pair in covering(8):
            block.view(f32v2)[8 * column + pair] = pivot_row.view(f32v2)[pair]
        pivot = pivot_row[column]
        if pivot == 0:
            _raise_error({ErrorCode.SINGULAR:d})
        own = columns + (PITCH * column + SHARE * worker())
        for pair in range(SHARE):
            own[pair] /= pivot
        for later in range(1, 16 - column):
            element = pivot_row[column + later]
            for pair in range(SHARE):
                own[PITCH * later + pair] -= element * own[pair]

    def diagonal_of(notes, column, first, top):
        return notes.view(int32)[column] - top, 1.0
    """,
    offer=BLOCK + 2,
    row_cycles=20,
    is_symmetric=False,
)


def solve(a: Tensor, b: Tensor, tiles: int) -> Tensor:
    """b is eliminated as further columns of a, so L is never needed again."""
    _, size, columns = b.shape
    a = in_whole_blocks(with_lines_along(a, ROWS), diagonal=1.0)
    b = in_whole_blocks(with_lines_along(b, ROWS), (ROWS,))
    whole = a.shape[COLUMNS]
    scales = largest_magnitudes(a, COLUMNS)  # so that the units of the equations do not choose the pivots
    system = ops.concatenate([a / scales, b / scales], COLUMNS)
    grid = grid_for(_ELIMINATION, system.shape, tiles)

    def one_panel(system: Tensor, reduced: Tensor, used: Tensor, number: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        panel, used = factor_panel(_ELIMINATION, grid, system, used, number, size)
        system, solved = apply_panel(grid, system, panel, number, _UNIT_LOWER, skips_rows=False)
        return [system, with_solution(grid, reduced, solved, number), used, number + 1], []

    dealt = grid.dealt(system)
    start = [dealt, constant(a.builder, 0, "float32", dealt.shape), no_used_rows(a.builder, grid), counter(a.builder)]
    (_, reduced, _, _), _ = counted_loop(a.builder, whole // BLOCK, one_panel, start)
    reduced = grid.collected(reduced)[:, :size]
    upper = _without_negligible_pivots(with_lines_along(reduced[:, :, :size], ROWS))
    return solve_triangular(Triangle(), upper, reduced[:, :, whole : whole + columns], tiles)


def _without_negligible_pivots(upper: Tensor) -> Tensor:
    """They become zeros, which back substitution refuses."""
    rows = row_numbers(upper)
    columns = column_numbers(upper)
    above = ops.sum(ops.where(rows < columns, ops.abs(upper), 0.0), ROWS, keepdims=True)
    return ops.where((rows == columns) & (ops.abs(upper) <= _NEGLIGIBLE * above), 0.0, upper)
