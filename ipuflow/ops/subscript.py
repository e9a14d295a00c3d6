"""x[key], with NumPy's integers, slices, None and ..., and at most one array or tensor of indices."""

import numbers
from typing import Any

import numpy as np

from ipuflow.ir.builder import V, Value
from ipuflow.ir.errors import graph_error
from ipuflow.ops.arguments import checked_shape
from ipuflow.ops.indexing import take
from ipuflow.ops.movement import reshaped, sliced, transpose
from ipuflow.ops.operator import operation


def subscript(x: V, key: object) -> V:
    written = list(key) if isinstance(key, tuple) else [key]
    entries = _with_every_axis(x, written)
    arrays = [entry for entry in entries if _is_array(entry)]
    if len(arrays) > 1:
        raise graph_error(
            "a tensor takes one array of indices at a time; for x[i, j], use ipu.ops.gather_nd(x, [i, j])"
        )

    with operation("take" if arrays else "slice"):
        x, array_axis = _basic_indexing(x, entries)
        if not arrays:
            return x
        result = take(x, arrays[0], array_axis)
        # NumPy counts integers as arrays here, and puts the result's axes first if anything lies between those.
        places = [place for place, entry in enumerate(written) if _is_array(entry) or _is_integer(entry)]
        if places[-1] - places[0] < len(places):
            return result
        moved = range(array_axis, array_axis + result.ndim - x.ndim + 1)
        return transpose(result, [*moved, *(axis for axis in range(result.ndim) if axis not in moved)])


def _basic_indexing(x: V, entries: list[Any]) -> tuple[V, int]:
    """Apply all the entries but an array. Also returns the axis of the result that the array is to index."""
    shape: list[int] = []
    axis = array_axis = 0
    for entry in entries:
        if entry is None:
            shape.append(1)
            continue
        if _is_integer(entry):
            if not -x.shape[axis] <= int(entry) < x.shape[axis]:
                raise graph_error(f"index {entry} is out of range for axis {axis}, of size {x.shape[axis]}")
            position = int(entry) % x.shape[axis]
            x = sliced(x, axis, range(position, position + 1))
        elif isinstance(entry, slice):
            x = sliced(x, axis, _range(x, axis, entry))
            shape.append(x.shape[axis])
        else:
            array_axis = len(shape)
            shape.append(x.shape[axis])
        axis += 1
    return reshaped(x, checked_shape("the result of indexing", shape)), array_axis


def _is_array(entry: object) -> bool:
    return isinstance(entry, Value | np.ndarray | list)


def _is_integer(entry: object) -> bool:
    return isinstance(entry, numbers.Integral) and not isinstance(entry, bool)


def _with_every_axis(x: Value, entries: list[Any]) -> list[Any]:
    """With whole slices in place of `...`, or else at the end."""
    for entry in entries:
        if not (_is_array(entry) or _is_integer(entry) or isinstance(entry, slice | None) or entry is Ellipsis):
            raise graph_error(f"{entry!r:.40} cannot be an index; use integers, slices, None, ... or int32 indices")
    missing = x.ndim - sum(entry is not None and entry is not Ellipsis for entry in entries)
    dots = [place for place, entry in enumerate(entries) if entry is Ellipsis] or [len(entries)]
    if missing < 0 or len(dots) > 1:
        raise graph_error(f"too many indices for a tensor of shape {x.shape}; give one for each axis at most")
    return [*entries[: dots[0]], *[slice(None)] * missing, *entries[dots[0] + 1 :]]


def _range(x: Value, axis: int, entry: slice) -> range:
    try:
        kept = range(x.shape[axis])[entry]
    except (TypeError, ValueError):
        fix = "for a start that is a tensor, use ipu.ops.dynamic_slice"
        raise graph_error(f"a slice needs whole numbers, and a step other than 0; {fix}") from None
    if not kept:
        raise graph_error(f"this slice of axis {axis}, of size {x.shape[axis]}, is empty; keep at least one entry")
    return kept
