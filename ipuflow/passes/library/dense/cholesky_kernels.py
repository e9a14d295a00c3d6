"""The kernels of Cholesky's factorisation. A tile has STRIPS strips of HEIGHT lines, and SHARE of each are in a panel.

The matrix unit only adds, so the matrix is negated first, and U comes out negated too. In `done`, each worker has its
own count of the panels that are finished.
"""

from ipuflow.formats.error_codes import ErrorCode
from ipuflow.passes.library.calls import kernel

_PANEL = """
    def panel_number(done):
        return min(max(done[worker()], 0), PANELS - 1)  # the bounds make division quick
"""

# Where a tile's consecutive rows go in a strip that has them sorted by their grid rows.
_SORTED_PLACE = """
    def sorted_place(row):
        return row % GRID_ROWS * (HEIGHT // GRID_ROWS) + row // GRID_ROWS

    def copy_negated(target, source):
        for pair in unrolled(8):
            target[pair] = 0.0 - source[pair]
"""

START = kernel(
    "cholesky_start",
    _SORTED_PLACE,
    """
    def kernel(out: Out[f32v2], a: In[f32v2]):
        for strip in range(STRIPS):
            for row in range(worker(), HEIGHT, WORKERS):
                copy_negated(out + 8 * (HEIGHT * strip + sorted_place(row)), a + 8 * (HEIGHT * strip + row))
    """,
)

# It copies out the tile's part of the panel, and again the strip of that which may be on the diagonal. It also lists
# the products that will update the rest, as device/gemm_list.S takes them: one for each strip, down to the diagonal.
# The tile is sent nothing for its first `skipped` rows.
OFFER = kernel(
    "cholesky_offer",
    _PANEL,
    """
    LINE_BYTES = 64

    def kernel(
        part: Out[f32v2], offer: Out[f32v2], products: Out[int32], a: In[f32v2], done: In[int32], grid_column: int32,
        skipped: int32,
    ):
        panel = panel_number(done)
        rows = a + 8 * SHARE * panel
        for i in range(worker(), 8 * SHARE, WORKERS):
            offer[i] = rows[panel // GRID_COLUMNS * 8 * HEIGHT + i]
            for strip in range(STRIPS):
                part[strip * 8 * SHARE + i] = rows[strip * 8 * HEIGHT + i]
        column = min(max(grid_column, 0), GRID_COLUMNS - 1)
        first = (panel + GRID_COLUMNS - column) // GRID_COLUMNS
        last = (PANELS + GRID_COLUMNS - 1 - column) // GRID_COLUMNS
        if worker() == 2:
            products[0] = last - first
        for strip in range(first + WORKERS - 1 - worker(), last, WORKERS):
            product = products + (1 + 4 * (strip - first))
            product[0] = LINE_BYTES * (HEIGHT * strip + SHARE * (panel + 1))
            product[1] = LINE_BYTES * (SHARE * (panel + 1) - skipped)
            product[2] = LINE_BYTES * 16 * strip
            product[3] = SHARE * (GRID_COLUMNS * strip + column - panel)
    """,
)

PICK = kernel(
    "cholesky_pick",
    _PANEL,
    """
    def kernel(out: Out[f32v2], done: InOut[int32], offers: In[f32v2]):
        panel = panel_number(done)
        done[worker()] = panel + 1
        chosen = offers + panel % GRID_COLUMNS * (WORDS // 2)
        for i in range(worker(), WORDS // 2, WORKERS):
            out[i] = chosen[i]
    """,
)

# It turns `block`, and the 16 rows of WIDTH columns in `part`, into rows of U, 8 rows at a time. `out` is `part`
# transposed. What lies below the diagonal is junk throughout, and reaches nothing above it. Every pass of the whole
# factorisation waits for this kernel, which is why it is written out in full.
SOLVE = kernel(
    "cholesky_solve",
    f"""
    PAIRS = WIDTH // 2
    SECOND_CORNER = 8 * 16 + 8

    def reduced(column, stride, block, row, terms):
        # An element of a pair of columns, with the products of the first `terms` rows of U taken out.
        total = column[row * stride]
        for earlier in unrolled(terms):
            total += block[16 * earlier + row] * column[earlier * stride]
        return total

    def factor_half(corner, scales):
        pairs = corner.view(f32v2)
        for row in unrolled(8):
            total = reduced(pairs + row // 2, 8, corner, row, row)
            scale = rsqrt(-total[row % 2])
            scales[row] = scale
            if row % 2 == 0:
                pairs[8 * row + row // 2] = scale * total
            for pair in unrolled(row // 2 + 1, 4):
                pairs[8 * row + pair] = scale * reduced(pairs + pair, 8, corner, row, row)

    def solve_half(column, stride, corner, scales, out, transposes):
        for row in unrolled(8):
            solved = scales[row] * reduced(column, stride, corner, row, row)
            column[row * stride] = solved
            if transposes:
                out[row] = solved[0]
                out[16 + row] = solved[1]

    def update_second_corner(block):
        # Its triangle has ten squares of 2 x 2. They are counted in fives: the first and last rows, then the others.
        for square in range(worker(), 10, WORKERS):
            fold = int32(square >= 5)
            place = square - 5 * fold
            is_folded = place + fold >= 4
            rows = block + 2 * (4 + where(is_folded, 3 - fold, fold))
            column = block.view(f32v2) + (4 + where(is_folded, place - 1, place + fold))
            target = column + 16 * (4 + where(is_folded, 3 - fold, fold))
            upper, lower = target[0], target[8]
            for earlier in unrolled(8):
                upper += rows[16 * earlier] * column[8 * earlier]
                lower += rows[16 * earlier + 1] * column[8 * earlier]
            target[0], target[8] = upper, lower

    def require_positive_pivots(scales, done):
        total = f32v2(0.0)
        for pair in unrolled(8):
            total += scales.view(f32v2)[pair]
        if not abs(sum(total)) < inf:
            for row in range(16):
                if not abs(scales[row]) < inf:
                    _raise_error({ErrorCode.NOT_POSITIVE_DEFINITE:d}, 16 * done[0] + row + 1)
        done[0] += 1

    def kernel(out: Out[float32], done: InOut[int32], block: InOut[float32], part: InOut[f32v2], scales: Out[float32]):
        if worker() == 0:
            factor_half(block, scales)
        barrier()
        for pair in range(worker(), PAIRS, WORKERS):
            solve_half(part + pair, PAIRS, block, scales, out + 32 * pair, True)
        if worker() >= 2:
            solve_half(block.view(f32v2) + (worker() + 2), 8, block, scales, out, False)
        barrier()
        update_second_corner(block)
        barrier()
        if worker() == 0:
            factor_half(block + SECOND_CORNER, scales + 8)
        else:
            for task in range(worker() - 1, 2 * PAIRS, WORKERS - 1):
                column = part + (task >> 1)
                for row in range(8 + (task & 1), 16, 2):
                    column[row * PAIRS] = reduced(column, PAIRS, block, row, 8)
        barrier()
        for pair in range(worker(), PAIRS, WORKERS):
            solve_half(part + (8 * PAIRS + pair), PAIRS, block + SECOND_CORNER, scales + 8, out + (32 * pair + 8), True)
        if worker() == WORKERS - 1:
            require_positive_pivots(scales, done)
    """,
)

# It stores the tile's own rows of the panel of U.
KEEP = kernel(
    "cholesky_keep",
    """
    def kernel(a: InOut[float32], done: InOut[int32], solved: In[float32], grid_row: int32):
        panel = done[worker()]
        done[worker()] = panel + 1
        for column in range(worker(), 16, WORKERS):
            for row in range(SHARE):
                for strip in range(STRIPS):
                    element = solved[256 * strip + 16 * column + GRID_ROWS * row + grid_row]
                    a[16 * (HEIGHT * strip + SHARE * panel + row) + column] = element
    """,
)

FINISH = kernel(
    "cholesky_finish",
    _SORTED_PLACE,
    """
    def kernel(out: Out[f32v2], a: In[f32v2], grid_row: int32, grid_column: int32):
        for strip in range(STRIPS):
            for row in range(worker(), HEIGHT, WORKERS):
                line = out + 8 * (HEIGHT * strip + row)
                below_diagonal = HEIGHT * grid_row + row - 16 * (GRID_COLUMNS * strip + grid_column)
                if below_diagonal >= 16:
                    for pair in unrolled(8):
                        line[pair] = f32v2(0.0)
                else:
                    copy_negated(line, a + 8 * (HEIGHT * strip + sorted_place(row)))
                    for column in range(below_diagonal):
                        line.view(float32)[column] = 0.0
    """,
)
