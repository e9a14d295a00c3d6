"""Reductions and running sums. Floats are accumulated in FP32."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ipuflow.base.arrays import AnyArray, ceil_div
from ipuflow.graph.graph import checked_tensor
from ipuflow.graph.tensor import Tensor
from ipuflow.ops.creation import iota
from ipuflow.ops.definition import (
    REFERENCES,
    axes_of,
    axis_of,
    constant,
    converted,
    node,
    operands,
    operator,
    resized,
)
from ipuflow.ops.elementwise import where
from ipuflow.ops.movement import pad, reshape, reshaped, sliced
from ipuflow.target.dtypes import DTYPES, FLOATS, NUMBERS

Axes: TypeAlias = int | Sequence[int] | None

REDUCTIONS = ("sum", "max", "min", "fmax")
REFERENCES["fmax"] = np.fmax.reduce

_LONGEST_SCAN = 1024  # a longer one is done in blocks, so that many tiles share it


def _wide(x: Tensor) -> Tensor:
    return converted(x, "float32" if x.dtype.name in FLOATS else "int32")


def _reduced(op: str, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Wide, and with its axes kept."""
    axes = tuple(sorted(axis for axis in axes if x.shape[axis] > 1))
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return node(op, [_wide(x)], shape, axis=axes, keepdims=True) if axes else _wide(x)


def _finished(result: Tensor, dtype: str, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    shape = tuple(size for axis, size in enumerate(result.shape) if keepdims or axis not in axes)
    return reshaped(converted(result, dtype), shape)


def _alternate_axes(x: AnyArray) -> tuple[Any, ...]:
    return x, tuple(range(x.size % 2, x.ndim, 2)) or None


def _last_axis(x: AnyArray) -> tuple[Any, ...]:
    return np.atleast_1d(x), -1 if x.size % 2 else 0


@operator(np.sum, DTYPES, lambda x: _alternate_axes(np.abs(x)))
def sum(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The total over some axes, or all. Bools give int32."""
    (x,) = operands("sum", x, dtypes=NUMBERS)
    axes = axes_of("sum", x.shape, axis)
    return _finished(_reduced("sum", x, axes), x.dtype.name, axes, keepdims)


@operator(np.mean, DTYPES, lambda x: _alternate_axes(np.abs(x)))
def mean(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The average over some axes, or all. Integers and bools give float32."""
    (x,) = operands("mean", x)
    axes = axes_of("mean", x.shape, axis)
    count = math.prod(x.shape[each] for each in axes)
    return _finished(_reduced("sum", x, axes) / count, x.dtype.name, axes, keepdims)


@operator(np.max, DTYPES, _alternate_axes)
def max(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The greatest element over some axes, or all; NaN if there is one. Of bools, whether any is true."""
    axes = axes_of("max", checked_tensor("max", x).shape, axis)
    return _finished(_reduced("max", x, axes), x.dtype.name, axes, keepdims)


def greatest_number(x: Tensor, axis: int) -> Tensor:
    """Like max with keepdims, but it passes over NaN, which is quicker."""
    return _reduced("fmax", x, (axis,))


@operator(np.min, DTYPES, _alternate_axes)
def min(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The least element over some axes, or all; NaN if there is one. Of bools, whether all are true."""
    axes = axes_of("min", checked_tensor("min", x).shape, axis)
    return _finished(_reduced("min", x, axes), x.dtype.name, axes, keepdims)


@operator(np.argmax, DTYPES, _last_axis)
def argmax(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The position of the first greatest element along an axis, or in the flattened tensor."""
    x = _wide(checked_tensor("argmax", x))
    axes = axes_of("argmax", x.shape, None) if axis is None else (axis_of("argmax", x.shape, axis),)
    position = constant(x._graph, 0, "int32")
    for each in axes:
        position = position * x.shape[each] + iota(x._graph, x.shape[each], each - x.ndim)
    is_greatest = x == _reduced("max", x, axes)
    candidates = where(is_greatest | (x != x) if x.dtype == np.float32 else is_greatest, position, x.size)
    return _finished(_reduced("min", candidates, axes), "int32", axes, keepdims)


@operator(np.cumsum, DTYPES, lambda x: _last_axis(np.abs(x)))
def cumsum(x: Tensor, axis: int | None = None) -> Tensor:
    """Running totals along an axis, or through the flattened tensor."""
    (x,) = operands("cumsum", x, dtypes=NUMBERS)
    if axis is None:
        x, axis = reshape(x, -1), 0
    return converted(_scanned(_wide(x), axis_of("cumsum", x.shape, axis)), x.dtype.name)


def _scanned(x: Tensor, axis: int) -> Tensor:
    size, block = x.shape[axis], _LONGEST_SCAN // 4
    if size <= _LONGEST_SCAN:
        return node("cumsum", [x], x.shape, axis=axis)

    def padded(part: Tensor, before: int, after: int) -> Tensor:
        return pad(part, [(before, after) if each == axis else (0, 0) for each in range(part.ndim)])

    count = ceil_div(size, block)
    blocks = reshaped(padded(x, 0, count * block - size), resized(x.shape, axis, count, block))
    totals = _scanned(_reduced("sum", blocks, (axis + 1,)), axis)
    result = _scanned(blocks, axis + 1) + padded(sliced(totals, axis, range(count - 1)), 1, 0)
    return sliced(reshaped(result, resized(x.shape, axis, count * block)), axis, range(size))
