"""The kernels of Cholesky's factorisation. A tile has STRIPS strips of HEIGHT lines, and SHARE of each are in a panel.

The matrix unit only adds, so what is left of the matrix is kept negated. The finished rows of U are not. In `done`,
each worker has its own count of the panels that are finished.
"""

from ipuflow.formats.error_codes import ErrorCode
from ipuflow.passes.library.calls import kernel

_PANEL = """
    def panel_number(done):
        return min(max(done[worker()], 0), PANELS - 1)  # the bounds make division quick
"""

NEGATE = kernel(
    "cholesky_start",
    """
    def kernel(a: InOut[float32], done: Out[int32]):
        done[worker()] = 0
        for i in parallel(SIZE):
            a[i] = -a[i]
    """,
)

# The tile's part of the panel, and again the strip of it that may be on the diagonal.
OFFER = kernel(
    "cholesky_offer",
    _PANEL,
    """
    def kernel(part: Out[f32v2], offer: Out[f32v2], a: In[f32v2], done: In[int32]):
        panel = panel_number(done)
        rows = a + 8 * SHARE * panel
        for i in range(worker(), 8 * SHARE, WORKERS):
            offer[i] = rows[panel // GRID_COLUMNS * 8 * HEIGHT + i]
            for strip in range(STRIPS):
                part[strip * 8 * SHARE + i] = rows[strip * 8 * HEIGHT + i]
    """,
)

PICK = kernel(
    "cholesky_pick",
    _PANEL,
    """
    def kernel(out: Out[f32v2], offers: In[f32v2], done: In[int32]):
        chosen = offers + panel_number(done) % GRID_COLUMNS * (WORDS // 2)
        for i in range(worker(), WORDS // 2, WORKERS):
            out[i] = chosen[i]
    """,
)

# It turns `block`, and the 16 rows of WIDTH columns in `part`, into rows of U, 8 rows at a time. `out` is `part`
# transposed. What lies below the diagonal is junk throughout, and reaches nothing above it.
SOLVE = kernel(
    "cholesky_solve",
    f"""
    PAIRS = WIDTH // 2

    def reduced(column, stride, block, row, terms):
        # An element of a pair of columns, with the products of the first `terms` rows of U taken out.
        total = column[row * stride]
        for earlier in unrolled(terms):
            total += block[16 * earlier + row] * column[earlier * stride]
        return total

    def factor_half(block, scales, rows_before):
        pairs = block.view(f32v2)
        for row in unrolled(8):
            total = reduced(pairs + row // 2, 8, block, row, row)
            pivot = -total[row % 2]
            if not pivot > 0:
                _raise_error({ErrorCode.NOT_POSITIVE_DEFINITE:d}, rows_before + row + 1)
            scale = -1 / sqrt(pivot)
            scales[row] = scale
            pairs[8 * row + row // 2] = scale * total
            for pair in unrolled(row // 2 + 1, 4):
                pairs[8 * row + pair] = scale * reduced(pairs + pair, 8, block, row, row)

    def solve_half(column, stride, block, scales):
        for row in unrolled(8):
            column[row * stride] = scales[row] * reduced(column, stride, block, row, row)

    def update_second_half(column, stride, block, first_row, step):
        for row in range(8 + first_row, 16, step):
            column[row * stride] = reduced(column, stride, block, row, 8)

    def kernel(out: Out[float32], block: InOut[float32], part: InOut[f32v2], scales: Out[float32], done: In[int32]):
        pairs = block.view(f32v2)
        for half in range(2):
            corner = block + half * (8 * 16 + 8)
            if worker() == 0:
                factor_half(corner, scales, 16 * done[0] + 8 * half)
            elif half == 1:
                for pair in range(worker() - 1, PAIRS, WORKERS - 1):
                    update_second_half(part + pair, PAIRS, block, 0, 1)
            barrier()
            for pair in range(worker(), PAIRS, WORKERS):
                column = part + (8 * PAIRS * half + pair)
                solve_half(column, PAIRS, corner, scales)
                for row in unrolled(8):
                    out[32 * pair + 8 * half + row] = column[row * PAIRS][0]
                    out[32 * pair + 8 * half + row + 16] = column[row * PAIRS][1]
            if half == 0:
                if worker() >= 2:
                    solve_half(pairs + (worker() + 2), 8, block, scales)
                barrier()
                for task in range(worker(), 4 * 8, WORKERS):
                    row = 8 + (task >> 2)
                    column = pairs + (4 + (task & 3))
                    column[8 * row] = reduced(column, 8, block, row, 8)
                barrier()
    """,
)

# It stores the tile's own rows of the panel of U, and lists the products that update the rest. Each is for one strip,
# from the next panel down to the diagonal. device/gemm_list.S gives the form of the list.
KEEP = kernel(
    "cholesky_keep",
    _PANEL,
    """
    LINE_BYTES = 64

    def kernel(
        a: InOut[float32], products: Out[int32], done: InOut[int32], solved: In[float32], grid_row: int32,
        grid_column: int32,
    ):
        panel = panel_number(done)
        done[worker()] = panel + 1
        for column in range(worker(), 16, WORKERS):
            for row in range(SHARE):
                for strip in range(STRIPS):
                    element = solved[256 * strip + 16 * column + GRID_ROWS * row + grid_row]
                    a[16 * (HEIGHT * strip + SHARE * panel + row) + column] = element
        column = min(max(grid_column, 0), GRID_COLUMNS - 1)
        first = (panel + GRID_COLUMNS - column) // GRID_COLUMNS
        last = (PANELS + GRID_COLUMNS - 1 - column) // GRID_COLUMNS
        if worker() == 0:
            products[0] = last - first
        for strip in range(first + WORKERS - 1 - worker(), last, WORKERS):
            product = products + (1 + 4 * (strip - first))
            product[0] = LINE_BYTES * (HEIGHT * strip + SHARE * (panel + 1))
            product[1] = LINE_BYTES * SHARE * (panel + 1)
            product[2] = LINE_BYTES * 16 * strip
            product[3] = SHARE * (GRID_COLUMNS * strip + column - panel)
    """,
)

CLEAR_BELOW_DIAGONAL = kernel(
    "cholesky_finish",
    """
    def kernel(a: InOut[float32], grid_row: int32, grid_column: int32):
        for strip in range(STRIPS):
            for line in range(worker(), HEIGHT, WORKERS):
                below = GRID_ROWS * line + grid_row - 16 * (GRID_COLUMNS * strip + grid_column)
                for column in range(min(below, 16)):
                    a[16 * (HEIGHT * strip + line) + column] = 0.0
    """,
)
