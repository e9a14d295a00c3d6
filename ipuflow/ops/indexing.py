"""Reading and writing at positions that may be known only when the program runs."""

from typing import Any

import numpy as np

from ipuflow.base.arrays import AnyArray, ints
from ipuflow.ir.builder import V, Value
from ipuflow.ir.errors import graph_error
from ipuflow.ir.primitives.indexing import (
    DYNAMIC_SLICE,
    DYNAMIC_UPDATE,
    SCATTER_ADD,
    TAKE,
    TALLY,
    Along,
    DynamicSlice,
    Tally,
)
from ipuflow.ir.types import broadcast, resized
from ipuflow.ops.arguments import axis_of, check_choice, checked_shape, is_number, whole
from ipuflow.ops.movement import broadcast_to, check_positions, reshape, select
from ipuflow.ops.operands import checked_tensor, constant, converted, emit, operands
from ipuflow.ops.operator import operator
from ipuflow.ops.ufuncs import add
from ipuflow.target.dtypes import DTYPES, INTEGERS, NUMBERS

_FEW_UPDATES = 256  # are added in place. More are shared among tiles, and tallied first


def is_clipping(op: str, mode: str) -> bool:
    check_choice(op, "mode", mode, "raise", "clip")
    return mode == "clip"


def _indices(op: str, indices: V) -> V:
    indices = checked_tensor(op, indices)
    if indices.dtype.name not in INTEGERS:
        fix = "use ipu.ops.where to choose by a mask" if indices.dtype == bool else "use .astype(np.int32)"
        raise graph_error(f"{op} needs int32 positions, not {indices.dtype}; {fix}")
    return converted(indices, "int32")


def _known_indices(op: str, indices: Any) -> AnyArray:
    try:
        known = np.asarray(indices)
    except ValueError:
        raise graph_error(
            f"{op} needs indices of one shape, not {indices!r:.40}; make the lists equally long"
        ) from None
    if known.dtype == bool:
        raise graph_error(f"{op} needs positions, not a mask; use np.flatnonzero(mask)")
    if known.dtype.kind not in "iu" or not known.size:
        raise graph_error(f"{op} needs one or more integers as indices, not {indices!r:.40}")
    check_positions(op, known.size)
    return known


def checked_indices(op: str, indices: Any) -> Any:
    """An int32 tensor, or an array of integers."""
    return _indices(op, indices) if isinstance(indices, Value) else _known_indices(op, indices)


@operator(DTYPES)
def take(x: V, indices: Any, axis: int | None = None, mode: str = "raise") -> V:
    """The entries at `indices` along an axis. An array of indices gives a view. Negative ones count from the end. One
    that is still out of range is an error, or with mode="clip" takes the nearest entry."""
    clips = is_clipping("take", mode)
    x = checked_tensor("take", x)
    if axis is None:
        x = reshape(x, -1)
    axis = axis_of("take", x.shape, axis or 0)
    indices = checked_indices("take", indices)
    shape = checked_shape("the result of take", resized(x.shape, axis, *indices.shape))
    if isinstance(indices, Value):
        flat: Any = reshape(indices, -1)
        return reshape(emit(TAKE, [x, flat], Along(axis, clips)), shape)
    size = x.shape[axis]
    if clips:
        indices = np.clip(indices.astype(object), -size, size - 1)
    if indices.min() < -size or indices.max() >= size:
        raise graph_error(f"indices from {indices.min()} to {indices.max()} do not fit axis {axis} of shape {x.shape}")
    return select(x, axis, (ints(indices) % size).reshape(indices.shape))


@operator(NUMBERS)
def scatter_add(x: V, indices: V, updates: V | float, axis: int = 0, mode: str = "raise") -> V:
    """x with `updates` added at `indices` along an axis, as by np.add.at. An index out of range is an error, or with
    mode="clip" adds nothing."""
    clips = is_clipping("scatter_add", mode)
    x, updates = operands("scatter_add", checked_tensor("scatter_add", x), updates, scalars=True, dtypes=NUMBERS)
    axis = axis_of("scatter_add", x.shape, axis)
    indices = _indices("scatter_add", indices)
    wanted = resized(x.shape, axis, *indices.shape)
    if broadcast(updates.shape, wanted) != wanted:
        raise graph_error(f"scatter_add needs updates that broadcast to {wanted}, not shape {updates.shape}")
    updates = reshape(broadcast_to(updates, wanted), resized(x.shape, axis, indices.size))

    wide = "int32" if x.dtype.name in INTEGERS else "float32"
    start = converted(x, wide)
    indices = reshape(indices, -1)
    updates = converted(updates, wide)
    if indices.size <= _FEW_UPDATES:
        result = emit(SCATTER_ADD, [start, indices, updates], Along(axis, clips))
    else:
        result = add(start, emit(TALLY, [indices, updates], Tally(axis, x.shape, clips)))
    return converted(result, x.dtype.name)


def _start(op: str, x: V, start: Any, last: int, clips: bool) -> V:
    """`last` is the last start at which the entries fit. If there is none, the type rule says so."""
    if is_number(start):
        first = whole(op, "start", start)
        if not clips and last >= 0 and not 0 <= first <= last:
            raise graph_error(
                f"{op}: start {first:,} is out of range, since the entries fit only if it is from 0 to {last:,}; "
                'keep it in range, or use mode="clip"'
            )
        return constant(x.builder, first, "int32")
    position: V = _indices(op, start)
    return reshape(position, 1) if position.ndim > 1 and position.size == 1 else position


@operator(DTYPES)
def dynamic_slice(x: V, start: V | int, size: int, axis: int = 0, mode: str = "raise") -> V:
    """`size` entries along an axis. A `start` at which they do not all lie within x is an error, or with mode="clip"
    is moved until they do."""
    clips = is_clipping("dynamic_slice", mode)
    x = checked_tensor("dynamic_slice", x)
    size = whole("dynamic_slice", "size", size, least=1)
    axis = axis_of("dynamic_slice", x.shape, axis)
    position = _start("dynamic_slice", x, start, x.shape[axis] - size, clips)
    return emit(DYNAMIC_SLICE, [x, position], DynamicSlice(axis, size, clips))


@operator(DTYPES)
def dynamic_update(x: V, update: V, start: V | int, axis: int = 0, mode: str = "raise") -> V:
    """x with `update` written from `start` along an axis, in place where it can be. `mode` is as in dynamic_slice."""
    clips = is_clipping("dynamic_update", mode)
    x, update = operands("dynamic_update", x, update, dtypes=DTYPES)
    axis = axis_of("dynamic_update", x.shape, axis)
    last = x.shape[axis] - update.shape[axis] if update.ndim == x.ndim else -1
    return emit(DYNAMIC_UPDATE, [x, update, _start("dynamic_update", x, start, last, clips)], Along(axis, clips))
