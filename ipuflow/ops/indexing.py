"""Reading and writing at positions that may be known only when the program runs."""

import numbers
from typing import Any

import numpy as np

from ipuflow.base.arrays import AnyArray, ints
from ipuflow.graph.graph import checked_shape, checked_tensor, operation
from ipuflow.graph.mistakes import mistake
from ipuflow.graph.tensor import Operand, Tensor
from ipuflow.ops.definition import (
    REFERENCES,
    axis_of,
    broadcast,
    constant,
    converted,
    is_number,
    node,
    operands,
    operator,
    resized,
    whole,
)
from ipuflow.ops.movement import broadcast_to, reshape, reshaped, select, sliced, transpose
from ipuflow.target.dtypes import DTYPES, NUMBERS

_FEW_UPDATES = 256  # are added in place. More are shared among tiles, and tallied first


def _indices(op: str, indices: object) -> Tensor:
    indices = checked_tensor(op, indices)
    if indices.dtype != np.int32:
        fix = "use ipu.ops.where to choose by a mask" if indices.dtype == bool else "use .astype(np.int32)"
        raise mistake(f"{op} needs int32 positions, not {indices.dtype}; {fix}")
    return indices


def _take(x: AnyArray, indices: Any, axis: int | None = None) -> AnyArray:
    size = x.size if axis is None else x.shape[axis]
    return np.asarray(np.take(x, np.where(indices < 0, indices + size, indices), axis, mode="clip"))


def _positions(x: AnyArray, size: int) -> AnyArray:
    return (np.arange(x.size % 23 + 1, dtype=np.int32) * 7) % (2 * size) - size


@operator(_take, DTYPES, lambda x: (x[..., None], _positions(x, (*x.shape, 1)[0]), 0))
def take(x: Tensor, indices: Any, axis: int | None = None) -> Tensor:
    """The entries at `indices` along an axis. An array of indices gives a view. In a tensor of them, negative ones
    count from the end, and any that are still out of range are clipped."""
    x = checked_tensor("take", x)
    if axis is None:
        x, axis = reshape(x, -1), 0
    size = x.shape[axis := axis_of("take", x.shape, axis)]
    if isinstance(indices, Tensor):
        shape = checked_shape("the result of take", resized(x.shape, axis, *indices.shape))
        flat = reshape(_indices("take", indices), -1)
        return reshape(node("take", [x, flat], resized(x.shape, axis, flat.size), axis=axis), shape)
    try:
        known = np.asarray(indices)
    except ValueError:
        raise mistake(f"take needs indices of one shape, not {indices!r:.40}; make the lists equally long") from None
    if known.dtype == bool:
        raise mistake("take needs positions, not a mask; use np.flatnonzero(mask)")
    if known.dtype.kind not in "iu" or not known.size:
        raise mistake(f"take needs one or more integers as indices, not {indices!r:.40}")
    if known.min() < -size or known.max() >= size:
        raise mistake(f"indices from {known.min()} to {known.max()} do not fit axis {axis} of shape {x.shape}")
    checked_shape("the result of take", resized(x.shape, axis, *known.shape))
    return select(x, axis, (ints(known) % size).reshape(known.shape))


def _scatter_add(x: AnyArray, indices: AnyArray, updates: AnyArray, axis: int = 0) -> AnyArray:
    result, inside = x.copy(), (-x.shape[axis] <= indices) & (indices < x.shape[axis])
    np.add.at(result, (slice(None),) * axis + (indices[inside],), np.compress(inside, updates, axis))
    return result


REFERENCES["tally"] = lambda indices, updates, sizes, axis: _scatter_add(
    np.zeros(sizes, updates.dtype), indices, updates, axis
)


def _scatter_trial(x: AnyArray) -> tuple[AnyArray, ...]:
    x = np.atleast_1d(x)
    indices = _positions(x, len(x))
    return x, indices, x[indices[::-1]]


@operator(_scatter_add, NUMBERS, _scatter_trial)
def scatter_add(x: Tensor, indices: Tensor, updates: Operand, axis: int = 0) -> Tensor:
    """x with `updates` added at `indices` along an axis, as by np.add.at. Indices out of range add nothing."""
    x, updates = operands("scatter_add", checked_tensor("scatter_add", x), updates, scalars=True, dtypes=NUMBERS)
    axis, indices = axis_of("scatter_add", x.shape, axis), _indices("scatter_add", indices)
    if broadcast(updates.shape, wanted := resized(x.shape, axis, *indices.shape)) != wanted:
        raise mistake(f"scatter_add needs updates that broadcast to {wanted}, not shape {updates.shape}")
    updates = reshape(broadcast_to(updates, wanted), resized(x.shape, axis, indices.size))
    wide = "int32" if x.dtype == np.int32 else "float32"
    inputs = [converted(x, wide), reshape(indices, -1), converted(updates, wide)]
    if indices.size <= _FEW_UPDATES:
        return converted(node("scatter_add", inputs, x.shape, axis=axis), x.dtype.name)
    return converted(inputs[0] + node("tally", inputs[1:], x.shape, wide, sizes=x.shape, axis=axis), x.dtype.name)


def _window(x: AnyArray, start: Any, size: int, axis: int) -> tuple[slice, ...]:
    first = int(np.clip(np.asarray(start).item(), 0, x.shape[axis] - size))
    return (*[slice(None)] * (axis % x.ndim), slice(first, first + size))


def _start(op: str, x: Tensor, start: object, size: int, axis: int) -> Tensor:
    if size > x.shape[axis]:
        raise mistake(f"{op}: {size} entries do not fit along axis {axis} of shape {x.shape}; use fewer")
    start = constant(x._graph, whole(op, "start", start), "int32") if is_number(start) else _indices(op, start)
    if start.size != 1:
        raise mistake(f"{op} needs one position as its start, not a tensor of shape {start.shape}")
    return reshape(start, 1) if start.ndim > 1 else start


@operator(
    lambda x, start, size, axis=0: x[_window(x, start, size, axis)],
    DTYPES,
    lambda x: (np.atleast_1d(x), np.array(3, np.int32), (np.atleast_1d(x).shape[-1] + 1) // 2, -1),
)
def dynamic_slice(x: Tensor, start: Tensor | int, size: int, axis: int = 0) -> Tensor:
    """`size` entries along an axis. `start` is moved if need be, so that they all lie within x."""
    x, size = checked_tensor("dynamic_slice", x), whole("dynamic_slice", "size", size, least=1)
    axis = axis_of("dynamic_slice", x.shape, axis)
    inputs = [x, _start("dynamic_slice", x, start, size, axis)]
    return node("dynamic_slice", inputs, resized(x.shape, axis, size), size=size, axis=axis)


def _dynamic_update(x: AnyArray, update: AnyArray, start: Any, axis: int = 0) -> AnyArray:
    result = x.copy()
    result[_window(x, start, update.shape[axis], axis)] = update
    return result


@operator(_dynamic_update, DTYPES, lambda x: (np.atleast_1d(x), np.atleast_1d(x)[..., ::-3], np.array(3, np.int32), -1))
def dynamic_update(x: Tensor, update: Tensor, start: Tensor | int, axis: int = 0) -> Tensor:
    """x with `update` written from `start` along an axis, moved as in dynamic_slice. It works in place where it can."""
    x, update = operands("dynamic_update", x, update, dtypes=DTYPES)
    axis = axis_of("dynamic_update", x.shape, axis)
    if update.ndim != x.ndim or resized(update.shape, axis) != resized(x.shape, axis):
        raise mistake(
            f"dynamic_update cannot write shape {update.shape} into {x.shape}; they must agree on every axis but {axis}"
        )
    inputs = [x, update, _start("dynamic_update", x, start, update.shape[axis], axis)]
    return node("dynamic_update", inputs, x.shape, axis=axis)


def subscript(x: Tensor, key: object) -> Tensor:
    """x[key], with NumPy's integers, slices, None and ..., and at most one array or tensor of indices."""
    written = list(key) if isinstance(key, tuple) else [key]
    keys = _with_every_axis(x, written)
    gathered = [each for each in keys if _is_array(each)]
    if len(gathered) > 1:
        raise mistake("a tensor takes one array of indices at a time; combine them, and use ipu.ops.take(x, flat)")

    with operation("take" if gathered else "slice"):
        shape: list[int] = []
        axis, taken = 0, 0
        for each in keys:
            if isinstance(each, slice):
                x = sliced(x, axis, _range(x, axis, each))
            elif isinstance(each, numbers.Integral):
                if not -x.shape[axis] <= int(each) < x.shape[axis]:
                    raise mistake(f"index {each} is out of range for axis {axis}, of size {x.shape[axis]}")
                x = sliced(x, axis, range(x.shape[axis])[int(each) :][:1])
            elif each is not None:
                taken = len(shape)
            shape += [1] if each is None else [] if isinstance(each, numbers.Integral) else [x.shape[axis]]
            axis += each is not None
        x = reshaped(x, checked_shape("the result of indexing", shape))
        if not gathered:
            return x
        result = take(x, gathered[0], taken)
        # NumPy counts integers as arrays here, and puts the result's axes first if anything lies between those.
        places = [place for place, each in enumerate(written) if _is_array(each) or isinstance(each, numbers.Integral)]
        if places[-1] - places[0] < len(places):
            return result
        moved = range(taken, taken + result.ndim - x.ndim + 1)
        return transpose(result, [*moved, *(axis for axis in range(result.ndim) if axis not in moved)])


def _is_array(key: object) -> bool:
    return isinstance(key, Tensor | np.ndarray | list)


def _with_every_axis(x: Tensor, keys: list[Any]) -> list[Any]:
    for each in keys:
        known = _is_array(each) or each is None or each is Ellipsis or isinstance(each, slice | numbers.Integral)
        if not known or isinstance(each, bool):
            raise mistake(f"{each!r:.40} cannot be an index; use integers, slices, None, ... or int32 indices")
    missing = x.ndim - sum(each is not None and each is not Ellipsis for each in keys)
    dots = [place for place, each in enumerate(keys) if each is Ellipsis] or [len(keys)]
    if missing < 0 or len(dots) > 1:
        raise mistake(f"too many indices for a tensor of shape {x.shape}; give one for each axis at most")
    return [*keys[: dots[0]], *[slice(None)] * missing, *keys[dots[0] + 1 :]]


def _range(x: Tensor, axis: int, key: slice) -> range:
    try:
        kept = range(x.shape[axis])[key]
    except (TypeError, ValueError):
        fix = "for a start that is a tensor, use ipu.ops.dynamic_slice"
        raise mistake(f"a slice needs whole numbers, and a step other than 0; {fix}") from None
    if not kept:
        raise mistake(f"this slice of axis {axis}, of size {x.shape[axis]}, is empty; keep at least one entry")
    return kept
