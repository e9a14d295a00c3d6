"""Updating a matrix on its grid, once a panel has been factored. Every pass of a loop makes the same exchanges.

Each tile offers its share of 16 rows. The solvers of its grid column add those up, and solve a triangular block for
them. Every tile then takes the product of the panel and that solution from its part, on the matrix unit.
"""

from typing import NamedTuple

from ipuflow.base.arrays import ceil_div
from ipuflow.formats.error_codes import ErrorCode
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.primitives.library import Triangle
from ipuflow.passes.library.calls import PHASE_CYCLES, add_products, kernel, product_cycles
from ipuflow.passes.library.dense.blocks import BLOCK
from ipuflow.passes.library.dense.grid import Grid
from ipuflow.passes.library.layouts import repeated
from ipuflow.target.chip import WORKERS

_SUBSTITUTION_CYCLES = 1700  # in which each worker solves for a column

# It lists a product for each of the tile's strips from `start` to `stop`, as device/gemm_list.S takes them. They leave
# out the first `skipped` columns. A pitch is the lines from one strip's operand to the next's.
LISTING = """
    LINE_BYTES = 64

    def list_products(products, start, stop, skipped, c_pitch, a_pitch):
        start = max(start, 0)
        stop = min(stop, STRIPS) if skipped < WIDTH else 0
        products[0] = max(stop - start, 0)
        for strip in range(start + worker(), stop, WORKERS):
            product = products + (1 + 4 * (strip - start))
            product[0] = LINE_BYTES * (c_pitch * strip + skipped)
            product[1] = LINE_BYTES * (a_pitch * strip + skipped)
            product[2] = LINE_BYTES * 16 * strip
            product[3] = WIDTH - skipped
"""

# The columns before the panel are finished. With SKIPS_ROWS, so are the rows above it.
_PREPARE = kernel(
    "prepare_update",
    LISTING,
    """
    def kernel(
        sums: Out[f32v2], summing: Out[int32], updating: Out[int32], panel: In[int32], grid_row: int32,
        grid_column: int32,
    ):
        for pair in range(worker(), 8 * WIDTH, WORKERS):
            sums[pair] = f32v2(0.0)
        start = panel[0] - STRIPS * grid_row if SKIPS_ROWS else 0
        skipped = max(16 * panel[0] - WIDTH * grid_column, 0)
        list_products(summing, start, STRIPS, skipped, 0, WIDTH)
        list_products(updating, start, STRIPS, skipped, WIDTH, 0)
    """,
)

# Each of PARTS tiles has sent a line for each of COLUMNS columns. The matrix unit only adds, so x is negated.
_SUBSTITUTE = kernel(
    "substitute",
    f"""
    def plus_dot(total, row, x, start, stop):
        if start % 2 and start < stop:
            total += row[start] * x[start]
        if stop % 2:
            total += row[stop - 1] * x[stop - 1]
        first_pair = (start + 1) // 2
        if first_pair >= stop // 2:
            return total
        totals = row.view(f32v2)[first_pair] * x.view(f32v2)[first_pair]
        for pair in unrolled(first_pair + 1, stop // 2):
            totals += row.view(f32v2)[pair] * x.view(f32v2)[pair]
        return total + sum(totals)

    def kernel(x: Out[float32], parts: In[f32v2], block: In[float32]):
        for pair in range(worker(), 8 * COLUMNS, WORKERS):
            total = parts[pair]
            for part in range(1, PARTS):
                total += parts[8 * COLUMNS * part + pair]
            x.view(f32v2)[pair] = total
        if not UNIT_DIAGONAL:
            for row in range(worker(), 16, WORKERS):
                if block[17 * row] == 0:
                    _raise_error({ErrorCode.SINGULAR:d})
        barrier()
        for column in range(worker(), COLUMNS, WORKERS):
            line = x + 16 * column
            for step in unrolled(16):
                i = step if LOWER else 15 - step
                reduced = plus_dot(line[i], block + 16 * i, line, 0 if LOWER else i + 1, i if LOWER else 16)
                line[i] = -reduced if UNIT_DIAGONAL else -reduced / block[17 * i]
    """,
)

_KEEP = kernel(
    "keep_solution",
    """
    def kernel(a: InOut[f32v2], solved: In[f32v2], panel: In[int32], grid_row: int32):
        strip = panel[0] - STRIPS * grid_row
        if 0 <= strip and strip < STRIPS:
            for pair in range(worker(), 8 * WIDTH, WORKERS):
                a[8 * WIDTH * strip + pair] = 0.0 - solved[pair]
    """,
)


class Panel(NamedTuple):
    """It updates a matrix `a` to `a - left @ solve(block, right.T @ a)`, where `block` is 16 x 16 and triangular.

    `left` has a part for each grid row, which lies as [row][16]. Those of `right` lie as a matrix's part does.
    """

    left: Tensor
    right: Tensor
    block: Tensor


def update_cycles(grid: Grid, products: int) -> float:
    """Roughly, for a pass in which each tile runs so many products over its part."""
    cycles = products * grid.strips * product_cycles(grid.width)
    cycles += _SUBSTITUTION_CYCLES * ceil_div(grid.width, grid.solvers * WORKERS)
    if grid.rows > 1:
        cycles += 2 * (PHASE_CYCLES + BLOCK * max(grid.rows, grid.width))
    if grid.columns > 1:
        cycles += products * BLOCK * grid.height
    return cycles


def list_shape(grid: Grid) -> tuple[int, int]:
    """That of the lists that `LISTING` makes."""
    return grid.tiles, 1 + 4 * grid.strips


def apply_panel(
    grid: Grid, a: Tensor, panel: Panel, number: Tensor, triangle: Triangle, skips_rows: bool
) -> tuple[Tensor, Tensor]:
    """The updated matrix, and what `substitute` gave. `skips_rows` says that the panel is zero above its diagonal."""
    sums, summing, updating = _PREPARE.given(**grid.constants, SKIPS_ROWS=skips_rows)(
        grid.tiles,
        (grid.tiles, BLOCK * grid.width),
        list_shape(grid),
        list_shape(grid),
        number,
        *grid.coordinates,
        cycles=1000 + BLOCK * (grid.width + grid.strips),
    )
    sums = multiply_strips(grid, sums, a, panel.right, summing)
    solved = substitute(grid, sums, panel.block, triangle)
    return multiply_strips(grid, a, solved, panel.left, updating), solved


def multiply_strips(grid: Grid, c: Tensor, a: Tensor, panel: Tensor, products: Tensor) -> Tensor:
    """`c` plus the listed products of `a` and a panel, which has a part for each grid row."""
    cycles = grid.strips * product_cycles(grid.width)
    flops = BLOCK * grid.tiles * grid.height * grid.width  # on average, half of the matrix is finished
    return add_products(grid.tiles, c, a, grid.along_rows(panel), products, cycles=cycles, flops=flops)


def substitute(grid: Grid, parts: Tensor, block: Tensor, triangle: Triangle) -> Tensor:
    """For each tile, its columns of `-solve(block, b)`. b is the sum of `parts` over each grid column."""
    solvers = grid.solvers
    columns = grid.width // solvers
    team = grid.corner(solvers, grid.columns)
    parts = parts.reshape(grid.matrices, grid.rows, grid.columns, solvers, -1).transpose(0, 3, 2, 1, 4)
    constants = {"LOWER": triangle.lower, "UNIT_DIAGONAL": triangle.unit_diagonal}
    (solved,) = _SUBSTITUTE.given(**constants, PARTS=grid.rows, COLUMNS=columns)(
        team,
        (len(team), BLOCK * columns),
        parts.reshape(len(team), -1),
        repeated(block.reshape(grid.matrices, -1), solvers * grid.columns),
        cycles=(_SUBSTITUTION_CYCLES + 100 * grid.rows) * ceil_div(columns, WORKERS),
        flops=len(team) * columns * BLOCK**2,
    )
    return grid.along_columns(solved.reshape(grid.matrices, solvers, grid.columns, -1).transpose(0, 2, 1, 3))


def with_solution(grid: Grid, a: Tensor, solved: Tensor, number: Tensor) -> Tensor:
    """`a`, with the solution that `substitute` gave as its strip of that number."""
    grid_rows, _ = grid.coordinates
    (a,) = _KEEP.given(**grid.constants)(grid.tiles, a, solved, number, grid_rows, cycles=500 + 32 * grid.width)
    return a
