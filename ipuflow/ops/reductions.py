"""Reductions and running sums. Floats are accumulated in FP32."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from ipuflow.base.arrays import ceil_div
from ipuflow.ir.builder import V
from ipuflow.ir.primitive import Primitive
from ipuflow.ir.primitives.reductions import CUMSUM, MAX, MIN, SUM, Cumsum, Reduce
from ipuflow.ir.types import resized
from ipuflow.ops.arguments import axes_of, axis_of, flag
from ipuflow.ops.creation import iota
from ipuflow.ops.elementwise import where
from ipuflow.ops.movement import pad, reshape, reshaped, sliced
from ipuflow.ops.operands import checked_tensor, constant, converted, emit, exact, exact_integers, operands
from ipuflow.ops.operator import operator
from ipuflow.ops.ufuncs import add, bitwise_or, divide, equal, multiply, not_equal, subtract
from ipuflow.target.dtypes import DTYPES, FLOATS, WIDE_NUMBERS, widened_dtype

Axes: TypeAlias = int | Sequence[int] | None

_LONGEST_CUMSUM = 1024  # a longer one is done in blocks, so that many tiles share it
_CUMSUM_BLOCK = 256


def accumulator(x: V) -> V:
    """x as float32 or int32, which reductions work in."""
    return converted(x, "float32" if widened_dtype(x.dtype.name) in FLOATS else "int32")


def reduced(primitive: Primitive, x: V, axes: Sequence[int], first_wins: bool = False) -> V:
    """In float32 or int32, and with its axes kept. `first_wins` is as in `Reduce`."""
    long_axes = tuple(sorted(axis for axis in axes if x.shape[axis] > 1))
    return emit(primitive, [accumulator(x)], Reduce(long_axes, first_wins)) if long_axes else accumulator(x)


def first_extreme(primitive: Primitive, x: V, axes: Sequence[int]) -> V:
    """`max` or `min`, with the axes kept, as pooling has it: the first of equal elements gets all the gradient."""
    return converted(reduced(primitive, x, [axis % x.ndim for axis in axes], first_wins=True), x.dtype.name)


def finished(result: V, dtype: str, axes: tuple[int, ...], keepdims: bool) -> V:
    """A result that has kept its axes, in the shape and the dtype that the user gets."""
    dropped = () if flag("keepdims", keepdims) else axes
    shape = tuple(size for axis, size in enumerate(result.shape) if axis not in dropped)
    return reshaped(converted(result, dtype), shape)


@operator(DTYPES)
def sum(x: V, axis: Axes = None, keepdims: bool = False) -> V:
    """The total over some axes, or all. Bools and narrow integers give int32. An int32 total that does not fit is an
    error."""
    (x,) = operands("sum", x, dtypes=WIDE_NUMBERS)
    axes = axes_of("sum", x.shape, axis)
    with exact_integers():
        total = reduced(SUM, x, axes)
    return finished(total, x.dtype.name, axes, keepdims)


@operator(DTYPES)
def mean(x: V, axis: Axes = None, keepdims: bool = False) -> V:
    """The average over some axes, or all. Integers and bools give float32."""
    (x,) = operands("mean", x)
    axes = axes_of("mean", x.shape, axis)
    count = math.prod(x.shape[axis] for axis in axes)
    return finished(divide(reduced(SUM, x, axes), count), x.dtype.name, axes, keepdims)


@operator(DTYPES)
def max(x: V, axis: Axes = None, keepdims: bool = False) -> V:
    """The greatest element over some axes, or all; NaN if there is one. Of bools, whether any is true."""
    axes = axes_of("max", checked_tensor("max", x).shape, axis)
    return finished(reduced(MAX, x, axes), x.dtype.name, axes, keepdims)


@operator(DTYPES)
def min(x: V, axis: Axes = None, keepdims: bool = False) -> V:
    """The least element over some axes, or all; NaN if there is one. Of bools, whether all are true."""
    axes = axes_of("min", checked_tensor("min", x).shape, axis)
    return finished(reduced(MIN, x, axes), x.dtype.name, axes, keepdims)


@operator(DTYPES)
def argmax(x: V, axis: int | None = None, keepdims: bool = False) -> V:
    """The position of the first greatest element along an axis, or in the flattened tensor."""
    x = accumulator(checked_tensor("argmax", x))
    axes = tuple(range(x.ndim)) if axis is None else (axis_of("argmax", x.shape, axis),)
    position = constant(x.builder, 0, "int32")
    for searched in axes:
        size = x.shape[searched]
        position = add(multiply(position, size), iota(x.builder, size, searched - x.ndim))
    is_greatest = equal(x, reduced(MAX, x, axes))
    if x.dtype == np.float32:  # to NumPy, a NaN is the greatest
        is_greatest = bitwise_or(is_greatest, not_equal(x, x))
    return finished(reduced(MIN, where(is_greatest, position, x.size), axes), "int32", axes, keepdims)


@operator(DTYPES)
def cumsum(x: V, axis: int | None = None) -> V:
    """Running totals along an axis, or through the flattened tensor. An int32 total that does not fit is an error."""
    is_a_count = checked_tensor("cumsum", x).dtype == bool
    (x,) = operands("cumsum", x, dtypes=WIDE_NUMBERS)
    if axis is None:
        x = reshape(x, -1)
    with exact_integers(False):  # the totals of blocks may wrap, and the running totals still be right
        totals = _running_totals(accumulator(x), axis_of("cumsum", x.shape, axis or 0))
        if x.dtype == np.int32 and not is_a_count:
            # The first total that does not fit comes from one that does, so it shows when that step is taken again.
            return exact(add(subtract(totals, x), x))
    return converted(totals, x.dtype.name)


def _running_totals(x: V, axis: int) -> V:
    size = x.shape[axis]
    if size <= _LONGEST_CUMSUM:
        return emit(CUMSUM, [x], Cumsum(axis))

    def padded(part: V, before: int, after: int) -> V:
        return pad(part, [(before, after) if other == axis else (0, 0) for other in range(part.ndim)])

    count = ceil_div(size, _CUMSUM_BLOCK)
    blocks = reshaped(padded(x, 0, count * _CUMSUM_BLOCK - size), resized(x.shape, axis, count, _CUMSUM_BLOCK))
    block_totals = _running_totals(reduced(SUM, blocks, (axis + 1,)), axis)
    within_blocks = _running_totals(blocks, axis + 1)
    before_blocks = padded(sliced(block_totals, axis, range(count - 1)), 1, 0)
    result = reshaped(add(within_blocks, before_blocks), resized(x.shape, axis, count * _CUMSUM_BLOCK))
    return sliced(result, axis, range(size))
