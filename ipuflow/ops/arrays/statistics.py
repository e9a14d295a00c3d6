"""Variances, lengths of vectors, and running extremes. Floats are accumulated in FP32."""

import math
from collections.abc import Callable

from ipuflow.ir.builder import V
from ipuflow.ir.errors import graph_error
from ipuflow.ops import reductions
from ipuflow.ops.arguments import axes_of, axis_of, is_number
from ipuflow.ops.creation import iota
from ipuflow.ops.elementwise import limited, power, where
from ipuflow.ops.movement import broadcast_to, concatenate, sliced
from ipuflow.ops.operands import checked_tensor, converted, operands, widened
from ipuflow.ops.operator import operator
from ipuflow.ops.reductions import Axes, finished
from ipuflow.ops.ufuncs import (
    abs,
    bitwise_or,
    divide,
    greater_equal,
    less_equal,
    not_equal,
    sqrt,
    square,
    subtract,
)
from ipuflow.target.dtypes import DTYPES


def root(total: V, p: float) -> V:
    """The last step of a p-norm. As in PyTorch its slope at 0 is 0, and not infinite."""
    if p == 0:
        raise graph_error("a norm needs a p other than 0")
    total = limited(total, 0, None, slope_at_limits=0.0)
    return sqrt(total) if p == 2 else power(total, 1 / p)


def _variance(op: str, x: V, axes: tuple[int, ...], ddof: float) -> V:
    if not is_number(ddof):
        raise graph_error(f"{op} needs a number as ddof, not {ddof!r:.40}")
    wide = widened(op, x)
    deviations = subtract(wide, reductions.mean(wide, axes, keepdims=True))
    count = math.prod(x.shape[axis] for axis in axes)
    return divide(reductions.sum(square(deviations), axes, keepdims=True), max(count - ddof, 0))


@operator()
def var(x: V, axis: Axes = None, ddof: float = 0, keepdims: bool = False) -> V:
    """The variance over some axes, or all: the sum of the squared deviations, over their number less `ddof`."""
    (x,) = operands("var", x)
    axes = axes_of("var", x.shape, axis)
    return finished(_variance("var", x, axes, ddof), x.dtype.name, axes, keepdims)


@operator()
def std(x: V, axis: Axes = None, ddof: float = 0, keepdims: bool = False) -> V:
    """The standard deviation, which is the square root of `var`."""
    (x,) = operands("std", x)
    axes = axes_of("std", x.shape, axis)
    return finished(root(_variance("std", x, axes, ddof), 2), x.dtype.name, axes, keepdims)


@operator()
def vector_norm(x: V, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> V:
    """sum(abs(x) ** ord) ** (1 / ord) over some axes, or all. `ord` may be infinite, or 0 to count what is not 0."""
    (x,) = operands("vector_norm", x)
    axes = axes_of("vector_norm", x.shape, axis)
    if not is_number(ord):
        raise graph_error(f"vector_norm needs a number as ord, not {ord!r:.40}")
    wide = widened("vector_norm", x)
    if math.isinf(ord):
        length = (reductions.max if ord > 0 else reductions.min)(abs(wide), axes, keepdims=True)
    elif ord == 0:
        length = reductions.sum(converted(not_equal(wide, 0), "float32"), axes, keepdims=True)
    elif ord == 2:
        length = root(reductions.sum(square(wide), axes, keepdims=True), 2)
    elif 0 < ord < 1:  # its slope at 0 is infinite, and counts as 0
        powers = where(not_equal(wide, 0), power(where(not_equal(wide, 0), abs(wide), 1), ord), 0)
        length = root(reductions.sum(powers, axes, keepdims=True), ord)
    else:
        length = root(reductions.sum(power(abs(wide), ord), axes, keepdims=True), ord)
    return finished(length, x.dtype.name, axes, keepdims)


def _running_extreme(op: str, x: V, axis: int, is_as_good: Callable[[V, V], V]) -> tuple[V, V]:
    x = checked_tensor(op, x)
    axis = axis_of(op, x.shape, axis)
    size = x.shape[axis]

    def delayed(values: V, steps: int) -> V:
        """The first `steps` entries have none before them, and meet themselves."""
        return concatenate([sliced(values, axis, range(steps)), sliced(values, axis, range(size - steps))], axis)

    positions = broadcast_to(iota(x.builder, size, axis - x.ndim), x.shape)
    for bit in range((size - 1).bit_length()):  # each entry is then the best of twice as many
        earlier = delayed(x, 2**bit)
        stays = bitwise_or(is_as_good(x, earlier), not_equal(x, x))
        positions = where(stays, positions, delayed(positions, 2**bit))
        x = where(stays, x, earlier)
    return x, positions


@operator(DTYPES)
def cummax(x: V, axis: int = -1) -> tuple[V, V]:
    """The greatest element so far along an axis, or NaN after one; and then the last position that had it."""
    return _running_extreme("cummax", x, axis, greater_equal)


@operator(DTYPES)
def cummin(x: V, axis: int = -1) -> tuple[V, V]:
    """The least element so far along an axis, or NaN after one; and then the last position that had it."""
    return _running_extreme("cummin", x, axis, less_equal)
