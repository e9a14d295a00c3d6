"""More views: axes that are added, dropped, moved, reversed, repeated or cut up. Also the triangles of a matrix."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ipuflow.base.arrays import ints
from ipuflow.ir.builder import V, Value
from ipuflow.ir.errors import graph_error
from ipuflow.ir.types import resized
from ipuflow.ops.arguments import are_several, axes_of, axis_of, checked_shape, whole
from ipuflow.ops.creation import iota
from ipuflow.ops.elementwise import where
from ipuflow.ops.movement import check_positions, reshape, reshaped, select, sliced, transpose
from ipuflow.ops.operands import checked_tensor
from ipuflow.ops.operator import operator
from ipuflow.ops.reductions import Axes
from ipuflow.ops.ufuncs import greater_equal, less_equal, subtract
from ipuflow.target.dtypes import DTYPES


def _listed(values: Any) -> list[Any]:
    return list(values) if are_several(values) else [values]


@operator(DTYPES)
def squeeze(x: V, axis: Axes = None) -> V:
    """x without some of its axes of size 1, or without all of them."""
    axes = axes_of("squeeze", checked_tensor("squeeze", x).shape, axis)
    if axis is not None and any(x.shape[dropped] > 1 for dropped in axes):
        raise graph_error(f"squeeze drops only axes of size 1, and is given axis {axis} of shape {x.shape}")
    return reshape(x, [size for place, size in enumerate(x.shape) if size > 1 or place not in axes])


@operator(DTYPES)
def expand_dims(x: V, axis: int | Sequence[int]) -> V:
    """x with new axes of size 1, at these places in the result."""
    shape = list(checked_tensor("expand_dims", x).shape)
    for place in sorted(axes_of("expand_dims", (*shape, *[1] * len(_listed(axis))), _listed(axis))):
        shape.insert(place, 1)
    return reshape(x, shape)


@operator(DTYPES)
def moveaxis(x: V, source: int | Sequence[int], destination: int | Sequence[int]) -> V:
    """x with some axes in new places, and the others in their old order."""
    sources = axes_of("moveaxis", checked_tensor("moveaxis", x).shape, source)
    destinations = axes_of("moveaxis", x.shape, destination)
    if len(sources) != len(destinations):
        raise graph_error(f"moveaxis needs one destination for each source, not {destination} for {source}")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return transpose(x, order)


@operator(DTYPES)
def flip(x: V, axis: Axes = None) -> V:
    """The elements in reverse order along some axes, or all."""
    for flipped in axes_of("flip", checked_tensor("flip", x).shape, axis):
        x = sliced(x, flipped, range(x.shape[flipped])[::-1])
    return x


@operator(DTYPES)
def roll(x: V, shift: int | Sequence[int], axis: Axes = None) -> V:
    """The elements moved on by `shift` along some axes, or through the flattened tensor. The last come round."""
    x = checked_tensor("roll", x)
    if axis is None:
        return reshape(roll(reshape(x, -1), shift, 0), x.shape)
    shifts, axes = _listed(shift), _listed(axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise graph_error(f"roll needs one shift, or one for each axis, not {shift} for {axis}")
    for step, given in np.broadcast(np.array(shifts, object), np.array(axes, object)):
        rolled = axis_of("roll", x.shape, given)
        size = x.shape[rolled]
        if distance := whole("roll", "shift", step) % size:
            check_positions("roll", size)
            x = select(x, rolled, (np.arange(size) - distance) % size)
    return x


@operator(DTYPES)
def tile(x: V, reps: int | Sequence[int]) -> V:
    """Copies of x end to end: `reps` has their number along each of the last axes."""
    counts = [whole("tile", "reps", count, least=1) for count in _listed(reps)]
    x = reshape(x, (*[1] * (len(counts) - checked_tensor("tile", x).ndim), *x.shape))
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        if count > 1:
            check_positions("tile", count * x.shape[axis])
            x = select(x, axis, np.tile(np.arange(x.shape[axis]), count))
    return x


@operator(DTYPES)
def repeat(x: V, repeats: int | Sequence[int], axis: int | None = None) -> V:
    """Each entry along an axis, or of the flattened tensor, `repeats` times in a row."""
    x = checked_tensor("repeat", x)
    if axis is None:
        x = reshape(x, -1)
    axis = axis_of("repeat", x.shape, axis or 0)
    size = x.shape[axis]
    counts = [whole("repeat", "repeats", count, least=0) for count in _listed(repeats)]
    if len(counts) not in (1, size):
        raise graph_error(f"repeat needs one count, or one for each of the {size} entries, not {len(counts)}")
    total = counts[0] * size if len(counts) == 1 else sum(counts)
    checked_shape("the result of repeat", resized(x.shape, axis, total))
    check_positions("repeat", total)
    return select(x, axis, np.repeat(np.arange(size), counts))


@operator(DTYPES)
def split(x: V, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[V]:
    """A list of that many equal parts along an axis, or of the parts between those positions."""
    axis = axis_of("split", checked_tensor("split", x).shape, axis)
    size = x.shape[axis]
    if are_several(indices_or_sections):
        cuts = [whole("split", "a position", cut) for cut in _listed(indices_or_sections)]
    else:
        count = whole("split", "the number of parts", indices_or_sections, least=1)
        if size % count:
            raise graph_error(f"split cannot cut {size} entries into {count} equal parts; give it a list of positions")
        cuts = list(range(size // count, size, size // count))
    parts = [range(size)[start:stop] for start, stop in pairwise([0, *cuts, size])]
    if not all(parts):
        raise graph_error(f"split at {cuts} gives an empty part of {size} entries; a tensor has at least one element")
    return [sliced(x, axis, part) for part in parts]


@operator(DTYPES)
def diagonal(x: V, offset: int = 0, axis1: int = 0, axis2: int = 1) -> V:
    """The elements whose position along `axis2` is `offset` more than along `axis1`, on a new last axis."""
    x = moveaxis(x, axes_of("diagonal", checked_tensor("diagonal", x).shape, (axis1, axis2)), (-2, -1))
    *others, rows, columns = x.shape
    offset = whole("diagonal", "offset", offset)
    if not -rows < offset < columns:
        raise graph_error(f"diagonal {offset} of {rows} x {columns} is empty; use {1 - rows} to {columns - 1}")
    kept = np.arange(max(0, -offset), min(rows, columns - offset))
    return select(reshaped(x, (*others, rows * columns)), len(others), ints(kept * (columns + 1) + offset))


def _diagonal_numbers(op: str, x: V, k: V | int) -> tuple[V, V | int]:
    """The diagonal that each element of a matrix lies on, and k as an operand."""
    if checked_tensor(op, x).ndim < 2:
        raise graph_error(f"{op} needs at least two axes, not shape {x.shape}; reshape it")
    rows, columns = x.shape[-2:]
    limit = k if isinstance(k, Value) else max(-rows, min(whole(op, "k", k), columns))
    return subtract(iota(x.builder, columns, -1), iota(x.builder, rows, -2)), limit


@operator(DTYPES)
def tril(x: V, k: V | int = 0) -> V:
    """x with zeros above diagonal k of its last two axes."""
    return where(less_equal(*_diagonal_numbers("tril", x, k)), x, False)


@operator(DTYPES)
def triu(x: V, k: V | int = 0) -> V:
    """x with zeros below diagonal k of its last two axes."""
    return where(greater_equal(*_diagonal_numbers("triu", x, k)), x, False)
