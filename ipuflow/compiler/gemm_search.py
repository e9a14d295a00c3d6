"""Choosing how a matrix product is shared among tiles. Every grid is scored at once, as one array expression."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ipuflow.arrays import Ints, ceil_div, ints, round_up
from ipuflow.compiler.spread import SMALLEST_SHARD, share_out
from ipuflow.layout import LINE
from ipuflow.target import chip, memory

LINES_READ_PAST = 12


class Kernel(NamedTuple):
    """What device/gemm.S declares. A square is 16 x 16 elements of B."""

    symbol: str
    panels_per_square: int
    cycles_per_row: int  # of a panel
    cycles_per_panel: int

    def cycles(self, rows: Any, squares: Any) -> Any:
        panel = self.cycles_per_row * round_up(rows, chip.WORKERS) + self.cycles_per_panel
        return 300 + squares * self.panels_per_square * panel


# By the dtypes of the operands and of the partial sums.
KERNELS = {
    ("float16", "float16"): Kernel("gemm_f16_f16", 1, 4, 156),
    ("float16", "float32"): Kernel("gemm_f16_f32", 2, 4, 144),
    ("float32", "float32"): Kernel("gemm_f32_f32", 2, 8, 246),
}

_PHASE_CYCLES = 500  # a barrier, and the copy of a tile's own share
_MESSAGE_CYCLES = 40
_UPLOAD_WEIGHT = 0.25  # copies from the host cost no cycles, but they cost upload time and memory
_STAGES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)


@dataclass(frozen=True)
class Operand:
    batch: tuple[int, ...]  # 1 where it is broadcast
    from_host: bool  # whether its layout is still ours to choose
    may_replicate: bool


@dataclass(frozen=True)
class Product:
    a: Operand
    b: Operand
    rows: tuple[int, ...]  # the batch axes of the result, and then its rows
    inner_strips: int
    column_strips: int
    dtype: str
    partials: str

    @property
    def kernel(self) -> Kernel:
        return KERNELS[self.dtype, self.partials]

    @property
    def looped_axes(self) -> int:
        """The leading batch axes that need a call for each index. Along the rest B is the same, so they add rows."""
        return max((axis + 1 for axis, size in enumerate(self.b.batch) if size > 1), default=0)


class Grid(NamedTuple):
    rows: tuple[int, ...]  # the parts of each axis of `Product.rows`
    columns: int
    inner: int
    stages: int  # each tile takes its part of the inner axis in this many turns, to save memory


def choose_grid(product: Product, tiles: int, budget: int) -> Grid:
    """The fastest grid whose working memory is within `budget` bytes a tile, or else the leanest."""
    row_options = np.unique(ints(share_out(product.rows, np.arange(1, tiles + 1))), axis=1)
    options = (
        np.arange(row_options.shape[1]),
        *(
            np.unique(share_out([size], np.arange(1, tiles + 1)))
            for size in (product.column_strips, product.inner_strips)
        ),
    )
    choice, columns, inner = (each.ravel() for each in np.meshgrid(*options, indexing="ij"))
    fits = np.flatnonzero(row_options.prod(axis=0)[choice] * columns * inner <= tiles)
    index, stages = (each.ravel() for each in np.meshgrid(fits, _STAGES, indexing="ij"))
    keep = inner[index] * stages <= product.inner_strips
    index, stages = index[keep], stages[keep]
    rows, columns, inner = row_options[:, choice[index]], columns[index], inner[index]

    cycles, size = _cost(product, rows, columns, inner, stages)
    best = np.lexsort((cycles, np.maximum(size, budget)))[0]
    return Grid(tuple(rows[:, best].tolist()), int(columns[best]), int(inner[best]), int(stages[best]))


def _cost(product: Product, rows: Ints, columns: Ints, inner: Ints, stages: Ints) -> tuple[Any, Any]:
    """Cycles and working memory, on the busiest tile."""
    line, partial_line = (LINE * np.dtype(each).itemsize for each in (product.dtype, product.partials))
    block = ceil_div(ints(product.rows)[:, None], rows)
    strips, depth = ceil_div(product.column_strips, columns), ceil_div(product.inner_strips, inner)
    looped = product.looped_axes
    cycles = (
        block[:looped].prod(axis=0)
        * stages
        * product.kernel.cycles(block[looped:].prod(axis=0), strips * depth / stages)
    )

    operand_bytes = 0
    for operand, lines, copies in ((product.a, block[-1], columns), (product.b, LINE * strips, rows[-1])):
        for axis, size in enumerate(operand.batch):
            lines, copies = (lines * block[axis], copies) if size > 1 else (lines, copies * rows[axis])
        in_place = operand.from_host & (stages == 1) & (copies == 1)
        uploaded = operand.may_replicate & (stages == 1)
        messages = np.maximum(depth, np.minimum(copies, lines * depth / SMALLEST_SHARD))
        fetch = lines * depth * line / 4 + _MESSAGE_CYCLES * messages + _PHASE_CYCLES * stages
        cycles = cycles + fetch * np.select([in_place, uploaded], [0, _UPLOAD_WEIGHT], 1)
        operand_bytes += ~in_place * lines * ceil_div(depth, stages) * line

    lines = block.prod(axis=0) * strips
    summed = np.maximum(ceil_div(lines, inner), np.minimum(lines, SMALLEST_SHARD))
    gathered = (inner > 1) * summed * inner * partial_line
    is_summed = (inner > 1) | (product.partials != product.dtype)
    cycles = cycles + gathered / 4 + (inner > 1) * (_PHASE_CYCLES + _MESSAGE_CYCLES * inner)
    cycles = cycles + is_summed * summed * 4 * (10 + inner * partial_line / 32)

    partials = (lines + LINES_READ_PAST) * partial_line
    size = round_up(partials, memory.PAIR) + np.maximum(operand_bytes, np.maximum(gathered, is_summed * summed * line))
    return cycles, np.where(partials > memory.END - memory.INTERLEAVED, size + memory.SIZE, size)
