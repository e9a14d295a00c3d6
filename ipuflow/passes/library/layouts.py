"""Views that bring the library's kernels their operands, and hints on where tensors are to lie.

A gather takes a message, or an entry of a table, for each run of words that stay together. The routines keep those
runs long, so that their code does not grow with their operands.
"""

import math

import numpy as np

from ipuflow.base.arrays import ceil_div, ints
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.primitives.library import EXTEND, LINES_ALONG, Extend, LinesAlong
from ipuflow.ir.primitives.tiles import PREFER, Place
from ipuflow.ops.movement import pad_axis, reshaped, select
from ipuflow.ops.operands import emit
from ipuflow.target.layout import LINE, in_lines


def padded(x: Tensor, axis: int, size: int) -> Tensor:
    """With zeros at the end of an axis, up to that size."""
    return x if x.shape[axis] == size else pad_axis(x, axis % x.ndim, 0, size - x.shape[axis])


def extended(x: Tensor, axis: int, size: int) -> Tensor:
    """With junk at the end of an axis, up to that size."""
    return x if x.shape[axis] == size else emit(EXTEND, [x], Extend(axis % x.ndim, size))


def repeated(x: Tensor, times: int) -> Tensor:
    """Each entry of the first axis `times` in a row. As a kernel's operand, that is a multicast."""
    return x if times == 1 else select(x, 0, ints(np.arange(len(x) * times) // times))


def with_lines_along(x: Tensor, minor: int) -> Tensor:
    """Spread over the tiles, with its lines along that axis. One that is shorter than a line is left as it is."""
    return x if x.shape[minor] < LINE else emit(LINES_ALONG, [x], LinesAlong(minor))


def in_boxes(x: Tensor, box: tuple[int, ...], minor: int = -1) -> Tensor:
    """If it has no place yet: in boxes of that shape on consecutive tiles, with its lines along `minor`."""
    sizes = zip(in_lines(x.shape, minor), in_lines(box, minor), strict=True)
    edges = tuple(ints([*range(0, whole, step), whole]) for whole, step in sizes)
    counts = [len(cuts) - 1 for cuts in edges]
    return emit(PREFER, [x], Place(ints(np.arange(math.prod(counts)).reshape(counts)), edges, minor))


def rows_to_tiles(x: Tensor, tiles: int) -> Tensor:
    """A matrix as (blocks, rows, columns), with at most one block for each tile. Rows of zeros fill the last."""
    rows, columns = x.shape
    per_tile = ceil_div(rows, tiles)
    shape = (ceil_div(rows, per_tile), per_tile, columns)
    if math.prod(shape) > x.size:
        x = padded(x.reshape(-1), 0, math.prod(shape))
    return reshaped(x, shape)


def rows_from_tiles(blocks: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The inverse of `rows_to_tiles`, in any shape of the right size."""
    size = math.prod(shape)
    if size < blocks.size:
        blocks = with_lines_along(blocks.reshape(-1)[:size], -1)
    return reshaped(blocks, shape)
