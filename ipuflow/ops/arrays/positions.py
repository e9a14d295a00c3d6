"""Reading and writing with an index for each of several axes. An index is an int32 tensor, or an array."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ipuflow.base.arrays import AnyArray, ints
from ipuflow.ir.builder import Builder, V, Value
from ipuflow.ir.errors import graph_error
from ipuflow.ir.primitives.indexing import SCATTER, SCATTER_MAX, SCATTER_MIN, SCATTER_MULTIPLY, Along
from ipuflow.ir.types import Shape, broadcast, resized
from ipuflow.ops.arguments import axis_of, check_choice, checked_shape, whole
from ipuflow.ops.creation import iota
from ipuflow.ops.elementwise import where
from ipuflow.ops.indexing import checked_indices, is_clipping, scatter_add, take
from ipuflow.ops.movement import broadcast_to, check_positions, concatenate, reshape, reshaped, select, sliced
from ipuflow.ops.operands import checked_tensor, constant, converted, emit, exact_integers, operands
from ipuflow.ops.operator import operator
from ipuflow.ops.reductions import accumulator
from ipuflow.ops.ufuncs import add, bitwise_and, divide, equal, floor_divide, greater_equal, less, multiply
from ipuflow.target.dtypes import DTYPES

_COMBINING = {"prod": SCATTER_MULTIPLY, "max": SCATTER_MAX, "min": SCATTER_MIN}


def known_integers(builder: Builder[V], values: AnyArray) -> V:
    """An array as a tensor, which is a view of a count. That takes memory for every number within its range."""
    least = int(values.min())
    chosen = select(iota(builder, int(values.max()) - least + 1), 0, values - least)
    return add(chosen, least) if least else chosen


def _flat_positions(op: str, x: V, indices: Sequence[Any]) -> Any:
    """Row-major positions among the leading axes of x. They are an array if all the indices are."""
    sizes = x.shape[: len(indices)]
    if broadcast(*(index.shape for index in indices)) is None:
        shapes = " and ".join(str(index.shape) for index in indices)
        raise graph_error(f"{op} needs indices that broadcast together, not shapes {shapes}")
    for index, size in zip(indices, sizes, strict=True):
        if not isinstance(index, Value) and (index.min() < -size or index.max() >= size):
            raise graph_error(f"{op}: indices from {index.min()} to {index.max()} do not fit an axis of size {size}")
    if not any(isinstance(index, Value) for index in indices):
        check_positions(op, np.broadcast(*indices).size)
        return np.asarray(np.ravel_multi_index([index.astype(np.int64) for index in indices], sizes, mode="wrap"))
    if len(indices) == 1:
        return indices[0]

    position: Any = 0
    is_inside: Any = True
    with exact_integers(False):  # only an index that is out of range can make this wrap
        for given, size in zip(indices, sizes, strict=True):
            index = given if isinstance(given, Value) else known_integers(x.builder, given.astype(np.int64))
            is_inside = bitwise_and(bitwise_and(greater_equal(index, -size), less(index, size)), is_inside)
            from_start = where(less(index, 0), add(index, size), index)
            position = add(multiply(position, size), from_start) if isinstance(position, Value) else from_start
    # An index outside its own axis gives a position outside the whole, which the reader of it reports.
    return where(is_inside, position, math.prod(sizes))


def _checked_list(op: str, x: V, indices: Sequence[Any]) -> list[Any]:
    if not isinstance(indices, list | tuple) or not 1 <= len(indices) <= checked_tensor(op, x).ndim:
        raise graph_error(f"{op} needs a list with an index for each of the first axes of its tensor")
    return [checked_indices(op, index) for index in indices]


def _by_axis(op: str, x: V, indices: Any, axis: int) -> list[Any]:
    """`indices` for one axis, and for each other one a count along it."""
    axis = axis_of(op, x.shape, axis)
    indices = checked_indices(op, indices)
    others = zip(resized(indices.shape, axis, 1), x.shape, strict=False)
    if indices.ndim != x.ndim or any(count > size > 1 for count, size in others):
        raise graph_error(
            f"{op} needs indices with the axes of shape {x.shape}, of which only axis {axis} may be longer, "
            f"not shape {indices.shape}"
        )
    by_axis = []
    for other, count in enumerate(indices.shape):
        shape = (min(count, x.shape[other]), *[1] * (x.ndim - 1 - other))
        if other == axis:
            by_axis.append(indices)
        elif isinstance(indices, Value):
            by_axis.append(iota(x.builder, shape[0], -len(shape)))
        else:
            by_axis.append(np.arange(shape[0]).reshape(shape))
    return by_axis


def _as_rows(x: V, axes: int) -> V:
    """With the first axes joined into one."""
    return reshaped(x, (math.prod(x.shape[:axes]), *x.shape[axes:]))


@operator(DTYPES)
def gather_nd(x: V, indices: Sequence[Any]) -> V:
    """NumPy's x[i, j, ...], for a list of indices of the first axes, which broadcast together."""
    indices = _checked_list("gather_nd", x, indices)
    return take(_as_rows(x, len(indices)), _flat_positions("gather_nd", x, indices), 0)


@operator(DTYPES)
def take_along_axis(x: V, indices: Any, axis: int = -1) -> V:
    """For each of `indices`, the element at that place along an axis and at the index's own place along the others.
    The result has the shape of `indices`, as in torch.gather."""
    by_axis = _by_axis("take_along_axis", checked_tensor("take_along_axis", x), indices, axis)
    return take(x, _flat_positions("take_along_axis", x, by_axis))


@operator(DTYPES)
def index_put(x: V, indices: Sequence[Any], values: V | float, reduce: str | None = None) -> V:
    """x after NumPy's x[i, j, ...] = values. Of two values for one place, the later stays. With `reduce`, which is
    "sum", "mean", "prod", "max" or "min", all are combined with what is there."""
    return _put("index_put", x, _checked_list("index_put", x, indices), values, reduce)


@operator(DTYPES)
def scatter(x: V, indices: Any, values: V | float, axis: int = -1, reduce: str | None = None) -> V:
    """x with `values` at the places that `take_along_axis` would read. `reduce` is as in `index_put`."""
    by_axis = _by_axis("scatter", checked_tensor("scatter", x), indices, axis)
    if isinstance(values, Value) and values.ndim == x.ndim:  # PyTorch lets there be more values than indices
        for other, count in enumerate(by_axis[axis].shape):
            values = sliced(values, other, range(min(count, values.shape[other])))
    return _put("scatter", x, by_axis, values, reduce)


def _put(op: str, x: V, indices: list[Any], values: V | float, reduce: str | None) -> V:
    if reduce is not None:
        check_choice(op, "reduce", reduce, "sum", "mean", *_COMBINING)
    x, updates = operands(op, x, values, scalars=True, dtypes=DTYPES)
    positions = _flat_positions(op, x, indices)
    rows = _as_rows(x, len(indices))
    wanted: Shape = (*positions.shape, *rows.shape[1:])
    if broadcast(updates.shape, wanted) != wanted:
        raise graph_error(f"{op} needs values that broadcast to {wanted}, not shape {updates.shape}")
    updates = reshape(broadcast_to(updates, wanted), resized(rows.shape, 0, positions.size))
    if not isinstance(positions, np.ndarray):
        written = _scattered(rows, reshape(positions, -1), updates, reduce)
    elif reduce:
        written = _scattered(rows, known_integers(x.builder, positions.ravel()), updates, reduce)
    else:
        check_positions(op, rows.shape[0])
        sources = np.arange(rows.shape[0])
        sources[positions.ravel()] = rows.shape[0] + np.arange(positions.size)
        written = select(concatenate([rows, updates]), 0, ints(sources))
    return reshape(converted(written, x.dtype.name), x.shape)


def _scattered(rows: V, positions: V, updates: V, reduce: str | None) -> V:
    if reduce is None and rows.dtype != bool:
        return emit(SCATTER, [rows, positions, updates], Along(0))
    if reduce == "sum":
        return scatter_add(rows, positions, updates)
    if reduce == "mean":
        totals = scatter_add(accumulator(rows), positions, updates)
        ones = constant(rows.builder, 1, "int32", (rows.shape[0], *[1] * (rows.ndim - 1)))
        counts = scatter_add(ones, positions, 1)
        return floor_divide(totals, counts) if totals.dtype == np.int32 else divide(totals, counts)
    primitive = SCATTER if reduce is None else _COMBINING[reduce]
    return emit(primitive, [accumulator(rows), positions, accumulator(updates)], Along(0))


@operator(("int32",))
def one_hot(x: V, num_classes: int, mode: str = "raise") -> V:
    """A new last axis, with a 1 at place x and zeros elsewhere. An x that is not from 0 to num_classes - 1 is an
    error, or with mode="clip" gives only zeros."""
    clips = is_clipping("one_hot", mode)
    checked_indices("one_hot", checked_tensor("one_hot", x))
    count = whole("one_hot", "num_classes", num_classes, least=1)
    checked_shape("the result of one_hot", (*x.shape, count))
    classes = iota(x.builder, count)
    if not clips:
        x = take(classes, where(less(x, 0), count, x))
    return converted(equal(reshape(x, (*x.shape, 1)), classes), "int32")
