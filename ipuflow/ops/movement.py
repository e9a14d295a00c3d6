"""Views: operators that only say where each element comes from. They move nothing until a consumer needs it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ipuflow.base.arrays import Ints, ints
from ipuflow.ir.builder import V
from ipuflow.ir.errors import graph_error
from ipuflow.ir.primitives.creation import CONSTANT, IOTA
from ipuflow.ir.primitives.elementwise import BROADCAST_TO, BroadcastTo
from ipuflow.ir.primitives.views import (
    CONCATENATE,
    RESHAPE,
    SELECT,
    SLICE,
    TRANSPOSE,
    Concatenate,
    Reshape,
    Select,
    Slice,
    Transpose,
)
from ipuflow.ir.types import Shape, resized
from ipuflow.ops.arguments import MAX_AXES, axes_of, axis_of, check_choice, checked_shape, whole
from ipuflow.ops.creation import iota
from ipuflow.ops.operands import checked_tensor, constant, emit, operands
from ipuflow.ops.operator import operator
from ipuflow.target.dtypes import DTYPES

_MOST_POSITIONS = 1 << 27


def _source_of(view: V) -> V:
    return view.builder.value(view.node.inputs[0])


def sliced(x: V, axis: int, kept: range) -> V:
    return x if kept == range(x.shape[axis]) else emit(SLICE, [x], Slice(axis, kept))


def check_positions(op: str, count: int) -> None:
    """Call this before making the indices for a `select`, since the host holds them all."""
    if count > _MOST_POSITIONS:
        raise graph_error(
            f"{op} would read {count:,} positions along one axis, and the limit is {_MOST_POSITIONS:,}; "
            "use smaller sizes"
        )


def select(x: V, axis: int, indices: Ints) -> V:
    """np.take, with indices that are known now and are in range."""
    return emit(SELECT, [x], Select(axis, np.array(indices, np.int32)))


@operator(DTYPES)
def reshape(x: V, shape: Sequence[int] | int) -> V:
    """The same elements in row-major order, in another shape. One size may be -1."""
    x = checked_tensor("reshape", x)
    given = shape if isinstance(shape, list | tuple) else np.ravel(shape)
    sizes = [whole("reshape", "a size", size) for size in given]
    if sizes.count(-1) == 1 and math.prod(sizes) < 0:
        sizes[sizes.index(-1)] = x.size // -math.prod(sizes)
    if math.prod(sizes) != x.size or min(sizes, default=1) < 1:
        raise graph_error(f"reshape cannot make {shape} from {x.shape}; the sizes must multiply to {x.size:,}")
    return reshaped(x, checked_shape("the result of reshape", sizes))


def reshaped(x: V, shape: Shape) -> V:
    """`reshape` for other operators, whose inner tensors may have more axes than a user's."""
    node = x.node
    if shape == x.shape:
        return x
    if node.primitive is RESHAPE:
        return reshaped(_source_of(x), shape)
    if node.primitive is CONSTANT:
        return constant(x.builder, node.options.value, node.dtype, shape)
    if node.primitive is IOTA and shape[:1] == (x.size,):
        return iota(x.builder, shape[0], -len(shape))
    return emit(RESHAPE, [x], Reshape(shape))


@operator(DTYPES)
def transpose(x: V, axes: Sequence[int] | None = None) -> V:
    """The axes in another order, by default reversed."""
    x = checked_tensor("transpose", x)
    order = tuple(reversed(range(x.ndim))) if axes is None else axes_of("transpose", x.shape, axes)
    if order == tuple(range(x.ndim)):
        return x
    if x.node.primitive is TRANSPOSE and len(order) == x.ndim:
        return transpose(_source_of(x), [x.node.options.axes[axis] for axis in order])
    return emit(TRANSPOSE, [x], Transpose(order))


@operator(DTYPES)
def broadcast_to(x: V, shape: Sequence[int]) -> V:
    """x, repeated along new leading axes and those of size 1."""
    x = checked_tensor("broadcast_to", x)
    sizes = checked_shape("broadcast_to", shape)
    return x if sizes == x.shape else emit(BROADCAST_TO, [x], BroadcastTo(sizes))


def _joinable(op: str, tensors: Sequence[V]) -> list[V]:
    if not isinstance(tensors, list | tuple) or not tensors:
        raise graph_error(f"{op} needs a list of one or more tensors")
    return operands(op, *tensors, dtypes=DTYPES)


@operator(DTYPES)
def concatenate(tensors: Sequence[V], axis: int | None = 0) -> V:
    """The tensors end to end along an axis."""
    parts = _joinable("concatenate", tensors)
    if axis is None:
        parts = [reshape(part, -1) for part in parts]
    axis = axis_of("concatenate", parts[0].shape, axis or 0)
    return parts[0] if len(parts) == 1 else emit(CONCATENATE, parts, Concatenate(axis))


@operator(DTYPES)
def stack(tensors: Sequence[V], axis: int = 0) -> V:
    """Tensors of one shape, side by side along a new axis."""
    parts = _joinable("stack", tensors)
    shapes = [part.shape for part in parts]
    if len(set(shapes)) > 1 or parts[0].ndim == MAX_AXES:
        raise graph_error(f"stack needs tensors of one shape, with under {MAX_AXES} axes, not {shapes}")
    shape = shapes[0]
    axis = axis_of("stack", (*shape, 1), axis)
    return concatenate([reshape(part, (*shape[:axis], 1, *shape[axis:])) for part in parts], axis)


@operator(DTYPES)
def pad(x: V, pad_width: Any, mode: str = "constant", constant_values: float = 0) -> V:
    """x with more elements before and after each axis. `mode` is "constant", "edge", "reflect" or "wrap"."""
    x = checked_tensor("pad", x)
    check_choice("pad", "mode", mode, "constant", "edge", "reflect", "wrap")
    try:
        widths = np.broadcast_to(pad_width, (x.ndim, 2)).tolist()
    except ValueError:
        raise graph_error(f"pad needs one (before, after) for all {x.ndim} axes or for each, not {pad_width}") from None
    for axis, pair in enumerate(widths):
        before, after = (whole("pad", "a width", width, least=0) for width in pair)
        if mode == "constant":
            x = pad_axis(x, axis, before, after, constant_values)
        elif before or after:
            check_positions("pad", before + x.shape[axis] + after)
            x = select(x, axis, ints(np.pad(np.arange(x.shape[axis]), pair, mode)))  # type: ignore[call-overload]
    return x


def pad_axis(x: V, axis: int, before: int, after: int, value: float = 0) -> V:
    axis %= x.ndim
    return concatenate([*_border(x, axis, before, value), x, *_border(x, axis, after, value)], axis)


def _border(x: V, axis: int, width: int, value: float) -> list[V]:
    return [constant(x.builder, value, x.dtype.name, resized(x.shape, axis, width))] if width else []
