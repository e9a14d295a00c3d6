"""Pooling to a given size. Of `count` windows on `size` entries, window i runs from i * size / count, rounded down,
to (i + 1) * size / count, rounded up."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ipuflow.base.arrays import Ints, ints
from ipuflow.ir.builder import V, Value
from ipuflow.ir.errors import graph_error
from ipuflow.ir.primitives.reductions import MAX
from ipuflow.ir.types import resized
from ipuflow.ops import reductions
from ipuflow.ops.arguments import are_several, whole
from ipuflow.ops.creation import iota
from ipuflow.ops.elementwise import where
from ipuflow.ops.movement import check_positions, reshaped, select
from ipuflow.ops.operands import checked_tensor, constant, converted, operands, widened
from ipuflow.ops.operator import operator
from ipuflow.ops.ufuncs import add, bitwise_or, divide, equal, floor_divide, less, multiply, not_equal, subtract
from ipuflow.target.dtypes import NUMBERS

Sizes: TypeAlias = int | Sequence[int | None]  # None keeps an axis as it is


def _counts(op: str, x: Value, rank: int, sizes: Any) -> dict[int, int]:
    """The number of windows along each of the last `rank` axes."""
    sizes = list(sizes) if are_several(sizes) else [sizes] * rank
    if x.ndim < rank or len(sizes) != rank:
        raise graph_error(f"{op} needs a size for each of the last {rank} axes of shape {x.shape}, not {sizes}")
    axes = range(x.ndim - rank, x.ndim)
    return {
        axis: x.shape[axis] if size is None else whole(op, "output_size", size, least=1)
        for axis, size in zip(axes, sizes, strict=True)
    }


def _windows(op: str, x: V, axis: int, count: int) -> V:
    """With an axis of windows and one of taps in place of `axis`. A short window repeats its last entry."""
    size = x.shape[axis]
    if size % count == 0:
        return reshaped(x, resized(x.shape, axis, count, size // count))
    check_positions(op, 2 * count + size)
    starts = np.arange(count) * size // count
    stops = -(-np.arange(1, count + 1) * size // count)
    positions: Ints = ints(np.minimum(np.add.outer(starts, np.arange((stops - starts).max())), stops[:, None] - 1))
    return select(x, axis, positions)


def _average(op: str, x: V, rank: int, sizes: Any) -> V:
    (x,) = operands(op, x)
    counts = _counts(op, x, rank, sizes)
    if set(counts.values()) == {1}:
        return reductions.mean(x, list(counts), keepdims=True)
    averages = x
    for axis, count in counts.items():
        size = x.shape[axis]
        windows = widened(op, _windows(op, averages, axis, count))
        if size % count == 0:
            averages = reductions.mean(windows, axis + 1)
            continue
        starts = multiply(iota(x.builder, count, axis - windows.ndim), size)
        lengths = subtract(floor_divide(add(starts, size + count - 1), count), floor_divide(starts, count))
        is_inside = less(iota(x.builder, windows.shape[axis + 1], axis + 1 - windows.ndim), lengths)
        totals = reductions.sum(where(is_inside, windows, 0), axis + 1, keepdims=True)
        averages = reshaped(divide(totals, lengths), resized(averages.shape, axis, count))
    return converted(averages, x.dtype.name)


def _maximum(op: str, x: V, rank: int, sizes: Any, return_indices: bool) -> V | tuple[V, V]:
    x = checked_tensor(op, x)
    counts = _counts(op, x, rank, sizes)
    positions = constant(x.builder, 0, "int32")
    for axis in counts:
        positions = add(multiply(positions, x.shape[axis]), iota(x.builder, x.shape[axis], axis - x.ndim))
    beyond = positions.size
    positions = reshaped(positions, (*[1] * (x.ndim - rank), *positions.shape))

    for axis, count in reversed(counts.items()):
        windows = _windows(op, x, axis, count)
        greatest = reductions.first_extreme(MAX, windows, [axis + 1])
        is_greatest = bitwise_or(equal(windows, greatest), not_equal(windows, windows))
        positions = reductions.min(where(is_greatest, _windows(op, positions, axis, count), beyond), axis + 1)
        x = reshaped(greatest, resized(x.shape, axis, count))
    return (x, positions) if return_indices else x


@operator()
def adaptive_avg_pool1d(x: V, output_size: Sizes) -> V:
    """The averages of `output_size` windows that cover the last axis."""
    return _average("adaptive_avg_pool1d", x, 1, output_size)


@operator()
def adaptive_avg_pool2d(x: V, output_size: Sizes) -> V:
    """As `adaptive_avg_pool1d`, over the last two axes."""
    return _average("adaptive_avg_pool2d", x, 2, output_size)


@operator()
def adaptive_avg_pool3d(x: V, output_size: Sizes) -> V:
    """As `adaptive_avg_pool1d`, over the last three axes."""
    return _average("adaptive_avg_pool3d", x, 3, output_size)


@operator(NUMBERS)
def adaptive_max_pool1d(x: V, output_size: Sizes, return_indices: bool = False) -> V | tuple[V, V]:
    """The greatest elements of `output_size` windows that cover the last axis; and, if asked, their first positions."""
    return _maximum("adaptive_max_pool1d", x, 1, output_size, return_indices)


@operator(NUMBERS)
def adaptive_max_pool2d(x: V, output_size: Sizes, return_indices: bool = False) -> V | tuple[V, V]:
    """As `adaptive_max_pool1d`, over the last two axes. A position counts through both."""
    return _maximum("adaptive_max_pool2d", x, 2, output_size, return_indices)


@operator(NUMBERS)
def adaptive_max_pool3d(x: V, output_size: Sizes, return_indices: bool = False) -> V | tuple[V, V]:
    """As `adaptive_max_pool1d`, over the last three axes. A position counts through all three."""
    return _maximum("adaptive_max_pool3d", x, 3, output_size, return_indices)
