"""Operators that only choose and arrange elements."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ipuflow import ops
from ipuflow.base.arrays import AnyArray
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import require
from ipuflow.importers.onnx.rules.definition import (
    Either,
    Numbers,
    Rules,
    Site,
    along,
    integers,
    require_axis,
    require_indexable,
    sliced,
)

RULES = Rules()


@RULES.define("Reshape", "Flatten", "Squeeze", "Unsqueeze", known=[1])
def _reshape(site: Site, x: Tensor, sizes: AnyArray | None = None, **attributes: object) -> Tensor:
    return x.reshape(site.shape)


@RULES.define("Expand", known=[1])
def _expand(site: Site, x: Tensor, shape: AnyArray | None = None) -> Tensor:
    return ops.broadcast_to(x, site.shape)


@RULES.define("Transpose")
def _transpose(site: Site, x: Tensor, perm: list[int] | None = None) -> Tensor:
    return ops.transpose(x, perm)


@RULES.define("Concat")
def _concat(site: Site, *parts: Tensor | None, axis: int) -> Tensor:
    return ops.concatenate([part for part in parts if part is not None], axis)


@RULES.define("Split", known=[1])
def _split(site: Site, x: Tensor, split: Numbers | None = None, axis: int = 0, num_outputs: int = 0) -> list[Tensor]:
    edges = itertools.accumulate((shape[axis] for shape in site.shapes), initial=0)
    return [sliced(x, axis, slice(start, end)) if end > start else x for start, end in itertools.pairwise(edges)]


@RULES.define("Slice", known=[1, 2, 3, 4])
def _slice(
    site: Site, x: Tensor, starts: Numbers, ends: Numbers, axes: Numbers | None = None, steps: Numbers | None = None
) -> Tensor:
    chosen = integers(axes) or range(len(starts))
    for axis, start, end, step in zip(
        chosen, integers(starts), integers(ends), integers(steps) or [1] * len(starts), strict=True
    ):
        x = sliced(x, axis, slice(max(start, -x.shape[axis]), end, step))
    return x


@RULES.define("Tile", known=[1])
def _tile(site: Site, x: Tensor, repeats: AnyArray) -> Tensor:
    require_indexable(max(site.shape, default=0))
    for axis, size in enumerate(site.shape):
        x = x if size == x.shape[axis] else ops.take(x, np.arange(size) % x.shape[axis], axis)
    return x


@RULES.define("Pad", known=[1, 3], either=[2])
def _pad(
    site: Site,
    x: Tensor,
    pads: Numbers,
    value: Either | float | None = None,
    axes: AnyArray | None = None,
    mode: str = "constant",
) -> Tensor:
    require_indexable(max(site.shape, default=0))
    widths = np.zeros((x.ndim, 2), int)
    widths[integers(axes) or slice(None)] = np.reshape(pads, (2, -1)).T
    crops = tuple(slice(max(0, -before), min(0, after) or None) for before, after in widths.tolist())
    widths = widths.clip(min=0)
    if mode != "constant":  # the padding repeats only what the crop leaves
        return ops.pad(x[crops], widths, mode)
    if not isinstance(value, Tensor):
        return ops.pad(x, widths, mode, 0 if value is None else np.asarray(value).item())[crops]
    is_inside = ops.pad(ops.full(site.graph, x.shape, True), widths)
    return ops.where(is_inside, ops.pad(x, widths), value)[crops]


@RULES.define("Trilu", either=[1])
def _triangle(site: Site, x: Tensor, k: Either | None = None, upper: int = 1) -> Tensor:
    require(x.ndim >= 2, "it needs at least two axes")
    rows, columns = x.shape[-2:]
    distance = ops.arange(site.graph, columns) - ops.arange(site.graph, rows)[:, None]
    limit = k if isinstance(k, Tensor) else int(np.clip(0 if k is None else k.item(), -rows, columns))
    return ops.where(distance >= limit if upper else distance <= limit, x, False)


@RULES.define("DepthToSpace")
def _depth_to_space(site: Site, x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, _, *image = x.shape
    if mode == "DCR":
        return x.reshape(batch, blocksize, blocksize, -1, *image).transpose(0, 3, 4, 1, 5, 2)
    return x.reshape(batch, -1, blocksize, blocksize, *image).transpose(0, 1, 4, 2, 5, 3)


@RULES.define("SpaceToDepth")
def _space_to_depth(site: Site, x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    blocks = x.reshape(*x.shape[:2], -1, blocksize, x.shape[3] // blocksize, blocksize)
    return blocks.transpose((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))


@RULES.define("Gather", either=[1])
def _gather(site: Site, x: Tensor, indices: Either, axis: int = 0) -> Tensor:
    if not isinstance(indices, Tensor) and indices.size == 1 and -x.shape[axis] <= indices.item() < x.shape[axis]:
        return sliced(x, axis, slice(indices.item(), indices.item() + 1 or None))
    return ops.take(x, indices, axis)


def _counting(site: Site, like: Either, size: int) -> Any:
    return ops.arange(site.graph, size) if isinstance(like, Tensor) else np.arange(size)


def _flat_positions(indices: list[Any], sizes: Sequence[int]) -> Any:
    """Row-major positions, from an index on each axis. The indices are all tensors, or all arrays.

    A tensor's index that is outside its own axis gives a position outside the whole, for `take` to report.
    """
    position: Any = 0
    is_inside: Any = True
    for index, size in zip(indices, sizes, strict=True):
        if isinstance(index, Tensor):
            is_inside = (index >= -size) & (index < size) & is_inside
            index = ops.clip(index, -size, size)  # so that the arithmetic below cannot overflow
            position = position * size + ops.where(index < 0, index + size, index)
        else:
            require(-size <= index.min() and index.max() < size, f"its indices do not fit an axis of size {size}")
            position = position * size + index.astype(np.int64) % size
    return ops.where(is_inside, position, math.prod(sizes)) if isinstance(position, Tensor) else position


@RULES.define("GatherElements", either=[1])
def _gather_elements(site: Site, x: Tensor, indices: Either, axis: int = 0) -> Tensor:
    require(indices.ndim == x.ndim, "its indices must have as many axes as its data")
    require_axis(x.shape, axis)
    by_axis = [_counting(site, indices, size).reshape(along(other, x.ndim)) for other, size in enumerate(indices.shape)]
    by_axis[axis] = indices
    return ops.take(x, _flat_positions(by_axis, x.shape))


@RULES.define("GatherND", either=[1])
def _gather_nd(site: Site, x: Tensor, indices: Either, batch_dims: int = 0) -> Tensor:
    batch = math.prod(x.shape[:batch_dims])
    depth = indices.shape[-1]
    indices = indices.reshape(batch, -1, depth)
    by_axis = [_counting(site, indices, batch)[:, None], *(indices[..., axis] for axis in range(depth))]
    sizes = (batch, *x.shape[batch_dims : batch_dims + depth])
    return ops.take(x.reshape(math.prod(sizes), -1), _flat_positions(by_axis, sizes), 0)
