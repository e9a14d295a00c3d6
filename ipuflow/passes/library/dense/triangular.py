"""Triangular systems: each block of 16 unknowns is found by substitution, and a product takes it out of the rest."""

import numpy as np

from ipuflow import ops
from ipuflow.base.arrays import ceil_div, round_up
from ipuflow.formats.error_codes import ErrorCode
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.loops import counted_loop
from ipuflow.ir.primitives.library import Triangle
from ipuflow.ops.creation import iota
from ipuflow.ops.movement import select
from ipuflow.ops.operands import constant
from ipuflow.passes.library.calls import kernel, padded, repeated
from ipuflow.target.layout import LINE

BLOCK = LINE  # so that a block's rows are lines, which move quickly and suit the matrix unit

# x has 16 rows of WIDTH columns, and the first PAIRS pairs of those are solved for.
_SUBSTITUTE = kernel(
    "substitute",
    f"""
    def kernel(x: InOut[f32v2], block: In[float32]):
        for pair in range(worker(), PAIRS, WORKERS):
            column = x + pair
            for step in range(16):
                row = step if LOWER else 15 - step
                known = 0 if LOWER else row + 1
                total = column[row * (WIDTH // 2)]
                for other in range(known, known + step):
                    total -= block[16 * row + other] * column[other * (WIDTH // 2)]
                if not UNIT_DIAGONAL:
                    if block[17 * row] == 0:
                        _raise_error({ErrorCode.SINGULAR:d})
                    total /= block[17 * row]
                column[row * (WIDTH // 2)] = total
    """,
)


def solve_block(options: Triangle, block: Tensor, b: Tensor, tiles: int) -> Tensor:
    """For (count, 16, 16) and (count, 16, columns). The tiles share the columns."""
    count, _, columns = b.shape
    width = round_up(ceil_div(columns, max(1, tiles // count)), LINE)
    strips = ceil_div(columns, width)
    pairs = ceil_div(min(columns, width), 2)
    by_strip = padded(b, 2, strips * width).reshape(count, BLOCK, strips, width).transpose(0, 2, 1, 3)
    substitute = _SUBSTITUTE.given(WIDTH=width, PAIRS=pairs, LOWER=options.lower, UNIT_DIAGONAL=options.unit_diagonal)
    (x,) = substitute(
        tiles,
        by_strip.reshape(count * strips, -1),
        repeated(block, strips),
        cycles=4000 + 700 * pairs,
        flops=count * columns * BLOCK**2,
    )
    return x.reshape(count, strips, BLOCK, width).transpose(0, 2, 1, 3).reshape(count, BLOCK, -1)[:, :, :columns]


def solve_triangular(options: Triangle, a: Tensor, b: Tensor, tiles: int) -> Tensor:
    """What lies in the other triangle only ever reaches the rows of b that have been solved already."""
    size = a.shape[-1]
    a = in_whole_blocks(a)
    blocks = a.shape[1] // BLOCK
    b = padded(b, 1, blocks * BLOCK)
    if blocks == 1:
        return solve_block(options, a, b, tiles)[:, :size]

    def one_block(b: Tensor, first: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        panel = columns_at(a, first)
        x = solve_block(options, rows_at(panel, first), rows_at(b, first), tiles)
        return [b - panel @ x, first + (BLOCK if options.lower else -BLOCK)], [x]

    start = constant(a.builder, 0 if options.lower else (blocks - 1) * BLOCK, "int32")
    _, (solved,) = counted_loop(a.builder, blocks, one_block, [b, start])
    if not options.lower:
        solved = select(solved, 0, np.arange(blocks)[::-1])
    return stacked_rows(solved)[:, :size]


def columns_at(a: Tensor, first: Tensor) -> Tensor:
    return ops.dynamic_slice(a, first, BLOCK, 2, mode="clip")


def rows_at(a: Tensor, first: Tensor) -> Tensor:
    return ops.dynamic_slice(a, first, BLOCK, 1, mode="clip")


def stacked_rows(blocks: Tensor) -> Tensor:
    """From a loop's results, (passes, count, 16, columns), to (count, 16 * passes, columns)."""
    _, count, _, columns = blocks.shape
    return blocks.transpose(1, 0, 2, 3).reshape(count, -1, columns)


def row_numbers(a: Tensor) -> Tensor:
    return iota(a.builder, a.shape[-2], -2)


def column_numbers(a: Tensor) -> Tensor:
    return iota(a.builder, a.shape[-1])


def in_whole_blocks(a: Tensor) -> Tensor:
    """Square matrices, continued by the identity."""
    size = a.shape[-1]
    whole = round_up(size, BLOCK)
    if whole == size:
        return a
    a = padded(padded(a, 1, whole), 2, whole)
    return ops.where((row_numbers(a) == column_numbers(a)) & (column_numbers(a) >= size), 1.0, a)


def identity_like(a: Tensor) -> Tensor:
    return ops.broadcast_to((row_numbers(a) == column_numbers(a)).astype("float32"), a.shape)


def largest_magnitudes(a: Tensor, axes: int | tuple[int, ...]) -> Tensor:
    """To divide by, so they are 1 where they would be 0."""
    largest = ops.max(ops.abs(a), axes, keepdims=True)
    return ops.where(largest == 0, 1.0, largest)
