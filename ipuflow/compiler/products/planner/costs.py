"""What each step of a product takes, in simulated cycles. The functions take numbers or arrays."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ipuflow.base.arrays import ceil_div, round_up
from ipuflow.compiler.plan.buffers import line_bytes
from ipuflow.exchange.estimate import PHASE_CYCLES, phase_events
from ipuflow.target import chip, memory
from ipuflow.target.dtypes import FLOAT8S
from ipuflow.target.layout import LINE

INTERLEAVED_ROOM = memory.END - memory.INTERLEAVED - 2048  # bytes, less what the kernels read past their sums
TURN_CODE = 200  # bytes, for the calls and rows of one turn

STEP = 70  # the cycle stamp and the call

# Prices that steer a search, and are no part of its estimate of cycles.
TILE_PRICE = 1.0  # every tile in use makes builds and simulations slower
SCARCE_CODE_PRICE = 10  # for each byte
MESSAGE_PRICE = 12.0  # and so does every message that a tile receives, which also takes a word or so of its code
UNICAST_PRICE = 48.0  # for each that it also sends, as when sums are brought together
UPLOAD_PRICE = 0.025  # for each byte of a shard that the host copies
UNROLLED_STAGE_PRICE = 1500.0  # for each stage of each pass that has code of its own, beyond those that a loop has
UNROLLED_CYCLE_PRICE = 0.01  # for each cycle of a product that has such stages
VECTOR_DISCOUNT = 0.25  # on the prices of dot products, which are short, and run once for each token of a text
RESULT_PRICE = 20.0  # for each line of a result's shard, which the next operator has to work through


class ProductKernel(NamedTuple):
    """A kernel of device/gemm.S, gemm8.S, conv.S or gemv.S. A square is 16 x 16 elements of B."""

    symbol: str
    sums: str  # the dtype of C
    is_vector: bool
    per_square_row: int
    per_square: int
    per_column_strip: int
    squares_at_once: int = 1  # along the inner axis. Together they take the cycles that are given for one

    @property
    def peak(self) -> int:
        """FLOP per cycle."""
        return 2 * LINE * LINE * self.squares_at_once // self.per_square_row

    @property
    def panels(self) -> int:
        """How many loads of the matrix unit a square takes."""
        return 1 if self.sums == "float16" else 2

    def cycles(self, rows: Any, depth: Any, strips: Any) -> Any:
        """One call, with `depth` strips along the inner axis and `strips` of columns."""
        if self.is_vector:
            passes = np.where(rows > 1, rows * strips, 1)
            column = chip.WORKERS * (self.per_column_strip + depth * self.per_square_row) // LINE
            return 140 + 66 * passes + ceil_div(rows * strips * LINE, chip.WORKERS) * column
        square = self.per_square_row * round_up(rows, chip.WORKERS) + self.per_square
        if self.squares_at_once > 1:
            depth = np.ceil(depth / self.squares_at_once)
        return 242 + strips * (self.per_column_strip + depth * square)


# By the dtypes of the operands and of the partial sums.
MATRIX_KERNELS = {
    ("float16", "float16"): ProductKernel("gemm_f16_f16", "float16", False, 4, 147, 13),
    ("float16", "float32"): ProductKernel("gemm_f16_f32", "float32", False, 8, 262, 38),
    ("float32", "float32"): ProductKernel("gemm_f32_f32", "float32", False, 16, 488, 0),
    **{(dtype, "float16"): ProductKernel("gemm_f8_f16", "float16", False, 4, 168, 20, 2) for dtype in FLOAT8S},
}
CONVOLUTION_KERNELS = {
    dtypes: kernel._replace(symbol=kernel.symbol.replace("gemm", "conv")) for dtypes, kernel in MATRIX_KERNELS.items()
}
VECTOR_KERNELS = {
    "float16": ProductKernel("gemv_f16_f32", "float32", True, 64, 0, 80),
    "float32": ProductKernel("gemv_f32_f32", "float32", True, 128, 0, 80),
}


def convolution_cycles(kernel: ProductKernel, pixels: Sequence[Any], depth: Any, strips: Any) -> Any:
    """One call, on a box of images, rows and columns. `depth` counts the squares of every tap, or FP8's pairs."""
    *_, width = pixels
    count = math.prod(pixels)
    runs = np.minimum(count // width, ceil_div(ceil_div(count, chip.WORKERS) - 1, width) + 1)  # of the busiest worker
    jumping = depth * strips * kernel.panels * chip.WORKERS * (5 + 5 * runs)
    return kernel.cycles(count, depth * kernel.squares_at_once, strips) + jumping


def exchange_cycles(sent: Any, received: Any, messages: Any) -> Any:
    """What one tensor adds to a phase. `sent` and `received` are the busiest tiles' items."""
    return phase_events(sent, received, messages) - phase_events(0, 0, 0)


EMPTY_PHASE = STEP + PHASE_CYCLES + int(phase_events(0, 0, 0))


def sum_cycles(lines: Any, parts: Any, dtype: str, calls: Any = 1) -> Any:
    groups = ceil_div(lines * line_bytes(dtype) // 16 // calls, chip.WORKERS)
    return STEP + calls * (270 + groups * chip.WORKERS * (parts + 4))


def softmax_cycles(rows: Any, strips: Any, dtype: str, is_masked: bool, rescaled_strips: Any) -> Any:
    """Turning `strips` of scores in each row into weights, and rescaling so many strips of the row's sums."""
    per_strip = 34 if dtype == "float16" else 100
    if is_masked:
        per_strip += 30
    return STEP + 312 + round_up(rows, chip.WORKERS) * (48 + strips * per_strip + 20 * rescaled_strips)


def merge_cycles(rows: Any, parts: Any, strips: Any, dtype: str) -> Any:
    words = strips * line_bytes(dtype) // 8
    return STEP + 462 + round_up(rows, chip.WORKERS) * (25 + 15 * parts) + rows * words * (4 + 2 * parts)


def rounding_cycles(lines: Any) -> Any:
    return STEP + 162 + 12 * lines


def narrowing_cycles(lines: Any) -> Any:
    return STEP + 170 + 4 * lines


def scanning_cycles(lines: Any) -> Any:
    return STEP + 212 + 2 * lines


def clearing_cycles(lines: Any) -> Any:
    return STEP + 212 + 10 * lines


def transposing_cycles(size: Any, tiles: Any) -> Any:
    """Turning the lines of `size` bytes the other way: spreading whole squares, and transposing those."""
    return EMPTY_PHASE + 2 * STEP + 2120 + 1.2 * size / tiles
