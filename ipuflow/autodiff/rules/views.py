"""The gradients of views. Each element's goes back to where it came from, and those that meet there are added."""

from itertools import accumulate, pairwise

import numpy as np

from ipuflow import ops
from ipuflow.autodiff.parts import SliceGradient
from ipuflow.base.arrays import Ints, expand, ints
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.primitives.views import Concatenate, Reshape, Select, Slice, Transpose
from ipuflow.ir.types import resized
from ipuflow.ops.movement import check_positions, pad_axis, reshaped, select, sliced

_MOST_WASTE = 4  # places in a table of terms, for each that is used


def reshape_gradient(options: Reshape, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return reshaped(dy, x.shape)


def transpose_gradient(options: Transpose, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return ops.transpose(dy, np.argsort(options.axes).tolist())


def slice_gradient(options: Slice, dy: Tensor, y: Tensor, x: Tensor) -> Tensor | SliceGradient:
    axis = options.axis
    kept = options.kept
    if kept.step == 1:
        return SliceGradient(axis, kept.start, dy)
    if len(kept) == x.shape[axis]:
        return ops.flip(dy, axis)
    return added_at(dy, axis, np.arange(len(kept)), ints(kept), x.shape[axis])


def select_gradient(options: Select, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    axis = options.axis
    indices = options.indices
    flat = reshaped(dy, resized(x.shape, axis, indices.size))
    return added_at(flat, axis, np.arange(indices.size), ints(indices).ravel(), x.shape[axis])


def concatenate_gradient(options: Concatenate, dy: Tensor, y: Tensor, *parts: Tensor) -> list[Tensor]:
    edges = accumulate((part.shape[options.axis] for part in parts), initial=0)
    return [sliced(dy, options.axis, range(start, stop)) for start, stop in pairwise(edges)]


def added_at(values: Tensor, axis: int, sources: Ints, targets: Ints, size: int) -> Tensor:
    """`size` entries along an axis, of which entry `targets[i]` has the term `values[sources[i]]`, for every i.

    The positions are known now, so each entry gathers its terms by a table, and adds them. Targets (0, 2, 0) give the
    table ((0, 2), (-, -), (1, -)), in which a dash reads a zero. If a few entries have most of the terms, those are
    first added in groups, so that the table stays small.
    """
    order = np.argsort(targets, stable=True)
    sources, targets = sources[order], targets[order]
    counts = np.bincount(targets, minlength=size)
    _, ranks = expand(counts)  # of each term among those of its target
    width = int(counts.max())
    affordable = _MOST_WASTE * max(len(targets), size) // size
    if width > affordable:
        starts_group = ranks % affordable == 0
        groups = ints(np.cumsum(starts_group) - 1)
        count = int(groups[-1]) + 1
        subtotals = _gathered_sums(values.astype("float32"), axis, sources, groups, ranks % affordable, count)
        return added_at(subtotals, axis, np.arange(count), targets[starts_group], size)
    return _gathered_sums(values, axis, sources, targets, ranks, size)


def _gathered_sums(values: Tensor, axis: int, sources: Ints, targets: Ints, ranks: Ints, size: int) -> Tensor:
    width = int(ranks.max()) + 1
    check_positions("a gradient", size * width)
    zero = values.shape[axis]
    table = np.full((width, size), zero)
    table[ranks, targets] = sources
    if len(sources) < table.size:
        values = pad_axis(values, axis, 0, 1)
    if width == 1:
        return select(values, axis, table[0])
    return ops.sum(select(values, axis, table), axis)
